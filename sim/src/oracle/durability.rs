use std::collections::BTreeMap;

use super::Checked;
use super::facts::{Facts, number};
use crate::history::{Observation, body_of, target_of};

pub const PROMISE: &str = "Nothing is sent before its intent is committed, and nothing is changed \
                           or acknowledged before the reason for it would survive a power cut.";

pub fn check(facts: &Facts) -> Checked {
    sends(facts)?;
    answers(facts)?;
    effects_are_remembered(facts)
}

/// A journal is a chain, so where an intent survives, so does every value that it came from.
fn sends(facts: &Facts) -> Checked {
    for (at, what) in facts.events() {
        let Observation::Sent { request, attempt, intent } = what else { continue };
        let (method, target) = (&request.method, &request.target);
        let crash = if request.is_read() { "a kill" } else { "a power cut" };
        let intent = intent.as_ref().filter(|intent| {
            target_of(&intent.args) == Some(target) && body_of(&intent.args) == request.body
        });
        let Some(intent) = intent else {
            return Err((
                at,
                format!("{method} {target} was sent, and {crash} would lose its intent"),
            ));
        };
        require!(
            request.is_read() || intent.in_doubt && intent.attempt == *attempt,
            at,
            "{method} {target} was sent, and after {crash} basal would think it never was"
        );
        require!(
            method != "fs.write" || intent.staged,
            at,
            "{target} was renamed, and after {crash} basal would stage it again"
        );
    }
    Ok(())
}

fn answers(facts: &Facts) -> Checked {
    for (at, what) in facts.events() {
        let Observation::Survives { request, run_state, version, approved } = what else {
            continue;
        };
        let Some(ask) = facts.asks.get(request) else { continue };
        let Some((_, told)) = ask.results.iter().rfind(|(told, _)| *told < at) else { continue };
        let survives = match (told["run_id"].is_string(), told["state"].as_str()) {
            _ if ask.op == "event.emit" => run_state.is_some(),
            (true, state @ Some("succeeded" | "failed" | "cancelled")) => {
                run_state.as_deref() == state
            }
            (true, _) => run_state.is_some(),
            (false, Some("approved")) => *approved >= Some(number(&told["version"])),
            (false, _) => *version >= Some(number(&told["version"])),
        };
        require!(survives, at, "{} was answered, and a power cut would undo the answer", ask.op);
    }
    Ok(())
}

fn effects_are_remembered(facts: &Facts) -> Checked {
    let Some((at, _)) = facts.remains else { return Ok(()) };
    let calls = facts.final_runs().flat_map(|(_, run)| &run.calls);
    let bodies: BTreeMap<_, _> =
        calls.filter_map(|call| Some((call.target()?, body_of(&call.args)))).collect();
    for receipt in facts.all_receipts().filter(|receipt| !receipt.request.is_read()) {
        let request = receipt.request;
        require!(
            bodies.get(request.target.as_str()) == Some(&request.body.as_str()),
            at,
            "a host got {} with the body {:?}, and no journal has that call",
            request.target,
            request.body
        );
    }
    Ok(())
}
