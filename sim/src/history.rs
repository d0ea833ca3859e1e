//! What the outside world saw, as plain data. It is all that the oracle, the marks and the reports
//! ever read.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::program::Rules;
use crate::{Fault, Point, trigger};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Event {
    /// True time, from any start.
    pub at_ms: u64,
    pub what: Observation,
}

/// Anyone who runs basal can make the observations down to `Finished`. The rest need a view inside
/// the seams; without them, the checks that read them have nothing to say.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum Observation {
    /// The operator called an op. Asking again under the same request id is not recorded again.
    Asked {
        request: u64,
        op: String,
        params: Value,
    },
    Told {
        request: u64,
        answer: Result<Value, Refusal>,
    },
    /// A host performed a request, and made this answer, which may never arrive.
    Received {
        request: Request,
        answer: String,
    },
    Started,
    /// The agent's rules from now on.
    Configured(Rules),
    Stopped(Stop),
    /// Nothing has happened for longer than any timer or timeout, and no fault is to blame. The
    /// runs of the `endless` flows never end.
    Quiet {
        runs: Vec<Run>,
        endless: Vec<String>,
    },
    Finished(Remains),

    Fault {
        fault: Fault,
        at: Point,
        ms: u64,
    },
    /// The operator got no answer, or one that says to ask again.
    Retried {
        request: u64,
        code: String,
    },
    /// The parent began to open its store.
    Opening,
    /// The parent has recovered, and takes requests.
    Ready,
    /// The parent was told to drain.
    Draining,
    /// The wall clock was set to this many Unix milliseconds.
    Clock {
        wall_ms: i64,
    },
    /// The disk was copied.
    BackedUp,
    /// That copy took the disk's place, and all who were asking gave up.
    Restored,
    /// The store, which has so many unfinished runs, is now in other files.
    Copied {
        unfinished: usize,
    },
    /// The store was rewritten in format 1.
    Downgraded,
    /// This file was deleted, cut short, or replaced by an earlier version of itself.
    Replaced(File),
    /// The parent read a flipped byte of the database or the log.
    FlipRead {
        file: File,
        /// It read a page, and not a header or a frame that it was recovering.
        is_page: bool,
    },
    /// This run, as it was last shown, is no longer listed.
    Pruned {
        run: Box<Run>,
        keep_ms: u64,
    },
    Alarm,
    Disk {
        op: DiskOp,
        file: File,
    },
    /// A power cut met this many blocks that were written and not synced.
    PowerLost {
        blocks: usize,
    },
    /// What a power cut would leave of the answer to `request`. Absent if the disk is all synced.
    Survives {
        request: u64,
        run_state: Option<String>,
        version: Option<u32>,
        approved: Option<u32>,
    },
    /// The parent handed one try of a call to a host.
    Sent {
        request: Request,
        attempt: u32,
        intent: Option<Intent>,
    },
    /// A dry run handed a call to a host.
    SentByDryRun {
        request: Request,
    },
    /// The parent handed one try of a model call to a host.
    Prompted(Prompt),
    /// A provider charged for it.
    Billed {
        target: String,
        tokens: u64,
    },
    /// The parent has a fleet's core, a shared bus, or both.
    Joined {
        relays: bool,
        shares_bus: bool,
    },
    /// The parent asked the fleet's core about a run. `question` counts every asking, and `serial`
    /// is the parent's own number, which it keeps when it asks again.
    Questioned {
        question: u64,
        serial: u64,
        trigger: String,
    },
    /// The parent was given the answer.
    Vouched {
        question: u64,
        is_approved: bool,
    },
    /// The parent handed one try of a sink to the fleet's core.
    Relayed(Sink),
    /// A sink took effect there, with this answer for every try that has its key.
    Sunk {
        call: String,
        answer: String,
    },
    /// The bus took the event with this key from the outbox.
    Published {
        key: String,
    },
    /// The bus handed it to the parent.
    Delivered {
        key: String,
    },
    /// The parent said that the bus may forget it. The bus may never hear that.
    Acknowledged {
        key: String,
    },
    Outage {
        ms: u64,
    },
    /// The parent was given a host's reply.
    Replied {
        target: String,
        /// Of the call, since a script's retry may be out beside its first try.
        position: u32,
        reply: Reply,
    },
    /// For so long, the tool `GET` is a mutation.
    ToolChanged {
        ms: u64,
    },
    /// The parent stopped waiting for a host.
    Abandoned {
        target: String,
    },
    Spawned {
        worker: u64,
        confined: bool,
    },
    WorkerGone {
        worker: u64,
    },
    /// A worker took or made a frame for the run of this trigger.
    Frame {
        worker: u64,
        activation: u64,
        trigger: String,
        frame: Frame,
    },
    /// A worker put a call of its own in the place of the script's.
    Forged {
        trigger: String,
    },
    /// A worker sent a write to this `kv` key for an activation that was not its own.
    Stale {
        key: String,
    },
    /// What the parent holds on to when every run has ended.
    Holding {
        workers: usize,
        tries: usize,
        alarm: bool,
    },
    /// basal said that its store is damaged. The damage is then undone, if a fault did it.
    Damaged {
        message: String,
    },
    Panicked {
        message: String,
    },
    /// The simulator gave up waiting for quiet.
    Restless,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Stop {
    Killed,
    PowerCut,
    Drained,
    /// It exited because its store could not be used.
    Failed,
    /// It exited to ask whether its store was moved or copied.
    Asks,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub code: String,
    pub message: String,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Request {
    /// An HTTP method, `fs.read`, `fs.stage` or `fs.write`.
    pub method: String,
    /// The whole URL or path. It ends in `FLOW/VERSION/TRIGGER/SITE`, and so names one call.
    pub target: String,
    /// The idempotency key, if one came with it.
    pub key: Option<String>,
    pub body: String,
}

impl Request {
    pub fn is_read(&self) -> bool {
        matches!(self.method.as_str(), "GET" | "HEAD" | "fs.read")
    }

    /// The flow, version and trigger that the target names.
    pub fn source(&self) -> Option<(&str, u32, &str)> {
        let mut parts = self.target.rsplit('/').skip(1);
        let (trigger, version, flow) = (parts.next()?, parts.next()?, parts.next()?);
        Some((flow, version.parse().ok()?, trigger))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Sink {
    /// `TRIGGER#POSITION`.
    pub call: String,
    pub key: String,
    /// All that a fleet's request is made from.
    pub bytes: String,
    /// After a power cut, recovery would take it that the call may have left.
    pub is_durable: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Prompt {
    /// `FLOW/VERSION/TRIGGER/SITE#TURN`.
    pub target: String,
    pub model: String,
    /// What the model is told of its tools' outcomes.
    pub results: Vec<String>,
    /// How many reservations for this call a power cut would leave.
    pub reservations: u32,
    /// Whether it would leave an outcome.
    pub is_answered: bool,
    /// The wall time that it would leave as the earliest for this try.
    pub not_before: i64,
}

/// A run as the ops show it. Lists leave out its trigger and calls.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub run_id: String,
    pub flow_id: String,
    pub version: u32,
    pub state: String,
    #[serde(default)]
    pub result: Value,
    pub error: Option<Refusal>,
    /// `{"id": …}`, with an id that no other trigger has.
    #[serde(default)]
    pub trigger: Value,
    #[serde(default)]
    pub calls: Vec<Call>,
    #[serde(default)]
    pub logs: Vec<String>,
    #[serde(default)]
    pub admitted_at: i64,
    pub ended_at: Option<i64>,
    #[serde(default)]
    pub timeline: Vec<Moment>,
    /// `{tokens, usd}`, if it has asked a model.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub spent: Value,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub at: i64,
    pub kind: String,
    pub position: Option<u32>,
}

impl Run {
    /// Gives an event or a due time the id that its script made of it.
    pub fn named(mut self) -> Run {
        if let Some(id) = trigger::name(&self.flow_id, &self.trigger) {
            self.trigger["id"] = id.into();
        }
        self
    }

    /// The wall time at which a call was made.
    pub fn issued_at(&self, call: &Call) -> Option<i64> {
        let is_it = |it: &&Moment| it.kind == "issued" && it.position == Some(call.position);
        self.timeline.iter().find(is_it).map(|moment| moment.at)
    }

    /// Its calls that are over, in the order in which they closed.
    pub fn closed_calls(&self) -> impl Iterator<Item = &Call> {
        let closed = self.timeline.iter().filter(|moment| moment.kind == "closed");
        closed.filter_map(|moment| self.calls.get(moment.position? as usize))
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state.as_str(), "succeeded" | "failed" | "cancelled")
    }

    pub fn trigger_id(&self) -> Option<&str> {
        self.trigger["id"].as_str()
    }

    pub fn failed_with(&self, code: &str) -> bool {
        self.error.as_ref().is_some_and(|error| error.code == code)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub position: u32,
    pub op: String,
    pub state: String,
    pub attempt: u32,
    pub args: Value,
    #[serde(default)]
    pub result: Value,
    pub error: Option<Refusal>,
    /// The script was over before it was.
    #[serde(default)]
    pub outlived: bool,
}

impl Call {
    /// The [`Request::target`] of a call that goes to a host.
    pub fn target(&self) -> Option<&str> {
        target_of(&self.args)
    }

    pub fn failed_with(&self, code: &str) -> bool {
        self.state == "error" && self.error.as_ref().is_some_and(|error| error.code == code)
    }
}

pub(crate) fn target_of(args: &Value) -> Option<&str> {
    args["url"].as_str().or(args["path"].as_str())
}

/// The [`Request::body`] that a call's arguments ask for.
pub(crate) fn body_of(args: &Value) -> &str {
    args["options"]["body"].as_str().or(args["text"].as_str()).unwrap_or_default()
}

/// All that basal holds at the end.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Remains {
    /// Whole, in the order of their admission. One that was pruned is as it was last shown.
    pub runs: Vec<Run>,
    /// Flow, key and value.
    pub kv: Vec<(String, String, Value)>,
    /// The unread items, as `inbox.read` gives them.
    pub inbox: Vec<Value>,
    /// How many open cards ask about an unknown outcome.
    pub reconcile_cards: usize,
    /// How many are a script's question, or a program's call.
    pub ask_cards: usize,
    /// The tokens that count against each flow that has used any.
    pub spent: Vec<(String, u64)>,
}

/// A call in the journal that recovery would find: after a kill for a read, and after a power cut
/// for anything else.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Intent {
    pub position: u32,
    pub args: Value,
    pub attempt: u32,
    /// Recovery would take it that the call may have left.
    pub in_doubt: bool,
    /// Recovery would not stage its file again.
    pub staged: bool,
}

/// What a reply says, to one who reads its protocol with care.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum Reply {
    Done,
    Staged,
    /// An answer that is not final.
    Busy,
    /// The receiver did nothing.
    NeverSent,
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum DiskOp {
    Write { offset: u64, bytes: usize },
    Sync,
    Truncate { bytes: u64 },
    Delete,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub enum File {
    Database,
    Log,
    /// The rollback journal, used only to switch a new store to the log.
    Rollback,
    Position,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub enum Frame {
    Start {
        seed: u128,
        at: i64,
    },
    Deliver {
        position: u32,
        at: i64,
        outcome: Result<String, String>,
    },
    Call {
        op: String,
        args: String,
    },
    Clear {
        position: u32,
    },
    Note {
        text: String,
    },
    /// The activation is over: dropped by the parent, or ended by its script.
    Over,
}
