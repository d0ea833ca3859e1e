use std::collections::{BTreeMap, BTreeSet};

use super::Checked;
use super::facts::{Facts, number};
use crate::history::Observation;

pub const PROMISE: &str = "Every send is allowed by the approved manifest of those exact bytes, \
                           and only a confined worker gets a script.";

pub fn check(facts: &Facts) -> Checked {
    let approvals = approvals(facts);
    let is_approved = |flow, version, at| {
        crate::program::FLOWS.contains(&flow)
            || approvals.get(&(flow, version)).is_some_and(|it| *it < at)
    };
    let runs: BTreeMap<_, _> = facts.final_runs().map(|(_, run)| (run.trigger_id(), run)).collect();
    let mut unconfined = BTreeSet::new();
    for (at, what) in facts.events() {
        match what {
            Observation::Sent { request, .. } | Observation::Received { request, .. } => {
                let name = || format!("{} {}", request.method, request.target);
                let Some((flow, version, trigger)) = facts.grant(request).and(request.source())
                else {
                    return Err((at, format!("no manifest grants {}", name())));
                };
                require!(is_approved(flow, version, at), at, "{} was never approved", name());
                // A read can come from an admission that was never acknowledged, and then lost.
                let run = runs.get(&Some(trigger)).filter(|_| !request.is_read());
                require!(
                    run.is_none_or(|run| run.version == version),
                    at,
                    "{} came from another version than its run's",
                    name()
                );
            }
            Observation::Started => unconfined.clear(),
            Observation::Spawned { worker, confined: false } => drop(unconfined.insert(worker)),
            Observation::Frame { worker, .. } => {
                require!(!unconfined.contains(worker), at, "worker {worker} is not confined");
            }
            _ => {}
        }
    }
    for (at, run) in &facts.views {
        let approved = is_approved(crate::instance::package_of(&run.flow_id), run.version, *at);
        require!(approved, *at, "{} runs a version that was never approved", run.run_id);
    }
    Ok(())
}

/// When the operator first asked to approve each flow and version, by the hash that its install gave.
fn approvals<'a>(facts: &Facts<'a>) -> BTreeMap<(&'a str, u32), usize> {
    let installs = facts.asks.values().filter(|ask| ask.op == "flow.install");
    let installs: Vec<_> = installs.flat_map(|ask| &ask.results).map(|(_, told)| *told).collect();
    let mut approvals = BTreeMap::new();
    for ask in facts.asks.values().filter(|ask| ask.op == "flow.approve" && ask.refusal.is_none()) {
        let install = installs.iter().find(|told| told["code_hash"] == ask.params["code_hash"]);
        if let Some((install, flow)) = install.zip(ask.params["flow_id"].as_str()) {
            approvals.entry((flow, number(&install["version"]))).or_insert(ask.at);
        }
    }
    approvals
}
