//! The one table of host calls, and the check of each call against the approved manifest.

mod declarations;
mod fetch;
mod files;
mod git;
pub mod lint;
mod local;
mod models;
mod ops;
mod table;
#[cfg(test)]
mod tests;
mod waits;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use declarations::{declarations, declarations_with};
pub(crate) use fetch::{FETCH, request_identity};
pub use fetch::{Fetch, net_grant};
pub use files::{Fs, FsOp};
pub use git::{Git, GitOp};
pub(crate) use models::opening;
pub use ops::OpCall;
pub use table::{HostCall, TABLE};
pub use waits::{Notice, Post, Question};

use crate::manifest::{Binding, Manifest, Tool};
use crate::model::{self, ModelCall};
use crate::shape::Node;
use crate::text::{excerpt, nearest};
use crate::{Failure, Install, Json, Position, RunId};

const DEFAULT_RETRIES: u32 = 3;
/// About 25 seconds of tries, so that a receiver's restart leaves no sink unknown.
const SINK_RETRIES: u32 = 8;
const DEFAULT_TIMEOUT_MS: u64 = 30_000;

/// All that the operator approved.
#[derive(Debug, Clone, PartialEq)]
pub struct Grants {
    pub manifest: Manifest,
    pub binding: Binding,
}

/// Checks one call's arguments and its grant. The same inputs always give the same answer.
pub fn authorize(grants: &Grants, op: &str, args: &Json) -> Result<Action, Failure> {
    if let Some((module, op)) = op.split_once('/') {
        return ops::check(grants, module, op, args);
    }
    if grants.binding.codemode && !matches!(op, "sleep" | "setTimeout") {
        return Err(denied(format!("a program has tools and timers, and no `{}`", excerpt(op))));
    }
    if op == model::NEXT {
        return models::next(grants);
    }
    let Some(call) = TABLE.iter().find(|call| call.name == op) else {
        let near = nearest(op, TABLE.iter().map(|call| call.name)).unwrap_or_default();
        let op = excerpt(op);
        return Err(denied(format!("there is no call `{op}`; the nearest is `{near}`")));
    };
    let check = || (call.check)(grants, &Node::root(args.text()).object(call.params, &[])?);
    match check() {
        Ok(Action::Local(local)) if grants.binding.relayed => Ok(relay(local)),
        Ok(action) => Ok(action),
        Err(failure) => Err(Failure { message: format!("{op}: {}", failure.message), ..failure }),
    }
}

/// Sinks and facts go to a host, which honours their keys.
fn relay(local: Local) -> Action {
    let class = match local {
        Local::Facts { .. } => Class::Query,
        Local::Digest(_)
        | Local::Status { .. }
        | Local::Notice { .. }
        | Local::ResolveWait { .. }
        | Local::Post(_) => Class::Keyed,
        _ => return Action::Local(local),
    };
    let remote = Remote::new(Request::Sink(Arc::new(local)), class);
    Action::Remote(Remote { retries: SINK_RETRIES, ..remote })
}

fn denied(message: String) -> Failure {
    Failure::new("denied", message)
}

/// What happens to a call that is left without an outcome.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Class {
    /// Cannot happen: the effect commits with its journal entry.
    Local,
    /// Sent again.
    Query,
    /// Sent again with the same key and bytes.
    Keyed,
    /// Never sent again.
    Mutation,
}

/// What an allowed call asks for.
#[derive(Debug, Clone, PartialEq)]
pub enum Action {
    Local(Local),
    Remote(Remote),
}

