//! The one table of host calls, and the check of each call against the approved manifest.

use serde::{Deserialize, Serialize};

use crate::{Failure, Json, Outcome};

/// What happens to a call that is left without an outcome.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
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

/// A call that a host answers.
#[derive(Debug, Clone, PartialEq)]
pub struct Remote {
    pub request: Request,
    pub class: Class,
    /// Whether the script hears of an unknown outcome, instead of the operator.
    pub reject_unknown: bool,
    /// Whether the receiver may forget the call's key.
    pub key_expires: bool,
    /// How many more times the call may be tried, where its class allows that.
    pub retries: u32,
    /// How long the host may take over one try.
    pub timeout_ms: u64,
}

/// All that a host needs in order to perform a call and stay within its grant.
#[derive(Debug, Clone, PartialEq)]
pub enum Request {}

/// One try of a remote call.
#[derive(Debug, Clone, PartialEq)]
pub struct Dispatch {
    pub request: Request,
    pub class: Class,
    /// The idempotency key: the same for every try of this call, and never used for another.
    pub key: String,
    /// The host answered [`Reply::Staged`] and that is durable: finish the write.
    pub staged: bool,
    pub timeout_ms: u64,
}

/// What a host can prove about one try.
#[derive(Debug, Clone, PartialEq)]
pub enum Reply {
    Done(Outcome),
    /// The write is on disk under a temporary name, and nobody can see it yet.
    Staged,
    /// The receiver asks for another try. `last` stands if there is none.
    Busy {
        retry_after_ms: Option<u64>,
        last: Outcome,
    },
    /// Nothing left this machine.
    NeverSent(Failure),
    /// It may have arrived.
    Unknown(Failure),
}
