use std::collections::BTreeMap;

use super::Checked;
use super::facts::Facts;
use crate::history::Observation;

pub const PROMISE: &str = "A relayed sink leaves only once it would survive a power cut, has the \
                           same key and bytes at every try, and takes effect once.";

pub fn check(facts: &Facts) -> Checked {
    if !facts.relays {
        return Ok(());
    }
    let (mut firsts, mut owners, mut effects) = (BTreeMap::new(), BTreeMap::new(), BTreeMap::new());
    for (at, what) in facts.events() {
        match what {
            Observation::Relayed(sink) => {
                let (call, key) = (&sink.call, &sink.key);
                require!(
                    sink.is_durable,
                    at,
                    "{call} was relayed, and a power cut would forget it"
                );
                let first = *firsts.entry(call).or_insert(sink);
                require!(first == sink, at, "{first:?} was relayed again as {sink:?}");
                let owner = *owners.entry(key).or_insert(call);
                require!(owner == call, at, "{owner} and {call} share the key {key}");
            }
            Observation::Sunk { call, answer } => {
                require!(effects.insert(call, answer).is_none(), at, "{call} took effect twice");
            }
            _ => {}
        }
    }
    let Some((at, remains)) = facts.remains else { return Ok(()) };
    for run in &remains.runs {
        for call in run.calls.iter().filter(|call| call.op.starts_with("sink.")) {
            let name = format!("{}#{}", run.trigger_id().unwrap_or_default(), call.position);
            let (effect, state) = (effects.remove(&name), &call.state);
            if state == "ok" {
                let is_given = effect.is_some_and(|answer| call.result["disposition"] == *answer);
                require!(is_given, at, "the core never gave {name} the result {}", call.result);
            } else if matches!(state.as_str(), "error" | "cancelled") {
                // After a verdict that it never arrived, only the last attempt counts.
                let is_in_doubt = call.failed_with("outcome_unknown") || call.attempt > 1;
                require!(
                    effect.is_none() || is_in_doubt,
                    at,
                    "{name} took effect, and is `{state}`"
                );
            }
        }
    }
    require!(effects.is_empty(), at, "no journal has the sinks {effects:?}");
    Ok(())
}
