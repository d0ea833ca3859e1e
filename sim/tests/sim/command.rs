//! `cargo sim`, in fresh processes.

use std::fs;
use std::process::{Command, Output};

use serde_json::Value;

fn sim(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_basal-sim")).args(arguments).output().unwrap()
}

fn digest(arguments: &[&str]) -> String {
    let output = sim(&[arguments, &["--json"]].concat());
    assert!(output.status.success());
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["digest"].as_str().unwrap().to_owned()
}

#[test]
fn the_digest_depends_on_the_seeds_and_not_on_the_process_or_its_threads() {
    let alone = digest(&["--seeds", "0..12", "--jobs", "1"]);

    assert_eq!(digest(&["--seeds", "0..12", "--jobs", "3"]), alone);
    assert_ne!(digest(&["--seeds", "1..13"]), alone);
}

#[test]
fn a_trace_that_differs_is_shown_at_its_first_differing_event() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace");
    let against = || sim(&["--seed", "1", "--against", path.to_str().unwrap()]);
    let trace = String::from_utf8(sim(&["--seed", "1", "--trace"]).stdout).unwrap();
    fs::write(&path, &trace).unwrap();
    assert!(against().status.success());

    let mut lines: Vec<&str> = trace.lines().collect();
    lines[7] = "something else";
    fs::write(&path, lines.join("\n")).unwrap();

    let output = against();
    assert_eq!(output.status.code(), Some(1));
    assert!(
        String::from_utf8_lossy(&output.stderr)
            .contains("event 7 differs\n  saved: something else")
    );
}

/// The plan does what no operator may: it gives two triggers one id.
const TWO_RUNS: &str = r#"{
  "settings": {"seed": 9, "sync_ms": 3},
  "flows": [{"id": "a", "version": 1, "script": [{"loop": [2, ["stamp"]]}, "log"]}],
  "steps": [
    {"do": {"deploy": "a@1"}},
    {"do": {"inject": {"fault": "kill", "skip": 4}}},
    {"do": {"op": {"name": "flow.trigger", "params": {"flow_id": "a", "trigger": {"id": "x"}}}}},
    {"after_ms": 40, "do": {"trigger": {"flow": "a"}}},
    {"do": {"op": {"name": "flow.trigger", "params": {"flow_id": "a", "trigger": {"id": "x"}}}}},
    {"do": "reconcile"}
  ]
}"#;

#[test]
fn a_violation_exits_with_1_and_is_reported_as_text_and_as_a_page() {
    let folder = tempfile::tempdir().unwrap();
    let [plan, page] =
        ["plan.json", "page.html"].map(|it| folder.path().join(it).display().to_string());
    fs::write(&plan, TWO_RUNS).unwrap();

    let output = sim(&["--plan", &plan, "--html", &page]);

    assert_eq!(output.status.code(), Some(1));
    let report = String::from_utf8(output.stderr).unwrap();
    for part in ["is broken", "Script of a@1:", "Timeline", &format!("cargo sim --plan {plan}")] {
        assert!(report.contains(part), "{part} is not in {report}");
    }
    let page = fs::read_to_string(page).unwrap();
    assert!(page.contains("<th>parent</th><th>disk</th><th>workers</th><th>hosts</th>"));
    assert!(page.contains(r#"id="blamed""#));
}

#[test]
fn a_failing_plan_shrinks_to_the_steps_that_matter() {
    let plan = serde_json::from_str(TWO_RUNS).unwrap();

    let shrunk = basal_sim::shrink(&plan, basal_sim::oracle::Invariant::Admission);

    assert_eq!(shrunk.settings, Default::default());
    assert_eq!(shrunk.flows[0].script, []);
    assert_eq!(shrunk.steps, [0, 2, 4].map(|step| plan.steps[step].clone()));
}

#[test]
fn bad_usage_exits_with_2() {
    for arguments in
        [&["--seeds", "5..5"][..], &["--for", "soon"], &["--plan", "Cargo.toml"], &["--trace"]]
    {
        assert_eq!(sim(arguments).status.code(), Some(2), "{arguments:?}");
    }
}
