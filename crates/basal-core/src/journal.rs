//! A run's durable record, and what follows from it.
//!
//! Outcomes reach the script in the order they stand here, one at a time. So the journal is also
//! the mailbox: whatever an activation has not been sent yet is the mail.
//!
//! Records are stored in postcard, which numbers variants and fields by their order. Add a variant
//! at the end, and never change one that was released.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::calls::Class;
use crate::keys::{Key, Keys};
use crate::model::{Amount, Books, Hold, Talks};
use crate::{Failure, Json, Outcome, Position, RunState};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// Unix milliseconds, never less than the entry before.
    pub at: i64,
    pub record: Record,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Record {
    Admitted {
        trigger: Json,
        seed: [u8; 16],
    },
    /// As `Activated`, by a build that did not check that arguments cross as JSON without loss.
    ActivatedInFormat1,
    /// The next call, whose position is the number of intents before it.
    Intent {
        call: Call,
        class: Class,
        phase: Phase,
    },
    /// An open call is in a new phase.
    Moved {
        position: Position,
        phase: Phase,
    },
    /// The operator said that an unknown call never arrived. It is held for its next attempt.
    NotApplied {
        position: Position,
    },
    Outcome {
        position: Position,
        outcome: Outcome,
    },
    /// A call closed with nothing for the script.
    Cancelled {
        position: Position,
    },
    Note {
        kind: NoteKind,
        text: String,
    },
    /// How the run will end, once its effects have settled.
    Ending(End),
    /// The next outcome is the event with this number, which the run may have only once.
    Took {
        event: u64,
    },
    /// The operator's word on every later call of this tool in this run.
    Permitted {
        op: Arc<str>,
        allowed: bool,
    },
    /// A try of a model call is about to leave.
    Reserved {
        position: Position,
        hold: Hold,
    },
    /// The call's last try cost this. One that is never settled counts at its reservation.
    Settled {
        position: Position,
        used: Amount,
    },
    /// A try failed, and the next is not to leave before this wall time.
    Deferred {
        position: Position,
        until: i64,
    },
    /// The call has another key than a fresh one: it is the script's retry of an earlier call, or
    /// its receiver may have begun the work.
    KeySet {
        position: Position,
        key: Key,
    },
    Activated,
}

/// What the script asked for, exactly.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub op: Arc<str>,
    pub args: Json,
}

impl Call {
    /// Such a call's `op` is `module/tool`.
    pub fn is_of_tool(&self) -> bool {
        self.op.contains('/')
    }
}

/// Where an open call stands.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    /// Its outcome is in the same commit.
    Local,
    Timer {
        due: i64,
    },
    /// It has provably not left.
    Held,
    /// It may have left.
    Sent,
    /// Its write is on disk under a temporary name, and may have been renamed.
    Staged,
    /// It waits for the operator.
    Unknown {
        reason: String,
    },
    /// It waits for an event, or until `due`.
    Event {
        due: Option<i64>,
    },
    /// It waits for the operator's answer, or until `due`.
    Question {
        due: Option<i64>,
    },
    /// It has not left, and its program is parked until the operator says whether it may.
    Permit,
    /// A wait for which the store may hold an event. It is searched once the script is idle.
    Unsearched {
        due: Option<i64>,
    },
    /// A wait that has lost a race. It takes no event, and does not time out.
    Suspended {
        due: Option<i64>,
    },
}

impl Phase {
    /// Whether a call in this phase needs nothing from this process until something arrives.
    pub(crate) fn waits(&self) -> bool {
        use Phase::{Event, Question, Suspended, Timer};
        matches!(self, Timer { .. } | Event { .. } | Question { .. } | Suspended { .. })
    }

