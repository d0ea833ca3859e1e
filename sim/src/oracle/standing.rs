//! What the operator had made of a flow at each time, and of the events that were published.
//!
//! The operator waits for the answer to each op that steers a flow, so those have one order.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::Value;

use super::facts::{Ask, Facts, number};
use crate::history::Observation;

/// A stretch of a history in which nobody was steering a flow.
pub struct Standing<'a> {
    pub events: Range<usize>,
    /// The approved one.
    pub manifest: Option<&'a Value>,
    /// The first approval since the flow last had none.
    pub approval: Option<&'a Ask<'a>>,
    pub is_disabled: bool,
}

impl Standing<'_> {
    pub fn holds(&self, from: usize, to: usize) -> bool {
        self.events.contains(&from) && self.events.contains(&to)
    }

    /// The manifest's `trigger`, if the flow takes any.
    pub fn trigger(&self) -> &Value {
        self.manifest.filter(|_| !self.is_disabled).map_or(&Value::Null, |it| &it["trigger"])
    }
}

/// For each flow that was ever approved.
pub fn standings<'a>(facts: &'a Facts<'a>) -> BTreeMap<&'a str, Vec<Standing<'a>>> {
    let flows = facts.asks_of("flow.approve").filter_map(|ask| ask.params["flow_id"].as_str());
    flows.map(|flow| (flow, standings_of(facts, flow))).collect()
}

fn standings_of<'a>(facts: &'a Facts<'a>, flow: &str) -> Vec<Standing<'a>> {
    let mut all = Vec::new();
    let (mut from, mut manifest, mut approval, mut is_disabled) = (0, None, None, false);
    let steers = |ask: &&Ask| match ask.op {
        "flow.approve" | "flow.revoke" | "flow.disable" | "flow.enable" => {
            ask.params["flow_id"] == flow && ask.refusal.is_none()
        }
        op => op == "store.restored",
    };
    for ask in facts.asks.values().filter(steers) {
        all.push(Standing { events: from..ask.at, manifest, approval, is_disabled });
        let Some((told, answer)) = ask.results.first() else { return all };
        from = *told;
        match ask.op {
            "flow.approve" => {
                manifest = facts.manifest(flow, number(&answer["version"]));
                approval = approval.or(Some(ask));
            }
            "flow.revoke" => (manifest, approval) = (None, None),
            // A restore knows only the flows that its copy has.
            "store.restored" => {
                is_disabled |= facts.asks_of("flow.install").any(|it| {
                    it.at < ask.at && it.results.iter().any(|(_, told)| told["flow_id"] == flow)
                });
            }
            op => is_disabled = op == "flow.disable",
        }
    }
    all.push(Standing { events: from..facts.history.len(), manifest, approval, is_disabled });
    all
}

/// An event, which arrived between the first time that it was offered and its first acknowledgement.
/// With a shared bus, that is the acknowledgement to the bus.
pub struct Emitted<'a> {
    pub params: &'a Value,
    pub asked: usize,
    pub told: Option<usize>,
    /// From here on it can do nothing new. An event from a bus that nobody listens for leaves no
    /// trace, so there it is the last acknowledgement.
    pub spent: Option<usize>,
}

impl Emitted<'_> {
    /// `filter` is a subscription, or the options of a wait.
    pub fn matches(&self, filter: &Value) -> bool {
        let repo = self.params["headers"]["repo"].as_str().unwrap_or_default().to_lowercase();
        let fits = |pattern: &str| match pattern.split_once('*') {
            Some((start, end)) => repo.strip_prefix(start).is_some_and(|it| it.ends_with(end)),
            None => repo == pattern,
        };
        filter["name"] == self.params["name"] && filter["match"]["repo"].as_str().is_none_or(fits)
    }
}

/// By key.
pub fn emitted<'a>(facts: &Facts<'a>) -> BTreeMap<&'a str, Emitted<'a>> {
    let mut all = BTreeMap::new();
    for ask in facts.asks_of("event.emit") {
        let key = ask.params["key"].as_str().unwrap_or_default();
        let first = Emitted { params: ask.params, asked: ask.at, told: None, spent: None };
        let event = all.entry(key).or_insert(first);
        if !facts.shares_bus {
            event.told = event.told.into_iter().chain(ask.told()).min();
            event.spent = event.told;
        }
    }
    for (at, what) in facts.events() {
        if let Observation::Acknowledged { key } = what
            && let Some(event) = all.get_mut(key.as_str())
        {
            (event.told, event.spent) = (event.told.or(Some(at)), Some(at));
        }
    }
    all
}
