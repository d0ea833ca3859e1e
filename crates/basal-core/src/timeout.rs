//! A timeout that leaves out the time in which this process was not running.
//!
//! A process that was stopped, suspended or blocked wakes to find its timers expired and its replies
//! unread. So a timeout is waited out in parts, and a part whose end was noticed late starts again.

const PARTS: u64 = 4;

/// A part may always end this late, since timers are not exact.
const MIN_LATENESS_MS: u64 = 25;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timeout {
    /// Of the present part, on a monotonic clock.
    ends_at: u64,
    part_ms: u64,
    /// After the present part, without the grace.
    left_ms: u64,
    /// The length of an extra last part, until that begins. In it, a reply that came just in time
    /// gets read.
    grace_ms: u64,
}

impl Timeout {
    pub fn start(now: u64, timeout_ms: u64, grace_ms: u64) -> Timeout {
        let part_ms = timeout_ms.div_ceil(PARTS);
        Timeout { ends_at: now + part_ms, part_ms, left_ms: timeout_ms - part_ms, grace_ms }
    }

    /// When to call [`Self::check`].
    pub fn next_check(self) -> u64 {
        self.ends_at
    }

    /// Gives what is left of it, or nothing once it has expired.
    pub fn check(self, now: u64) -> Option<Timeout> {
        let Timeout { ends_at, part_ms, left_ms, grace_ms } = self;
        let next = |part_ms, left_ms, grace_ms| {
            Some(Timeout { ends_at: ends_at + part_ms, part_ms, left_ms, grace_ms })
        };
        match now.checked_sub(ends_at) {
            None => Some(self),
            Some(late_ms) if late_ms > MIN_LATENESS_MS.max(part_ms / 4) => {
                Some(Timeout { ends_at: now + part_ms, ..self })
            }
            _ if left_ms > 0 => {
                next(part_ms.min(left_ms), left_ms.saturating_sub(part_ms), grace_ms)
            }
            _ if grace_ms > 0 => next(grace_ms, 0, 0),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When it expires, for a process that does not run from `pause.start` until `pause.end`.
    fn expiry(mut timeout: Timeout, pause: std::ops::Range<u64>) -> u64 {
        loop {
            let due = timeout.next_check();
            let now = if pause.contains(&due) { pause.end } else { due };
            match timeout.check(now) {
                Some(left) => timeout = left,
                None => return now,
            }
        }
    }

    #[test]
    fn without_a_pause_it_expires_after_its_time_and_its_grace() {
        for timeout_ms in [1, 2, 5, 499, 500, 30_000] {
            assert_eq!(expiry(Timeout::start(7, timeout_ms, 20), 0..0), 7 + timeout_ms + 20);
        }
    }

    #[test]
    fn after_any_pause_that_began_in_time_the_process_runs_before_it_expires() {
        for (from, length) in (0..500).step_by(7).flat_map(|at| (1..900).map(move |ms| (at, ms))) {
            let expired = expiry(Timeout::start(0, 500, 50), from..from + length);
            assert!(expired > from + length, "paused at {from} for {length}");
            assert!(expired - length >= 350, "paused at {from} for {length}");
        }
    }
}
