//! Every fault, and the points at which it can strike.

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

/// One operation on a seam. A fault strikes just before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Point {
    /// No operation: the moment of the plan's step.
    Now,
    Open,
    Read,
    /// Also truncating and deleting.
    Write,
    Sync,
    Spawn,
    /// The parent writes to a worker.
    Feed,
    /// A worker answers a frame, with at least one call.
    Call,
    /// A worker answers a frame, with no call.
    Turn,
    /// The parent hands a host a read.
    Query,
    /// The parent hands a host anything else.
    Effect,
    Reply,
    Alarm,
    /// The operator is about to get an answer.
    Answer,
}

/// `ms` is the plan's duration for the fault.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Fault {
    /// The parent and its workers die, for `ms`. The page cache stays.
    Kill,
    /// The machine is off for `ms`, and loses every write that was not synced.
    PowerCut,
    /// The same, but any sectors of those writes may have reached the disk.
    TornPowerCut,
    /// The parent gets no CPU for `ms`.
    Pause,
    /// The parent is killed, and any byte of any of the store's files changes.
    FlipByte,
    /// The parent is killed, and the log is deleted or cut short.
    LogLost,
    /// The parent is killed, and the database is emptied or an earlier version is copied over it.
    DatabaseReplaced,
    /// The parent is killed, and a copy of the folder from before its start is put back.
    HomeRolledBack,
    ClockForward,
    ClockBack,
    /// For `ms`, no file can grow.
    DiskFull,
    /// Any one worker dies, busy or not.
    WorkerDies,

    /// The pages stay readable, and are never written unless they are written again.
    SyncFails,
    /// The pages are dropped from the cache before the store is next opened.
    SyncFailsAndForgets,
    SyncFailsYetLands,
    /// After half of its bytes.
    WriteFails,
    ReadFails,

    SpawnFails,
    /// The worker says nothing for `ms`.
    SpawnStalls,
    /// The worker reports one layer of confinement too few.
    Unconfined,
    /// The worker neither reads nor writes for `ms`.
    WorkerStalls,
    /// The worker computes for ever, where QuickJS cannot interrupt it.
    WorkerSpins,
    /// The worker dies in the middle of its answer.
    CutFrame,
    OversizedFrame,
    /// The worker replaces the script's call with one that no manifest grants.
    ForgedCall,
    /// The worker speaks for an activation that is not its own, and again after it is killed.
    StaleFrames,

    NeverSent,
    /// The host gets nothing, and the parent cannot tell.
    RequestLost,
    /// The host performs the call, and the parent cannot tell.
    ReplyLost,
    /// The host does nothing, and asks for another try after `ms`.
    Busy,
    /// The host performs the call and never replies.
    Hang,
    /// By `ms`.
    LateReply,
    /// Again after `ms`.
    RepeatedReply,
    /// The reply comes at the same instant as a deadline, timer or timeout.
    TiedReply,

    /// The work takes `ms`, and meanwhile a request with the same key is answered 409.
    SlowWork,
    /// The work is done, and a gateway answers with an error. For `ms`, it does so for that key.
    GatewayTimeout,
    /// The MCP server restarts, and no longer knows its sessions.
    SessionLost,
    /// For `ms`, the tool that only read is a mutation.
    ToolChanges,
    /// Someone deletes the staged files.
    StagedFileLost,
    /// Someone edits the file that is being written, just after it is renamed into place.
    FileEdited,
}

impl Fault {
    pub fn points(self) -> &'static [Point] {
        use Fault::*;
        use Point::*;
        match self {
            // A read changes nothing, so a crash before it is the same as one after it.
            Kill | PowerCut | TornPowerCut | Pause | FlipByte | LogLost | DatabaseReplaced
            | HomeRolledBack | ClockForward | ClockBack | DiskFull | WorkerDies => &[
                Now, Open, Write, Sync, Spawn, Feed, Call, Turn, Query, Effect, Reply, Alarm,
                Answer,
            ],
            SyncFails | SyncFailsAndForgets | SyncFailsYetLands => &[Sync],
            WriteFails => &[Write],
            ReadFails => &[Read],
            SpawnFails | SpawnStalls | Unconfined => &[Spawn],
            WorkerStalls | WorkerSpins | CutFrame | OversizedFrame | StaleFrames => &[Call, Turn],
            ForgedCall => &[Call],
            StagedFileLost | FileEdited | SlowWork => &[Effect],
            Busy | GatewayTimeout | SessionLost | ToolChanges => &[Query, Effect],
            NeverSent | RequestLost | ReplyLost | Hang | LateReply | RepeatedReply | TiedReply => {
                &[Query, Effect]
            }
        }
    }

    /// The values of `ms` worth drawing: either side of the limits that the fault can cross.
    pub(crate) fn durations(self) -> &'static [u64] {
        use Fault::*;
        match self {
            Kill | PowerCut | TornPowerCut => &[0, 0, 0, 0, 0, 5, 5, 5, 50, 50, 3_000, 7_200_000],
            Pause => &[20, 6_000, 40_000, 900_000],
            ClockForward => &[3, 5_000, 7_200_000, 259_200_000],
            ClockBack => &[3, 5_000, 7_200_000],
            DiskFull | SpawnStalls | WorkerStalls => &[10, 300, 3_000, 45_000],
            Busy | RepeatedReply => &[0, 20, 2_000],
            SlowWork => &[50, 3_000, 60_000],
            GatewayTimeout => &[0, 200, 2_000],
            ToolChanges => &[5_000, 100_000],
            LateReply => &[50, 2_000, 34_999, 35_000, 60_000],
            _ => &[0],
        }
    }
}
