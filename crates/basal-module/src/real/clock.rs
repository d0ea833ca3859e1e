//! The system's clocks and entropy.

use std::io;

use basal_runtime::Handle;
use basal_runtime::seams::Clock;

use crate::os::{Dial, Timer};

pub struct SystemClock {
    wall: Timer,
    monotonic: Timer,
}

impl SystemClock {
    pub fn new(handle: &Handle) -> io::Result<SystemClock> {
        Ok(SystemClock {
            wall: Timer::new(Dial::Wall, handle.clone())?,
            monotonic: Timer::new(Dial::Monotonic, handle.clone())?,
        })
    }
}

impl Clock for SystemClock {
    fn wall_ms(&self) -> i64 {
        Dial::Wall.now_ms()
    }

    fn monotonic_ms(&self) -> u64 {
        Dial::Monotonic.now_ms().unsigned_abs()
    }

    fn set_alarm(&mut self, wall_ms: Option<i64>, monotonic_ms: Option<u64>) {
        self.wall.set(wall_ms);
        self.monotonic.set(monotonic_ms.map(u64::cast_signed));
    }

    fn entropy(&mut self) -> [u8; 32] {
        random()
    }
}

/// 128 random bits.
pub fn random_hex() -> String {
    format!("{:032x}", u128::from_le_bytes(random()))
}

fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).expect("the system has entropy");
    bytes
}
