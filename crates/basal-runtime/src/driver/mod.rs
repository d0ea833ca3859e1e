//! The one loop: take inputs, commit what they changed, then act.

mod trial;

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::mem;
use std::task::{Context, Poll};

use basal_core::codemode::Rules;
use basal_core::model::Route;
use basal_core::{Alarm, Awake, Core, Effect, Failure, Now, earlier};
use basal_store::{Durability, Store, StoreError};

use crate::desk::Desk;
use crate::handle::{Input, Inputs, Parting};
use crate::ledger::Ledger;
use crate::retention::Retention;
use crate::scratch::Trials;
use crate::seams::{Clock, Disk, Event, Seams, durability_for};
use crate::waiters::Waiters;
use crate::workers::Workers;

/// The most inputs in one commit, so that a flood of them cannot hold back the first one's effect.
const MAX_BATCH: usize = 4096;

/// So that a script which only ever makes local calls still has its progress written.
const MAX_TURNS_UNCOMMITTED: u32 = 16;
const FIRST_REOPEN_MS: u64 = 20;
const LAST_REOPEN_MS: u64 = 1_000;

/// Whose runs a driver takes up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    /// Every flow's.
    Serve,
    /// Only those of the flows that a caller triggers or waits for.
    OnDemand,
    /// None: the store is a copy from the past, and its unfinished runs fail.
    Restore,
}

#[derive(Debug, Clone)]
pub struct Settings {
    pub mode: Mode,
    /// This machine's name, for a flow's `placement`.
    pub node: Option<String>,
    /// How long a run is kept once it has ended.
    pub keep_runs_ms: u64,
    /// By agent.
    pub rules: BTreeMap<String, Rules>,
    /// The first that meets a flow's grant is used.
    pub models: Vec<Route>,
    /// Those of the packs, by pin.
    pub libraries: BTreeMap<String, String>,
    /// New installs have their sinks relayed to the host, which has the last word on approval.
    pub relays: bool,
    /// Other nodes hear the same events, so an emitted one goes out before it comes in.
    pub shares_bus: bool,
}

impl From<Mode> for Settings {
    fn from(mode: Mode) -> Settings {
        Settings {
            mode,
            node: None,
            keep_runs_ms: 30 * 86_400_000,
            rules: BTreeMap::new(),
            models: Vec::new(),
            libraries: BTreeMap::new(),
            relays: false,
            shares_bus: false,
        }
    }
}

pub struct Driver {
    settings: Settings,
    inputs: Inputs,
    clock: Box<dyn Clock>,
    disk: Box<dyn Disk>,
    ledger: Ledger,
    workers: Workers,
    waiters: Waiters,
    trials: Trials,
    /// Answers that wait for the next commit.
    partings: Vec<Parting>,
    state: State,
    /// How long to wait if the store fails now.
    reopen_ms: u64,
    turns_uncommitted: u32,
    alarm: Alarm,
    /// The monotonic time at which a drain stops waiting.
    drains_until: Option<u64>,
}

enum State {
    Open(Box<Open>),
    /// The store failed. Nothing is sent or acknowledged until it opens again.
    Closed {
        error: StoreError,
        awake: Awake,
        reopens_at: u64,
    },
}

struct Open {
    core: Core,
    store: Store,
    retention: Retention,
    /// The store's uptime and the monotonic clock, at one moment.
    opened: (u64, u64),
}

impl State {
    fn open(
        clock: &mut dyn Clock,
        disk: &mut dyn Disk,
        ledger: &Ledger,
        awake: Awake,
        settings: &Settings,
    ) -> Result<State, StoreError> {
        let mut store = Store::open(disk)?;
        let now = Now { wall: clock.wall_ms(), uptime: store.uptime() };
        let core = recover(now, &mut store, clock, ledger, awake, settings)?;
        Ok(State::Open(Box::new(Open {
            core,
            store,
            retention: Retention::default(),
            opened: (now.uptime, clock.monotonic_ms()),
        })))
    }
}

