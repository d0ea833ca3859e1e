//! The host of a dry run.

use basal_core::Failure;
use basal_core::calls::{Dispatch, Request};
use basal_core::manifest::Toolbox;
use basal_core::reply::Reply;

use crate::Handle;
use crate::seams::{Catalog, Committed, Event, Host, Later, Ticket};

pub const CAPTURED: &str = "captured";

/// Has no way to the world.
pub fn capture(handle: &Handle, _: &dyn Host) -> Box<dyn Host> {
    Box::new(Capture { handle: handle.clone(), world: None, holds: false })
}

/// Sends free queries, and captures the rest.
pub fn live(handle: &Handle, real: &dyn Host) -> Box<dyn Host> {
    Box::new(Capture { handle: handle.clone(), world: Some(real.apart(handle)), holds: false })
}

/// Leaves every call in flight, for a test case to answer.
pub fn hold(handle: &Handle, _: &dyn Host) -> Box<dyn Host> {
    Box::new(Capture { handle: handle.clone(), world: None, holds: true })
}

struct Capture {
    handle: Handle,
    world: Option<Box<dyn Host>>,
    holds: bool,
}

fn is_free_query(dispatch: &Dispatch) -> bool {
    let has_secret = matches!(&dispatch.request, Request::Fetch(it) if it.secret.is_some());
    dispatch.is_free() && !has_secret
}

fn captured() -> Failure {
    Failure::new(CAPTURED, "a dry run recorded the call and did not send it")
}

impl Host for Capture {
    fn send(&mut self, call: Committed) {
        match &mut self.world {
            Some(world) if is_free_query(call.dispatch()) => world.send(call),
            _ if self.holds => {}
            _ => {
                self.handle.post(Event::Replied(call.into_parts().0, Reply::Done(Err(captured()))))
            }
        }
    }

    fn abandon(&mut self, ticket: Ticket) {
        self.world.iter_mut().for_each(|world| world.abandon(ticket));
    }

    fn apart(&self, handle: &Handle) -> Box<dyn Host> {
        capture(handle, self)
    }

    // Only installs and programs ask for the rest, and a trial's flow comes bound.

    fn resolve_root(&mut self, _: &str) -> Result<String, Failure> {
        Err(captured())
    }

    fn catalog(&mut self, _: &str) -> Catalog {
        Box::pin(async { Err(captured()) })
    }

    fn toolbox(&mut self) -> Later<Toolbox> {
        Box::pin(async { Toolbox::default() })
    }
}
