//! The notification channels that are failing, which cannot say so themselves.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use basal_core::Failure;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FailingChannel {
    pub channel: String,
    pub failures_in_a_row: u32,
    /// Why the last try failed.
    pub error: String,
}

/// Not stored: after a restart each channel tries again at once.
#[derive(Debug, Clone, Default)]
pub struct Channels(Arc<Mutex<BTreeMap<String, FailingChannel>>>);

impl Channels {
    pub fn delivered(&self, channel: &str) {
        self.lock().remove(channel);
    }

    pub fn failed(&self, channel: &str, failure: &Failure) {
        let mut failing = self.lock();
        let failures_in_a_row = failing.get(channel).map_or(0, |it| it.failures_in_a_row) + 1;
        let (channel, error) = (channel.to_owned(), failure.to_string());
        failing.insert(channel.clone(), FailingChannel { channel, failures_in_a_row, error });
    }

    pub fn failing(&self) -> Vec<FailingChannel> {
        self.lock().values().cloned().collect()
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<String, FailingChannel>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
