//! Inputs for runs: finding the run, loading it if it costs only a row, and storing where it got to.

use std::collections::{BTreeMap, btree_map};
use std::mem;
use std::sync::Arc;

use super::alarms::Booking;
use super::instances::{Ending, expired};
use super::lifecycle::revoked;
use super::{Core, Flow, Install};
use crate::codemode::Permit;
use crate::event::{Event, KeptEvent};
use crate::journal::{End, Entry, OpenCall, OutOfOrder};
use crate::reply::Reply;
use crate::run::{Found, Live, Pace, Report, Step, Verdict, not_unknown};
use crate::{
    ActivationId, Alarm, CallId, Change, Effect, Failure, Json, LocalCall, Now, Position, Read,
    RunId, RunNumber, RunRow, RunState, Search, Status, earlier,
};

#[derive(Debug)]
pub(super) struct Run {
    id: RunId,
    pub install: Arc<Install>,
    /// As the store has it.
    pub status: Status,
    booking: Booking,
    life: Life,
}

#[derive(Debug)]
enum Life {
    /// Only its row is in memory.
    Dormant,
    /// Its journal is being read, and this has come for it meanwhile.
    Loading(Vec<Mail>),
    Live(Box<Live>),
}

/// An input that may find its run with only a row in memory.
#[derive(Debug)]
pub(super) enum Mail {
    Stop(End),
    Abandon(End),
    Event { position: Position, number: u64, event: Json },
    Answer { position: Position, option: Json },
    Permit { position: Position, permit: Permit },
}

impl Mail {
    fn open(self, step: &mut Step) {
        match self {
            Mail::Stop(end) => step.end(end),
            Mail::Abandon(end) => step.abandon(end),
            Mail::Event { position, number, event } => step.offer(position, number, event),
            Mail::Answer { position, option } => step.answer(position, option),
            Mail::Permit { position, permit } => step.permit(position, permit),
        }
    }
}

impl Run {
    pub fn new(row: RunRow, install: Arc<Install>) -> Run {
        let (booking, life) = (Booking::default(), Life::Dormant);
        Run { id: row.id, install, status: row.status, booking, life }
    }

    /// For a queued run.
    pub fn expires_at(&self) -> Option<i64> {
        self.status.wake_at
    }

    fn topics(&self) -> impl Iterator<Item = (String, String)> {
        self.install.grants.manifest.waits.iter().map(|it| (it.module.clone(), it.name.clone()))
    }

    fn is_halted(&self) -> bool {
        matches!(&self.life, Life::Live(live) if live.is_halted())
    }
}

impl Core {
    pub fn next_alarm(&self) -> Alarm {
        let (due, throttled) = (self.due.first(), self.throttled.first());
        let due = earlier(due, self.expiries.first());
        self.alarms.next().or(Alarm { wall: due.map(|it| it.0), uptime: throttled.map(|it| it.0) })
    }

    /// Only here is a host given up on, so that every reply which has arrived is taken first.
    pub fn tick(&mut self, now: Now) {
        self.expire_instances(now);
        for run in self.alarms.rung(now) {
            if self.step(now, run, |step| step.check_flights()).is_none() {
                self.touch(now, run);
            }
        }
        while let Some(&(at, flow)) = self.throttled.first()
            && at <= now.uptime
        {
            self.throttled.pop_first();
            self.fill_slots(now, flow);
        }
        self.fire_schedules(now);
    }

    pub fn report(&mut self, now: Now, activation: ActivationId, report: Report) {
        self.step(now, activation.run, |step| step.report(activation, report));
        if let Some(run) = self.alarms.crowded_out() {
            self.step(now, run, |step| step.release());
        }
    }

    pub fn replied(&mut self, now: Now, call: CallId, reply: Reply) {
        self.step(now, call.run.number, |step| step.replied(call, reply));
    }

    /// Takes a host's word on whether a run's version is still approved.
    pub fn vouched(&mut self, now: Now, asked: ActivationId, is_approved: bool) {
        // An earlier core's run may have been lost, and its number given to another flow's.
        if !(self.tag..=self.activations).contains(&asked.serial) {
            return;
        }
        let Some(install) = self.runs.get(&asked.run).map(|run| run.install.clone()) else {
            return;
        };
        if is_approved {
            self.step(now, asked.run, |step| step.vouched(asked));
        } else if self.flows[&install.flow].approved.as_ref() == Some(&install) {
            self.revoke(now, install.flow);
        } else {
            self.post(now, asked.run, Mail::Stop(revoked()));
        }
    }

    pub fn local_read(&mut self, now: Now, call: LocalCall, found: Found) {
        self.step(now, call.run, |step| step.local_read(call, found));
    }

