//! The clock seam: a wall clock that steps, and a monotonic one that restarts with the machine.

use basal_runtime::seams::{Clock, Event};

use super::{LifeId, World, with};
use crate::Point;
use crate::history::Observation;

/// 2027-01-15, in Unix milliseconds.
const FIRST_WALL_MS: i64 = 1_800_000_000_000;

#[derive(Default)]
pub struct Clocks {
    wall_offset: i64,
    highest_wall_offset: i64,
    booted_at: u64,
}

#[derive(Default)]
pub struct Alarm {
    wall: Option<i64>,
    monotonic: Option<u64>,
    /// Tells the timer that counts from those that were replaced.
    serial: u64,
}

impl Alarm {
    /// Whether it is set for anything but the next sweep.
    pub fn is_set(&self, sweep_at: Option<i64>) -> bool {
        self.wall.is_some() && self.wall != sweep_at || self.monotonic.is_some()
    }
}

pub struct SimClock {
    life: LifeId,
    booted_at: u64,
}

impl SimClock {
    pub(super) fn new(life: LifeId, world: &World) -> SimClock {
        SimClock { life, booted_at: world.clocks.booted_at }
    }
}

impl Clock for SimClock {
    fn wall_ms(&self) -> i64 {
        with(|world| world.wall())
    }

    fn monotonic_ms(&self) -> u64 {
        with(|world| world.now() - self.booted_at)
    }

    fn set_alarm(&mut self, wall: Option<i64>, monotonic: Option<u64>) {
        with(|world| {
            let Ok(life) = world.living(self.life) else { return };
            (life.alarm.wall, life.alarm.monotonic) = (wall, monotonic);
            world.wind_alarm();
        });
    }

    fn entropy(&mut self) -> [u8; 32] {
        with(|world| std::array::from_fn(|_| world.random.u8(..)))
    }
}

impl World {
    pub fn wall(&self) -> i64 {
        let first = FIRST_WALL_MS + i64::from(self.settings.first_day) * 86_400_000;
        first + self.now().cast_signed() + self.clocks.wall_offset
    }

    pub fn reboot(&mut self) {
        self.clocks.booted_at = self.now();
    }

    pub fn step_wall(&mut self, ms: i64) {
        let clocks = &mut self.clocks;
        clocks.wall_offset += ms;
        clocks.highest_wall_offset = clocks.highest_wall_offset.max(clocks.wall_offset);
        self.observe(Observation::Clock { wall_ms: self.wall() });
        self.wind_alarm();
    }

    /// Undoes the steps back, for which timers would otherwise rightly wait.
    pub fn catch_up_wall(&mut self) -> bool {
        let behind = self.clocks.highest_wall_offset - self.clocks.wall_offset;
        if behind > 0 {
            self.step_wall(behind);
        }
        behind > 0
    }

    fn wind_alarm(&mut self) {
        let (id, wall, monotonic) = (self.lives, self.wall(), self.now() - self.clocks.booted_at);
        let Ok(life) = self.living(id) else { return };
        life.alarm.serial += 1;
        let serial = life.alarm.serial;
        let waits = [
            life.alarm.wall.map(|at| u64::try_from(at - wall).unwrap_or(0)),
            life.alarm.monotonic.map(|at| at.saturating_sub(monotonic)),
        ];
        if let Some(wait) = waits.into_iter().flatten().min() {
            self.later(wait, move |world| world.ring(id, serial));
        }
    }

    fn ring(&mut self, id: LifeId, serial: u64) {
        let Some(life) = self.living(id).ok().filter(|life| life.alarm.serial == serial) else {
            return;
        };
        (life.alarm.wall, life.alarm.monotonic) = (None, None);
        let handle = life.handle.clone();
        if self.reach(id, Point::Alarm).is_err() {
            return;
        }
        self.observe(Observation::Alarm);
        let replies_first = self.random.bool();
        if replies_first {
            self.release_tied_replies(id);
        }
        handle.post(Event::Alarm);
        self.release_tied_replies(id);
    }
}
