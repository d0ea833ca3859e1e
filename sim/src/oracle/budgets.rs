use std::collections::BTreeMap;

use super::Checked;
use super::facts::Facts;
use crate::history::{Observation, Prompt, Remains};

pub const PROMISE: &str = "A model is asked only with a reservation that would survive a power cut, \
    and never for an answer that is recorded. No budget is passed, and the books balance.";

pub fn check(facts: &Facts) -> Checked {
    let mut tries: BTreeMap<&str, (u32, &str)> = BTreeMap::new();
    // By flow, and by flow and trigger.
    let mut billed: BTreeMap<(&str, Option<&str>), u64> = BTreeMap::new();
    for (at, what) in facts.events() {
        match what {
            Observation::Prompted(prompt) => {
                let (count, first) = tries.entry(&prompt.target).or_insert((0, &prompt.model));
                *count += 1;
                sent(facts, at, prompt, *count, first)?;
            }
            Observation::Billed { target, tokens } => {
                let [flow, version, trigger, ..] = target.split('/').collect::<Vec<_>>()[..] else {
                    return Err((at, format!("no script asks for {target}")));
                };
                let [all, run] = [None, Some(trigger)].map(|trigger| {
                    let sum = billed.entry((flow, trigger)).or_default();
                    *sum += tokens;
                    *sum
                });
                let manifest = version.parse().ok().and_then(|it| facts.manifest(flow, it));
                // A token costs a millionth of a dollar.
                for (pointer, scale, spent) in [
                    ("/llm/token_cap/tokens", 1.0, all),
                    ("/model_cost_usd/usd", 1e6, all),
                    ("/model_cost_usd/per_run", 1e6, run),
                ] {
                    let most = manifest.and_then(|it| it.pointer(pointer)?.as_f64()).unwrap_or(0.0);
                    require!(spent as f64 <= (most * scale).round(), at, "{flow} passed {pointer}");
                }
            }
            _ => {}
        }
    }
    facts.remains.map_or(Ok(()), |(at, remains)| books(facts, at, remains, &billed))
}

fn sent(facts: &Facts, at: usize, prompt: &Prompt, tries: u32, first_model: &str) -> Checked {
    let Prompt { target, model, results, reservations, is_answered, not_before } = prompt;
    require!(tries <= *reservations, at, "a power cut would lose a reservation for {target}");
    require!(!is_answered, at, "{target} was asked again, and has its answer");
    require!(model == first_model, at, "{target} went to {first_model}, and then to {model}");
    let is_early = facts.wall(at) < *not_before && facts.is_clock_in_order();
    require!(!is_early, at, "{target} was tried again before its time");
    let is_told = |it: &String| it.contains("outcome_unknown") || it.contains("may or may not");
    require!(!results.iter().any(is_told), at, "the model of {target} heard of an unknown outcome");
    Ok(())
}

fn books(
    facts: &Facts,
    at: usize,
    remains: &Remains,
    billed: &BTreeMap<(&str, Option<&str>), u64>,
) -> Checked {
    let mut flows: BTreeMap<&str, u64> = BTreeMap::new();
    for run in &remains.runs {
        let (id, spent) = (&run.run_id, run.spent["tokens"].as_u64().unwrap_or(0));
        let bill = billed.get(&(run.flow_id.as_str(), run.trigger_id())).copied().unwrap_or(0);
        require!(spent >= bill, at, "{id} was billed {bill} tokens, and counts {spent}");
        let is_undisturbed = facts.faults.is_empty()
            && run.calls.iter().all(|call| call.state != "cancelled")
            && !facts.events().any(|(_, what)| matches!(what, Observation::Stopped(_)));
        require!(spent == bill || !is_undisturbed, at, "{id} counts {spent} tokens, for {bill}");
        *flows.entry(&run.flow_id).or_default() += spent;
    }
    flows.retain(|_, spent| *spent > 0);
    let kept: BTreeMap<_, _> =
        remains.spent.iter().map(|(flow, it)| (flow.as_str(), *it)).collect();
    require!(flows == kept, at, "the runs have spent {flows:?}, and their flows {kept:?}");
    Ok(())
}
