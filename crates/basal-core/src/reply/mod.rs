//! What happened to one try of a call, and what that proves.
//!
//! A host reports only what it saw, as a [`Reply`]. [`conclude`] decides what follows, with one
//! function for each protocol. A script may catch an error and try again, so a call that changes
//! something may fail only if it did not happen, or if the failure is its receiver's last word.

mod file;
mod http;
pub mod mcp;
mod model;

use std::sync::Arc;

pub use file::WriteStep;
pub use http::{Fetched, HttpResponse};
pub(crate) use http::{is_cut_short, is_final_status};
pub use mcp::McpReply;

use crate::calls::{Class, Request};
use crate::{Failure, Outcome};

/// What a host saw of one try.
#[derive(Debug, Clone, PartialEq)]
pub enum Reply {
    /// A result or an error that needs no interpreting, such as a file's text.
    Done(Outcome),
    /// The host would not send the request, and would refuse another try too.
    Refused(Failure),
    /// No byte of the request was written.
    NeverSent(Failure),
    /// The request may have been written, and no response came.
    Unanswered(Failure),
    Http(Arc<HttpResponse>),
    Mcp(McpReply),
    Write(WriteStep),
}

/// The try that a reply belongs to.
#[derive(Debug, Clone, Copy)]
pub struct Try<'a> {
    pub request: &'a Request,
    pub class: Class,
    /// An earlier try with the same key may have reached the receiver and begun its work.
    pub may_have_begun: bool,
    /// When the reply came, in Unix milliseconds.
    pub at: i64,
}

/// What a reply proves about its try.
#[derive(Debug, Clone, PartialEq)]
pub enum Conclusion {
    /// The call is over.
    Final(Outcome),
    /// The write is on disk under a temporary name, and nobody can see it yet.
    Staged,
    /// Another try may get a better answer. The script gets `last` if there is none.
    Busy { retry_after_ms: Option<u64>, last: Outcome, may_have_begun: bool },
    /// The receiver is still working on an earlier try with this key.
    InProgress { retry_after_ms: Option<u64> },
    /// This try had no effect, and another would fail in the same way.
    Refused(Failure),
    /// This try had no effect, and another may get through.
    NeverSent(Failure),
    /// This try may have had its effect.
    Unknown(Failure),
    /// The call may have had its effect, and no further try can tell.
    Unknowable(Failure),
}

pub fn conclude(reply: Reply, tried: Try) -> Conclusion {
    match (reply, tried.request) {
        (Reply::Done(outcome), _) => Conclusion::Final(outcome),
        (Reply::Refused(failure), _) => Conclusion::Refused(failure),
        (Reply::NeverSent(failure), _) => Conclusion::NeverSent(failure),
        (Reply::Unanswered(failure), _) => Conclusion::Unknown(failure),
        (Reply::Http(response), Request::Model(call)) => {
            model::conclude(call.as_ref().map_or("", |call| &call.model), &response, tried.at)
        }
        (Reply::Http(response), _) => http::conclude(&response, tried),
        (Reply::Mcp(reply), Request::Op(call)) => mcp::conclude(call, reply, tried),
        (Reply::Write(step), Request::Fs(request)) => file::conclude(request, step),
        (reply, _) => unreachable!("a host answered in another call's protocol: {reply:?}"),
    }
}
