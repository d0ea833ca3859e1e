//! One trial's driver, taken from run to run and from timer to timer.

use std::task::{Context, Poll, ready};
use std::vec;

use basal_core::journal::Entry;
use basal_core::manifest::Trigger;
use basal_core::{
    Admission, Change, Deadline, Failure, FlowNumber, Json, RunId, RunRow, RunState, Source,
    Status, Submission,
};
use basal_store::BoundedMemoryDisk;

use super::clock::SkippingClock;
use super::trace::{Trace, TracedRun};
use super::{Bounds, Candidate, Plan, Rehearsal, Trial};
use crate::seams::{Clock, Host, Processes, Seams};
use crate::views::RunView;
use crate::{Driver, Mode, Settings, channel};

/// Nobody has approved the manifest's own limit.
const MAX_MEMORY_MB: u32 = 256;

pub struct Stage {
    driver: Driver,
    clock: SkippingClock,
    flow: FlowNumber,
    triggers: vec::IntoIter<(i64, Json)>,
    run: Option<RunId>,
    rehearsal: Option<Box<Rehearsal>>,
    bounds: Bounds,
    /// Whether the manifest allows more calls than the trial does.
    lowers_calls: bool,
    trace: Trace,
    trace_bytes: usize,
}

impl Stage {
    pub fn open(
        trial: Trial,
        processes: &dyn Processes,
        real: &dyn Host,
    ) -> Result<Stage, Failure> {
        let Trial { candidate: Candidate { code, mut grants, owner, models }, plan, host, bounds } =
            trial;
        let (triggers, mut rehearsal, journal) = match plan {
            Plan::Triggers(triggers) => (triggers, None, Vec::new()),
            Plan::Rehearse(rehearsal) => {
                (vec![rehearsal.start.clone()], Some(rehearsal), Vec::new())
            }
            Plan::Replay(journal) => (Vec::new(), None, journal),
        };
        let start = triggers.first().map(|(at, _)| *at).or(journal.last().map(|entry| entry.at));
        let clock = SkippingClock::new(start.unwrap_or(0), &code.hash);
        let (handle, inputs) = channel();
        let seams = Seams {
            clock: Box::new(clock.clone()),
            disk: Box::new(BoundedMemoryDisk(bounds.store_mib)),
            processes: processes.apart(&handle),
            host: host(&handle, real),
        };
        let mut driver = Driver::open(seams, inputs, Settings { models, ..Mode::OnDemand.into() })?;

        grants.manifest.trigger = Trigger::Manual;
        grants.binding.relayed = false;
        let limits = &mut grants.manifest.limits;
        let lowers_calls = limits.calls_per_run > bounds.calls_per_run;
        limits.calls_per_run = limits.calls_per_run.min(bounds.calls_per_run);
        limits.memory_mb = limits.memory_mb.min(MAX_MEMORY_MB);
        limits.runs_per_minute = u32::MAX;
        let (id, hash) = (grants.manifest.id.clone(), code.hash.clone());
        let submission = Submission {
            code,
            grants,
            author: owner,
            earlier: Vec::new(),
            ask_again: false,
            dry_run: None,
        };
        let mut desk = driver.desk()?;
        desk.core.install(desk.now, submission)?;
        let install = desk.core.approve(desk.now, &id, &hash, None)?;
        let flow = install.flow;
        desk.core.wake(desk.now, flow);
        rehearsal.iter_mut().for_each(|it| it.prepare(&mut desk, install.kv()));
        let run =
            (!journal.is_empty()).then(|| take_up(&mut driver, &install, journal)).transpose()?;
        Ok(Stage {
            driver,
            clock,
            flow,
            triggers: triggers.into_iter(),
            run,
            rehearsal,
            bounds,
            lowers_calls,
            trace: Trace::default(),
            trace_bytes: 0,
        })
    }

