//! Later news would also empty the outbox, so no invariant sees an event that lay there until then.

use basal_sim::execute;
use basal_sim::history::Observation;

const PLAN: &str = r#"{
  "settings": {"shares_bus": true},
  "flows": [{"id": "a", "version": 1, "on": {"push": null}, "script": []}],
  "steps": [{"do": {"deploy": "a@1"}}, {"after_ms": 5000, "do": {"emit": 0}}]
}"#;

#[test]
fn an_event_leaves_an_idle_parent_at_once() {
    let history = execute(&serde_json::from_str(PLAN).unwrap()).history;

    let when =
        |is_it: fn(&Observation) -> bool| history.iter().find(|it| is_it(&it.what)).unwrap().at_ms;
    let emitted = when(|it| matches!(it, Observation::Asked { op, .. } if op == "event.emit"));
    assert_eq!(when(|it| matches!(it, Observation::Published { .. })), emitted);
}
