use std::collections::BTreeMap;

use super::Checked;
use super::facts::Facts;
use crate::history::{Frame, Observation};

pub const PROMISE: &str = "A run has one activation at a time, and a stale worker's frames change \
                           nothing.";

pub fn check(facts: &Facts) -> Checked {
    let mut active = BTreeMap::new();
    for (at, what) in facts.events() {
        match what {
            Observation::Frame { worker, trigger, frame: Frame::Start { .. }, .. } => {
                if let Some(other) = active.insert(trigger, worker) {
                    return Err((at, format!("the run of {trigger} is still on worker {other}")));
                }
            }
            Observation::Frame { trigger, frame: Frame::Over, .. } => drop(active.remove(trigger)),
            Observation::WorkerGone { worker } => active.retain(|_, on| *on != worker),
            Observation::Stopped(_) => active.clear(),
            Observation::Stale { key } => {
                let is_taken = facts.final_runs().any(|(_, run)| {
                    run.calls.iter().any(|call| call.args["key"] == *key)
                        || run.error.as_ref().is_some_and(|error| error.message.contains(key))
                });
                require!(!is_taken, at, "the stale call that sets {key} was taken for a run's own");
            }
            _ => {}
        }
    }
    Ok(())
}
