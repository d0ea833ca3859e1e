//! From an HTTP response to what the script gets.

use std::collections::BTreeMap;
use std::time::SystemTime;

use basal_core::calls::Reply;
use basal_core::{Failure, Json, Outcome};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{HeaderName, LOCATION, RETRY_AFTER};
use hyper::http::response::Parts;
use serde::Serialize;

use super::net_failed;
use crate::secrets::Echoes;
use crate::{result, utf8};

#[derive(Serialize)]
struct Fetched {
    status: u16,
    headers: BTreeMap<String, String>,
    body: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body_error: Option<String>,
}

pub(super) fn redirect(head: &Parts) -> Option<String> {
    let redirects = matches!(head.status.as_u16(), 301 | 302 | 303 | 307 | 308);
    let location = head.headers.get(LOCATION).filter(|_| redirects)?;
    Some(String::from_utf8_lossy(location.as_bytes()).into_owned())
}

pub(super) async fn text(body: Incoming, origin: &str) -> Result<String, Failure> {
    let what = format!("the body from {origin}");
    match Limited::new(body, Json::MAX_BYTES).collect().await {
        Ok(body) => utf8(body.to_bytes().into(), what),
        Err(error) if error.is::<LengthLimitError>() => {
            Err(Failure::new("too_large", format!("{what} is over 8 MiB; ask for less")))
        }
        Err(error) => Err(net_failed(origin, &*error)),
    }
}

pub(super) fn to_read(head: &Parts, body: Result<String, Failure>, echoes: &Echoes) -> Reply {
    let outcome = body.and_then(|body| fetched(head, Ok(body), echoes));
    if head.status == StatusCode::TOO_MANY_REQUESTS || head.status.is_server_error() {
        return Reply::Busy { retry_after_ms: retry_after_ms(head), last: outcome };
    }
    match outcome {
        Err(cut) if matches!(cut.code.as_str(), "net_failed" | "timeout") => Reply::Unknown(cut),
        outcome => Reply::Done(outcome),
    }
}

/// The write has happened, so the script hears its status whatever became of the body.
pub(super) fn to_write(head: &Parts, body: Result<String, Failure>, echoes: &Echoes) -> Reply {
    let outcome = body.and_then(|body| fetched(head, Ok(body), echoes));
    Reply::Done(outcome.or_else(|failure| fetched(head, Err(failure.code), echoes)))
}

fn fetched(head: &Parts, body: Result<String, String>, echoes: &Echoes) -> Outcome {
    let joined = |name: &HeaderName| {
        let values = head.headers.get_all(name).into_iter();
        values.map(|value| String::from_utf8_lossy(value.as_bytes())).collect::<Vec<_>>().join(", ")
    };
    let header = |name: &HeaderName| (echoes.redact(name.to_string()), echoes.redact(joined(name)));
    let headers = head.headers.keys().map(header).collect();
    let body = body.map(|body| echoes.redact(body));
    let body_error = body.as_ref().err().cloned();
    result(&Fetched { status: head.status.as_u16(), headers, body: body.ok(), body_error })
}

/// `Retry-After` is a number of seconds, or a date.
pub(crate) fn retry_after_ms(head: &Parts) -> Option<u64> {
    let value = head.headers.get(RETRY_AFTER)?.to_str().ok()?;
    if let Ok(seconds) = value.parse::<u32>() {
        return Some(u64::from(seconds) * 1_000);
    }
    let wait = httpdate::parse_http_date(value).ok()?.duration_since(SystemTime::now());
    Some(wait.unwrap_or_default().as_millis() as u64)
}
