//! The same for codemode.

use basal_sim::program::Rules;

use super::*;

/// The read is allowed by a rule. This seed's operator says yes to the write.
const PLAN: &str = r#"{
  "settings": {"seed": 1},
  "flows": [{"id": "a", "version": 1, "script": [{"tool": "get"}, {"tool": "post"}]}],
  "steps": [
    {"do": {"configure": {"allow": ["tools/GET"]}}},
    {"do": {"submit": {"flow": "a@1", "follow": true}}}
  ]
}"#;

impl History {
    fn rules(&mut self) -> &mut Rules {
        last!(self, Observation::Configured(rules) => rules)
    }

    fn result(&mut self) -> &mut serde_json::Value {
        last!(self, Observation::Told { answer: Ok(it), .. } if it["status"] == "completed" => it)
    }
}

#[rustfmt::skip]
pub const LIES: &[Lie] = {
    use Invariant::Programs;
    use Observation::*;
    &[
        (Programs, "tools/POST is denied", |it| it.rules().deny.push("tools/POST".into())),
        (Programs, "nobody allowed tools/GET", |it| it.rules().allow.clear()),
        (Programs, "nobody allowed tools/POST", |it| last!(it, Asked { op, params, .. } if op == "card.answer" => params)["option"] = json!("no")),
        (Programs, "heard of outcome_unknown", |it| *last!(it, Frame { frame: basal_sim::history::Frame::Deliver { outcome, .. }, .. } => outcome) = Err("outcome_unknown".into())),
        (Programs, "succeeded with a call in doubt", |it| (it.call(1).state, it.call(1).error) = ("error".into(), refusal("outcome_unknown"))),
        (Programs, "made 2 tool calls", |it| it.run().trigger["limits"] = json!({ "tool_calls": 1 })),
        (Programs, "one program has", |it| it.result()["run_id"] = json!("r9-0")),
        (Programs, "told another end", |it| it.result()["value"] = json!(1)),
    ]
};

#[test]
fn the_programs_invariant_objects_to_each_history_that_breaks_it() {
    objects_to_each(&History::of(PLAN), LIES);
}
