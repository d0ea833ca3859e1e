//! The same for receivers that misbehave, and for scripts that retry and race.

use basal_sim::Fault;
use basal_sim::history::Reply;

use super::*;

/// The PUT gets a 504, and the script tries again. The second poll's second race sees the event.
const PLAN: &str = r#"{
  "flows": [{"id": "a", "version": 1, "retries": 0, "own_keys": true, "script": [
    {"fetch": "put"}, {"tool": "get"}, {"poll": {"keeps": true}}, {"poll": {"keeps": false}},
    {"fetch": "patch"}
  ]}],
  "steps": [
    {"do": {"deploy": "a@1"}},
    {"do": {"inject": {"fault": "gateway_timeout"}}},
    {"do": {"trigger": {"flow": "a"}}},
    {"after_ms": 18500, "do": {"emit": 1}},
    {"do": {"inject": {"fault": "hang", "at": "effect"}}}
  ]
}"#;

impl History {
    fn change_tool(&mut self, ms_before: u64) {
        let is_read = |it: &Event| matches!(&it.what, Observation::Received { request, .. } if request.method == "GET");
        let index = self.0.iter().position(is_read).unwrap();
        self.0[index].at_ms += ms_before;
        let changed = Event {
            at_ms: self.0[index].at_ms - ms_before,
            what: Observation::ToolChanged { ms: 9_000 },
        };
        self.0.insert(index, changed);
    }

    fn poll_wait(&mut self, state: &str) -> &mut Call {
        let mut calls = self.run().calls.iter_mut();
        calls.rfind(|it| it.op == "waitForEvent" && it.state == state).unwrap()
    }
}

#[rustfmt::skip]
const LIES: &[Lie] = {
    use Invariant::*;
    use Observation::*;
    &[
        (Once, "was sent as", |it| last!(it, Sent { request, .. } if request.method == "PUT" => request).key = Some("other".into())),
        (Once, "has been no query for 1001 ms", |it| it.change_tool(1_001)),
        (Once, "is no query, and was performed twice", |it| {
            it.change_tool(0);
            it.repeat(|it| matches!(it, Received { request, .. } if request.method == "GET"));
        }),
        (Outcomes, "got a 409", |it| it.call(0).result["status"] = json!(409)),
        (Outcomes, "nobody gave http://host.test/a/1/t2/s1 the status", |it| each!(it, Replied { reply, .. } => reply).for_each(|it| *it = Reply::Done)),
        (Outcomes, "says nothing of a try that went unanswered", |it| {
            let index = it.0.iter().position(|it| matches!(it.what, Sent { .. })).unwrap();
            it.0.insert(index, it.0[index].clone());
        }),
        (Outcomes, "though the parent knew", |it| *last!(it, Fault { fault, .. } => fault) = self::Fault::Pause),
        (Waits, "lost its race, and took", |it| it.poll_wait("cancelled").state = "ok".into()),
        (Waits, "gave up, though", |it| {
            it.poll_wait("ok").result = json!(null);
            it.run().timeline.iter_mut().for_each(|moment| moment.at += 20_000);
        }),
        (Mailbox, "succeeded without the outcome of call 1", |it| {
            it.run().state = "succeeded".into();
            it.call(1).outlived = true;
        }),
    ]
};

#[test]
fn the_invariants_object_to_each_wrong_reading_of_a_reply_or_a_race() {
    objects_to_each(&History::of(PLAN), LIES);
}
