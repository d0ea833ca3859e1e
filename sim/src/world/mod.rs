//! Everything around basal, on madsim's virtual time: the simulated side of each seam, and the
//! operator.
//!
//! One execution has one thread, and its world is that thread's. SQLite calls its file layer with
//! no context, and madsim starts only `Send` tasks on a node, so neither could be handed one.

mod archive;
mod bus;
mod clock;
mod damage;
mod disk;
mod files;
mod format_1;
mod hosts;
mod models;
mod operator;
mod parent;
mod probe;
mod programs;
mod receivers;
mod relay;
mod scratch;
mod steering;
mod vfs;
mod workers;

use std::cell::RefCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use madsim::runtime::{Handle, NodeHandle, Runtime};
use madsim::time::{TimeHandle, sleep, timeout};
use tokio::sync::Notify;

use crate::history::{Event, Observation, Stop};
use crate::plan::{Injection, Settings};
use crate::program::Rules;
use crate::{Fault, Plan, Point};
use files::Files;
pub use operator::PLACES;
use parent::{Life, LifeId};

/// An execution that passes either limit will never be quiet.
const MAX_EVENTS: usize = 500_000;
const MAX_TIME: Duration = Duration::from_secs(300 * 86_400);
/// A history that passed `MAX_EVENTS` is cut to this many events, since the oracle would take
/// minutes to judge all of it.
const RESTLESS_EVENTS_KEPT: usize = 10_000;

/// What came of one plan.
#[derive(Debug)]
pub struct Execution {
    pub history: Vec<Event>,
    /// The seam operations since a fault was last injected or struck, and before the world healed.
    pub points: Vec<Point>,
}

/// Runs a plan. The same plan always gives the same execution.
pub fn execute(plan: &Plan) -> Execution {
    let runtime = Runtime::with_seed_and_config(plan.settings.seed, madsim::Config::default());
    let ran = catch_unwind(AssertUnwindSafe(|| {
        runtime.block_on(async {
            WORLD.set(Some(World::new(plan.settings.clone())));
            with(|world| {
                world.step_wall(0);
                world.archive.seen_at = world.wall();
                let Settings { relays, shares_bus, .. } = world.settings;
                if relays || shares_bus {
                    world.observe(Observation::Joined { relays, shares_bus });
                }
                world.start_after(0);
            });
            if timeout(MAX_TIME, operator::perform(plan)).await.is_err() {
                with(|world| world.halt(Some(Observation::Restless)));
            }
        });
    }));
    // A sleeping task and its timer keep each other alive, so each node is killed and left to drop.
    runtime.block_on(async {
        with(|world| {
            world.halt(ran.err().map(|panic| {
                let text = panic.downcast_ref::<String>().map(String::as_str);
                let text = text.or(panic.downcast_ref::<&str>().copied());
                Observation::Panicked { message: text.unwrap_or_default().to_owned() }
            }));
            Handle::current().kill(world.outside.id());
        });
        sleep(Duration::ZERO).await;
    });
    drop(runtime);
    probe::forget();
    let World { mut history, points, .. } = WORLD.take().expect("the world outlives its runtime");
    let gave_up = history.iter().position(|event| event.what == Observation::Restless);
    if let Some(gave_up) = gave_up.filter(|&at| at > MAX_EVENTS) {
        history.drain(RESTLESS_EVENTS_KEPT..gave_up);
    }
    Execution { history, points }
}

thread_local! {
    static WORLD: RefCell<Option<World>> = const { RefCell::new(None) };
}

/// `work` may not call into basal, whose seams would come back here.
fn with<T>(work: impl FnOnce(&mut World) -> T) -> T {
    WORLD.with_borrow_mut(|world| work(world.as_mut().expect("an execution is under way")))
}

struct World {
    settings: Settings,
    random: fastrand::Rng,
    time: TimeHandle,
    history: Vec<Event>,
    /// The node of all that outlives a parent: hosts, the operator and whoever restarts it.
    outside: NodeHandle,
    /// The parent, while it is up.
    life: Option<Life>,
    lives: LifeId,
    /// Rings when a parent is ready, or none ever will be.
    changed: Arc<Notify>,
    halted: bool,
    traps: Vec<Trap>,
    strikes: u32,
    healed: bool,
    points: Vec<Point>,
    clocks: clock::Clocks,
    files: Files,
    damage: damage::Damage,
    full_until: u64,
    paused_until: u64,
    receivers: receivers::Receivers,
    relay: relay::Relay,
    bus: bus::Bus,
    requests: u64,
    rules: Rules,
    archive: archive::Archive,
    backup: steering::Backup,
    /// Parents start as the command `moved` does.
    is_moving: bool,
}

struct Trap {
    injection: Injection,
    /// The points that have gone by since it last struck.
    passed: u32,
    strikes: u32,
}

/// A fault for a seam to act out, and its duration.
type Strike = Option<(Fault, u64)>;

/// The parent that asked is dead. Its code runs on until it next waits, and then its destructors
/// do, so nothing that it asks for may happen.
struct Dead;

impl World {
    fn new(settings: Settings) -> World {
        World {
            random: fastrand::Rng::with_seed(settings.seed),
            settings,
            time: TimeHandle::current(),
            history: Vec::new(),
            outside: Handle::current().create_node().build(),
            life: None,
            lives: 0,
            changed: Arc::default(),
            halted: false,
            traps: Vec::new(),
            strikes: 0,
            healed: false,
            points: Vec::new(),
            clocks: clock::Clocks::default(),
            files: Files::default(),
            damage: damage::Damage::default(),
            full_until: 0,
            paused_until: 0,
            receivers: receivers::Receivers::default(),
            relay: relay::Relay::default(),
            bus: bus::Bus::default(),
            requests: 0,
            rules: Rules::default(),
            archive: archive::Archive::default(),
            backup: steering::Backup::None,
            is_moving: false,
        }
    }

