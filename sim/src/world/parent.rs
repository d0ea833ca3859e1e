//! The parent process: starting the shipped driver, and every way that it stops.

use basal_runtime::seams::Seams;
use basal_runtime::{Driver, Handle, Mode, Settings, channel};
use basal_store::StoreError;
use madsim::runtime::{self, NodeHandle};

use super::clock::{Alarm, SimClock};
use super::disk::SimDisk;
use super::hosts::{SimHost, Tries};
use super::steering::Backup;
use super::workers::{SimProcesses, Workers};
use super::{Dead, World, bus, spawn_on, with};
use crate::history::{Observation, Stop};

/// How long whoever starts basal waits after it has exited by itself.
const RESTART_MS: u64 = 250;

/// Counts the parents of one execution.
pub type LifeId = u32;

/// One parent, and all that dies with it.
pub struct Life {
    id: LifeId,
    pub handle: Handle,
    pub is_ready: bool,
    pub keep_runs_ms: u64,
    node: NodeHandle,
    /// Apart from the parent's, so that workers go on while it is paused.
    pub worker_node: NodeHandle,
    pub alarm: Alarm,
    pub workers: Workers,
    pub tries: Tries,
}

impl World {
    pub fn living(&mut self, life: LifeId) -> Result<&mut Life, Dead> {
        self.life.as_mut().filter(|living| living.id == life).ok_or(Dead)
    }

    pub fn start_after(&mut self, ms: u64) {
        // Never at once, so that the last parent has let go of its store.
        self.later(ms.max(1), World::start);
    }

    fn start(&mut self) {
        if self.halted {
            return;
        }
        self.lives += 1;
        self.observe(Observation::Started);
        let (id, (handle, inputs)) = (self.lives, channel());
        let [node, worker_node] =
            [(); 2].map(|()| runtime::Handle::current().create_node().build());
        let mode = match self.backup {
            Backup::Restoring => Mode::Restore,
            _ if self.settings.on_demand || self.is_moving => Mode::OnDemand,
            _ => Mode::Serve,
        };
        let keep_runs_ms = self.keep_runs_ms();
        let settings = Settings {
            keep_runs_ms,
            rules: self.rules_by_agent(),
            models: self.routes(),
            relays: self.settings.relays,
            shares_bus: self.settings.shares_bus,
            node: self.settings.shares_bus.then(|| bus::NODE.to_owned()),
            ..mode.into()
        };
        let clock = SimClock::new(id, self);
        let open = handle.clone();
        spawn_on(&node, move || async move {
            // Real seams each hold a handle, so a driver's inputs never close under it.
            let _open = open;
            let seams = Seams {
                clock: Box::new(clock),
                disk: Box::new(SimDisk(id)),
                processes: Box::new(SimProcesses(id)),
                host: Box::new(SimHost(id)),
            };
            let ended = async {
                let driver = Driver::open(seams, inputs, settings)?;
                with(|world| world.ready(id));
                driver.run().await
            };
            let ended = ended.await;
            with(|world| world.exited(id, ended));
        });
        let (alarm, workers, tries) = Default::default();
        self.life = Some(Life {
            id,
            handle,
            is_ready: false,
            keep_runs_ms,
            node,
            worker_node,
            alarm,
            workers,
            tries,
        });
    }

    fn ready(&mut self, life: LifeId) {
        let shares_bus = self.settings.shares_bus;
        let Ok(life) = self.living(life) else { return };
        life.is_ready = true;
        if shares_bus {
            let (id, inward, outward) = (life.id, life.handle.clone(), life.handle.clone());
            spawn_on(&life.node, move || bus::consume(id, inward));
            spawn_on(&life.node, move || bus::publish(id, outward));
        }
        self.damage.has_checksums = true;
        self.observe(Observation::Ready);
        self.changed.notify_waiters();
    }

    fn exited(&mut self, life: LifeId, ended: Result<(), StoreError>) {
        match ended {
            _ if self.living(life).is_err() => {}
            Ok(()) => self.stop(Stop::Drained, 0),
            Err(StoreError::Unavailable(_)) => self.stop(Stop::Failed, RESTART_MS),
            Err(StoreError::MovedOrCopied) => self.stop(Stop::Asks, RESTART_MS),
            Err(error) => {
                self.observe(Observation::Damaged { message: error.to_string() });
                if self.repair() { self.stop(Stop::Failed, RESTART_MS) } else { self.halt(None) }
            }
        }
    }

    pub fn stop(&mut self, how: Stop, down_ms: u64) {
        self.observe(Observation::Stopped(how));
        self.end_life();
        self.start_after(down_ms);
    }

    pub fn end_life(&mut self) {
        let Some(life) = self.life.take() else { return };
        self.paused_until = 0;
        let runtime = runtime::Handle::current();
        // madsim would drop a paused task on the spot, and its destructors come back to the world.
        runtime.resume(life.node.id());
        runtime.kill(life.node.id());
        runtime.kill(life.worker_node.id());
    }

    pub fn pause(&mut self, ms: u64) {
        let Some(node) = self.life.as_ref().map(|life| life.node.id()) else { return };
        runtime::Handle::current().pause(node);
        self.paused_until = self.paused_until.max(self.now() + ms);
        self.later(ms, move |world| {
            if world.paused_until <= world.now() {
                runtime::Handle::current().resume(node);
            }
        });
    }
}
