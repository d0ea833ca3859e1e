//! Reading a request's body within limits of size, time and memory.

use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use basal_core::Json;
use http_body_util::BodyExt;
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::answer::{Refusal, refuse};

/// One value, and the names around it.
const MAX_BYTES: usize = Json::MAX_BYTES + (64 << 10);

/// For all the bodies that one door is in the middle of reading.
const MAX_HELD_BYTES: usize = 64 << 20;

const MAX_PAUSE: Duration = Duration::from_secs(5);

/// A body earns more time as it arrives, so a trickle is refused as quickly as a stall.
const MIN_BYTES_PER_MS: u64 = 64;

pub struct Bodies {
    room: Semaphore,
}

impl Bodies {
    pub fn new() -> Bodies {
        Bodies { room: Semaphore::new(MAX_HELD_BYTES) }
    }

    pub async fn read(&self, mut body: Body) -> Result<Bytes, Refusal> {
        let too_large = || refuse("too_large", "a request's body may be at most 8 MiB");
        if body.size_hint().lower() > MAX_BYTES as u64 {
            return Err(too_large());
        }
        let busy = |_| refuse("busy", "too many large requests are arriving; try again");
        let mut held = self.room.try_acquire_many(0).map_err(busy)?;
        let (began, mut whole) = (Instant::now(), Vec::new());
        loop {
            let earned = Duration::from_millis(whole.len() as u64 / MIN_BYTES_PER_MS);
            let deadline = Instant::now().min(began + earned) + MAX_PAUSE;
            let slow = |_| refuse("request_timeout", "the request's body came too slowly");
            let Some(frame) = timeout_at(deadline, body.frame()).await.map_err(slow)? else {
                return Ok(whole.into());
            };
            let broken =
                |error| refuse("invalid_arguments", format!("the body is broken: {error}"));
            let piece = frame.map_err(broken)?.into_data().unwrap_or_default();
            if whole.len() + piece.len() > MAX_BYTES {
                return Err(too_large());
            }
            // Nearly every body comes in one piece, which needs no copy and no room.
            if whole.is_empty() && body.is_end_stream() {
                return Ok(piece);
            }
            held.merge(self.room.try_acquire_many(piece.len() as u32).map_err(busy)?);
            whole.extend_from_slice(&piece);
        }
    }
}

pub fn text(body: &[u8]) -> Result<&str, Refusal> {
    let text = str::from_utf8(body)
        .map_err(|error| refuse("invalid_arguments", format!("the body is not UTF-8: {error}")))?;
    Ok(text.trim_start_matches('\u{feff}'))
}
