//! One run's state machine.
//!
//! Every input is a method of [`Step`] that records what happened. [`Step::advance`] then does
//! whatever has become possible, so no input has to know what it unblocks.

mod flights;
mod local;
mod permits;
mod remote;
mod retries;
mod script;
mod spending;
mod verdicts;
mod vouching;
mod waits;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use local::Found;
pub use remote::{Fate, STOPPED_UNANSWERED};
pub use script::Report;
pub(crate) use verdicts::not_unknown;
pub use verdicts::{EXAMPLE_RESPONSE, Verdict};

use crate::codemode::Rules;
use crate::event::Filter;
use crate::journal::{End, Entry, Journal, OpenCall, OutOfOrder, Phase, Record};
use crate::model::Route;
use crate::time::earlier;
use crate::{
    Alarm, Change, Delivery, Effect, Failure, FlowRow, Install, Now, Order, Outcome, Output,
    Position, RunId, RunState, Status,
};
use flights::Flights;
use script::{History, Script};
use vouching::Vouch;

/// What a run needs in memory while something is happening to it.
#[derive(Debug)]
pub(crate) struct Live {
    journal: Journal,
    /// The whole journal as a replay needs it, from a read until the end of that step.
    history: Option<History>,
    flights: Flights,
    script: Script,
    vouch: Vouch,
    /// For each filter, the number up to which no event is left for it.
    searched: BTreeMap<Filter, u64>,
    /// A search for an event has been asked for, and not answered.
    is_searching: bool,
}

impl Live {
    pub fn from_entries(entries: &[Entry], state: RunState) -> Result<Live, OutOfOrder> {
        let mut journal = Journal::default();
        entries.iter().try_for_each(|entry| journal.apply(entry))?;
        let history = History::of(entries);
        // A run is stored as waiting only once its script has seen every outcome. Format 1 does not
        // say which waits have lost a race, so there it takes a replay to know.
        let is_format_1 = history.as_ref().is_some_and(|it| it.unchecked_calls.is_none());
        let script = Script::Absent { has_mail: state != RunState::Waiting || is_format_1 };
        let (flights, vouch, searched, is_searching) = Default::default();
        Ok(Live { journal, history, flights, script, vouch, searched, is_searching })
    }

    pub fn is_halted(&self) -> bool {
        self.needs_operator() && !self.flights.any_flying()
    }

    fn needs_operator(&self) -> bool {
        !self.journal.unknown.is_empty() || self.journal.parked.is_some()
    }

    pub fn parked_on(&self) -> Option<Position> {
        self.journal.parked
    }

    pub fn progress(&self) -> u32 {
        2 * self.journal.calls - self.journal.open.len() as u32
    }

    pub fn open_calls(&self) -> &BTreeMap<Position, OpenCall> {
        &self.journal.open
    }

    pub fn has_taken(&self, event: u64) -> bool {
        self.journal.taken.contains(&event)
    }

    /// Until when a waiting run keeps its activation.
    pub fn lingers_until(&self) -> Option<u64> {
        self.script.lingers_until()
    }

    pub fn has_activation(&self) -> bool {
        matches!(self.script, Script::Active(_))
    }
}

/// What a run may do now, as its flow and the process allow.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Pace {
    /// Nobody asked for this flow. Its runs' deadlines stand still.
    Asleep,
    /// Replies are recorded, and nothing new begins.
    Draining,
    Going,
}

/// One run, for the length of one input.
pub(crate) struct Step<'a> {
    pub id: RunId,
    pub install: &'a Arc<Install>,
    pub flow: &'a mut FlowRow,
    pub models: &'a [Route],
    pub rules: &'a BTreeMap<String, Rules>,
    pub status: &'a mut Status,
    pub live: &'a mut Live,
    pub pace: Pace,
    pub now: Now,
    pub activations: &'a mut u64,
    pub out: &'a mut Output,
    /// The script has called `instance.end`.
    pub ends_instance: bool,
}

