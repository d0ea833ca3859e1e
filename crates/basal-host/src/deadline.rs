//! The timeout of one try, which a pause of this process does not use up.

use std::pin::pin;
use std::time::Duration;

use basal_core::Timeout;
use tokio::time::{Instant, timeout_at};

const GRACE_MS: u64 = 20;

pub(crate) struct Deadline {
    started: Instant,
    /// None once it has passed.
    left: Option<Timeout>,
}

impl Deadline {
    pub fn after(timeout_ms: u64) -> Deadline {
        Deadline { started: Instant::now(), left: Some(Timeout::start(0, timeout_ms, GRACE_MS)) }
    }

    pub fn has_passed(&self) -> bool {
        self.left.is_none()
    }

    /// Gives nothing if the deadline passes before `work` is done.
    pub async fn run<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        loop {
            let left = self.left?;
            let check_at = self.started + Duration::from_millis(left.next_check());
            if let Ok(done) = timeout_at(check_at, &mut work).await {
                return Some(done);
            }
            self.left = left.check(self.started.elapsed().as_millis() as u64);
        }
    }
}
