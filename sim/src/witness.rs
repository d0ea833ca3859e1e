//! The far side of every call: what a host answers, and what an operator who asks it would say.

use std::collections::BTreeMap;

use basal_core::calls::Kv;
use basal_core::{Found, Subject};
use basal_store::{Store, StoreError};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::flow::AGENT;
use crate::history::{Call, Observation, Remains, Request, Run};

/// An operator sends a call again no more often than this.
const MAX_ATTEMPTS: u32 = 3;

#[derive(Debug, Default)]
pub struct Witness {
    requests: u64,
    /// The last answer for each target.
    answers: BTreeMap<String, String>,
    by_key: BTreeMap<String, String>,
}

/// How the operator settles an unknown outcome.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Policy {
    /// From the host's record.
    #[default]
    Truthful,
    /// Says that a first attempt never arrived, without looking.
    Hasty,
    Failing,
}

impl Witness {
    /// Gives the body of the answer, such as `#12`, and the observation to record. No two answers
    /// are the same, except for one key.
    pub fn receive(&mut self, request: Request) -> (String, Observation) {
        self.requests += 1;
        let mut answer = format!("#{}", self.requests);
        if let Some(key) = &request.key {
            answer = self.by_key.entry(key.clone()).or_insert(answer).clone();
        }
        self.answers.insert(request.target.clone(), answer.clone());
        (answer.clone(), Observation::Received { request, answer })
    }

    /// The params of `flow.reconcile` for an unknown call. No request may still be on its way.
    pub fn verdict(&self, policy: Policy, run: &Run, call: &Call) -> Value {
        let answer = call.target().and_then(|target| self.answers.get(target));
        let mut params =
            json!({ "run_id": run.run_id, "position": call.position, "attempt": call.attempt });
        params["outcome"] = json!(match (policy, answer) {
            (Policy::Failing, _) => "fail",
            (Policy::Hasty, _) if call.attempt == 1 => "not_applied",
            (_, Some(_)) if call.op == "fs.write" => "applied",
            (_, Some(answer)) => {
                params["result"] = json!({ "status": 200, "headers": {}, "body": answer });
                "applied"
            }
            (_, None) if call.attempt < MAX_ATTEMPTS => "not_applied",
            (_, None) => "fail",
        });
        params
    }
}

/// Verifies a store that no parent holds, and reads from it what no op shows. `runs` is each run as
/// `run.show` gave it, oldest first.
pub fn remains(store: &mut Store, runs: Vec<Run>) -> Result<Remains, StoreError> {
    store.verify()?;
    let snapshot = store.snapshot()?;
    let mut kv = Vec::new();
    for flow in &snapshot.flows {
        let Some(install) = flow.approved else { continue };
        let space = snapshot.installs[&install].kv();
        for key in store.kv(space, &Kv::List { prefix: String::new() }, 0)?.keys {
            let Found { value, .. } = store.kv(space, &Kv::Get { key: key.clone() }, 0)?;
            kv.push((flow.id.clone(), key, json!(value)));
        }
    }
    let inbox =
        store.inbox(AGENT, Default::default())?.into_iter().map(|(_, item)| json!(item)).collect();
    let cards = store.cards(Default::default())?;
    let reconcile_cards =
        cards.iter().filter(|card| matches!(card.subject, Subject::Reconcile { .. })).count();
    let ask_cards = cards
        .iter()
        .filter(|card| matches!(card.subject, Subject::Ask { .. } | Subject::Permit { .. }))
        .count();
    let spent = snapshot.flows.iter().map(|flow| (flow.id.clone(), flow.spent.at(0).tokens));
    let spent = spent.filter(|(_, tokens)| *tokens > 0).collect();
    Ok(Remains { runs, kv, inbox, reconcile_cards, ask_cards, spent })
}
