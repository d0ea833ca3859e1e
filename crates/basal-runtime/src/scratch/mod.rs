//! Trials: a flow's runs on a second driver, with a store in memory and a clock that skips.
//!
//! A trial shares nothing with the real store. It has confined workers of its own, and reaches only
//! the host that it is given.

mod capture;
pub mod case;
mod clock;
mod rehearsal;
mod stage;
mod trace;

use std::collections::VecDeque;
use std::task::{Context, Poll};

use basal_core::calls::Grants;
use basal_core::model::Route;
use basal_core::{Code, Failure, Install, InstallNumber, Json};

use crate::Handle;
use crate::desk::Desk;
use crate::handle::Answer;
use crate::seams::{Host, Processes};
pub(crate) use capture::{capture, hold, live};
pub(crate) use rehearsal::Rehearsal;
use stage::Stage;
pub use trace::{Trace, TracedRun};

const MAX_STAGES: usize = 16;

/// So that one agent's trials cannot take every place.
const MAX_STAGES_PER_OWNER: usize = 4;

/// A version of a flow, approved or not.
#[derive(Clone)]
pub(crate) struct Candidate {
    pub code: Code,
    pub grants: Grants,
    pub owner: Option<String>,
    pub models: Vec<Route>,
}

impl Candidate {
    pub fn stored(desk: &mut Desk, install: InstallNumber) -> Result<Candidate, Failure> {
        let Install { flow, code_hash, grants, .. } = desk.store.install(install)?;
        let owner = desk.core.flow_by_number(flow).and_then(|flow| flow.row.owner.clone());
        Ok(Candidate {
            code: desk.store.code(&code_hash)?,
            grants,
            owner,
            models: desk.core.models.clone(),
        })
    }
}

pub(crate) enum Plan {
    /// Each with its time. They run one after another, and share their state.
    Triggers(Vec<(i64, Json)>),
    /// One run, whose calls a test case answers.
    Rehearse(Box<Rehearsal>),
    /// One run, taken up from a journal that has no open call.
    Replay(Vec<basal_core::journal::Entry>),
}

/// Makes a trial's host, which answers to the handle. It is shown the real one.
pub(crate) type MakeHost = Box<dyn FnOnce(&Handle, &dyn Host) -> Box<dyn Host> + Send>;

pub(crate) struct Trial {
    pub candidate: Candidate,
    pub plan: Plan,
    pub host: MakeHost,
    pub bounds: Bounds,
}

#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    /// Real time, with any wait for a place.
    pub within_ms: u64,
    pub calls_per_run: u32,
    pub store_mib: u32,
    /// The trace cuts a longer value or log line.
    pub value_bytes: usize,
    /// Once the trace holds this much, no further run starts.
    pub trace_bytes: usize,
}

struct Entry<T> {
    what: T,
    owner: Option<String>,
    /// On the real monotonic clock.
    ends_at: u64,
    answer: Answer<Trace>,
}

#[derive(Default)]
pub(crate) struct Trials {
    waiting: VecDeque<Entry<Trial>>,
    staged: Vec<Entry<Stage>>,
}

impl Trials {
    pub fn add(&mut self, now: u64, trial: Trial, answer: Answer<Trace>) {
        let (owner, ends_at) = (trial.candidate.owner.clone(), now + trial.bounds.within_ms);
        self.waiting.push_back(Entry { what: trial, owner, ends_at, answer });
    }

    /// Ends the trials that are out of time or unwanted, and starts those that have a place.
    pub fn tend(&mut self, now: u64, processes: &dyn Processes, host: &dyn Host) {
        for late in self.staged.extract_if(.., |it| it.ends_at <= now || it.answer.is_closed()) {
            let _ = late.answer.send(Ok(late.what.stop("it ran out of time")));
        }
        for entry in std::mem::take(&mut self.waiting) {
            let own = self.staged.iter().filter(|it| it.owner == entry.owner).count();
            if entry.ends_at <= now {
                let busy = Failure::new("busy", "too many dry runs are under way; try again");
                let _ = entry.answer.send(Err(busy));
            } else if self.staged.len() < MAX_STAGES && own < MAX_STAGES_PER_OWNER {
                let Entry { what, owner, ends_at, answer } = entry;
                match Stage::open(what, processes, host) {
                    Ok(what) => self.staged.push(Entry { what, owner, ends_at, answer }),
                    Err(failure) => drop(answer.send(Err(failure))),
                }
            } else {
                self.waiting.push_back(entry);
            }
        }
    }

    /// Says whether any trial has ended.
    pub fn poll(&mut self, cx: &mut Context) -> bool {
        let before = self.staged.len();
        for index in (0..before).rev() {
            let Poll::Ready(ended) = self.staged[index].what.poll(cx) else { continue };
            let Entry { what: stage, answer, .. } = self.staged.remove(index);
            let _ = answer.send(Ok(match ended {
                Ok(()) => stage.into_trace(),
                Err(failure) => stage.stop(&failure.message),
            }));
        }
        self.staged.len() < before
    }

    pub fn next_alarm(&self) -> Option<u64> {
        let waiting = self.waiting.iter().map(|it| it.ends_at);
        waiting.chain(self.staged.iter().map(|it| it.ends_at)).min()
    }
}
