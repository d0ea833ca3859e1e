use std::collections::BTreeMap;

use super::Checked;
use super::facts::Facts;
use super::standing::standings;
use crate::history::Observation;

pub const PROMISE: &str = "Once a revocation or a cancellation is answered, nothing is sent for it \
                           but the rename of a staged write. A disabled flow takes no trigger.";

pub fn check(facts: &Facts) -> Checked {
    let standings = standings(facts);
    // By run: when it was known to be stopped.
    let mut stopped = BTreeMap::new();
    for ask in facts.asks.values() {
        let Some(told) = ask.told() else { continue };
        let runs = facts.views.iter().filter(|(shown, run)| match ask.op {
            "run.cancel" => *shown == told,
            "flow.revoke" => *shown < ask.at && ask.params["flow_id"] == run.flow_id,
            _ => false,
        });
        if matches!(ask.op, "run.cancel" | "flow.revoke") {
            for (_, run) in runs {
                stopped.entry(&run.run_id).or_insert(told);
            }
        }
    }
    let stopped: BTreeMap<_, _> = facts
        .final_runs()
        .filter_map(|(_, run)| Some((run.trigger_id()?, *stopped.get(&run.run_id)?)))
        .collect();
    for (at, what) in facts.events() {
        let Observation::Sent { request, .. } = what else { continue };
        let source = request.source().filter(|_| request.method != "fs.write");
        let Some((flow, _, trigger)) = source else { continue };
        let mut all = standings.get(flow).into_iter().flatten();
        let is_revoked = all.any(|it| it.holds(at, at) && it.manifest.is_none());
        require!(!is_revoked, at, "{} was sent while {flow} had no approval", request.target);
        let is_stopped = stopped.get(trigger).is_some_and(|told| *told < at);
        require!(!is_stopped, at, "{} was sent after its run was stopped", request.target);
    }
    // A key may name a run from before.
    for ask in facts.asks_of("flow.trigger").filter(|ask| ask.params["key"].is_null()) {
        let Some((told, flow)) = ask.told().zip(ask.params["flow_id"].as_str()) else { continue };
        let mut all = standings.get(flow).into_iter().flatten();
        let is_disabled = all.any(|it| it.holds(ask.at, told) && it.is_disabled);
        require!(!is_disabled, told, "{flow} took a trigger while it was disabled");
    }
    Ok(())
}
