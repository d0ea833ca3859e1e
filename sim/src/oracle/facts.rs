//! A history, indexed once for all the checks. Every `usize` here is the index of an event.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::history::{Call, Event, Observation, Remains, Request, Run};
use crate::instance::package_of;
use crate::{Fault, program};

pub struct Facts<'a> {
    pub history: &'a [Event],
    pub asks: BTreeMap<u64, Ask<'a>>,
    /// Every run that the operator was shown, in order, with the final ones last.
    pub views: Vec<(usize, Cow<'a, Run>)>,
    pub remains: Option<(usize, &'a Remains)>,
    /// By target.
    receipts: BTreeMap<&'a str, Vec<Receipt<'a>>>,
    /// By target: each try that was handed to a host, and what the parent heard of it.
    tries: BTreeMap<&'a str, Vec<(usize, &'a Observation)>>,
    /// Those that were not refused, by target.
    verdicts: BTreeMap<String, Vec<&'a Value>>,
    /// By target, position and attempt: when the operator first said that it never arrived.
    resends: BTreeMap<String, BTreeMap<(u32, u64), usize>>,
    /// By flow and version.
    manifests: BTreeMap<(String, u32), Value>,
    pub faults: Vec<Fault>,
    /// Each setting of the wall clock, and how far that is ahead of true time.
    clock: Vec<(usize, i64)>,
    pub restored: Option<usize>,
    pub relays: bool,
    pub shares_bus: bool,
}

pub struct Ask<'a> {
    pub at: usize,
    pub op: &'a str,
    pub params: &'a Value,
    pub results: Vec<(usize, &'a Value)>,
    pub refusal: Option<&'a str>,
}

impl Ask<'_> {
    /// When it was first acknowledged.
    pub fn told(&self) -> Option<usize> {
        self.results.first().map(|(at, _)| *at)
    }
}

pub struct Receipt<'a> {
    pub at: usize,
    pub request: &'a Request,
    pub answer: &'a str,
    /// Of the call that sent it, where the history tells. A script's retry has the same target.
    pub position: Option<u32>,
}

/// What the manifest's own words make of a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    Query,
    Keyed,
    FileWrite,
    Mutation,
}

pub struct Grant {
    pub class: Class,
    pub rejects_unknown: bool,
}

