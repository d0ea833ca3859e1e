use std::collections::BTreeMap;

use super::Checked;
use super::facts::{Ask, Facts};
use crate::Fault;
use crate::history::Observation;
use crate::instance::MAX_PER_AGENT;

pub const PROMISE: &str = "An instance never acts outside its narrowed grants, after it expires or \
    once it has been ended. Asking again gives the same one, and no quota is passed.";

/// A send follows its decision by a few syncs.
const COMMIT_MS: i64 = 200;

pub fn check(facts: &Facts) -> Checked {
    let made = || facts.asks_of("flow.instantiate").filter(|ask| ask.refusal.is_none());
    let mut folders = BTreeMap::new();
    for (ask, (at, told)) in made().flat_map(|ask| ask.results.iter().map(move |it| (ask, it))) {
        let (id, folder) = (told["flow_id"].as_str(), &ask.params["params"]["folder"]);
        let is_twin = folders.iter().any(|(other, its)| (*other == id) != (*its == folder));
        require!(!is_twin, *at, "{folder} and its instance are not one to one");
        folders.insert(id, folder);
    }
    for (at, told) in facts.asks_of("flow.instance.live").flat_map(|ask| &ask.results) {
        let live = told["instances"].as_array().map_or(0, Vec::len);
        require!(live <= MAX_PER_AGENT, *at, "one agent has {live} instances");
    }

    let triggers =
        facts.asks_of("flow.trigger").map(|ask| (ask.params["trigger"]["id"].as_str(), ask));
    let triggers: BTreeMap<_, _> = triggers.collect();
    let leaps = [Fault::Pause, Fault::ClockForward, Fault::ClockBack];
    let keeps_time = !facts.faults.iter().any(|fault| leaps.contains(fault));
    for (at, what) in facts.events() {
        let Observation::Sent { request, .. } = what else { continue };
        let Some(trigger) = request.source().and_then(|it| triggers.get(&Some(it.2))) else {
            continue;
        };
        let (id, target) = (&trigger.params["flow_id"], &request.target);
        let Some(folder) = folders.get(&id.as_str()) else { continue };
        let is_within = folder.as_str().is_some_and(|it| target.starts_with(&format!("{it}/")));
        require!(
            is_within || !request.method.starts_with("fs."),
            at,
            "{target} is outside {folder}"
        );
        // A write that was staged in time is still renamed.
        if request.method == "fs.write" {
            continue;
        }
        let asks = made().filter(|ask| ask.at < at && ask.params["params"]["folder"] == **folder);
        let expiry = |ask: &Ask| ask.results.first().and_then(|it| it.1["expires_at"].as_i64());
        let latest = asks.map(|ask| expiry(ask).unwrap_or(i64::MAX)).max().unwrap_or(0);
        let is_late = keeps_time && facts.wall(at) - COMMIT_MS > latest;
        require!(!is_late, at, "{target} was sent after its instance expired");
        let is_ended = facts.asks_of("flow.instance.end").any(|end| {
            let is_after_trigger = trigger.told().is_some_and(|told| told < end.at);
            end.params["flow_id"] == *id && is_after_trigger && end.told().is_some_and(|it| it < at)
        });
        require!(!is_ended, at, "{target} was sent after its instance was ended");
    }
    Ok(())
}