fn recover(
    now: Now,
    store: &mut Store,
    clock: &mut dyn Clock,
    ledger: &Ledger,
    awake: Awake,
    settings: &Settings,
) -> Result<Core, StoreError> {
    let snapshot = store.snapshot()?;
    crate::copies::admit(store, &snapshot, settings.mode, &awake, now.wall)?;
    let mut core = Core::recover(now, snapshot, clock.entropy(), awake, ledger.fates());
    (core.rules, core.models) = (settings.rules.clone(), settings.models.clone());
    // Before any journal is read, since recovery alone can bring a run to its end.
    if settings.mode == Mode::Restore {
        core.restored(now);
    }
    Ok(core)
}

impl Open {
    fn desk<'a>(
        &'a mut self,
        clock: &dyn Clock,
        ledger: &'a mut Ledger,
        disk: &'a mut dyn Disk,
        settings: &'a Settings,
    ) -> Desk<'a> {
        let uptime = self.opened.0 + (clock.monotonic_ms() - self.opened.1);
        let now = Now { wall: clock.wall_ms(), uptime };
        Desk {
            now,
            core: &mut self.core,
            store: &mut self.store,
            host: &mut *ledger.host,
            disk,
            settings,
        }
    }
}

impl Driver {
    /// Opens the store and recovers it. Nothing is sent until [`Self::run`].
    pub fn open(
        seams: Seams,
        inputs: Inputs,
        settings: impl Into<Settings>,
    ) -> Result<Driver, StoreError> {
        let settings = settings.into();
        let mode = settings.mode;
        let Seams { mut clock, mut disk, processes, host } = seams;
        let ledger = Ledger::new(host);
        let awake = Awake { all: mode == Mode::Serve, ..Awake::default() };
        Ok(Driver {
            state: State::open(&mut *clock, &mut *disk, &ledger, awake, &settings)?,
            workers: Workers::new(processes, mode == Mode::Serve),
            settings,
            inputs,
            clock,
            disk,
            ledger,
            waiters: Waiters::default(),
            trials: Trials::default(),
            partings: Vec::new(),
            reopen_ms: FIRST_REOPEN_MS,
            turns_uncommitted: 0,
            alarm: Alarm::default(),
            drains_until: None,
        })
    }

    /// Runs until drained, or until the store turns out to be damaged.
    pub async fn run(mut self) -> Result<(), StoreError> {
        loop {
            if let Err(error) = self.turn() {
                self.close(error)?;
            }
            if self.is_drained() {
                return match self.state {
                    State::Open(open) => open.store.close(),
                    State::Closed { error, .. } => Err(error),
                };
            }
            self.set_alarm();

            // No timer gathers a batch: it is whatever arrived during the last commit.
            let mut input = poll_fn(|cx| self.poll_input(cx)).await;
            for taken in 1.. {
                let Some(next) = input else { break };
                if let Err(error) = self.take(next) {
                    self.close(error)?;
                }
                input = if taken < MAX_BATCH { self.inputs.queue.try_recv().ok() } else { None };
            }
        }
    }

    /// Scratch drivers go on meanwhile. When one ends there is a turn with no input.
    fn poll_input(&mut self, cx: &mut Context) -> Poll<Option<Input>> {
        let input = self.inputs.queue.poll_recv(cx);
        if self.trials.poll(cx) && input.is_pending() { Poll::Ready(None) } else { input }
    }

