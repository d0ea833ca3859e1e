//! What a provider's error proves: whether to try again, and whether tokens may have been spent.

use basal_core::Failure;
use basal_core::calls::Reply;
use basal_core::text::excerpt;
use hyper::http::response::Parts;
use serde_json::Value;

use crate::net::retry_after_ms;
use crate::secrets::Echoes;

/// Few providers have a code for it, so these are also looked for in the message.
const TOO_LONG: [&str; 6] = [
    "context_length_exceeded",
    "exceed_context_size",
    "context length",
    "context limit",
    "context window",
    "prompt is too long",
];

pub(super) fn reply(model: &str, head: &Parts, body: &str, echoes: &Echoes) -> Reply {
    let (status, lower) = (head.status.as_u16(), body.to_ascii_lowercase());
    let failure = |code| {
        let cause = match status {
            300..400 => "a redirect, which is not followed; correct its `url`".to_owned(),
            _ => cause(body, echoes),
        };
        Failure::new(code, format!("the model {model} answered with status {status}: {cause}"))
    };
    let refused = |code| Reply::Done(Err(failure(code)));
    match status {
        401 | 403 => refused("model_unauthorized"),
        413 => refused("prompt_too_long"),
        400 | 422 if TOO_LONG.iter().any(|sign| lower.contains(sign)) => refused("prompt_too_long"),
        // Waiting does not pay a bill.
        429 if lower.contains("insufficient_quota") => refused("model_failed"),
        408 | 409 | 429 | 500 | 503 | 529 => Reply::Busy {
            retry_after_ms: exact_wait_ms(head).or_else(|| retry_after_ms(head)),
            last: Err(failure("model_failed")),
        },
        ..500 => refused("model_failed"),
        // A gateway gave up, and the model behind it may have gone on.
        500.. => Reply::Unknown(failure("model_failed")),
    }
}

/// The provider's own words.
pub(super) fn cause(body: &str, echoes: &Echoes) -> String {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let places = ["/error/message", "/0/error/message", "/error", "/message", "/detail"];
    match places.iter().find_map(|place| json.pointer(place)?.as_str()).unwrap_or(body).trim() {
        "" => "no cause was given".to_owned(),
        // In this order, or a cut could leave half of a key.
        said => excerpt(&echoes.redact(said.to_owned())).into_owned(),
    }
}

fn exact_wait_ms(head: &Parts) -> Option<u64> {
    let ms: f64 = head.headers.get("retry-after-ms")?.to_str().ok()?.parse().ok()?;
    (0.0..=f64::from(u32::MAX)).contains(&ms).then_some(ms.ceil() as u64)
}
