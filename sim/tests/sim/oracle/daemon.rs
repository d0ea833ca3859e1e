//! The same for what a daemon does: events, schedules, waits, stops, pruning and a restore.

use super::*;

/// `a` takes one event, waits and asks. `b` misses five hours. `c` is cancelled, revoked and
/// disabled. Their runs are pruned.
const PLAN: &str = r#"{
  "settings": {"keep_hours": 1},
  "flows": [
    {"id": "a", "version": 1, "on": {"push": "acme/*"}, "script": [
      {"wait": ["done", null, 9000]}, {"wait": ["done", null, 9000]},
      {"wait": ["push", "acme/*", 100]}, {"ask": 9000}, {"wait": ["push", "*/app", 100]}
    ]},
    {"id": "b", "version": 1, "on": {"every": [60, "each"]}, "script": []},
    {"id": "c", "version": 1, "script": [{"fetch": "post"}, {"sleep": 9000}]}
  ],
  "steps": [
    {"do": {"deploy": "a@1"}}, {"do": {"deploy": "b@1"}}, {"do": {"deploy": "c@1"}},
    {"do": {"emit": 5}},
    {"after_ms": 50, "do": {"emit": 0}}, {"after_ms": 50, "do": {"emit": 1}},
    {"after_ms": 50, "do": {"emit": 3}}, {"after_ms": 50, "do": {"emit": 2}},
    {"after_ms": 500, "do": "answer"},
    {"after_ms": 500, "do": {"trigger": {"flow": "c"}}}, {"after_ms": 500, "do": {"cancel": 0}},
    {"after_ms": 500, "do": {"disable": "c"}}, {"do": {"trigger": {"flow": "c"}}},
    {"after_ms": 500, "do": {"revoke": "c"}},
    {"after_ms": 9000000, "do": {"inject": {"fault": "kill", "at": "now", "ms": 18000000}}},
    {"after_ms": 19000000, "do": "reconcile"}, {"after_ms": 50, "do": {"disable": "b"}},
    {"after_ms": 9000000, "do": {"emit": 0}}
  ]
}"#;

/// An event comes while the flow is disabled. Then runs are queued while newer versions are approved.
const CHANGES: &str = r#"{
  "flows": [
    {"id": "a", "version": 1, "on": {"push": "acme/*"}, "script": [{"sleep": 9000}]},
    {"id": "a", "version": 2, "on": {"push": "acme/*"}, "script": []},
    {"id": "a", "version": 3, "script": []}
  ],
  "steps": [
    {"do": {"deploy": "a@1"}},
    {"after_ms": 50, "do": {"disable": "a"}}, {"after_ms": 50, "do": {"emit": 0}},
    {"after_ms": 50, "do": {"enable": "a"}},
    {"after_ms": 50, "do": {"trigger": {"flow": "a"}}},
    {"after_ms": 50, "do": {"trigger": {"flow": "a"}}},
    {"after_ms": 50, "do": {"deploy": "a@2"}}, {"after_ms": 50, "do": {"emit": 6}},
    {"after_ms": 50, "do": {"deploy": "a@3"}}, {"after_ms": 50, "do": "reconcile"}
  ]
}"#;

const RESTORE: &str = r#"{
  "flows": [{"id": "a", "version": 1, "on": {"every": [60, "once"]}, "script": [
    {"fetch": "put"}, {"sleep": 9000}
  ]}],
  "steps": [
    {"do": {"deploy": "a@1"}},
    {"after_ms": 3601000, "do": "backup"},
    {"after_ms": 5000000, "do": "restore"},
    {"after_ms": 1000, "do": {"enable": "a"}},
    {"after_ms": 4000000, "do": "reconcile"}
  ]
}"#;

impl History {
    fn run_of(&mut self, flow: &str, index: usize) -> &mut Run {
        self.remains().runs.iter_mut().filter(|run| run.flow_id == flow).nth(index).unwrap()
    }

    /// Moves the due time of a run, and its admission with it.
    fn shift(&mut self, flow: &str, index: usize, ms: i64) {
        let run = self.run_of(flow, index);
        run.admitted_at += ms;
        run.trigger["due"] =
            json!(jiff::Timestamp::from_millisecond(run.admitted_at).unwrap().to_string());
    }

    fn hear(&mut self, position: usize, key: Option<&str>) {
        self.call(position).result = json!(key.map(|key| json!({ "event_key": key })));
    }

    fn forget_run(&mut self, flow: &str, index: usize) {
        let id = self.run_of(flow, index).run_id.clone();
        self.remains().runs.retain(|run| run.run_id != id);
    }

