//! Codemode: flows' scripts sent as programs, and plans for an agent whose rules change.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use proptest::{bool, option};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::flow::{Flow, Method, Places, Statement};
use crate::generate::{FLOW_IDS, fault_kinds, flows, injection, step};
use crate::plan::{Action, Step, is_default};

/// The agent that sends programs.
pub const CODER: &str = "coder";
/// Whose programs are whose runs.
pub const FLOWS: [&str; 2] = ["codemode:coder", "codemode:(operator)"];
/// The tools of the module `tools`. Only the first is a query.
pub const TOOLS: [&str; 4] = ["GET", "POST", "PUT", "PATCH"];

/// What a flow has and a program has not.
const PRELUDE: &str = "const ops = { call: (module, op, args) => tools[module][op](args) };
const now = Date.now, random = Math.random, step = (_, body) => body();
";

/// Sends a flow's script as a program, again and again, until its result has come.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Submit {
    /// `ID@VERSION`.
    pub flow: String,
    #[serde(skip_serializing_if = "is_default")]
    pub as_operator: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub keyed: bool,
    /// It has each card answered at once. Otherwise it leaves at the first.
    #[serde(skip_serializing_if = "is_default")]
    pub follow: bool,
    /// It says so itself when it has the result, as the MCP door does.
    #[serde(skip_serializing_if = "is_default")]
    pub acks: bool,
}

/// The agent's rules. A tool that is in no list asks.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    #[serde(skip_serializing_if = "is_default")]
    pub allow: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub deny: Vec<String>,
}

impl Submit {
    /// The params of `codemode.run`. No other program has this `id`.
    pub fn params(&self, flow: &Flow, id: &str) -> Value {
        let owner = FLOWS[usize::from(self.as_operator)].to_owned();
        let script = Flow { id: owner, version: 1, ..flow.clone() }.source(Places::at(""));
        let mut limits = json!({});
        flow.calls_per_run.iter().for_each(|calls| limits["tool_calls"] = json!(calls));
        flow.deadline_s.iter().for_each(|seconds| limits["wall_ms"] = json!(seconds * 1000));
        json!({
            "code": format!("// {id}\nconst trigger = {{ id: \"{id}\" }};\n{PRELUDE}{script}"),
            "description": id,
            "key": self.keyed.then_some(id),
            "limits": limits,
            "ack": !self.acks,
        })
    }
}

pub(crate) fn plan() -> impl Strategy<Value = (Vec<Flow>, Vec<Step>)> {
    use Statement::*;
    let tools = [Method::Get, Method::Post, Method::Patch].map(Tool);
    let others = subsequence(vec![Sleep(8), Sleep(30_000), Log, Stamp, Tool(Method::Put)], 0..3);
    let rare = option::weighted(0.2, select(vec![Throw, Spin]));
    (others, rare, fault_kinds()).prop_flat_map(move |(others, rare, faults)| {
        let kinds = [&tools[..], &tools[..], &others, rare.as_slice()].concat();
        let action = prop_oneof![
            6 * u32::from(!faults.is_empty()) => injection(faults).prop_map(Action::Inject),
            6 => submit().prop_map(Action::Submit),
            2 => Just(Action::Answer),
            2 => rules().prop_map(Action::Configure),
            1 => (0..3usize).prop_map(Action::Cancel),
            1 => select(&[0, 20][..]).prop_map(|within_ms| Action::Drain { within_ms }),
        ];
        let parts = (flows(&FLOW_IDS[..1], kinds), rules(), vec(step(action), 4..24));
        parts.prop_map(|(flows, rules, later)| {
            (flows, [Action::Configure(rules).into()].into_iter().chain(later).collect())
        })
    })
}

fn submit() -> impl Strategy<Value = Submit> {
    let switches = (bool::weighted(0.15), bool::weighted(0.2), bool::weighted(0.7), bool::ANY);
    (1..=2, switches).prop_map(|(version, (as_operator, keyed, follow, acks))| Submit {
        flow: format!("{}@{version}", FLOW_IDS[0]),
        as_operator,
        keyed,
        follow,
        acks,
    })
}

fn rules() -> impl Strategy<Value = Rules> {
    let some = |most| subsequence(TOOLS.map(|tool| format!("tools/{tool}")).to_vec(), 0..=most);
    (some(4), some(2)).prop_map(|(allow, deny)| Rules { allow, deny })
}