    pub fn poll(&mut self, cx: &mut Context) -> Poll<Result<(), Failure>> {
        loop {
            let (run, rehearsal) = (self.run, self.rehearsal.as_deref());
            let is_cut =
                |core: &_| rehearsal.zip(run).is_some_and(|(it, run)| it.is_cut(core, run));
            ready!(self.driver.poll_rest(cx, is_cut))?;
            if rehearsal.is_none() && self.driver.has_calls_in_flight() {
                return Poll::Pending;
            }
            match self.run {
                Some(run) => self.move_on(run)?,
                None => match self.triggers.next() {
                    Some((at, trigger)) => self.admit(at, trigger)?,
                    None => return Poll::Ready(Ok(())),
                },
            }
        }
    }

    pub fn into_trace(self) -> Trace {
        self.trace
    }

    /// The trace so far, with what can still be read of the run under way.
    pub fn stop(mut self, why: &str) -> Trace {
        if let Some(run) = self.run {
            let _ = self.record(run);
        }
        self.trace.cut_short(why);
        self.trace
    }

    fn admit(&mut self, at: i64, trigger: Json) -> Result<(), Failure> {
        if self.trace_bytes >= self.bounds.trace_bytes {
            return Err(Failure::new("too_large", "the trace is full"));
        }
        self.clock.step_to(at);
        let desk = self.driver.desk()?;
        let admission =
            Admission { flow: self.flow, trigger, key: None, known: None, source: Source::Hand };
        self.run = Some(desk.core.admit(desk.now, admission)?);
        Ok(())
    }

    /// Skips to the next thing that is due, unless the run is over or nothing can wake it.
    fn move_on(&mut self, run: RunId) -> Result<(), Failure> {
        if let Some(rehearsal) = &mut self.rehearsal
            && rehearsal.prompt(&mut self.driver, &self.clock, run)?
        {
            return Ok(());
        }
        let mut desk = self.driver.desk()?;
        let (state, alarm) = (RunView::brief(&mut desk, run)?.state, desk.core.next_alarm());
        let timer = alarm.wall.map(|at| at.saturating_sub(self.clock.wall_ms()).max(0) as u64);
        let retry = alarm.uptime.map(|at| at.saturating_sub(desk.now.uptime));
        let wait = match state {
            _ if state.has_ended() => None,
            // Without a timer it waits for an event or an answer, and only its deadline would come.
            RunState::Waiting => timer,
            _ => basal_core::earlier(timer, retry),
        };
        if let Some(wait) = wait {
            self.clock.skip(wait.max(1));
            return Ok(());
        }
        self.record(run)?;
        if !state.has_ended() {
            self.trace.cut_short("a run waits for an event or an answer");
            let desk = self.driver.desk()?;
            desk.core.cancel(desk.now, run.number);
        }
        Ok(())
    }

    fn record(&mut self, run: RunId) -> Result<(), Failure> {
        self.run = None;
        let mut desk = self.driver.desk()?;
        desk.settle()?;
        let mut run = TracedRun::of(RunView::whole(&mut desk, run)?, self.bounds);
        let is_spent = run.error.as_ref().is_some_and(|it| it.code == "budget_exhausted");
        if is_spent && self.lowers_calls && run.calls.len() >= self.bounds.calls_per_run as usize {
            (run.state, run.error, run.partial) = (RunState::Running, None, true);
            self.trace.cut_short(&format!("a run made {} calls", run.calls.len()));
        }
        self.trace_bytes += Json::of(&run).text().len();
        self.trace.partial |= run.partial;
        self.trace.runs.push(run);
        self.rehearsal.as_ref().map_or(Ok(()), |it| it.finish(&mut desk, &mut self.trace))
    }
}

/// Stores a journal as an unfinished run's, and lets recovery find it.
fn take_up(
    driver: &mut Driver,
    install: &basal_core::Install,
    journal: Vec<Entry>,
) -> Result<RunId, Failure> {
    let (mut desk, id) = (driver.desk()?, RunId { number: 1, tag: 0 });
    let deadline = Deadline::Paused { left_ms: install.grants.manifest.deadline_ms };
    let status = Status { state: RunState::Running, deadline, wake_at: None };
    let run = RunRow { id, flow: install.flow, install: install.number, status };
    desk.change(Change::RunAdmitted { run, at: desk.now.wall });
    journal.into_iter().for_each(|entry| desk.change(Change::Journaled { run: id.number, entry }));
    driver.crash().map(|()| id)
}
