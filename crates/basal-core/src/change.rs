//! What the core asks the store to keep. Changes are data: any store that applies them in order,
//! a batch at a time, will do.

use serde::{Deserialize, Serialize};

use crate::calls::DigestAction;
use crate::journal::{End, Entry};
use crate::manifest::Binding;
use crate::{CallId, FlowNumber, InstallNumber, Json, RunId, RunNumber};

#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    CodeSaved(Code),
    InstallSaved(InstallRow),
    InstallDecided {
        install: InstallNumber,
        state: InstallState,
    },
    FlowSaved(FlowRow),
    CardRaised(Card),
    CardClosed {
        card_id: String,
    },
    RunAdmitted {
        run: RunRow,
        at: i64,
    },
    /// From now on `key` means this run.
    KeyUsed {
        flow: FlowNumber,
        key: String,
        run: RunId,
        at: i64,
    },
    Journaled {
        run: RunNumber,
        entry: Entry,
    },
    RunMoved {
        run: RunNumber,
        status: Status,
    },
    RunEnded {
        run: RunNumber,
        end: End,
        at: i64,
    },
    KvSet {
        space: KvSpace,
        key: String,
        value: Json,
        expires_at: Option<i64>,
    },
    KvDeleted {
        space: KvSpace,
        key: String,
    },
    /// Takes the place of the same flow's unread item with the same `replace_key`.
    ItemPosted {
        agent: String,
        item: InboxItem,
        replace_key: Option<String>,
    },
    /// The agent has read its items up to and including this one.
    ItemsRead {
        agent: String,
        through: u64,
    },
    StatusSet {
        agent: String,
        flow_id: String,
        text: String,
        at: i64,
    },
    /// Kept so that a client that lost the answer can ask again without doing it again.
    RequestAnswered {
        request_id: String,
        answer: Json,
        /// Not the wall clock, since no client can ask while basal is stopped or the machine asleep.
        uptime: u64,
    },
}

/// The exact bytes of one version.
#[derive(Debug, Clone, PartialEq)]
pub struct Code {
    pub hash: String,
    pub script: String,
    pub manifest: String,
}

/// One version with one binding: what a card asks about.
#[derive(Debug, Clone, PartialEq)]
pub struct InstallRow {
    pub number: InstallNumber,
    pub flow: FlowNumber,
    pub version: u32,
    pub code_hash: String,
    pub binding: Binding,
    pub card_id: String,
    pub state: InstallState,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InstallState {
    Pending,
    Approved,
    Rejected,
    /// Another install took its place.
    Stale,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct FlowRow {
    pub number: FlowNumber,
    pub id: String,
    /// The agent that first installed it; none for the operator.
    pub owner: Option<String>,
    pub approved: Option<InstallNumber>,
    pub pending: Option<InstallNumber>,
}

/// An open question to the operator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Card {
    pub id: String,
    pub flow: FlowNumber,
    pub raised_at: i64,
    pub subject: Subject,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Subject {
    Approval { install: InstallNumber },
    Reconcile { call: CallId, op: String, reason: String },
}

/// All that an unfinished run costs while nothing happens to it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct RunRow {
    pub id: RunId,
    pub flow: FlowNumber,
    pub install: InstallNumber,
    pub status: Status,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Status {
    pub state: RunState,
    pub deadline: Deadline,
    /// A waiting run's first timer.
    pub wake_at: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Queued,
    Running,
    Waiting,
    NeedsReconcile,
    Succeeded,
    Failed,
    Cancelled,
}

impl RunState {
    pub fn has_ended(self) -> bool {
        matches!(self, RunState::Succeeded | RunState::Failed | RunState::Cancelled)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Deadline {
    Paused { left_ms: u64 },
    At { uptime: u64 },
}

impl Deadline {
    pub fn left_ms(self, uptime: u64) -> u64 {
        match self {
            Deadline::Paused { left_ms } => left_ms,
            Deadline::At { uptime: at } => at.saturating_sub(uptime),
        }
    }

    /// The same deadline, counting down from `uptime` or not.
    pub(crate) fn counting(self, counts: bool, uptime: u64) -> Deadline {
        match (self, counts) {
            (Deadline::At { .. }, true) => self,
            (Deadline::Paused { left_ms }, true) => Deadline::At { uptime: uptime + left_ms },
            (_, false) => Deadline::Paused { left_ms: self.left_ms(uptime) },
        }
    }

    pub(crate) fn at(self) -> Option<u64> {
        match self {
            Deadline::Paused { .. } => None,
            Deadline::At { uptime } => Some(uptime),
        }
    }
}

/// One flow's keys and values.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KvSpace {
    pub flow: FlowNumber,
    pub epoch: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InboxItem {
    pub flow_id: String,
    pub run_id: RunId,
    pub action: DigestAction,
    pub item: Json,
    pub at: i64,
}