    /// When the call settles as `null`.
    fn due(&self) -> Option<i64> {
        match *self {
            Phase::Timer { due } => Some(due),
            Phase::Event { due } | Phase::Question { due } => due,
            _ => None,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoteKind {
    Debug,
    Info,
    Warn,
    Error,
    StepBegan,
    StepEnded,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum End {
    Returned(Json),
    Threw(Failure),
    /// basal ended it: a deadline, a budget, a replay that went another way.
    Stopped(Failure),
    Cancelled(Failure),
}

impl End {
    /// A script that ends by itself still wants the effects it asked for. One that was stopped
    /// sends nothing more.
    pub fn is_stop(&self) -> bool {
        matches!(self, End::Stopped(_) | End::Cancelled(_))
    }

    pub fn state(&self) -> RunState {
        match self {
            End::Returned(_) => RunState::Succeeded,
            End::Threw(_) | End::Stopped(_) => RunState::Failed,
            End::Cancelled(_) => RunState::Cancelled,
        }
    }

    pub fn into_outcome(self) -> Outcome {
        match self {
            End::Returned(value) => Ok(value),
            End::Threw(error) | End::Stopped(error) | End::Cancelled(error) => Err(error),
        }
    }
}

/// An entry that cannot follow the ones before it.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the journal speaks of call {0} out of turn")]
pub struct OutOfOrder(pub Position);

#[derive(Debug, Clone, PartialEq)]
pub struct OpenCall {
    pub call: Call,
    pub class: Class,
    pub phase: Phase,
    pub attempt: u32,
    pub key: Key,
    pub issued_at: i64,
    /// When this attempt may first have left.
    pub sent_at: Option<i64>,
    pub deferred: Deferred,
}

/// How often a call has been deferred, and the wall times of the last wait.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Deferred {
    pub times: u32,
    pub since: i64,
    pub until: i64,
}

/// The sum of a run's entries. Live runs and recovered ones both get here through [`Self::apply`].
#[derive(Debug, Default)]
pub(crate) struct Journal {
    /// When, and for which trigger.
    pub admitted: Option<(i64, Json)>,
    pub calls: Position,
    /// How many of the calls were of modules' tools.
    pub tool_calls: u64,
    pub notes: u32,
    /// The text held by all entries, which a replay has to load.
    pub bytes: usize,
    pub last_at: i64,
    pub open: BTreeMap<Position, OpenCall>,
    pub timers: BTreeSet<(i64, Position)>,
    pub waiting: BTreeSet<Position>,
    pub unsearched: BTreeSet<Position>,
    pub unknown: BTreeSet<Position>,
    /// The numbers of the events that it has had.
    pub taken: BTreeSet<u64>,
    pub parked: Option<Position>,
    pub permits: BTreeMap<Arc<str>, bool>,
    pub keys: Keys,
    pub talks: Talks,
    pub books: Books,
    pub end: Option<End>,
}

impl Journal {
    pub fn apply(&mut self, entry: &Entry) -> Result<(), OutOfOrder> {
        self.last_at = entry.at;
        match &entry.record {
            Record::Admitted { trigger, .. } => self.admitted = Some((entry.at, trigger.clone())),
            Record::Activated | Record::ActivatedInFormat1 => {}
            Record::Intent { call, class, phase } => {
                if *class == Class::Query {
                    self.talks.issued(self.calls, call);
                }
                self.tool_calls += u64::from(call.is_of_tool());
                self.bytes += call.op.len() + call.args.text().len();
                let open = OpenCall {
                    call: call.clone(),
                    class: *class,
                    phase: phase.clone(),
                    attempt: 1,
                    key: Key { position: self.calls, may_have_begun: false },
                    issued_at: entry.at,
                    sent_at: None,
                    deferred: Deferred::default(),
                };
                self.put(self.calls, open);
                self.calls += 1;
            }
            Record::Moved { position, phase } => {
                let open = self.take(*position)?;
                if matches!(open.phase, Phase::Unknown { .. }) {
                    return Err(OutOfOrder(*position));
                }
                self.put(*position, OpenCall { phase: phase.clone(), ..open });
            }
            Record::NotApplied { position } => {
                let open = self.take(*position)?;
                if !matches!(open.phase, Phase::Unknown { .. }) {
                    return Err(OutOfOrder(*position));
                }
                let attempt = open.attempt + 1;
                self.put(*position, OpenCall { phase: Phase::Held, attempt, ..open });
            }
            Record::Outcome { position, outcome } => {
                let open = self.take(*position)?;
                if open.class == Class::Keyed {
                    self.keys.closed(*position, &open, outcome);
                }
                self.talks.closed(*position, Some(outcome));
                self.bytes += match outcome {
                    Ok(value) => value.text().len(),
                    Err(error) => error.message.len(),
                };
            }
            Record::Cancelled { position } => {
                self.take(*position)?;
                self.talks.closed(*position, None);
            }
            Record::Reserved { position, hold } => self.books.reserve(*position, hold),
            Record::Settled { position, used } => self.books.settle(*position, *used),
            Record::Deferred { position, until } => {
                let open = self.open.get_mut(position).ok_or(OutOfOrder(*position))?;
                let times = open.deferred.times + 1;
                open.deferred = Deferred { times, since: entry.at, until: *until };
            }
            Record::KeySet { position, key } => {
                let open = self.open.get_mut(position).ok_or(OutOfOrder(*position))?;
                open.key = *key;
                self.keys.set(*position, &open.call, *key);
            }
            Record::Note { text, .. } => {
                self.notes += 1;
                self.bytes += text.len();
            }
            Record::Ending(end) => self.end = Some(end.clone()),
            Record::Took { event } => drop(self.taken.insert(*event)),
            Record::Permitted { op, allowed } => drop(self.permits.insert(op.clone(), *allowed)),
        }
        Ok(())
    }

    pub fn next_timer(&self) -> Option<(i64, Position)> {
        self.timers.first().copied()
    }

    fn put(&mut self, position: Position, mut open: OpenCall) {
        self.timers.extend(open.phase.due().map(|due| (due, position)));
        self.waiting.extend(open.phase.waits().then_some(position));
        match open.phase {
            Phase::Unknown { .. } => drop(self.unknown.insert(position)),
            Phase::Unsearched { .. } => drop(self.unsearched.insert(position)),
            Phase::Permit => self.parked = Some(position),
            Phase::Sent => open.sent_at = Some(self.last_at),
            _ => {}
        }
        self.open.insert(position, open);
    }

    fn take(&mut self, position: Position) -> Result<OpenCall, OutOfOrder> {
        let open = self.open.remove(&position).ok_or(OutOfOrder(position))?;
        if let Some(due) = open.phase.due() {
            self.timers.remove(&(due, position));
        }
        self.waiting.remove(&position);
        self.unsearched.remove(&position);
        self.unknown.remove(&position);
        self.parked.take_if(|parked| *parked == position);
        Ok(open)
    }
}