    fn now(&self) -> u64 {
        self.time.elapsed().as_millis() as u64
    }

    fn observe(&mut self, what: Observation) {
        if !self.halted {
            self.history.push(Event { at_ms: self.now(), what });
        }
    }

    /// Ends the execution, for the reason given.
    fn halt(&mut self, why: Option<Observation>) {
        why.into_iter().for_each(|why| self.observe(why));
        self.halted = true;
        self.end_life();
        self.changed.notify_waiters();
    }

    fn inject(&mut self, injection: Injection) {
        self.traps.push(Trap { injection, passed: 0, strikes: 0 });
        self.points.clear();
        let _ = self.reach(self.lives, Point::Now);
    }

    /// Every seam operation comes through here first. It is the only place where a fault strikes.
    fn reach(&mut self, life: LifeId, point: Point) -> Result<Strike, Dead> {
        if self.history.len() > MAX_EVENTS {
            self.halt(Some(Observation::Restless));
        }
        self.living(life)?;
        let Some(Injection { fault, ms, .. }) = self.spring(point) else { return Ok(None) };
        self.strikes += 1;
        self.points.clear();
        self.observe(Observation::Fault { fault, at: point, ms });
        match fault {
            Fault::Kill => self.stop(Stop::Killed, ms),
            Fault::PowerCut | Fault::TornPowerCut => {
                self.stop(Stop::PowerCut, ms);
                let torn = (fault == Fault::TornPowerCut).then_some(&mut self.random);
                let blocks = self.files.cut_power(torn);
                self.observe(Observation::PowerLost { blocks });
                self.damage.has_position = false;
                self.reboot();
            }
            Fault::FlipByte => {
                self.stop(Stop::Killed, ms);
                self.flip_byte();
            }
            Fault::LogLost => {
                self.stop(Stop::Killed, ms);
                self.lose_log();
            }
            Fault::DatabaseReplaced => {
                self.stop(Stop::Killed, ms);
                self.replace_database();
            }
            Fault::HomeRolledBack => {
                self.stop(Stop::Killed, ms);
                self.roll_back();
            }
            Fault::Pause => self.pause(ms),
            Fault::ClockForward => self.step_wall(ms.cast_signed()),
            Fault::ClockBack => self.step_wall(-ms.cast_signed()),
            Fault::DiskFull => self.full_until = self.now() + ms,
            Fault::WorkerDies => self.kill_any_worker(),
            _ => return Ok(Some((fault, ms))),
        }
        self.living(life).map(|_| None)
    }

    /// Counts a point against every trap that waits for it, and gives the first that is due.
    fn spring(&mut self, point: Point) -> Option<Injection> {
        if self.healed {
            return None;
        }
        self.points.push(point);
        let (mut sprung, mut earlier_is_spent) = (None, true);
        for Trap { injection, passed, strikes } in &mut self.traps {
            let is_spent = *strikes > injection.again;
            let is_armed = !is_spent && (earlier_is_spent || !injection.stacked);
            earlier_is_spent = is_spent;
            if !is_armed || !injection.waits_at(point) {
                continue;
            }
            if *passed < injection.skip {
                *passed += 1;
            } else if sprung.is_none() {
                (sprung, *passed, *strikes) = (Some(*injection), 0, *strikes + 1);
            }
        }
        sprung
    }

    /// A delay of up to `most` milliseconds.
    fn lag(&mut self, most: u64) -> u64 {
        self.random.u64(0..=most)
    }

    /// What becomes of a message to or from the fleet's core or the bus: a fault that was injected,
    /// or else perhaps a mishap.
    fn mishap(&mut self, life: LifeId, point: Point) -> Result<Strike, Dead> {
        const MISHAPS: [Fault; 4] =
            [Fault::RequestLost, Fault::ReplyLost, Fault::LateReply, Fault::RepeatedReply];
        let strike = self.reach(life, point)?;
        if strike.is_some() || self.healed || self.random.u8(..100) >= self.settings.mishaps {
            return Ok(strike);
        }
        let fault = MISHAPS[self.random.usize(..MISHAPS.len())];
        Ok(self.random.choice(fault.durations()).map(|ms| (fault, *ms)))
    }

    /// What becomes of a call: a fault that was injected, or else perhaps one of `quirks`.
    fn quirk(&mut self, life: LifeId, at: Point, quirks: &[Fault]) -> Result<Strike, Dead> {
        let (strike, share) = (self.reach(life, at)?, self.settings.quirks);
        if strike.is_some() || self.healed || share == 0 || self.random.u8(..100) >= share {
            return Ok(strike);
        }
        let Some(&fault) = self.random.choice(quirks) else { return Ok(None) };
        let ms = self.random.choice(fault.durations()).map_or(0, |ms| *ms);
        self.strikes += 1;
        self.observe(Observation::Fault { fault, at, ms });
        if fault == Fault::Pause {
            self.pause(ms);
        }
        Ok(Some((fault, ms)))
    }

    /// Does `work` outside the parent, after a delay.
    fn later(&self, ms: u64, work: impl FnOnce(&mut World) + Send + 'static) {
        self.outside.spawn(async move {
            delay(ms).await;
            with(work);
        });
    }
}

/// Starts a task that is not `Send` on a node.
fn spawn_on<F: Future + 'static>(node: &NodeHandle, task: impl FnOnce() -> F + Send + 'static) {
    node.spawn(async move { drop(madsim::task::spawn_local(task())) });
}

/// Unlike madsim's sleep, it takes no time over no time.
async fn delay(ms: u64) {
    if ms > 0 {
        sleep(Duration::from_millis(ms)).await;
    }
}
