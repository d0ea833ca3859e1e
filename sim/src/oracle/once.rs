use std::collections::{BTreeMap, BTreeSet};

use super::Checked;
use super::facts::{Class, Facts, Receipt};
use crate::Fault;
use crate::history::{Observation, Reply};

pub const PROMISE: &str = "What a script means to do once takes effect once, however it retries, \
    unless the operator said that it never arrived. A keyed retry has the same key and bytes.";

/// An hour, and a minute for the send itself.
const KEY_LIFE_MS: u64 = 61 * 60_000;

/// How long basal may go by a list of tools, for a call that it would send again.
const CLASS_LIFE_MS: u64 = 1_000;

pub fn check(facts: &Facts) -> Checked {
    tries(facts)?;
    changed_tools(facts)?;
    let mut keys = BTreeMap::new();
    for receipt @ &Receipt { at, request, .. } in facts.all_receipts() {
        let target = &request.target;
        // Each verdict that it never arrived begins a new attempt.
        let began = facts.resends(target, at).max().unwrap_or(0);
        let first = facts.receipts(target).iter().find(|it| it.at >= began).unwrap_or(receipt);
        match facts.class(request) {
            Some(Class::Mutation | Class::FileWrite) => {
                require!(first.at == at, at, "{} {target} was performed twice", request.method);
            }
            Some(Class::Keyed) => {
                require!(request.key.is_some(), at, "{target} came without its key");
                let original = facts.receipts(target)[0].request;
                require!(original == request, at, "{original:?} was repeated as {request:?}");
                // A script may ask again at any time, and basal by itself only while the key lives.
                let mut own =
                    facts.receipts(target).iter().filter(|it| it.position == receipt.position);
                let first = own.find(|it| it.at >= began).unwrap_or(receipt);
                let age_ms = facts.history[at].at_ms - facts.history[first.at].at_ms;
                require!(
                    age_ms <= KEY_LIFE_MS || facts.faults.contains(&Fault::ClockBack),
                    at,
                    "{target} was repeated after {age_ms} ms, when its key may have expired"
                );
            }
            Some(Class::Query) | None => {}
        }
        if let Some(key) = &request.key {
            let owner = *keys.entry(key).or_insert(target);
            require!(owner == target, at, "{owner} and {target} share the key {key}");
        }
    }
    Ok(())
}

/// A second try is wrong even if the first happened to be lost on its way.
fn tries(facts: &Facts) -> Checked {
    let mut may_have_left = BTreeMap::new();
    for (at, what) in facts.events() {
        match what {
            Observation::Sent { request, intent: Some(intent), .. }
                if intent.args["options"]["idempotencyKey"].is_string() =>
            {
                let (key, chosen) = (&request.key, &intent.args["options"]["idempotencyKey"]);
                require!(key.as_deref() == chosen.as_str(), at, "{chosen} was sent as {key:?}");
            }
            Observation::Sent { request, .. } if facts.class(request) == Some(Class::Mutation) => {
                let target = &request.target;
                let earlier = may_have_left.insert(target, at);
                require!(
                    earlier.is_none() || facts.resends(target, at).max() > earlier,
                    at,
                    "{} {target} was sent again, when the first may have arrived",
                    request.method
                );
            }
            Observation::Replied { target, reply: Reply::NeverSent, .. } => {
                may_have_left.remove(target);
            }
            _ => {}
        }
    }
    Ok(())
}

/// A query's tool has become a mutation. Only a call that was under way may still reach it, once.
fn changed_tools(facts: &Facts) -> Checked {
    let (mut changed, mut reached) = (0..0, BTreeSet::new());
    for (at, what) in facts.events() {
        let now = facts.history[at].at_ms;
        match what {
            Observation::ToolChanged { ms } => {
                changed = now..now + ms;
                reached.clear();
            }
            Observation::Received { request, .. }
                if request.is_read()
                    && request.target.starts_with("tool://")
                    && changed.contains(&now) =>
            {
                let (target, ago_ms) = (&request.target, now - changed.start);
                require!(ago_ms <= CLASS_LIFE_MS, at, "{target} has been no query for {ago_ms} ms");
                require!(
                    reached.insert(target),
                    at,
                    "{target} is no query, and was performed twice"
                );
            }
            _ => {}
        }
    }
    Ok(())
}
