//! Reading an HTTP response.

use basal_core::reply::HttpResponse;
use basal_core::{Failure, Json};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper::header::{HeaderName, LOCATION};
use hyper::http::response::Parts;

use super::net_failed;
use crate::secrets::Echoes;
use crate::utf8;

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

pub(crate) fn redacted(
    head: &Parts,
    body: Result<String, Failure>,
    echoes: &Echoes,
) -> HttpResponse {
    let joined = |name: &HeaderName| {
        let values = head.headers.get_all(name).into_iter();
        values.map(|value| String::from_utf8_lossy(value.as_bytes())).collect::<Vec<_>>().join(", ")
    };
    let header = |name: &HeaderName| (echoes.redact(name.to_string()), echoes.redact(joined(name)));
    HttpResponse {
        status: head.status.as_u16(),
        headers: head.headers.keys().map(header).collect(),
        body: body.map(|body| echoes.redact(body)),
    }
}