    /// Repeats the first send, just after the first answer to this op.
    fn send_after(&mut self, wanted: &str) {
        let asked =
            each!(self, Observation::Asked { request, op, .. } if op == wanted => *request).next();
        let is_told = |it: &Event| matches!(it.what, Observation::Told { request, .. } if Some(request) == asked);
        let told = self.0.iter().position(is_told).unwrap();
        let sent = self.0.iter().find(|it| matches!(it.what, Observation::Sent { .. })).unwrap();
        self.0.insert(told + 1, Event { at_ms: self.0[told].at_ms, what: sent.what.clone() });
    }
}

#[rustfmt::skip]
pub const LIES: &[Lie] = {
    use Invariant::*;
    use Observation::*;
    &[
        (Durability, "event.emit was answered", |it| it.add(Survives { request: 8, run_state: None, version: None, approved: None })),

        (Events, "e0 started no run of a", |it| it.forget_run("a", 0)),
        (Events, "e0 started 2 runs", |it| *it.run_of("c", 0) = it.run().clone()),
        (Events, "c ran for e2", |it| it.run_of("c", 0).trigger = json!({ "event": { "event_key": "e2" } })),
        (Events, "which is gone", |it| it.run().run_id.push('0')),

        (Schedules, "has no run for the due time", |it| it.forget_run("b", 1)),
        (Schedules, "before its due time", |it| it.run_of("b", 0).admitted_at -= 1),
        (Schedules, "ms late", |it| it.run_of("b", 0).admitted_at += 61_000),
        (Schedules, "started the runs for", |it| it.forget_run("b", 2)),
        (Schedules, "is no due time", |it| it.shift("b", 0, 1_000)),
        (Schedules, "when it took no triggers", |it| it.shift("b", 0, 8 * 3_600_000)),

        (Waits, "though e1 is older", |it| it.hear(0, Some("e3"))),
        (Waits, "got e1 twice", |it| it.hear(1, Some("e1"))),
        (Waits, "though e3 had come", |it| it.hear(1, None)),
        (Waits, "its own trigger", |it| it.hear(2, Some("e0"))),
        (Waits, "does not match", |it| it.hear(2, Some("e2"))),
        (Waits, "from before its time", |it| it.hear(0, Some("e5"))),
        (Waits, "never got the answer", |it| it.call(3).result = json!(null)),
        (Waits, "nobody gave", |it| each!(it, Asked { op, .. } if op == "card.answer" => op).for_each(String::clear)),
        (Waits, "outlived their runs", |it| it.remains().ask_cards = 1),

        (Stops, "after its run was stopped", |it| it.send_after("run.cancel")),
        (Stops, "had no approval", |it| it.send_after("flow.revoke")),
        (Stops, "while it was disabled", |it| *last!(it, Told { answer, .. } if answer.is_err() => answer) = Ok(json!({}))),

        (Retention, "before its time", |it| *last!(it, Pruned { keep_ms, .. } => keep_ms) *= 100),
        (Retention, "before its time", |it| last!(it, Pruned { run, .. } => run).ended_at = None),
    ]
};

#[rustfmt::skip]
const CHANGES_LIES: &[Lie] = {
    use Invariant::*;
    &[
        (Admission, "is queued on version 1", |it| {
            let mut queued = it.run_of("a", 1).clone();
            (queued.state, queued.version) = ("queued".into(), 1);
            let emit = last!(it, Observation::Asked { request, op, .. } if op == "event.emit" => *request);
            *last!(it, Observation::Told { request, answer } if *request == emit => answer) = Ok(json!(queued));
        }),
        (Events, "which does not take e6", |it| it.run_of("a", 2).version = 3),
        (Events, "came when it took none", |it| it.run().trigger = json!({ "event": { "event_key": "e0" } })),
    ]
};

#[rustfmt::skip]
pub const RESTORE_LIES: &[Lie] = {
    use Invariant::*;
    use Observation::*;
    &[
        (Restore, "did not fail as `restored`", |it| it.run().error = None),
        (Restore, "is from before the restore", |it| it.send_after("flow.enable")),
        (Restore, "the restore sent", |it| {
            let sent = last!(it, Sent { request, .. } => request.clone());
            let restored = it.0.iter().position(|event| event.what == Restored).unwrap();
            it.0[restored + 2].what = Sent { request: sent, attempt: 1, intent: None };
        }),
        (Restore, "two runs have the id", |it| it.run_of("a", 1).run_id = it.run().run_id.clone()),
        (Restore, "between the copy and the restore", |it| it.run_of("a", 1).trigger["due"] = json!("2027-01-15T10:00:00Z")),
        // The other invariants hold on each side of it.
        (Once, "without its key", |it| last!(it, Received { request, .. } => request).key = None),
        (Once, "without its key", |it| each!(it, Received { request, .. } => request).nth(1).unwrap().key = None),
    ]
};

#[test]
fn the_daemons_invariants_object_to_each_history_that_breaks_them() {
    objects_to_each(&History::of(PLAN), LIES);
    objects_to_each(&History::of(CHANGES), CHANGES_LIES);
    objects_to_each(&History::of(RESTORE), RESTORE_LIES);
}
