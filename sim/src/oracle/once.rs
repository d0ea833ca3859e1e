use std::collections::BTreeMap;

use super::Checked;
use super::facts::{Class, Facts, Receipt};
use crate::Fault;
use crate::history::{Observation, Reply};

pub const PROMISE: &str = "A mutation is sent once, unless the operator said that it never \
                           arrived. A keyed retry has the same key and bytes.";

/// An hour, and a minute for the send itself.
const KEY_LIFE_MS: u64 = 61 * 60_000;

pub fn check(facts: &Facts) -> Checked {
    tries(facts)?;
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
            Observation::Replied { target, reply: Reply::NeverSent } => {
                may_have_left.remove(target);
            }
            _ => {}
        }
    }
    Ok(())
}
