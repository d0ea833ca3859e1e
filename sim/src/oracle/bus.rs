use std::collections::BTreeSet;

use super::Checked;
use super::facts::{Ask, Facts};
use crate::history::Observation;

pub const PROMISE: &str = "An event that was acknowledged to its publisher reaches the bus, and is \
                           taken in from there. It starts no run before it has come back.";

/// That an event which was taken in starts its runs, and only once, is the `events` invariant.
pub fn check(facts: &Facts) -> Checked {
    if !facts.shares_bus {
        return Ok(());
    }
    let [mut published, mut delivered, mut acknowledged] = [(); 3].map(|()| BTreeSet::new());
    for (at, what) in facts.events() {
        match what {
            Observation::Published { key } => drop(published.insert(key.as_str())),
            Observation::Delivered { key } => drop(delivered.insert(key.as_str())),
            Observation::Acknowledged { key } => drop(acknowledged.insert(key.as_str())),
            Observation::Quiet { .. } => {
                let told = |ask: &&Ask| ask.told().is_some_and(|told| told < at);
                for ask in facts.asks_of("event.emit").filter(told) {
                    let key = ask.params["key"].as_str().unwrap_or_default();
                    require!(published.contains(key), at, "{key} never reached the bus");
                    require!(acknowledged.contains(key), at, "{key} was never taken in");
                }
            }
            _ => {}
        }
    }
    for (at, run) in facts.final_runs() {
        let Some(key) = run.trigger["event"]["event_key"].as_str() else { continue };
        require!(delivered.contains(key), at, "{key} started a run, and never came from the bus");
    }
    Ok(())
}