    fn take(&mut self, input: Input) -> Result<(), StoreError> {
        let monotonic = self.clock.monotonic_ms();
        let input = match input {
            Input::Check(check) => {
                self.workers.check(check);
                return Ok(());
            }
            Input::Host(ask) => {
                ask(&mut *self.ledger.host);
                return Ok(());
            }
            Input::Trial(trial, answer) => {
                self.trials.add(monotonic, *trial, answer);
                return Ok(());
            }
            Input::Rules(rules) => {
                if let State::Open(open) = &mut self.state {
                    open.core.rules = rules.clone();
                }
                self.settings.rules = rules;
                return Ok(());
            }
            Input::Workers(answer) => {
                let _ = answer.send(Ok(self.workers.health()));
                return Ok(());
            }
            Input::Event(Event::Replied(ticket, reply)) if !self.ledger.land(ticket, &reply) => {
                return Ok(());
            }
            Input::Event(Event::Alarm) => {
                self.alarm = Alarm::default();
                return Ok(());
            }
            Input::Event(Event::Bytes(worker, bytes)) => {
                self.workers.read(monotonic, worker, &bytes);
                None
            }
            Input::Event(Event::Exited(worker)) => {
                self.workers.exited(monotonic, worker);
                None
            }
            Input::Drain { within_ms } => {
                self.drains_until = earlier(self.drains_until, Some(monotonic + within_ms));
                Some(input)
            }
            input => Some(input),
        };

        let mut desk = match &mut self.state {
            State::Open(open) => {
                open.desk(&*self.clock, &mut self.ledger, &mut *self.disk, &self.settings)
            }
            State::Closed { error, .. } => {
                match input {
                    Some(Input::Errand(errand)) => errand(Err(error.clone().into()))(Ok(())),
                    Some(Input::Wait(.., answer)) => drop(answer.send(Err(error.clone().into()))),
                    _ => {}
                }
                return Ok(());
            }
        };
        match input {
            Some(Input::Event(Event::Replied(ticket, reply))) => {
                desk.core.replied(desk.now, ticket.call, reply);
            }
            Some(Input::Event(Event::Vouched(asked, is_approved))) => {
                desk.core.vouched(desk.now, asked, is_approved);
            }
            Some(Input::Errand(errand)) => self.partings.push(errand(Ok(&mut desk))),
            Some(Input::Chore(work)) => work(&mut desk),
            Some(Input::Wait(find, patience, answer)) => match find(&mut desk) {
                Ok(run) => self.waiters.add(desk.core, monotonic, run, patience, answer),
                Err(refusal) => self.partings.push(Box::new(|committed: Result<(), Failure>| {
                    drop(answer.send(committed.and(Err(refusal))));
                })),
            },
            Some(Input::Drain { .. }) => desk.core.drain(desk.now),
            _ => {}
        }
        exchange(&mut desk, &mut self.workers)
    }

    /// One commit for everything that the inputs changed, and then the effects that it justifies.
    fn turn(&mut self) -> Result<(), StoreError> {
        let monotonic = self.clock.monotonic_ms();
        self.trials.tend(monotonic, self.workers.processes(), &*self.ledger.host);
        if let State::Closed { awake, reopens_at, .. } = &self.state
            && *reopens_at <= monotonic
        {
            let awake = Awake { draining: self.drains_until.is_some(), ..awake.clone() };
            self.state = State::open(
                &mut *self.clock,
                &mut *self.disk,
                &self.ledger,
                awake,
                &self.settings,
            )?;
            self.waiters.stir_all();
            self.inputs.news.send_replace(());
        }
        let State::Open(open) = &mut self.state else {
            self.workers.tend(monotonic);
            return Ok(());
        };

        let mut retention = mem::take(&mut open.retention);
        let has_outcome = self.ledger.take_news();
        let mut desk = open.desk(&*self.clock, &mut self.ledger, &mut *self.disk, &self.settings);
        exchange(&mut desk, &mut self.workers)?;
        desk.core.tick(desk.now);
        loop {
            exchange(&mut desk, &mut self.workers)?;
            // Workers get their frames first, and compute while the disk is busy.
            if !self.workers.tend(monotonic) {
                break;
            }
        }

        retention.tend(&mut desk)?;

        let answers = self.waiters.any_due(desk.core, monotonic) || !self.partings.is_empty();
        let sends = desk.core.out.effects.iter().filter_map(|effect| match effect {
            Effect::Dispatch(_, dispatch) => Some(durability_for(dispatch)),
            _ => None,
        });
        let durability = sends.chain(answers.then_some(Durability::Synced)).max();
        // A script's next call is moments away, and its commit can carry what has changed so far.
        // The outcome of an effect does not wait, since a kill would make it unknown.
        let may_wait = durability.is_none() && desk.core.out.effects.is_empty() && !has_outcome;
        if may_wait
            && self.workers.owes_an_answer()
            && self.turns_uncommitted < MAX_TURNS_UNCOMMITTED
        {
            self.turns_uncommitted += 1;
            open.retention = retention;
            return open.store.health();
        }
        self.turns_uncommitted = 0;
        let commit = desk.store.commit(durability.unwrap_or(Durability::Written))?;

        open.retention = retention;
        let batches = open.store.batches();
        self.inputs.pulse.send_if_modified(|pulse| mem::replace(pulse, batches) != batches);
        if commit.durability() == Durability::Synced {
            self.ledger.synced();
            self.reopen_ms = FIRST_REOPEN_MS;
        }
        for effect in open.core.out.effects.drain(..) {
            match effect {
                Effect::Dispatch(call, dispatch) => self.ledger.send(&commit, call, dispatch),
                Effect::Abandon(call) => self.ledger.abandon(call),
                Effect::Vouch(asked, install) => self.ledger.host.vouch(asked, install),
                Effect::Ended(run) => self.workers.forget(run),
                Effect::News => self.inputs.news.send_replace(()),
                Effect::Warn(line) => tracing::warn!("{line}"),
                Effect::Halted => {}
            }
        }
        self.partings.drain(..).for_each(|parting| parting(Ok(())));
        let mut desk = open.desk(&*self.clock, &mut self.ledger, &mut *self.disk, &self.settings);
        self.waiters.answer_due(&mut desk, monotonic);
        desk.store.health()
    }

