//! Runs and flows as callers see them. Every door gives these same shapes.

use basal_core::calls::Class;
use basal_core::journal::{Call, Entry, NoteKind, OpenCall, Phase, Record};
use basal_core::model::{Amount, Books, usd};
use basal_core::{CallId, Failure, Json, Position, RunId, RunState};
use basal_store::StoredRun;
use serde::{Deserialize, Serialize};

use crate::desk::Desk;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunView {
    pub run_id: RunId,
    pub flow_id: String,
    pub version: u32,
    pub state: RunState,
    pub result: Option<Json>,
    pub error: Option<ErrorView>,
    pub admitted_at: i64,
    pub ended_at: Option<i64>,
    /// On models. A try that had no answer counts at its reservation.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spent: Option<SpentView>,
    /// The card on which a program is parked, which is about its last call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub card_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trigger: Option<Json>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub logs: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub calls: Option<Vec<CallView>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub timeline: Option<Vec<Moment>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct SpentView {
    pub tokens: u64,
    pub usd: f64,
}

impl From<Amount> for SpentView {
    fn from(Amount { tokens, nano_usd }: Amount) -> SpentView {
        SpentView { tokens, usd: usd(nano_usd) }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ErrorView {
    pub code: String,
    pub message: String,
}

impl From<Failure> for ErrorView {
    fn from(Failure { code, message, .. }: Failure) -> ErrorView {
        ErrorView { code, message }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CallView {
    pub position: Position,
    pub op: String,
    pub class: Class,
    pub state: CallState,
    pub attempt: u32,
    pub args: Json,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Json>,
    /// The one that it was routed to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The script was over before it was.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outlived: bool,
    /// It is a wait that has lost a race, and takes no event unless it is awaited again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub suspended: bool,
    /// Also, for an unknown call, why it is unknown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<ErrorView>,
}

impl CallView {
    fn pending(position: Position, Call { op, args }: Call, class: Class) -> CallView {
        let (op, state) = (op.to_string(), CallState::Pending);
        let (result, model, error) = (None, None, None);
        CallView {
            position,
            op,
            class,
            state,
            attempt: 1,
            args,
            result,
            model,
            outlived: false,
            suspended: false,
            error,
        }
    }

    /// At least the open calls of a run. Its journal is read only if the run is not in memory.
    pub(crate) fn open(desk: &mut Desk, run: RunId) -> Result<Vec<CallView>, Failure> {
        let Some(calls) = desk.core.open_calls(run.number) else {
            return Ok(RunView::whole(desk, run)?.calls.unwrap_or_default());
        };
        let view = |(position, open): (&Position, &OpenCall)| {
            let is_unknown = matches!(open.phase, Phase::Unknown { .. });
            let state = if is_unknown { CallState::Unknown } else { CallState::Pending };
            let pending = CallView::pending(*position, open.call.clone(), open.class);
            let suspended = matches!(open.phase, Phase::Suspended { .. });
            CallView { state, attempt: open.attempt, suspended, ..pending }
        };
        Ok(calls.iter().map(view).collect())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CallState {
    Pending,
    Ok,
    Error,
    Unknown,
    Cancelled,
}

/// One thing that happened to a run, in the journal's order.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub at: i64,
    #[serde(flatten)]
    pub what: What,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum What {
    Activated,
    Issued {
        position: Position,
    },
    /// Its outcome went into the mailbox, or it was cancelled.
    Closed {
        position: Position,
    },
    Unknown {
        position: Position,
    },
    NotApplied {
        position: Position,
    },
    /// A try failed, and the next waits.
    Deferred {
        position: Position,
        until: i64,
    },
    /// `line` is an index into `logs`.
    Logged {
        level: NoteKind,
        line: usize,
    },
    StepBegan {
        name: String,
    },
    StepEnded {
        name: String,
    },
}

impl RunView {
    pub(crate) fn of(desk: &Desk, run: StoredRun) -> RunView {
        let flow = desk.core.flow_by_number(run.row.flow);
        let (result, error) = match run.end.map(|end| end.into_outcome()) {
            None => (None, None),
            Some(Ok(result)) => (Some(result), None),
            Some(Err(error)) => (None, Some(error.into())),
        };
        RunView {
            run_id: run.row.id,
            flow_id: flow.map(|flow| flow.row.id.clone()).unwrap_or_default(),
            version: run.version,
            state: run.row.status.state,
            result,
            error,
            admitted_at: run.admitted_at,
            ended_at: run.ended_at,
            spent: None,
            card_id: None,
            trigger: None,
            logs: None,
            calls: None,
            timeline: None,
        }
    }

    /// Without its calls and logs.
    pub(crate) fn brief(desk: &mut Desk, id: RunId) -> Result<RunView, Failure> {
        let run = desk.store.run(id)?.ok_or_else(|| no_such_run(id))?;
        Ok(RunView::of(desk, run))
    }

    pub(crate) fn whole(desk: &mut Desk, id: RunId) -> Result<RunView, Failure> {
        RunView::brief(desk, id)?.with_journal(desk)
    }

    pub(crate) fn with_journal(self, desk: &mut Desk) -> Result<RunView, Failure> {
        let (mut view, mut story) = (self, Story::default());
        desk.store.journal(view.run_id.number)?.into_iter().for_each(|entry| story.tell(entry));
        let parked = story.last_asked.filter(|_| view.state == RunState::NeedsApproval);
        view.card_id =
            parked.map(|position| CallId { run: view.run_id, position, attempt: 1 }.card_id());
        view.spent =
            story.calls.iter().any(|it| it.model.is_some()).then(|| story.books.spent.into());
        view.trigger = story.trigger;
        view.logs = Some(story.logs);
        view.calls = Some(story.calls);
        view.timeline = Some(story.timeline);
        Ok(view)
    }
}

pub(crate) fn no_such_run(id: RunId) -> Failure {
    Failure::new("not_found", format!("there is no run {id}; `ck-basal runs` lists the runs"))
}

#[derive(Default)]
struct Story {
    trigger: Option<Json>,
    last_asked: Option<Position>,
    is_ending: bool,
    books: Books,
    logs: Vec<String>,
    calls: Vec<CallView>,
    timeline: Vec<Moment>,
}

impl Story {
    fn tell(&mut self, Entry { at, record }: Entry) {
        let what = match record {
            Record::Admitted { trigger, .. } => return self.trigger = Some(trigger),
            Record::Ending(_) => return self.is_ending = true,
            Record::Reserved { position, hold } => {
                self.books.reserve(position, &hold);
                let call = self.calls.get_mut(position as usize);
                return call.map_or((), |call| call.model = Some(hold.model));
            }
            Record::Settled { position, used } => return self.books.settle(position, used),
            Record::Deferred { position, until } => What::Deferred { position, until },
            Record::Activated | Record::ActivatedInFormat1 => What::Activated,
            Record::Intent { call, class, phase } => {
                let position = self.calls.len() as Position;
                self.last_asked = (phase == Phase::Permit).then_some(position);
                self.calls.push(CallView::pending(position, call, class));
                What::Issued { position }
            }
            Record::Moved { position, phase: Phase::Unknown { reason } } => {
                let error = Failure::new("outcome_unknown", reason);
                self.set(position, CallState::Unknown, None, Some(error));
                What::Unknown { position }
            }
            Record::NotApplied { position } => {
                if let Some(call) = self.set(position, CallState::Pending, None, None) {
                    call.attempt += 1;
                }
                What::NotApplied { position }
            }
            Record::Outcome { position, outcome } => {
                match outcome {
                    Ok(result) => self.set(position, CallState::Ok, Some(result), None),
                    Err(error) => self.set(position, CallState::Error, None, Some(error)),
                };
                What::Closed { position }
            }
            Record::Cancelled { position } => {
                self.set(position, CallState::Cancelled, None, None);
                What::Closed { position }
            }
            Record::Note { kind: NoteKind::StepBegan, text } => What::StepBegan { name: text },
            Record::Note { kind: NoteKind::StepEnded, text } => What::StepEnded { name: text },
            Record::Note { kind, text } => {
                self.logs.push(text);
                What::Logged { level: kind, line: self.logs.len() - 1 }
            }
            Record::Moved { position, phase } => {
                let call = self.calls.get_mut(position as usize);
                return call
                    .map_or((), |it| it.suspended = matches!(phase, Phase::Suspended { .. }));
            }
            Record::Took { .. } | Record::Permitted { .. } | Record::KeySet { .. } => return,
        };
        self.timeline.push(Moment { at, what });
    }

    fn set(
        &mut self,
        position: Position,
        state: CallState,
        result: Option<Json>,
        error: Option<Failure>,
    ) -> Option<&mut CallView> {
        let call = self.calls.get_mut(position as usize)?;
        (call.state, call.result, call.error) = (state, result, error.map(Into::into));
        call.outlived = self.is_ending || state == CallState::Cancelled;
        Some(call)
    }
}
