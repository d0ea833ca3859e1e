use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::Checked;
use super::facts::Facts;
use crate::history::{Call, Remains, Run};

pub const PROMISE: &str = "Writes to kv, the inbox and the log happen exactly once. Ended runs stay \
                           ended, and none passes its limit of calls.";

pub fn check(facts: &Facts) -> Checked {
    let mut ended: BTreeMap<&str, (usize, &Run)> = BTreeMap::new();
    for (at, run) in &facts.views {
        let id = run.run_id.as_str();
        if let Some((told, end)) = ended.get(id) {
            let is_same =
                (&end.state, &end.result, &end.error) == (&run.state, &run.result, &run.error);
            let is_overtaken = !run.has_ended() && facts.asked(*at) < *told;
            require!(
                is_same || is_overtaken,
                *at,
                "{id} had {}, and now shows another end or none",
                end.state
            );
        } else if run.has_ended() {
            ended.insert(id, (*at, run));
        }
        let manifest = facts.manifest(&run.flow_id, run.version);
        let limit = manifest.and_then(|it| it["limits"]["calls_per_run"].as_u64());
        require!(
            limit.is_none_or(|it| run.calls.len() as u64 <= it),
            *at,
            "{id} made too many calls"
        );
        let lines: BTreeSet<_> = run.logs.iter().collect();
        require!(lines.len() == run.logs.len(), *at, "{id} has a log line twice");
    }
    let Some((at, remains)) = facts.remains else { return Ok(()) };
    kv(facts, at, remains)?;
    inbox(facts, at, remains)
}

/// What a call that succeeded left under its key.
fn written(call: &Call) -> Option<&Value> {
    match call.op.as_str() {
        "kv.set" if call.result == true => Some(&call.args["value"]),
        "kv.delete" => Some(&Value::Null),
        _ => None,
    }
}

fn kv(facts: &Facts, at: usize, remains: &Remains) -> Checked {
    // For each flow and key, the calls of each run.
    let mut keys: BTreeMap<(&str, &str), BTreeMap<usize, Vec<&Call>>> = BTreeMap::new();
    for (order, run) in remains.runs.iter().enumerate() {
        // Runs that cannot overlap are as one.
        let is_serial = facts.concurrencies(&run.flow_id).all(|at_once| at_once == 1);
        for call in run.calls.iter().filter(|it| it.op.starts_with("kv.") && it.state == "ok") {
            let Some(key) = call.args["key"].as_str() else { continue };
            let runs = keys.entry((&run.flow_id, key)).or_default();
            runs.entry(if is_serial { 0 } else { order }).or_default().push(call);
        }
    }
    let mut held: BTreeMap<_, _> =
        remains.kv.iter().map(|(flow, key, value)| ((&**flow, &**key), value)).collect();
    for (name @ (flow, key), runs) in &keys {
        let mut last_writes = Vec::new();
        for (order, calls) in runs {
            let others = runs.iter().filter(|(other, _)| *other != order).flat_map(|(_, it)| it);
            let others: Vec<&Value> = others.filter_map(|call| written(call)).collect();
            let mut own = None;
            for call in calls {
                let mut possible = others.iter().copied().chain([own.unwrap_or(&Value::Null)]);
                let is_possible = match call.op.as_str() {
                    "kv.get" => possible.any(|value| *value == call.result),
                    "kv.set" if call.result == false => possible.any(|value| !value.is_null()),
                    _ => true,
                };
                require!(
                    is_possible,
                    at,
                    "{} of {key} in {flow} cannot give {}",
                    call.op,
                    call.result
                );
                own = written(call).or(own);
            }
            last_writes.extend(own);
        }
        let value = held.remove(name).unwrap_or(&Value::Null);
        let is_last = last_writes.contains(&value) || last_writes.is_empty() && value.is_null();
        require!(is_last, at, "{key} in {flow} holds {value}, which is no run's last write");
    }
    require!(held.is_empty(), at, "no journal has the writes of {held:?}");
    Ok(())
}

fn inbox(facts: &Facts, at: usize, remains: &Remains) -> Checked {
    let name = |run: &str, item: &Value| format!("the item {item} of {run}");
    let mut posted: BTreeMap<String, usize> = BTreeMap::new();
    // A relayed digest must not reach the inbox.
    for run in remains.runs.iter().filter(|_| !facts.relays) {
        for call in run.calls.iter().filter(|it| it.op == "sink.digest" && it.state == "ok") {
            require!(
                posted.insert(name(&run.run_id, &call.args["item"]), 0).is_none(),
                at,
                "{} posted an item twice",
                run.run_id
            );
        }
    }
    // An item that was read without `ack` will be read again.
    let reads =
        facts.asks.values().filter(|ask| ask.op == "inbox.read").filter_map(|ask| {
            Some((ask.results.first()?.1.as_array()?, ask.params["ack"] == true))
        });
    for (items, is_taken) in reads.chain([(&remains.inbox, true)]) {
        for item in items {
            let name = name(item["run_id"].as_str().unwrap_or_default(), &item["item"]);
            if is_word_to_owner(remains, item) {
                posted.entry(name.clone()).or_default();
            }
            let Some(times) = posted.get_mut(&name) else {
                return Err((at, format!("no journal has {name}")));
            };
            *times += usize::from(is_taken);
        }
    }
    for (name, times) in posted {
        require!(times == 1, at, "{name} reached its agent {times} times");
    }
    Ok(())
}

/// basal itself tells an instance's agent that it keeps failing, or works again.
fn is_word_to_owner(remains: &Remains, item: &Value) -> bool {
    remains.runs.iter().filter(|run| item["run_id"] == run.run_id).any(|run| {
        let news = if run.state == "succeeded" { "works again" } else { "keeps failing" };
        let is_owned = crate::instance::package_of(&run.flow_id) != run.flow_id;
        is_owned && item["item"]["title"] == format!("{} {news}", run.flow_id)
    })
}
