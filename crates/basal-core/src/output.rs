//! What the core asks of the driver. Deciding never sends.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::calls::{DigestAction, Dispatch, Local};
use crate::event::{Event, Filter};
use crate::{
    ActivationId, Admission, Announcement, CallId, Card, Change, FlowNumber, InboxItem, Install,
    Json, KvSpace, Now, Outcome, Position, RunNumber, Subject, Topic,
};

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

impl Output {
    pub(crate) fn announce(&mut self, announcement: Announcement) {
        self.changes.push(Change::Announced(announcement));
        self.effects.push(Effect::News);
    }

    /// Announces something, and writes it to the log too.
    pub(crate) fn warn(&mut self, announcement: Announcement) {
        self.effects.push(Effect::Warn(format!("{}: {}", announcement.title, announcement.body)));
        self.announce(announcement);
    }

    pub(crate) fn raise(
        &mut self,
        id: String,
        flow: FlowNumber,
        subject: Subject,
        told: Option<Announcement>,
        now: Now,
    ) {
        if let Some(told) = told {
            self.announce(Announcement { card_id: Some(id.clone()), ..told });
        }
        self.changes.push(Change::CardRaised(Card { id, flow, raised_at: now.wall, subject }));
    }

    pub(crate) fn post(&mut self, agent: String, item: InboxItem, replace_key: Option<String>) {
        if item.action == DigestAction::Wake {
            let now = Now { wall: item.at, uptime: 0 };
            let told =
                Announcement::new(now, Topic::Wake, &item.flow_id, format!("An item for {agent}"));
            let (run_id, agent, item) =
                (Some(item.run_id), Some(agent.clone()), Some(item.clone()));
            self.changes.push(Change::Announced(Announcement { run_id, agent, item, ..told }));
        }
        self.changes.push(Change::ItemPosted { agent, item, replace_key });
        self.effects.push(Effect::News);
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Read {
    /// Answered by [`Core::journal_read`](crate::Core::journal_read).
    Journal(RunNumber),
    /// Answered by [`Core::local_read`](crate::Core::local_read).
    Local(LocalCall),
    /// Answered by [`Core::event_read`](crate::Core::event_read).
    Event(Search),
    /// Answered by [`Core::admit`](crate::Core::admit), with `known` filled in.
    Receipt(Admission),
    /// One of basal's own. Answered by [`Core::publish`](crate::Core::publish).
    Publication(Event),
}

#[derive(Debug, Clone, PartialEq)]
pub struct LocalCall {
    pub run: RunNumber,
    pub position: Position,
    pub space: KvSpace,
    pub local: Local,
}

/// For the oldest event after number `after` that came since the run was admitted, and that
/// [`Core::may_take`](crate::Core::may_take).
#[derive(Debug, Clone, PartialEq)]
pub struct Search {
    pub run: RunNumber,
    pub position: Position,
    pub filter: Filter,
    pub after: u64,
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
    /// For codemode, the source to run.
    pub program: Option<String>,
    pub seed: [u8; 16],
    pub started_at: i64,
    /// Every outcome in the journal, in its order.
    pub deliveries: Vec<Delivery>,
    /// How many of its turns, the start and then one a delivery, the script is known to have
    /// finished before.
    pub replayed_turns: usize,
    /// How many of its calls were journaled in store format 1.
    pub unchecked_calls: Position,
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
    /// Answered by [`Core::vouched`](crate::Core::vouched).
    Vouch(ActivationId, Arc<Install>),
    Ended(RunNumber),
    /// Some run can go no further without the operator.
    Halted,
    /// An inbox or the outbox has something new.
    News,
    /// A line for the log.
    Warn(String),
}
