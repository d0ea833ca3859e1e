//! Inputs for runs: finding the run, loading it if it costs only a row, and storing where it got to.

use std::mem;
use std::sync::Arc;

use super::alarms::Booking;
use super::{Core, Install};
use crate::calls::Reply;
use crate::journal::{End, Entry, OutOfOrder};
use crate::run::{KvFound, Live, Pace, Report, Step, Verdict, not_unknown};
use crate::{
    ActivationId, Alarm, CallId, Change, Effect, Failure, KvCall, Now, Read, RunId, RunNumber,
    RunRow, RunState, Status,
};

#[derive(Debug)]
pub(super) struct Run {
    id: RunId,
    install: Arc<Install>,
    /// As the store has it.
    status: Status,
    booking: Booking,
    life: Life,
}

#[derive(Debug)]
enum Life {
    /// Only its row is in memory.
    Dormant,
    /// Its journal is being read.
    Loading,
    Live(Box<Live>),
}

impl Run {
    pub fn new(row: RunRow, install: Arc<Install>) -> Run {
        let (booking, life) = (Booking::default(), Life::Dormant);
        Run { id: row.id, install, status: row.status, booking, life }
    }

    fn is_halted(&self) -> bool {
        matches!(&self.life, Life::Live(live) if live.is_halted())
    }
}

impl Core {
    pub fn next_alarm(&self) -> Alarm {
        self.alarms.next()
    }

    /// Only here is a host given up on, so that every reply which has arrived is taken first.
    pub fn tick(&mut self, now: Now) {
        for run in self.alarms.rung(now) {
            if self.step(now, run, |step| step.check_flights()).is_none() {
                self.touch(now, run);
            }
        }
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

    pub fn kv_read(&mut self, now: Now, call: KvCall, found: KvFound) {
        self.step(now, call.run, |step| step.kv_read(call, found));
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
        let Some(run) = self.runs.get_mut(&number) else { return Ok(()) };
        if let Life::Live(_) = run.life {
            self.step(now, number, |step| step.reread(entries));
            return Ok(());
        }
        run.life = Life::Live(Box::new(Live::from_entries(entries, run.status.state)?));
        let mut fates = mem::take(&mut self.fates);
        self.step(now, number, |step| step.recover(|call| fates.remove(&call)));
        self.fates = fates;
        Ok(())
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
        let started = &self.flows[&run.install.flow].started;
        !started.is_empty() && started.iter().all(|ahead| self.runs[ahead].is_halted())
    }

    /// Lets a run do what it can now, loading it only if there is something.
    pub(super) fn touch(&mut self, now: Now, number: RunNumber) {
        let Some(run) = self.runs.get_mut(&number) else { return };
        match run.life {
            Life::Live(_) => drop(self.step(now, number, |_| {})),
            Life::Loading => {}
            Life::Dormant => {
                let status = run.status;
                let going = self.awake.pace(run.install.flow) == Pace::Going;
                let alarm = Alarm { wall: status.wake_at, uptime: status.deadline.at() };
                let mut booking = Booking::default();
                if status.state != RunState::Waiting || going && alarm.has_rung(now) {
                    run.life = Life::Loading;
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
            status: &mut status,
            live,
            pace: self.awake.pace(run.install.flow),
            now,
            activations: &mut self.activations,
            out: &mut self.out,
        };
        let result = input(&mut step);
        if let Some(end) = step.advance() {
            self.finish(now, number, end);
            return Some(result);
        }
        let (alarm, stopped) = (step.alarm(), step.is_stopped());
        let booking = Booking { alarm, lingers_until: live.lingers_until() };
        if status.state == RunState::Waiting && !live.has_activation() {
            run.life = Life::Dormant;
        }
        self.store(now, number, status, booking, stopped);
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
        let counts = pace != Pace::Asleep && status.state != RunState::NeedsReconcile && !stopped;
        status.deadline = status.deadline.counting(counts, now.uptime);
        let deadline = status.deadline.at().filter(|_| pace == Pace::Going);
        booking.alarm = booking.alarm.or(Alarm { wall: None, uptime: deadline });
        self.alarms.rebook(number, &mut run.booking, booking);
        if mem::replace(&mut run.status, status) != status {
            self.out.changes.push(Change::RunMoved { run: number, status });
        }
    }

    fn finish(&mut self, now: Now, number: RunNumber, end: End) {
        let mut run = self.runs.remove(&number).expect("the run is unfinished");
        self.alarms.rebook(number, &mut run.booking, Booking::default());
        self.out.changes.push(Change::RunEnded { run: number, end, at: now.wall });
        self.out.effects.push(Effect::Ended(number));
        let flow = run.install.flow;
        self.flow_mut(flow).started.remove(&number);
        self.fill_slots(now, flow);
        // Under a version with less concurrency no slot comes free, and only halted runs may be left.
        if self.flows[&flow].queued.first().is_some_and(|&next| self.is_at_rest(next)) {
            self.out.effects.push(Effect::Halted);
        }
    }
}
