//! The same for instances.

use super::*;

const PLAN: &str = r#"{
  "flows": [{"id": "a", "version": 1, "is_template": true, "script": [
    {"sleep": 900}, "read_file", {"sleep": 9000}
  ]}],
  "steps": [
    {"do": {"deploy": "a@1"}},
    {"do": {"instantiate": {"template": "a", "folder": 0, "seconds": 30}}},
    {"after_ms": 2000, "do": "end_instance"},
    {"after_ms": 2000, "do": {"instantiate": {"template": "a", "folder": 1, "seconds": 1}}}
  ]
}"#;

#[rustfmt::skip]
pub const LIES: &[Lie] = {
    use Invariant::Instances;
    use Observation::*;
    &[
        (Instances, "is outside", |it| last!(it, Asked { op, params, .. } if op == "flow.instantiate" => params)["params"]["folder"] = json!("/data/f")),
        (Instances, "not one to one", |it| last!(it, Asked { op, params, .. } if op == "flow.instantiate" => params)["params"]["folder"] = json!("/data/f0")),
        (Instances, "has 3 instances", |it| last!(it, Told { answer: Ok(it), .. } if it["instances"].is_array() => it)["instances"] = json!([1, 2, 3])),
        (Instances, "after its instance expired", |it| last!(it, Told { answer: Ok(it), .. } if it["expires_at"].is_i64() => it)["expires_at"] = json!(1)),
        (Instances, "after its instance was ended", |it| {
            each!(it, Told { answer: Ok(it), .. } if it["expires_at"].is_i64() => it).for_each(|it| it["expires_at"] = json!(i64::MAX));
            let first = it.0.iter().find(|it| matches!(it.what, Sent { .. })).unwrap().what.clone();
            it.add(first);
        }),
    ]
};

#[test]
fn the_instances_invariant_objects_to_each_history_that_breaks_it() {
    objects_to_each(&History::of(PLAN), LIES);
}