impl Step<'_> {
    /// Does all that can be done now. Gives the run's end, once it has one and nothing is open.
    pub fn advance(&mut self) -> Option<End> {
        if self.status.deadline.at().is_some_and(|at| at <= self.now.uptime) {
            self.end(End::Stopped(self.overdue()));
        }

        self.launch();
        self.search();
        while let Some((due, position)) = self.next_timer()
            && due <= self.now.wall
        {
            self.settle(position, Ok(crate::Json::null()));
        }
        if self.live.journal.open.is_empty() && self.live.journal.end.is_some() {
            return self.live.journal.end.take();
        }
        self.tend_script();
        self.live.history = None;

        self.status.state = self.state();
        let waiting = self.status.state == RunState::Waiting;
        self.status.wake_at =
            self.live.journal.next_timer().filter(|_| waiting).map(|(due, _)| due);
        if self.live.is_halted() {
            self.out.effects.push(Effect::Halted);
        }
        None
    }

    /// When the run next needs [`Self::advance`], apart from its deadline.
    pub fn alarm(&self) -> Alarm {
        let timer = self.next_timer();
        let uptime = earlier(self.live.flights.next_alarm(), self.live.lingers_until());
        let uptime = earlier(uptime, self.live.vouch.asks_again_at());
        Alarm { wall: timer.map(|(due, _)| due), uptime }
    }

    /// The first timer, if timers may fire. An event that has come wins a race against one, so none
    /// fires until the script has said which waits it wants, and the store has been searched for them.
    fn next_timer(&self) -> Option<(i64, Position)> {
        let Live { journal, script, .. } = &*self.live;
        let may_fire = self.may_begin() && !script.is_mid_turn() && journal.unsearched.is_empty();
        journal.next_timer().filter(|_| may_fire)
    }

    /// Whether the deadline has anything left to stop.
    pub fn is_stopped(&self) -> bool {
        self.live.journal.end.as_ref().is_some_and(End::is_stop)
    }

    /// Begins the run's end. A stop overrules the script's own end; nothing overrules a stop.
    pub fn end(&mut self, end: End) {
        if self.is_stopped() {
            return;
        }
        self.release();
        let Journal { waiting, unsearched, parked, .. } = &self.live.journal;
        for position in Vec::from_iter(waiting.iter().chain(unsearched).chain(parked).copied()) {
            self.record(Record::Cancelled { position });
        }
        self.cancel_queries();
        if self.live.journal.open.is_empty() {
            // The run's own row is about to hold it.
            self.live.journal.end = Some(end);
        } else {
            self.record(Record::Ending(end));
        }
    }

    /// Ends the run now, and asks nobody about its open calls. One that may have left fails with
    /// `outcome_unknown`.
    pub fn abandon(&mut self, end: End) {
        self.end(end.clone());
        self.launch();
        while let Some((&position, _)) = self.live.journal.open.first_key_value() {
            self.live.flights.take(position);
            let error = Failure::new("outcome_unknown", "the run ended before this was settled");
            self.record(Record::Outcome { position, outcome: Err(error) });
        }
        self.live.journal.end = Some(end);
    }

    fn overdue(&self) -> Failure {
        if self.install.is_codemode() {
            let message = "the program passed its time limit, `limits.wall_ms`";
            return Failure::new("budget_exhausted", message);
        }
        let seconds = self.install.grants.manifest.deadline_ms / 1000;
        let message =
            format!("the run passed its deadline of {seconds}s; raise `deadline` in the manifest");
        Failure::new("deadline", message)
    }

    fn state(&self) -> RunState {
        let Live { journal, script, .. } = &*self.live;
        if !journal.unknown.is_empty() {
            RunState::NeedsReconcile
        } else if journal.parked.is_some() {
            RunState::NeedsApproval
        } else if script.is_idle() && self.only_waits() {
            RunState::Waiting
        } else {
            RunState::Running
        }
    }

    fn only_waits(&self) -> bool {
        self.live.journal.open.len() == self.live.journal.waiting.len()
    }

    fn may_begin(&self) -> bool {
        self.pace == Pace::Going && !self.live.needs_operator()
    }

    fn record(&mut self, record: Record) {
        if let Record::Outcome { position, .. }
        | Record::Cancelled { position }
        | Record::NotApplied { position } = record
        {
            self.leave(position);
        }
        let entry = Entry { at: self.now.wall.max(self.live.journal.last_at), record };
        self.live.journal.apply(&entry).expect("the core records only what can follow");
        if let Some(history) = &mut self.live.history {
            history.push(&entry);
        }
        self.out.changes.push(Change::Journaled { run: self.id.number, entry });
    }

    fn move_to(&mut self, position: Position, phase: Phase) {
        self.record(Record::Moved { position, phase });
    }

    /// Closes a call and puts its outcome in the mailbox.
    fn settle(&mut self, position: Position, outcome: Outcome) {
        self.record(Record::Outcome { position, outcome: outcome.clone() });
        if let Some(activation) = self.live.script.take_mail() {
            let delivery = Delivery { position, at: self.live.journal.last_at, outcome };
            self.out.orders.push(Order::Deliver(activation, delivery));
        }
    }
}
