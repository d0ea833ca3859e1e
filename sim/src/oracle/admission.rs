use std::collections::{BTreeMap, BTreeSet};

use super::Checked;
use super::facts::{Facts, number};

pub const PROMISE: &str = "A trigger has one run, on the version that is approved when it starts, \
                           and a run that was acknowledged is never lost.";

pub fn check(facts: &Facts) -> Checked {
    let triggers = || facts.asks.values().filter(|ask| ask.op == "flow.trigger");
    let told = triggers().flat_map(|ask| {
        let trigger = ask.params["trigger"]["id"].as_str();
        ask.results.iter().map(move |(at, run)| (*at, trigger, run["run_id"].as_str()))
    });
    let kept = facts.final_runs().map(|(at, run)| (at, run.trigger_id(), Some(&*run.run_id)));
    let mut runs = BTreeMap::new();
    for (at, trigger, run) in told.chain(kept) {
        let (Some(trigger), Some(run)) = (trigger, run) else { continue };
        let first = *runs.entry(trigger).or_insert(run);
        require!(first == run, at, "the trigger {trigger} has two runs, {first} and {run}");
    }

    if let Some((at, remains)) = facts.remains {
        let kept: BTreeSet<_> = remains.runs.iter().map(|run| &run.run_id).collect();
        for (_, run) in &facts.views {
            require!(
                kept.contains(&run.run_id),
                at,
                "{} was acknowledged, and is gone",
                run.run_id
            );
        }
    }

    let approvals = facts.asks.values().filter(|ask| ask.op == "flow.approve");
    let approvals: Vec<_> = approvals.flat_map(|ask| &ask.results).collect();
    for (shown, queued) in facts.views.iter().filter(|(_, run)| run.state == "queued") {
        let asked = facts.asked(*shown);
        let earlier =
            approvals.iter().filter(|(at, it)| *at < asked && it["flow_id"] == queued.flow_id);
        // After a revocation, an older version may be approved again.
        let last = earlier.max_by_key(|(at, _)| *at).map_or(0, |(_, it)| number(&it["version"]));
        let is_revoked =
            facts.asks_of("flow.revoke").any(|it| it.params["flow_id"] == queued.flow_id);
        let (id, version) = (&queued.run_id, queued.version);
        let trigger = |version| facts.manifest(&queued.flow_id, version).map(|it| &it["trigger"]);
        require!(
            version >= last || is_revoked || trigger(version) != trigger(last),
            *shown,
            "{id} is queued on version {version}, after {last} was approved"
        );
    }
    // A key may name a run from before the approval.
    for ask in triggers().filter(|ask| ask.params["key"].is_null()) {
        // A revocation withdraws every approval before it.
        let until = ask.told().unwrap_or(usize::MAX);
        let revoked = facts
            .asks_of("flow.revoke")
            .filter(|it| it.at < until && it.params["flow_id"] == ask.params["flow_id"]);
        let since = revoked.map(|it| it.at).max().unwrap_or(0);
        let earlier = approvals.iter().filter(|(at, it)| {
            (since..ask.at).contains(at) && it["flow_id"] == ask.params["flow_id"]
        });
        let Some(approved) = earlier.map(|(_, it)| number(&it["version"])).max() else { continue };
        let is_forgotten = matches!(ask.refusal, Some("not_found" | "not_approved"))
            || ask.results.iter().any(|(_, run)| number(&run["version"]) < approved);
        require!(
            !is_forgotten,
            ask.at,
            "this trigger did not get version {approved}, which was approved"
        );
    }
    Ok(())
}
