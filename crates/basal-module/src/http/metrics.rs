//! The answer of `flow.health` in Prometheus's text format.

use std::fmt::Write;

use serde_json::Value;

/// The field of a flow's health, its metric, and what that means.
const PER_FLOW: [(&str, &str, &str); 6] = [
    ("failures_in_a_row", "failures_in_a_row", "Runs that failed since the last success."),
    ("backlog", "backlog", "Runs that are queued."),
    ("refused", "refused_total", "Triggers refused by a limit."),
    ("running", "running", "Runs that are running."),
    ("waiting", "waiting", "Runs that wait for a time, an event or an answer."),
    ("needs_reconcile", "needs_reconcile", "Runs with an outcome for the operator to settle."),
];

pub fn text(health: &Value) -> String {
    let mut out = String::new();
    let flows = health["flows"].as_array().map_or(&[][..], Vec::as_slice);
    // Ids and states need no escapes, so each is the same as a label and as JSON.
    let states =
        flows.iter().map(|it| (format!("{{flow={},state={}}}", it["flow_id"], it["state"]), 1));
    family(&mut out, "flow_state", "1 for the state that the flow is in.", states);
    for (field, name, help) in PER_FLOW {
        let samples =
            flows.iter().map(|it| (format!("{{flow={}}}", it["flow_id"]), count(&it[field])));
        family(&mut out, &format!("flow_{name}"), help, samples);
    }
    let workers = &health["workers"];
    let failing = health["failing_channels"].as_array().map_or(0, Vec::len) as u64;
    for (name, help, value) in [
        ("cards", "Questions that wait for the operator.", count(&health["cards"])),
        ("failing_channels", "Notification channels whose last try failed.", failing),
        ("workers", "Worker processes.", count(&workers["count"])),
        ("worker_trouble", "1 if workers cannot start.", workers["trouble"].is_string().into()),
    ] {
        family(&mut out, name, help, [(String::new(), value)]);
    }
    out
}

fn count(value: &Value) -> u64 {
    value.as_u64().or(value.as_bool().map(u64::from)).unwrap_or(0)
}

fn family(
    out: &mut String,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (String, u64)>,
) {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let _ = writeln!(out, "# HELP basal_{name} {help}\n# TYPE basal_{name} {kind}");
    for (labels, value) in samples {
        let _ = writeln!(out, "basal_{name}{labels} {value}");
    }
}
