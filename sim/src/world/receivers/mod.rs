//! The receivers of calls. Each answers as a real one of its kind does, and leaves it to the shipped
//! code to decide what the answer proves.

mod folder;
mod http;
mod tools;

use basal_core::calls::{self, Class, Dispatch};
use basal_core::reply::Reply;
pub use http::response;
pub use tools::ToolSession;

use super::{LifeId, Strike, World};
use crate::Fault;
use crate::history::{self, Request};
use crate::witness::Witness;

#[derive(Default)]
pub struct Receivers {
    pub witness: Witness,
    origin: http::Origin,
    tool_server: tools::Server,
    folder: folder::Folder,
}

#[derive(Clone)]
pub struct Response {
    /// What the parent's host sees.
    pub reply: Reply,
    /// What a careful reader of the protocol could know from it. Only the oracle is told.
    pub truth: history::Reply,
    /// How long the receiver takes, beyond the usual.
    pub takes_ms: u64,
}

impl Response {
    pub fn new(reply: Reply, truth: history::Reply) -> Response {
        Response { reply, truth, takes_ms: 0 }
    }

    pub fn done(reply: Reply) -> Response {
        Response::new(reply, history::Reply::Done)
    }

    pub fn turned_away(reply: Reply) -> Response {
        Response::new(reply, history::Reply::NeverSent)
    }

    pub fn in_doubt(reply: Reply) -> Response {
        Response::new(reply, history::Reply::Unknown)
    }
}

/// What can go wrong with this call at its receiver, or while the parent waits for it.
pub fn quirks(dispatch: &Dispatch) -> &'static [Fault] {
    use Fault::*;
    match (&dispatch.request, dispatch.class) {
        (calls::Request::Fetch(_), Class::Keyed) => &[Busy, SlowWork, GatewayTimeout, ReplyLost],
        (calls::Request::Fetch(_), _) => &[Busy, GatewayTimeout],
        (calls::Request::Op(_), _) => &[GatewayTimeout, SessionLost, ToolChanges, Pause],
        (calls::Request::Fs(_), _) if dispatch.staged => &[StagedFileLost, FileEdited, ReplyLost],
        _ => &[],
    }
}

impl World {
    pub(super) fn receive(
        &mut self,
        life: LifeId,
        dispatch: &Dispatch,
        request: Request,
        strike: Strike,
    ) -> Response {
        match &dispatch.request {
            calls::Request::Fs(_) => self.use_folder(request, strike),
            calls::Request::Op(_) => self.call_tool(life, dispatch, request, strike),
            _ => self.serve_http(request, strike),
        }
    }

    /// Does the work that a request asks for, and gives the receiver's answer.
    fn perform(&mut self, request: Request) -> String {
        let (answer, received) = self.receivers.witness.receive(request);
        self.observe(received);
        answer
    }
}