    /// Whether a search may end with this event.
    pub fn may_take(&self, search: &Search, number: u64, event: &Event) -> bool {
        let life = self.runs.get(&search.run).map(|run| &run.life);
        search.filter.matches(event)
            && self.may_read(search.run, event)
            && matches!(life, Some(Life::Live(live)) if !live.has_taken(number))
    }

    pub(super) fn may_read(&self, run: RunNumber, event: &Event) -> bool {
        self.runs.get(&run).is_some_and(|run| event.is_for(run.install.flow))
    }

    pub fn event_read(&mut self, now: Now, search: Search, found: Option<KeptEvent>) {
        let newest = self.last.event;
        self.step(now, search.run, |step| step.event_read(search, found, newest));
    }

    /// Gives a script the option that the operator chose.
    pub fn answer(&mut self, now: Now, call: CallId, option: &str) {
        self.end_wait(now, call, Json::of(&option));
    }

    /// Settles a question, or in a test a wait for an event.
    pub fn end_wait(&mut self, now: Now, call: CallId, option: Json) {
        self.post(now, call.run.number, Mail::Answer { position: call.position, option });
    }

    pub fn reconcile(&mut self, now: Now, call: CallId, verdict: Verdict) -> Result<(), Failure> {
        let done = self.step(now, call.run.number, |step| step.reconcile(call, verdict));
        done.unwrap_or_else(|| Err(not_unknown(call)))
    }

    pub fn journal_read(
        &mut self,
        now: Now,
        number: RunNumber,
        entries: &[Entry],
    ) -> Result<(), OutOfOrder> {
        self.upgrade_starting(number, entries);
        let Some(run) = self.runs.get_mut(&number) else { return Ok(()) };
        let mail = match &mut run.life {
            Life::Dormant => Vec::new(),
            Life::Loading(mail) => mem::take(mail),
            Life::Live(_) => {
                self.step(now, number, |step| step.reread(entries));
                return Ok(());
            }
        };
        run.life = Life::Live(Box::new(Live::from_entries(entries, run.status.state)?));
        let mut fates = mem::take(&mut self.fates);
        self.step(now, number, |step| {
            step.recover(|call| fates.remove(&call));
            mail.into_iter().for_each(|mail| mail.open(step));
        });
        self.fates = fates;
        Ok(())
    }

    /// How many calls a run in memory has made, and how many have closed, together.
    pub fn progress(&self, run: RunNumber) -> Option<u32> {
        match &self.runs.get(&run)?.life {
            Life::Live(live) => Some(live.progress()),
            _ => None,
        }
    }

    /// Only of a run in memory.
    pub fn open_calls(&self, run: RunNumber) -> Option<&BTreeMap<Position, OpenCall>> {
        match &self.runs.get(&run)?.life {
            Life::Live(live) => Some(live.open_calls()),
            _ => None,
        }
    }

    /// The id of an unfinished run.
    pub fn run_id(&self, run: RunNumber) -> Option<RunId> {
        self.runs.get(&run).map(|run| run.id)
    }

    /// The state of an unfinished run.
    pub fn state(&self, run: RunNumber) -> Option<RunState> {
        self.runs.get(&run).map(|run| run.status.state)
    }

    /// Whether a run has ended or can go no further without the operator, be it for one of its own
    /// calls or for those of the runs ahead of it.
    pub fn is_at_rest(&self, run: RunNumber) -> bool {
        let Some(run) = self.runs.get(&run) else { return true };
        if run.status.state != RunState::Queued {
            return run.is_halted();
        }
        let Flow { started, row, .. } = &self.flows[&run.install.flow];
        row.disabled.is_some()
            || !started.is_empty() && started.iter().all(|ahead| self.runs[ahead].is_halted())
    }

    /// The call on whose card a program is parked.
    pub fn parked_on(&self, run: RunNumber) -> Option<Position> {
        match &self.runs.get(&run)?.life {
            Life::Live(live) => live.parked_on(),
            _ => None,
        }
    }

    /// The lowest number of an unfinished run, or that of the next run.
    pub fn oldest_run(&self) -> RunNumber {
        self.runs.keys().next().copied().unwrap_or(self.last.run + 1)
    }

    pub(super) fn enrol(&mut self, run: Run) {
        for topic in run.topics() {
            *self.awaited.entry(topic).or_default().entry(run.install.flow).or_default() += 1;
        }
        let flow = self.flow_mut(run.install.flow);
        match run.status.state {
            RunState::Queued => flow.queued.insert(run.id.number),
            _ => flow.started.insert(run.id.number),
        };
        self.runs.insert(run.id.number, run);
    }

    /// Undoes [`Self::enrol`].
    pub(super) fn withdraw(&mut self, number: RunNumber) -> Run {
        let mut run = self.runs.remove(&number).expect("the run is unfinished");
        self.alarms.rebook(number, &mut run.booking, Booking::default());
        for topic in run.topics() {
            let flows = self.awaited.entry(topic).or_default();
            if let btree_map::Entry::Occupied(mut count) = flows.entry(run.install.flow) {
                *count.get_mut() -= 1;
                if *count.get() == 0 {
                    count.remove();
                }
            }
        }
        let flow = self.flow_mut(run.install.flow);
        flow.started.remove(&number);
        flow.queued.remove(&number);
        run
    }