impl<'a> Facts<'a> {
    pub fn of(history: &'a [Event]) -> Facts<'a> {
        let (asks, views, receipts, verdicts, resends, manifests, faults) = Default::default();
        let mut facts = Facts {
            history,
            asks,
            views,
            remains: None,
            receipts,
            tries: BTreeMap::new(),
            verdicts,
            resends,
            manifests,
            faults,
            clock: Vec::new(),
            restored: None,
            relays: false,
            shares_bus: false,
        };
        history.iter().enumerate().for_each(|(at, event)| facts.learn(at, &event.what));
        facts.learn_verdicts();
        facts
    }

    fn learn(&mut self, at: usize, what: &'a Observation) {
        match what {
            Observation::Asked { request, op, params } => {
                self.asks.insert(*request, Ask { at, op, params, results: vec![], refusal: None });
                if op == "codemode.run" {
                    self.learn_programs();
                }
                let text = params["manifest"].as_str().filter(|_| op == "flow.install");
                if let Some(manifest) = text.and_then(|it| serde_json::from_str::<Value>(it).ok()) {
                    let id = manifest["id"].as_str().unwrap_or_default().to_owned();
                    self.manifests.entry((id, number(&manifest["version"]))).or_insert(manifest);
                }
            }
            Observation::Told { request, answer } => {
                let Some(ask) = self.asks.get_mut(request) else { return };
                match answer {
                    Err(refusal) => ask.refusal = Some(&refusal.code),
                    Ok(result) => {
                        ask.results.push((at, result));
                        let items = result.as_array().map_or(std::slice::from_ref(result), |it| it);
                        let runs = items.iter().filter_map(|item| Run::deserialize(item).ok());
                        self.views.extend(runs.map(|run| (at, Cow::Owned(run.named()))));
                    }
                }
            }
            Observation::Received { request, answer } => {
                let position = self.tries(&request.target).last().and_then(|it| position_of(it.1));
                let receipt = Receipt { at, request, answer, position };
                self.receipts.entry(&request.target).or_default().push(receipt);
            }
            Observation::Sent { request: Request { target, .. }, .. }
            | Observation::Replied { target, .. }
            | Observation::Abandoned { target } => {
                self.tries.entry(target).or_default().push((at, what));
            }
            Observation::Finished(remains) => {
                self.remains = Some((at, remains));
                self.views.extend(remains.runs.iter().map(|run| (at, Cow::Borrowed(run))));
            }
            Observation::Fault { fault, .. } => self.faults.push(*fault),
            Observation::Clock { wall_ms } => {
                self.clock.push((at, wall_ms - self.history[at].at_ms.cast_signed()));
            }
            &Observation::Joined { relays, shares_bus } => {
                (self.relays, self.shares_bus) = (relays, shares_bus);
            }
            Observation::Restored => self.restored = Some(at),
            _ => {}
        }
    }

    /// Programs are judged as flows that have every tool. Their agent's rules have their own check.
    fn learn_programs(&mut self) {
        let ops = program::TOOLS.map(|op| json!({ "op": op, "on_unknown": "reject" }));
        for flow in program::FLOWS {
            let manifest = || json!({ "ops": ops, "concurrency": 1024 });
            self.manifests.entry((flow.to_owned(), 1)).or_insert_with(manifest);
        }
    }

    /// What the wall clock said at an event.
    pub fn wall(&self, at: usize) -> i64 {
        let ahead = self.clock.iter().rfind(|(set, _)| *set <= at).map_or(0, |(_, ahead)| *ahead);
        self.history[at].at_ms.cast_signed() + ahead
    }

    /// Whether wall times are in the order of the events.
    pub fn is_clock_in_order(&self) -> bool {
        !self.faults.contains(&Fault::ClockBack)
    }

    pub fn asks_of(&self, op: &str) -> impl Iterator<Item = &Ask<'a>> {
        self.asks.values().filter(move |ask| ask.op == op)
    }

    fn learn_verdicts(&mut self) {
        let asks = self.asks.values();
        for ask in asks.filter(|ask| ask.op == "flow.reconcile" && ask.refusal.is_none()) {
            let (run_id, position) = (&ask.params["run_id"], number(&ask.params["position"]));
            let views = self.views.iter().filter(|(_, run)| *run_id == run.run_id);
            let mut calls = views.filter_map(|(_, run)| run.calls.get(position as usize));
            let Some(target) = calls.find_map(Call::target) else { continue };
            self.verdicts.entry(target.to_owned()).or_default().push(ask.params);
            if ask.params["outcome"] == "not_applied" {
                let attempt = ask.params["attempt"].as_u64().unwrap_or(1);
                let resends = self.resends.entry(target.to_owned()).or_default();
                resends.entry((position, attempt)).or_insert(ask.at);
            }
        }
    }

