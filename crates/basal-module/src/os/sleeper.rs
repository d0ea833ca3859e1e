//! Clocks and timers for a system that has no timer on the wall clock.

use std::io;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use basal_runtime::Handle;
use basal_runtime::seams::Event;
use tokio::task::JoinSet;

use super::Dial;

/// A sleep notices neither a suspend nor a change of the clock. This is well within the minute after
/// which a due time counts as missed.
const LONGEST_SLEEP_MS: u64 = 20_000;

impl Dial {
    pub fn now_ms(self) -> i64 {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        match self {
            Dial::Wall => jiff::Timestamp::now().as_millisecond(),
            Dial::Monotonic => START.elapsed().as_millis() as i64,
        }
    }
}

pub struct Timer {
    dial: Dial,
    handle: Handle,
    sleeper: JoinSet<()>,
}

impl Timer {
    pub fn new(dial: Dial, handle: Handle) -> io::Result<Timer> {
        Ok(Timer { dial, handle, sleeper: JoinSet::new() })
    }

    pub fn set(&mut self, at_ms: Option<i64>) {
        self.sleeper = JoinSet::new();
        let (Some(at), dial, handle) = (at_ms, self.dial, self.handle.clone()) else { return };
        self.sleeper.spawn(async move {
            while let Ok(left @ 1..) = u64::try_from(at - dial.now_ms()) {
                tokio::time::sleep(Duration::from_millis(left.min(LONGEST_SLEEP_MS))).await;
            }
            handle.post(Event::Alarm);
        });
    }
}
