//! What the core asks of the driver. Deciding never sends.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::calls::{Dispatch, Kv};
use crate::{ActivationId, CallId, Change, Install, Json, KvSpace, Outcome, Position, RunNumber};

#[derive(Debug, Default)]
pub struct Output {
    /// To apply, in order, before the next read.
    pub changes: Vec<Change>,
    /// To answer, in order, before the next input and the next commit.
    pub reads: VecDeque<Read>,
    /// For workers. They need no commit: a script can reach the world only through the journal.
    pub orders: Vec<Order>,
    /// To perform once every change so far is committed.
    pub effects: Vec<Effect>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Read {
    /// Answered by [`Core::journal_read`](crate::Core::journal_read).
    Journal(RunNumber),
    /// Answered by [`Core::kv_read`](crate::Core::kv_read).
    Kv(KvCall),
}

#[derive(Debug, Clone, PartialEq)]
pub struct KvCall {
    pub run: RunNumber,
    pub position: Position,
    pub space: KvSpace,
    pub op: Kv,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Order {
    Activate(Activation),
    Deliver(ActivationId, Delivery),
    Release(ActivationId),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Activation {
    pub id: ActivationId,
    pub install: Arc<Install>,
    pub trigger: Json,
    pub seed: [u8; 16],
    pub started_at: i64,
    /// Every outcome in the journal, in its order.
    pub deliveries: Vec<Delivery>,
    /// How many of its turns, the start and then one a delivery, the script is known to have
    /// finished before.
    pub replayed_turns: usize,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Delivery {
    pub position: Position,
    pub at: i64,
    pub outcome: Outcome,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    Dispatch(CallId, Dispatch),
    /// Nobody waits for this call's reply any longer.
    Abandon(CallId),
    Ended(RunNumber),
    /// Some run can go no further without the operator.
    Halted,
}
