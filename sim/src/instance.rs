//! Plans for a template whose instances come, go and expire while their runs are under way.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::flow::{AGENT, Flow, Method, Statement};
use crate::generate::{FLOW_IDS, fault_kinds, flows, injection, step};
use crate::plan::{Action, Step};

/// One fewer than the folders that plans ask for.
pub const MAX_PER_AGENT: usize = 2;

/// Asks for the instance of a template that has this folder, and triggers it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Instantiate {
    pub template: String,
    pub folder: u8,
    pub seconds: u32,
}

impl Instantiate {
    pub fn params(&self) -> Value {
        json!({
            "template": self.template, "agent_id": AGENT, "expires_in": format!("{}s", self.seconds),
            "params": { "folder": format!("/data/f{}", self.folder) },
        })
    }
}

/// Turns a flow's manifest into a template's, whose one parameter narrows its folder.
pub(crate) fn make_template(manifest: &mut Value, folder: &str) {
    manifest["params"] = json!({ "folder": { "type": "path", "under": [folder] } });
    manifest["template"] = json!({ "max_per_agent": MAX_PER_AGENT, "max_lifetime": "10m" });
    manifest["fs"] = json!({ "read": ["$params.folder"], "write": ["$params.folder"] });
    (manifest["sinks"][0]["agent"], manifest["status"]) = (json!("$self"), json!(["$self"]));
}

/// The template's id, for an instance's.
pub(crate) fn package_of(flow: &str) -> &str {
    flow.split('_').next().unwrap_or(flow)
}

pub(crate) fn plan() -> impl Strategy<Value = (Vec<Flow>, Vec<Step>)> {
    use Statement::*;
    let others = vec![WriteFile, Catch(vec![Stray]), Fetch(Method::Post), Digest, EndInstance];
    (subsequence(others, 1..5), fault_kinds()).prop_flat_map(|(others, faults)| {
        let kinds = [vec![ReadFile, Sleep(1_000), Sleep(20_000)], others].concat();
        let (id, lives) = (FLOW_IDS[0], select(&[1, 2, 30, 600][..]));
        let instantiate = (0..3u8, lives).prop_map(move |(folder, seconds)| {
            Action::Instantiate(Instantiate { template: id.to_owned(), folder, seconds })
        });
        let action = prop_oneof![
            6 * u32::from(!faults.is_empty()) => injection(faults).prop_map(Action::Inject),
            8 => instantiate,
            2 => Just(Action::EndInstance),
            1 => Just(Action::Deploy(format!("{id}@2"))),
            1 => Just(Action::Reconcile),
        ];
        (flows(&FLOW_IDS[..1], kinds), vec(step(action), 4..24)).prop_map(move |(flows, later)| {
            let flows = flows.into_iter().map(|flow| Flow { is_template: true, ..flow }).collect();
            (flows, [Action::Deploy(format!("{id}@1")).into()].into_iter().chain(later).collect())
        })
    })
}