    /// A commit that returns an error may still have landed. So nothing is assumed of it: the core
    /// is dropped, and the store opened again and recovered as after a crash.
    fn close(&mut self, error: StoreError) -> Result<(), StoreError> {
        self.partings.drain(..).for_each(|parting| parting(Err(error.clone().into())));
        if !matches!(error, StoreError::Unavailable(_)) {
            return Err(error);
        }
        let awake = match &mut self.state {
            State::Open(open) => {
                tracing::error!("{error}; nothing is sent until it can be");
                self.ledger.store_failed(mem::take(&mut open.core.out.effects));
                open.core.awake().clone()
            }
            State::Closed { awake, .. } => mem::take(awake),
        };
        self.workers.clear();
        let reopens_at = self.clock.monotonic_ms() + self.reopen_ms;
        self.reopen_ms = LAST_REOPEN_MS.min(self.reopen_ms * 2);
        self.state = State::Closed { error, awake, reopens_at };
        Ok(())
    }

    fn is_drained(&self) -> bool {
        let settled = matches!(self.state, State::Open(_)) && !self.ledger.has_effects_in_flight();
        self.drains_until.is_some_and(|until| settled || until <= self.clock.monotonic_ms())
    }

    /// The only timer there is. With nothing due, the driver sleeps until an input comes.
    fn set_alarm(&mut self) {
        let (wall, monotonic) = match &self.state {
            State::Open(open) => {
                let Alarm { wall, uptime } = open.core.next_alarm();
                let wall = earlier(wall, open.retention.due_at);
                let monotonic = uptime.map(|at| open.opened.1 + at.saturating_sub(open.opened.0));
                (wall, earlier(monotonic, self.waiters.next_alarm()))
            }
            State::Closed { reopens_at, .. } => (None, Some(*reopens_at)),
        };
        let uptime = earlier(monotonic, earlier(self.workers.next_alarm(), self.drains_until));
        let uptime = earlier(uptime, self.trials.next_alarm());
        let alarm = Alarm { wall, uptime };
        if mem::replace(&mut self.alarm, alarm) != alarm {
            self.clock.set_alarm(wall, uptime);
        }
    }
}

/// Passes the workers' reports to the core and the core's orders to the workers, until both are
/// done.
fn exchange(desk: &mut Desk, workers: &mut Workers) -> Result<(), StoreError> {
    loop {
        desk.settle()?;
        for order in mem::take(&mut desk.core.out.orders) {
            workers.obey(order, desk)?;
        }
        let Some((activation, report)) = workers.next_report() else { return Ok(()) };
        desk.core.report(desk.now, activation, report);
    }
}
