//! The five boundaries between basal and the world. Each has a real side and a simulated side.
//!
//! No method here waits. Whatever happens later comes back as an [`Event`], through the
//! [`Handle`] that the seam was made with.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use basal_core::calls::Dispatch;
use basal_core::manifest::{Tool, Toolbox};
use basal_core::reply::Reply;
use basal_core::{ActivationId, CallId, Failure, Install};
pub use basal_store::Disk;
use basal_store::{Commit, Durability};

use crate::Handle;

pub struct Seams {
    pub clock: Box<dyn Clock>,
    pub disk: Box<dyn Disk>,
    pub processes: Box<dyn Processes>,
    pub host: Box<dyn Host>,
}

#[derive(Debug)]
pub enum Event {
    /// The clock's alarm rang.
    Alarm,
    /// Bytes from a worker, split anywhere.
    Bytes(WorkerId, Vec<u8>),
    /// A worker's pipe has closed, and all its bytes were given.
    Exited(WorkerId),
    Replied(Ticket, Reply),
    /// Whether the version that [`Host::vouch`] asked about is approved.
    Vouched(ActivationId, bool),
}

/// The seam for time and entropy.
pub trait Clock {
    /// Unix milliseconds. May step either way.
    fn wall_ms(&self) -> i64;
    fn monotonic_ms(&self) -> u64;
    /// Asks for one [`Event::Alarm`] when either time is reached, in place of any asked for before.
    fn set_alarm(&mut self, wall_ms: Option<i64>, monotonic_ms: Option<u64>);
    fn entropy(&mut self) -> [u8; 32];
}

pub type WorkerId = u64;

/// The process seam.
pub trait Processes {
    fn spawn(&mut self, worker: WorkerId) -> io::Result<(Box<dyn Process>, Box<dyn Pipe>)>;
    /// The same seam for a scratch driver, whose events go to `handle`.
    fn apart(&self, handle: &Handle) -> Box<dyn Processes>;
}

/// A worker process. Dropping it kills it.
pub trait Process {
    fn cpu_time(&self) -> Duration;
    /// The build that its greeting must name.
    fn build(&self) -> &'static str;
}

/// The IPC seam, towards one worker.
pub trait Pipe {
    /// Takes all the bytes, holding those that the worker is not ready for.
    fn write(&mut self, bytes: Vec<u8>);
}

/// The host seam: everything that a call can reach.
pub trait Host {
    /// Performs one try, and posts at most one [`Event::Replied`] for it.
    fn send(&mut self, call: Committed);
    /// The reply is no longer wanted.
    fn abandon(&mut self, ticket: Ticket);
    /// The same seam for a scratch driver, whose events go to `handle`.
    fn apart(&self, handle: &Handle) -> Box<dyn Host>;
    /// The real path of a root that a manifest names.
    fn resolve_root(&mut self, path: &str) -> Result<String, Failure>;
    /// A module's ops. An op waits for them, and the driver does not.
    fn catalog(&mut self, module: &str) -> Catalog;
    /// The ops of every module that can say soon.
    fn toolbox(&mut self) -> Later<Toolbox> {
        Box::pin(async { Toolbox::default() })
    }
    /// Posts [`Event::Vouched`], or nothing if it cannot tell. Only relayed flows are asked about.
    fn vouch(&mut self, _: ActivationId, _: Arc<Install>) {}
    /// The other names of an agent.
    fn aliases(&mut self, _agent: &str) -> Later<Result<Vec<String>, Failure>> {
        Box::pin(async { Ok(Vec::new()) })
    }
}

pub type Later<T> = Pin<Box<dyn Future<Output = T> + Send>>;
pub type Catalog = Later<Result<Vec<Tool>, Failure>>;

/// Names one try of a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket {
    pub call: CallId,
    pub(crate) serial: u64,
}

/// A call whose intent is committed as durably as its class demands. A host takes nothing else,
/// and only a [`Commit`] makes one.
#[derive(Debug)]
pub struct Committed {
    ticket: Ticket,
    dispatch: Dispatch,
}

impl Committed {
    pub(crate) fn new(commit: &Commit, ticket: Ticket, dispatch: Dispatch) -> Committed {
        assert!(commit.durability() >= durability_for(&dispatch), "an effect came before its sync");
        Committed { ticket, dispatch }
    }

    pub(crate) fn dispatch(&self) -> &Dispatch {
        &self.dispatch
    }

    pub fn into_parts(self) -> (Ticket, Dispatch) {
        (self.ticket, self.dispatch)
    }
}

/// A free read does not wait for the disk.
pub(crate) fn durability_for(dispatch: &Dispatch) -> Durability {
    if dispatch.is_free() { Durability::Written } else { Durability::Synced }
}