/// A call that the core answers itself.
#[derive(Debug, Clone, PartialEq)]
pub enum Local {
    Kv(Kv),
    /// `sleep`, which must end before the run's deadline.
    Sleep {
        ms: u64,
    },
    /// `setTimeout`, which may be set and never fire.
    Timer {
        ms: u64,
    },
    Digest(Digest),
    Status {
        agent: String,
        text: String,
    },
    Wait {
        filter: crate::event::Filter,
        timeout_ms: Option<u64>,
    },
    Ask {
        question: Question,
        timeout_ms: Option<u64>,
    },
    /// Without a notice, the one under this key is resolved.
    Notice {
        key: String,
        notice: Option<Notice>,
    },
    /// Standalone, no agent has a board to wait on.
    ResolveWait {
        outcome: &'static str,
        note: Option<String>,
    },
    Post(Post),
    EndInstance,
    Facts {
        agent: String,
        groups: Vec<&'static str>,
        text: bool,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub enum Kv {
    Get { key: String },
    Set { key: String, value: Json, if_absent: bool, ttl_ms: Option<u64> },
    Delete { key: String },
    List { prefix: String },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Digest {
    pub agent: String,
    pub item: Json,
    pub action: DigestAction,
    pub replace_key: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DigestAction {
    Silent,
    Piggyback,
    Wake,
}

impl DigestAction {
    pub const NAMED: [(&str, DigestAction); 3] =
        [("silent", Self::Silent), ("piggyback", Self::Piggyback), ("wake", Self::Wake)];

    pub fn name(self) -> &'static str {
        Self::NAMED[self as usize].0
    }
}

/// A call that a host answers.
#[derive(Debug, Clone, PartialEq)]
pub struct Remote {
    pub request: Request,
    pub class: Class,
    /// Whether the script hears of an unknown outcome, instead of the operator.
    pub reject_unknown: bool,
    /// Whether the receiver may forget the call's key.
    pub key_expires: bool,
    /// The key that the script chose, if it did.
    pub key: Option<String>,
    /// How many more times the call may be tried, where its class allows that.
    pub retries: u32,
    /// The least that `retries` counts as while the call cannot be sent at all.
    pub reconnects: u32,
    /// How long the host may take over one try.
    pub timeout_ms: u64,
}

impl Remote {
    fn new(request: Request, class: Class) -> Remote {
        Remote {
            request,
            class,
            reject_unknown: false,
            key_expires: true,
            key: None,
            retries: DEFAULT_RETRIES,
            reconnects: 0,
            timeout_ms: DEFAULT_TIMEOUT_MS,
        }
    }
}

/// All that a host needs in order to perform a call and stay within its grant.
#[derive(Debug, Clone, PartialEq)]
pub enum Request {
    Fs(Arc<Fs>),
    Git(Arc<Git>),
    Fetch(Arc<Fetch>),
    Op(Arc<OpCall>),
    /// A sink or facts, for a flow whose are relayed.
    Sink(Arc<Local>),
    /// Gives each of these as a [`ToolInfo`](crate::manifest::ToolInfo), in a list.
    Describe(Arc<[Tool]>),
    /// Gives an [`Answer`](model::Answer). Each try is filled in as its cost is reserved.
    Model(Option<Arc<ModelCall>>),
}

impl Request {
    pub fn spends(&self) -> bool {
        matches!(self, Request::Model(_))
    }
}

/// One try of a remote call.
#[derive(Debug, Clone, PartialEq)]
pub struct Dispatch {
    pub request: Request,
    pub class: Class,
    /// The idempotency key: the same for every try of this call, and for a script's retry of it.
    pub key: String,
    /// The journal says that the write is staged: rename it into place.
    pub staged: bool,
    /// An earlier try may have arrived.
    pub in_doubt: bool,
    pub timeout_ms: u64,
    /// Only a relayed flow's calls have one.
    pub origin: Option<Arc<Origin>>,
}

/// Whose call it is. It comes from the journal, and is the same for every try.
#[derive(Debug, PartialEq)]
pub struct Origin {
    pub install: Arc<Install>,
    pub run: RunId,
    pub position: Position,
    pub trigger: Json,
    pub admitted_at: i64,
    pub issued_at: i64,
}

impl Dispatch {
    /// It neither changes nor spends anything, so it may be lost or repeated at no cost.
    pub fn is_free(&self) -> bool {
        self.class == Class::Query && !self.request.spends()
    }
}
