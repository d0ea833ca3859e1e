//! A clock that stands still until it is moved.

use std::cell::Cell;
use std::rc::Rc;

use crate::seams::Clock;

#[derive(Clone)]
pub struct SkippingClock {
    /// The wall clock and the monotonic one.
    now: Rc<Cell<(i64, u64)>>,
    entropy: [u8; 32],
}

impl SkippingClock {
    /// The same `seed` gives scripts the same random numbers.
    pub fn new(wall_ms: i64, seed: &str) -> SkippingClock {
        let entropy = seed.as_bytes().first_chunk().copied().unwrap_or_default();
        SkippingClock { now: Rc::new(Cell::new((wall_ms, 0))), entropy }
    }

    pub fn skip(&self, ms: u64) {
        let (wall, monotonic) = self.now.get();
        self.now.set((wall.saturating_add_unsigned(ms), monotonic + ms));
    }

    /// Between runs only the wall clock moves, so that the worker is not retired as idle.
    pub fn step_to(&self, wall_ms: i64) {
        let (wall, monotonic) = self.now.get();
        self.now.set((wall.max(wall_ms), monotonic));
    }
}

impl Clock for SkippingClock {
    fn wall_ms(&self) -> i64 {
        self.now.get().0
    }

    fn monotonic_ms(&self) -> u64 {
        self.now.get().1
    }

    /// Whoever moves the clock takes the driver's next turn.
    fn set_alarm(&mut self, _: Option<i64>, _: Option<u64>) {}

    fn entropy(&mut self) -> [u8; 32] {
        self.entropy
    }
}
