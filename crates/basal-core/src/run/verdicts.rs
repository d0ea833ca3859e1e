//! The operator's verdicts on calls whose outcome is unknown.

use super::Step;
use crate::calls::{Action, Remote, Request};
use crate::journal::Record;
use crate::reply::Fetched;
use crate::{CallId, Failure, Json, Position};

/// A result of `net.fetch`, to show the operator its shape.
pub const EXAMPLE_RESPONSE: &str = r#"{"status": 200, "body": "{\"id\": 7}"}"#;

/// The operator's word on an unknown outcome.
#[derive(Debug, Clone, PartialEq)]
pub enum Verdict {
    /// It happened, with this result if the operator gave one.
    Applied(Option<Json>),
    /// It never arrived: send it again.
    NotApplied,
    /// Reject it in the script.
    Fail,
}

impl Step<'_> {
    pub fn reconcile(&mut self, call: CallId, verdict: Verdict) -> Result<(), Failure> {
        let CallId { run, position, attempt } = call;
        if !self.live.journal.unknown.contains(&position) {
            return Err(not_unknown(call));
        }
        let latest = self.call_id(position).attempt;
        if attempt != latest {
            let message = format!(
                "call {position} of run {run} is on attempt {latest}, not {attempt}; check whether \
                 that attempt arrived, then give your verdict with `--attempt {latest}`"
            );
            return Err(Failure::new("stale", message));
        }
        match verdict {
            Verdict::Applied(given) => {
                let result = self.result_of_applied(position, given)?;
                self.settle(position, Ok(result));
            }
            Verdict::Fail => {
                let message = "the outcome is unknown, and the operator chose to fail the call";
                self.settle(position, Err(Failure::new("outcome_unknown", message)));
            }
            Verdict::NotApplied => {
                self.record(Record::NotApplied { position });
                self.ready(position);
            }
        }
        Ok(())
    }

    /// A script that is given a result of the wrong shape throws, and may then undo the call.
    fn result_of_applied(&self, position: Position, given: Option<Json>) -> Result<Json, Failure> {
        let journal = &self.live.journal;
        let call = &journal.open[&position].call;
        let refuse = |fix: &str| {
            let message = format!("the script will read the result of {}, so {fix}", call.op);
            Failure::new("invalid_arguments", message)
        };
        let request = match self.authorize(call) {
            Ok(Action::Remote(Remote { request, .. })) => Some(request),
            _ => None,
        };
        match (request, given) {
            (_, None) if journal.end.is_some() => Ok(Json::null()),
            (Some(Request::Fs(write)), given) => match given.is_none_or(|it| it == Json::null()) {
                true => Ok(write.written()),
                false => Err(refuse("basal gives it the true one; leave out `--result`")),
            },
            (Some(Request::Fetch(_)), given) => given.as_ref().and_then(response).ok_or_else(|| {
                refuse(&format!(
                    "give the response: its `status`, its `body` as text, and any `headers` that \
                     the script uses, as in --result '{EXAMPLE_RESPONSE}'"
                ))
            }),
            (_, given) => given.ok_or_else(|| {
                refuse(
                    "give what the call returned, as in --result '{\"id\": 7}', or --result null if \
                     the script does not use it",
                )
            }),
        }
    }
}

fn response(given: &Json) -> Option<Json> {
    let mut response: Fetched = given.read().ok()?;
    let headers = response.headers.iter().map(|(name, it)| (name.to_lowercase(), it.clone()));
    response.headers = std::borrow::Cow::Owned(headers.collect());
    (100..600).contains(&response.status).then(|| Json::of(&response))
}

pub(crate) fn not_unknown(CallId { run, position, .. }: CallId) -> Failure {
    Failure::new("stale", format!("call {position} of run {run} does not wait for a verdict"))
}