    pub(super) fn post(&mut self, now: Now, number: RunNumber, mail: Mail) {
        let Some(run) = self.runs.get_mut(&number) else { return };
        let is_queued = self.flows[&run.install.flow].queued.contains(&number);
        match (&mut run.life, mail) {
            (_, Mail::Stop(end) | Mail::Abandon(end)) if is_queued => self.retire(now, number, end),
            (Life::Live(_), mail) => drop(self.step(now, number, |step| mail.open(step))),
            (Life::Loading(waiting), mail) => waiting.push(mail),
            (Life::Dormant, mail) => {
                run.life = Life::Loading(vec![mail]);
                self.out.reads.push_back(Read::Journal(number));
            }
        }
    }

    /// Lets a run do what it can now, loading it only if there is something.
    pub(super) fn touch(&mut self, now: Now, number: RunNumber) {
        let Some(run) = self.runs.get_mut(&number) else { return };
        match run.life {
            Life::Live(_) => drop(self.step(now, number, |_| {})),
            Life::Loading(_) => {}
            Life::Dormant => {
                let status = run.status;
                let going = self.awake.pace(run.install.flow) == Pace::Going;
                let alarm = Alarm { wall: status.wake_at, uptime: status.deadline.at() };
                let mut booking = Booking::default();
                if status.state != RunState::Waiting || going && alarm.has_rung(now) {
                    run.life = Life::Loading(Vec::new());
                    self.out.reads.push_back(Read::Journal(number));
                } else {
                    booking.alarm.wall = status.wake_at.filter(|_| going);
                }
                self.store(now, number, status, booking, false);
            }
        }
    }

    /// Gives one input to a live run, and lets it advance.
    fn step<T>(
        &mut self,
        now: Now,
        number: RunNumber,
        input: impl FnOnce(&mut Step) -> T,
    ) -> Option<T> {
        let run = self.runs.get_mut(&number)?;
        let Life::Live(live) = &mut run.life else { return None };
        let mut status = run.status;
        let mut step = Step {
            id: run.id,
            install: &run.install,
            flow: &mut self.flows.get_mut(&run.install.flow).expect("a flow outlives its runs").row,
            models: &self.models,
            rules: &self.rules,
            status: &mut status,
            live,
            pace: self.awake.pace(run.install.flow),
            now,
            activations: &mut self.activations,
            out: &mut self.out,
            ends_instance: false,
        };
        // An input can come between the expiry and its alarm.
        if step.flow.has_expired(now) {
            step.end(expired());
        }
        let result = input(&mut step);
        let (end, flow, ends_instance) = (step.advance(), run.install.flow, step.ends_instance);
        if let Some(end) = end {
            self.retire(now, number, end);
            self.fill_slots(now, flow);
        } else {
            let (alarm, stopped) = (step.alarm(), step.is_stopped());
            let booking = Booking { alarm, lingers_until: live.lingers_until() };
            if status.state == RunState::Waiting && !live.has_activation() {
                run.life = Life::Dormant;
            }
            self.store(now, number, status, booking, stopped);
        }
        if ends_instance {
            self.end_instance(now, flow, Ending::Done);
        }
        Some(result)
    }

    /// Starts or pauses the run's deadline, books its alarms, and writes its row if that changed.
    fn store(
        &mut self,
        now: Now,
        number: RunNumber,
        mut status: Status,
        mut booking: Booking,
        stopped: bool,
    ) {
        let run = self.runs.get_mut(&number).expect("the run is unfinished");
        let pace = self.awake.pace(run.install.flow);
        let counts = pace != Pace::Asleep && !status.state.needs_operator() && !stopped;
        status.deadline = status.deadline.counting(counts, now.uptime);
        let deadline = status.deadline.at().filter(|_| pace == Pace::Going);
        booking.alarm = booking.alarm.or(Alarm { wall: None, uptime: deadline });
        self.alarms.rebook(number, &mut run.booking, booking);
        if mem::replace(&mut run.status, status) != status {
            self.out.changes.push(Change::RunMoved { run: number, status });
        }
    }

    /// Records the end of a run that has nothing open.
    pub(super) fn retire(&mut self, now: Now, number: RunNumber, end: End) {
        let run = self.withdraw(number);
        if !run.install.is_codemode() {
            self.count_end(now, run.install.flow, run.id, &end);
        }
        self.drop_old_state(run.install.flow);
        self.out.changes.push(Change::RunEnded { run: number, end, at: now.wall });
        self.out.effects.push(Effect::Ended(number));
        self.tidy_instance(now, run.install.flow);
    }
}