    pub fn events(&self) -> impl Iterator<Item = (usize, &'a Observation)> + use<'a> {
        self.history.iter().map(|event| &event.what).enumerate()
    }

    /// When the view at this event was asked for. Answers can overtake each other, so it is newer
    /// only than what was told before then.
    pub fn asked(&self, told: usize) -> usize {
        match &self.history[told].what {
            Observation::Told { request, .. } => self.asks[request].at,
            _ => told,
        }
    }

    /// The runs as they were at the end, if there was one.
    pub fn final_runs(&self) -> impl Iterator<Item = (usize, &'a Run)> + use<'a> {
        self.remains.into_iter().flat_map(|(at, it)| it.runs.iter().map(move |run| (at, run)))
    }

    pub fn receipts(&self, target: &str) -> &[Receipt<'a>] {
        self.receipts.get(target).map_or(&[], Vec::as_slice)
    }

    pub fn tries(&self, target: &str) -> &[(usize, &'a Observation)] {
        self.tries.get(target).map_or(&[], Vec::as_slice)
    }

    pub fn all_receipts(&self) -> impl Iterator<Item = &Receipt<'a>> {
        self.receipts.values().flatten()
    }

    /// The params of each verdict on a call.
    pub fn verdicts(&self, target: &str) -> &[&'a Value] {
        self.verdicts.get(target).map_or(&[], Vec::as_slice)
    }

    /// When the operator allowed each further attempt, up to the event `before`.
    pub fn resends(&self, target: &str, before: usize) -> impl Iterator<Item = usize> {
        let all = self.resends.get(target).into_iter().flat_map(|resends| resends.values());
        all.copied().filter(move |at| *at < before)
    }

    pub fn manifest(&self, flow: &str, version: u32) -> Option<&Value> {
        self.manifests.get(&(package_of(flow).to_owned(), version))
    }

    /// Whether the run's script has branches that race, so that calls in them may be dropped.
    pub fn has_races(&self, run: &Run) -> bool {
        let starts = format!("// {}\n", package_of(&run.flow_id));
        let scripts = self.asks_of("flow.install").filter_map(|ask| ask.params["script"].as_str());
        let mut own =
            scripts.filter(|it| it.starts_with(&starts)).chain(run.trigger["code"].as_str());
        let races = ["Promise.race([\n", "Promise.any([\n", "true && isKeyed"];
        own.any(|script| races.iter().any(|race| script.contains(race)))
    }

    /// The concurrency of each version of a flow.
    pub fn concurrencies(&self, flow: &str) -> impl Iterator<Item = u64> {
        let versions = self.manifests.iter().filter(move |((id, _), _)| id == package_of(flow));
        versions.map(|(_, manifest)| manifest["concurrency"].as_u64().unwrap_or(1))
    }

    /// What allows a request, in the manifest of the version that it names.
    pub fn grant(&self, request: &Request) -> Option<Grant> {
        let (flow, version, _) = request.source()?;
        let manifest = self.manifest(flow, version)?;
        let holds = |root: &Value| {
            let rest = root.as_str().and_then(|root| request.target.strip_prefix(root));
            rest.is_some_and(|rest| rest.starts_with('/'))
        };
        if request.method.starts_with("fs.") {
            let (field, class) = if request.is_read() {
                ("read", Class::Query)
            } else {
                ("write", Class::FileWrite)
            };
            // An instance's own folder has its own check.
            let bounds = manifest["params"]["folder"]["under"].as_array();
            let granted = bounds.or(manifest["fs"][field].as_array())?.iter().any(holds);
            return granted.then_some(Grant { class, rejects_unknown: false });
        }
        if request.target.starts_with("tool://") {
            let grant = manifest["ops"].as_array()?.iter().find(|it| it["op"] == request.method)?;
            let class = if request.is_read() { Class::Query } else { Class::Mutation };
            return Some(Grant { class, rejects_unknown: grant["on_unknown"] == "reject" });
        }
        let allows = |grant: &&Value| {
            let methods = grant["methods"].as_array();
            holds(&grant["origin"])
                && methods.map_or(request.is_read(), |it| it.iter().any(|it| *it == request.method))
        };
        let grant = manifest["net"]["fetch"].as_array()?.iter().find(allows)?;
        let class = match grant["idempotency_header"] {
            _ if request.is_read() => Class::Query,
            Value::Null => Class::Mutation,
            _ => Class::Keyed,
        };
        Some(Grant { class, rejects_unknown: grant["on_unknown"] == "reject" })
    }

    pub fn class(&self, request: &Request) -> Option<Class> {
        self.grant(request).map(|grant| grant.class)
    }
}

/// The request that a call stands for, without its key and body.
pub fn request_of(call: &Call) -> Option<Request> {
    let method = match call.op.as_str() {
        "net.fetch" => call.args["options"]["method"].as_str().unwrap_or("GET"),
        op => op.strip_prefix("tools/").unwrap_or(op),
    };
    let target = call.target()?.to_owned();
    Some(Request { method: method.to_owned(), target, key: None, body: String::new() })
}

/// The position of the call that an event sent.
pub fn position_of(sent: &Observation) -> Option<u32> {
    match sent {
        Observation::Sent { intent, .. } => intent.as_ref().map(|intent| intent.position),
        _ => None,
    }
}

pub fn number(value: &Value) -> u32 {
    value.as_u64().unwrap_or_default() as u32
}
