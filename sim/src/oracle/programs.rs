use std::collections::BTreeMap;

use super::Checked;
use super::facts::{Facts, number};
use crate::history::{Frame, Observation, Run};
use crate::program::{FLOWS, Rules};

pub const PROMISE: &str = "A program calls only what its agent's rules or the operator allow, and \
    within its limit. An unknown outcome ends it unheard, and its agent is told its true end.";

/// An answer of the operator's that may have been taken.
struct Answer<'a> {
    asked: usize,
    run: &'a Run,
    position: u32,
    op: &'a str,
    option: &'a str,
}

pub fn check(facts: &Facts) -> Checked {
    let programs = facts.final_runs().filter(|(_, run)| FLOWS.contains(&&*run.flow_id));
    let programs: BTreeMap<_, _> =
        programs.map(|(at, run)| (run.trigger_id(), (at, run))).collect();
    let answers = answers(facts);
    let (none, mut allowed) = (Rules::default(), Vec::new());
    let mut rules = &none;
    for (at, what) in facts.events() {
        match what {
            Observation::Configured(new) => {
                rules = new;
                allowed.extend(&new.allow);
            }
            Observation::Sent { request, .. } => {
                let Some((flow, _, trigger)) = request.source() else { continue };
                let (op, target) = (format!("tools/{}", request.method), &request.target);
                if flow != FLOWS[0] {
                    continue;
                }
                require!(!rules.deny.contains(&op), at, "{target} was sent, and {op} is denied");
                // A read can come from a part of a journal that a power cut then took.
                let Some((_, run)) = programs.get(&Some(trigger)) else { continue };
                let call = run.calls.iter().find(|call| call.target() == Some(target));
                let Some(position) = call.map(|call| call.position) else { continue };
                let mut said = answers.iter().filter(|it| it.asked < at && it.op == op);
                let is_own = |it: &Answer| it.run.run_id == run.run_id;
                let is_refused = |it: &Answer| it.option == "no" && it.position <= position;
                let allows = |it: &Answer| match it.option {
                    "once" => is_own(it) && it.position == position,
                    "run" => is_own(it),
                    option => option == "always",
                };
                require!(
                    (allowed.contains(&&op) || said.clone().any(allows))
                        && !said.any(|it| is_own(it) && is_refused(it)),
                    at,
                    "{target} was sent, and nobody allowed {op}"
                );
            }
            Observation::Frame {
                trigger,
                frame: Frame::Deliver { outcome: Err(code), .. },
                ..
            } => {
                let is_program = programs.contains_key(&Some(trigger));
                require!(!is_program || code != "outcome_unknown", at, "{trigger} heard of {code}");
            }
            _ => {}
        }
    }
    programs.values().try_for_each(|&(at, run)| ending(facts, at, run))
}

fn answers<'a>(facts: &'a Facts) -> Vec<Answer<'a>> {
    let listed = facts.asks_of("card.list").flat_map(|ask| &ask.results);
    let cards = listed.filter_map(|(_, cards)| cards.as_array()).flatten();
    let cards: BTreeMap<_, _> = cards.map(|card| (card["card_id"].as_str(), card)).collect();
    let taken = facts.asks_of("card.answer").filter(|ask| ask.refusal.is_none());
    let answers = taken.filter_map(|ask| {
        let call = &cards.get(&ask.params["card_id"].as_str())?["call"];
        let (_, run) = facts.final_runs().find(|(_, run)| call["run"] == run.run_id)?;
        let position = number(&call["position"]);
        let (op, option) = (&run.calls.get(position as usize)?.op, ask.params["option"].as_str()?);
        Some(Answer { asked: ask.at, run, position, op, option })
    });
    answers.collect()
}

fn ending(facts: &Facts, at: usize, run: &Run) -> Checked {
    let id = &run.run_id;
    let is_in_doubt = run.calls.iter().any(|call| call.failed_with("outcome_unknown"));
    require!(!is_in_doubt || run.error.is_some(), at, "{id} succeeded with a call in doubt");
    let limit = run.trigger["limits"]["tool_calls"].as_u64().unwrap_or(200);
    let calls = run.calls.iter().filter(|call| call.op.contains('/')).count();
    require!(calls as u64 <= limit, at, "{id} made {calls} tool calls");

    let asks = facts.asks_of("codemode.run").chain(facts.asks_of("codemode.result"));
    let own = asks.filter(|ask| {
        ask.params["description"].as_str() == run.trigger_id() || ask.params["run_id"] == *id
    });
    for (at, told) in own.flat_map(|ask| &ask.results) {
        require!(told["run_id"] == *id, *at, "one program has {id} and {}", told["run_id"]);
        let is_open = told["status"] == "running" || told["status"] == "needs_approval";
        let code = run.error.as_ref().map(|error| error.code.as_str());
        let is_true = told["error"]["code"].as_str() == code && told["value"] == run.result;
        require!(is_open || is_true, *at, "the agent was told another end than that of {id}");
    }
    Ok(())
}
