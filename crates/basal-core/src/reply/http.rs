//! What an HTTP response proves about a `net.fetch`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::fmt::rfc2822::DateTimeParser;
use serde::{Deserialize, Serialize};

use super::{Conclusion, Try};
use crate::calls::Class;
use crate::{Failure, Json, Outcome};

/// A response, with every secret in it already redacted.
#[derive(Debug, Clone, PartialEq)]
pub struct HttpResponse {
    pub status: u16,
    /// Names are in lower case, and repeated values are joined by `, `.
    pub headers: BTreeMap<String, String>,
    /// The text, or why it could not be read.
    pub body: Result<String, Failure>,
}

/// The result of `net.fetch`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Fetched<'a> {
    pub status: u16,
    #[serde(default)]
    pub headers: Cow<'a, BTreeMap<String, String>>,
    /// With `deserialize_with`, the field may be null but not absent.
    #[serde(deserialize_with = "Option::deserialize")]
    pub body: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub body_error: Option<Cow<'a, str>>,
}

pub(super) fn conclude(response: &HttpResponse, tried: Try) -> Conclusion {
    let (status, retry_after_ms) = (response.status, response.retry_after_ms(tried.at));
    let is_busy = status == 429 || status >= 500;
    let is_cut = response.body.as_ref().is_err_and(|error| is_cut_short(&error.code));
    if tried.class == Class::Query {
        return match response.result() {
            last if is_busy => Conclusion::Busy { retry_after_ms, last, may_have_begun: false },
            Err(cut) if is_cut => Conclusion::Unknown(cut),
            outcome => Conclusion::Final(outcome),
        };
    }

    // The write may have happened, so the script hears its status whatever became of the body.
    let last = response.result().or_else(|failure| response.with_body(Err(&failure.code)));
    // Stripe and others mark a response that they have stored under the key.
    let is_stored = response.headers.get("idempotent-replayed").is_some_and(|it| it == "true");
    let is_about_this_try_only = tried.may_have_begun && !is_final_status(status) && !is_stored;
    match status {
        _ if tried.class != Class::Keyed => Conclusion::Final(last),
        409 | 425 if is_about_this_try_only => Conclusion::InProgress { retry_after_ms },
        _ if is_busy || is_cut || is_about_this_try_only => {
            Conclusion::Busy { retry_after_ms, last, may_have_begun: status >= 500 || is_cut }
        }
        _ => Conclusion::Final(last),
    }
}

/// Whether a status is the receiver's last word on an idempotency key. Authentication, rate limits
/// and gateways answer before the key is looked up, or while its work goes on.
pub(crate) fn is_final_status(status: u16) -> bool {
    !matches!(status, 401 | 403 | 407 | 408 | 409 | 425 | 429 | 500..)
}

/// Whether a body with this error might be read whole on another try.
pub(crate) fn is_cut_short(code: &str) -> bool {
    matches!(code, "net_failed" | "timeout")
}

impl HttpResponse {
    /// `Retry-After` is a number of seconds, or a date.
    pub(super) fn retry_after_ms(&self, now: i64) -> Option<u64> {
        let value = self.headers.get("retry-after")?;
        if let Ok(seconds) = value.parse::<u32>() {
            return Some(u64::from(seconds) * 1_000);
        }
        let date = DateTimeParser::new().relaxed_weekday(true).parse_timestamp(value).ok()?;
        Some((date.as_millisecond() - now).try_into().unwrap_or(0))
    }

    fn result(&self) -> Outcome {
        self.with_body(Ok(self.body.as_ref().map_err(Failure::clone)?))
    }

    /// `body` is the text, or the code of its error.
    fn with_body(&self, body: Result<&str, &str>) -> Outcome {
        Json::result(&Fetched {
            status: self.status,
            headers: Cow::Borrowed(&self.headers),
            body: body.ok().map(Cow::from),
            body_error: body.err().map(Cow::from),
        })
    }
}
