//! What a provider's response proves when it is no answer: whether to try again, and whether tokens
//! may have been spent.

use serde_json::Value;

use super::{Conclusion, HttpResponse};
use crate::Failure;
use crate::text::excerpt;

/// Few providers have a code for it, so these are also looked for in the message.
const TOO_LONG: [&str; 6] = [
    "context_length_exceeded",
    "exceed_context_size",
    "context length",
    "context limit",
    "context window",
    "prompt is too long",
];

pub(super) fn conclude(model: &str, response: &HttpResponse, now: i64) -> Conclusion {
    let (status, body) = (response.status, response.body.as_deref().unwrap_or_default());
    let lower = body.to_ascii_lowercase();
    let failure = |code| {
        let cause = match status {
            300..400 => "a redirect, which is not followed; correct its `url`".to_owned(),
            _ => cause(body),
        };
        Failure::new(code, format!("the model {model} answered with status {status}: {cause}"))
    };
    let refused = |code| Conclusion::Final(Err(failure(code)));
    match status {
        ..300 => Conclusion::Unknown(response.body.clone().err().unwrap_or_else(|| {
            let message =
                format!("the model {model} sent something that is no answer: {}", cause(body));
            Failure::new("model_failed", message)
        })),
        401 | 403 => refused("model_unauthorized"),
        413 => refused("prompt_too_long"),
        400 | 422 if TOO_LONG.iter().any(|sign| lower.contains(sign)) => refused("prompt_too_long"),
        // Waiting does not pay a bill.
        429 if lower.contains("insufficient_quota") => refused("model_failed"),
        408 | 409 | 429 | 500 | 503 | 529 => Conclusion::Busy {
            retry_after_ms: exact_wait_ms(response).or_else(|| response.retry_after_ms(now)),
            last: Err(failure("model_failed")),
            may_have_begun: false,
        },
        300..500 => refused("model_failed"),
        // A gateway gave up, and the model behind it may have gone on.
        500.. => Conclusion::Unknown(failure("model_failed")),
    }
}

/// The provider's own words.
fn cause(body: &str) -> String {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let places = ["/error/message", "/0/error/message", "/error", "/message", "/detail"];
    match places.iter().find_map(|place| json.pointer(place)?.as_str()).unwrap_or(body).trim() {
        "" => "no cause was given".to_owned(),
        said => excerpt(said).into_owned(),
    }
}

fn exact_wait_ms(response: &HttpResponse) -> Option<u64> {
    let ms: f64 = response.headers.get("retry-after-ms")?.parse().ok()?;
    (0.0..=f64::from(u32::MAX)).contains(&ms).then_some(ms.ceil() as u64)
}
