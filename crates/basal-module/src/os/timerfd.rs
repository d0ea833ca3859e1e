//! Linux's clocks and timers.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use basal_runtime::Handle;
use basal_runtime::seams::Event;
use rustix::time::{
    ClockId, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec, clock_gettime,
    timerfd_create, timerfd_settime,
};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::task::JoinHandle;

use super::Dial;

impl Dial {
    pub fn now_ms(self) -> i64 {
        let now =
            clock_gettime(if self == Dial::Wall { ClockId::Realtime } else { ClockId::Monotonic });
        now.tv_sec * 1000 + now.tv_nsec / 1_000_000
    }
}

/// A kernel timer set to an absolute time. Unlike a sleep, one on the wall clock rings on time
/// after the machine was suspended or its clock was set.
pub struct Timer {
    descriptor: Arc<AsyncFd<OwnedFd>>,
    ringer: JoinHandle<()>,
    is_set: bool,
}

impl Timer {
    pub fn new(dial: Dial, handle: Handle) -> io::Result<Timer> {
        let clock = match dial {
            Dial::Wall => TimerfdClockId::Realtime,
            Dial::Monotonic => TimerfdClockId::Monotonic,
        };
        let descriptor = timerfd_create(clock, TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK)?;
        // SAFETY: an `OwnedFd` is open, and the same, for as long as it is owned.
        #[allow(unsafe_code)]
        let descriptor = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) };
        let descriptor = Arc::new(descriptor?);
        let watched = descriptor.clone();
        let ringer = tokio::spawn(async move {
            let read = |timer: &OwnedFd| Ok(rustix::io::read(timer, &mut [0; 8])?);
            while watched.async_io(Interest::READABLE, read).await.is_ok() {
                handle.post(Event::Alarm);
            }
        });
        Ok(Timer { descriptor, ringer, is_set: false })
    }

    pub fn set(&mut self, at_ms: Option<i64>) {
        if !std::mem::replace(&mut self.is_set, at_ms.is_some()) && at_ms.is_none() {
            return;
        }
        // Zero switches a timer off.
        let at = at_ms.map_or(0, |at| at.max(1));
        let time = Itimerspec {
            it_interval: Timespec::default(),
            it_value: Timespec { tv_sec: at / 1000, tv_nsec: at % 1000 * 1_000_000 },
        };
        timerfd_settime(self.descriptor.get_ref(), TimerfdTimerFlags::ABSTIME, &time)
            .expect("a timer takes any time that is not negative");
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.ringer.abort();
    }
}
