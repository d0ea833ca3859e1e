//! What the core asks the store to keep. Changes are data: any store that applies them in order,
//! a batch at a time, will do.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::calls::DigestAction;
use crate::event::{Event, Filter};
use crate::journal::{End, Entry};
use crate::manifest::{Binding, Libraries, Tool};
use crate::model::Spent;
use crate::{CallId, FlowNumber, InstallNumber, Json, Now, Position, RunId, RunNumber};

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
    KeyDropped {
        flow: FlowNumber,
        key: String,
    },
    Journaled {
        run: RunNumber,
        entry: Entry,
    },
    RunMoved {
        run: RunNumber,
        status: Status,
    },
    /// A run that has not started moves to a newer version.
    RunUpgraded {
        run: RunNumber,
        install: InstallNumber,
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
        line: StatusLine,
    },
    StatusesDropped {
        flow_id: String,
    },
    KvDropped {
        space: KvSpace,
    },
    /// For the runs up to `last_run`, which were admitted before it came.
    EventKept {
        number: u64,
        last_run: RunNumber,
        event: Event,
        at: i64,
    },
    WaitOpened {
        run: RunNumber,
        position: Position,
        filter: Filter,
    },
    WaitClosed {
        run: RunNumber,
        position: Position,
    },
    Announced(Announcement),
    /// A channel has delivered the announcements up to and including this one.
    Delivered {
        channel: String,
        through: u64,
    },
    /// Kept so that a client that lost the answer can ask again without doing it again.
    RequestAnswered {
        request_id: String,
        answer: Json,
        /// Not the wall clock, since no client can ask while basal is stopped or the machine asleep.
        uptime: u64,
        /// The run that the caller goes on to wait for.
        awaited: Option<RunNumber>,
    },
}

/// The exact bytes of one version.
#[derive(Debug, Clone, PartialEq)]
pub struct Code {
    pub hash: String,
    pub script: String,
    pub manifest: String,
    /// Those that the manifest pins.
    pub libraries: Libraries,
}

impl Code {
    pub fn new(script: String, manifest: String, libraries: Libraries) -> Code {
        Code { hash: crate::code_hash(&script, &manifest), script, manifest, libraries }
    }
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
    Revoked,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct FlowRow {
    pub number: FlowNumber,
    pub id: String,
    /// The agent that first installed it; none for the operator.
    pub owner: Option<String>,
    pub approved: Option<InstallNumber>,
    pub pending: Option<InstallNumber>,
    pub first_approved_at: Option<i64>,
    /// Its schedule's last due time, or when that schedule began.
    pub position: i64,
    pub disabled: Option<Disabled>,
    /// The `kv` epochs that may hold values.
    pub epochs: BTreeSet<u32>,
    /// Runs that have failed since the last that succeeded.
    pub failures: u32,
    /// Triggers that its rate limit or backlog has refused, ever.
    pub refused: u64,
    /// The row stays to name its runs, and its id is free.
    pub uninstalled: bool,
    /// For an agent's programs: the tools of which the operator has said `always`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub allowed: BTreeSet<Tool>,
    #[serde(default, skip_serializing_if = "Spent::is_nothing")]
    pub spent: Spent,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<Instance>,
    /// What it listened for before, oldest first. A bus may deliver an event late, or again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub listened: Vec<Listened>,
}

/// The events that started a flow, from the entry before this one until a wall time.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Listened {
    pub until: i64,
    /// None while it was disabled or revoked.
    pub filters: Vec<Filter>,
}

/// What a flow that is an instance has besides. It is live while it has an approved version.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Instance {
    pub package: FlowNumber,
    /// A template's have one.
    pub expires_at: Option<i64>,
    /// Of the last request for a package's, so that an older one changes nothing.
    pub generation: u64,
    /// Of its last event.
    pub seq: u64,
}

impl FlowRow {
    pub fn expires_at(&self) -> Option<i64> {
        self.instance.as_ref()?.expires_at
    }

    pub(crate) fn has_expired(&self, now: Now) -> bool {
        self.expires_at().is_some_and(|at| at <= now.wall)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Disabled {
    pub by: Disabler,
    pub reason: Option<String>,
    pub at: i64,
    /// The open card that asks whether to enable it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub card_id: Option<String>,
    /// For an instance that is disabled with its package: why it stays so when that is enabled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub own: Option<Box<Disabled>>,
}

/// From the weakest word to the strongest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Disabler {
    Owner,
    RateLimit,
    Operator,
    Restore,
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
    Approval {
        install: InstallNumber,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        dry_run: Option<Json>,
    },
    Reconcile {
        call: CallId,
        op: String,
        reason: String,
    },
    Ask {
        call: CallId,
        title: String,
        options: Vec<String>,
    },
    Permit {
        call: CallId,
        tool: Tool,
        args: String,
        is_whole: bool,
    },
    Disabled {
        reason: String,
    },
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
    /// A waiting run's first timer, or when a queued run's event is too old.
    pub wake_at: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    Queued,
    Running,
    Waiting,
    NeedsReconcile,
    /// A program is parked on a card.
    NeedsApproval,
    Succeeded,
    Failed,
    Cancelled,
}

impl RunState {
    pub fn needs_operator(self) -> bool {
        matches!(self, RunState::NeedsReconcile | RunState::NeedsApproval)
    }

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

impl KvSpace {
    /// Where a flow's open notices are. No script's epoch is 0.
    pub fn notices(flow: FlowNumber) -> KvSpace {
        KvSpace { flow, epoch: 0 }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct InboxItem {
    pub flow_id: String,
    pub run_id: RunId,
    pub action: DigestAction,
    pub item: Json,
    pub at: i64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct StatusLine {
    pub flow_id: String,
    pub text: String,
    pub at: i64,
}

/// Something that the operator or an agent should hear of. It waits in the outbox for each channel.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Announcement {
    pub at: i64,
    pub kind: Topic,
    pub flow_id: String,
    pub title: String,
    pub body: String,
    pub run_id: Option<RunId>,
    pub card_id: Option<String>,
    /// For a `wake`: whom, and with what.
    pub agent: Option<String>,
    pub item: Option<InboxItem>,
}

impl Announcement {
    pub(crate) fn new(now: Now, kind: Topic, flow_id: &str, title: String) -> Announcement {
        let (body, run_id, card_id, agent, item) = Default::default();
        Announcement {
            at: now.wall,
            kind,
            flow_id: flow_id.into(),
            title,
            body,
            run_id,
            card_id,
            agent,
            item,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Card,
    /// A flow has begun to fail, or works again.
    Failed,
    Disabled,
    Notice,
    Wake,
}
