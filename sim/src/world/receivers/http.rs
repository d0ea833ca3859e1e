//! An HTTP origin that keeps idempotency keys as Stripe documents it, behind a gateway.

use std::collections::BTreeMap;

use basal_core::reply::{HttpResponse, Reply};

use super::Response;
use crate::Fault;
use crate::history::{self, Request};
use crate::world::{Strike, World};

#[derive(Default)]
pub struct Origin {
    /// By key: until when its work goes on.
    working_until: BTreeMap<String, u64>,
    /// By key: until when the gateway fails its requests.
    failing_until: BTreeMap<String, u64>,
}

pub fn response(status: u16, header: Option<(&str, u64)>, body: String) -> Reply {
    let headers = header.map(|(name, value)| (name.to_owned(), value.to_string()));
    Reply::Http(
        HttpResponse { status, headers: headers.into_iter().collect(), body: Ok(body) }.into(),
    )
}

impl World {
    pub(super) fn serve_http(&mut self, request: Request, strike: Strike) -> Response {
        let not_final = |status, header| {
            Response::new(response(status, header, String::new()), history::Reply::Busy)
        };
        let (now, key) = (self.now(), request.key.clone());
        let Origin { working_until, failing_until } = &mut self.receivers.origin;
        let lasts = |until: &BTreeMap<String, u64>| {
            key.as_ref().and_then(|key| until.get(key)).is_some_and(|until| now < *until)
        };
        let (mut takes_ms, mut fails) = (0, lasts(failing_until));
        match strike {
            Some((Fault::Busy, ms)) => return not_final(429, Some(("retry-after", ms / 1_000))),
            _ if lasts(working_until) => return not_final(409, None),
            Some((Fault::SlowWork, ms)) => takes_ms = ms,
            Some((Fault::GatewayTimeout, ms)) => {
                fails = true;
                let until = if self.random.bool() { failing_until } else { &mut *working_until };
                until.extend(key.clone().map(|key| (key, now + ms)));
            }
            _ => {}
        }
        // Even prompt work takes a moment, in which a parent that restarts finds the key in use.
        let done_at = now + takes_ms + self.settings.host_ms;
        key.into_iter().for_each(|key| _ = working_until.entry(key).or_insert(done_at));
        let answer = self.perform(request);
        match fails {
            true => not_final(504, None),
            false => Response { takes_ms, ..Response::done(response(200, None, answer)) },
        }
    }
}
