//! Each check can fail: a real, clean history is falsified in one way, and the oracle must object.

use basal_sim::history::{Call, Event, Frame, Observation, Refusal, Remains, Run};
use basal_sim::oracle::{Invariant, judge};
use basal_sim::{Plan, execute};
use serde_json::json;
use strum::VariantArray;

/// The PUT is sent twice, and the kill makes the run replay.
const PLAN: &str = r#"{
  "flows": [{"id": "a", "version": 1, "calls_per_run": 9, "script": [
    {"fetch": "put"}, {"fetch": "post"}, "write_file", "count", "claim", "digest", "log",
    {"sleep": 1000}, {"fetch": "get"}
  ]}],
  "steps": [
    {"do": {"deploy": "a@1"}},
    {"do": {"inject": {"fault": "reply_lost"}}},
    {"do": {"trigger": {"flow": "a"}}},
    {"after_ms": 600, "do": {"inject": {"fault": "kill", "at": "now"}}}
  ]
}"#;

/// The positions of the calls.
const POST: usize = 1;
const GET_COUNT: usize = 3;
const CLAIM: usize = 5;

struct History(Vec<Event>);

/// The observations that match a pattern, each as the value after the arrow.
macro_rules! each {
    ($history:expr, $pattern:pat $(if $guard:expr)? => $value:expr) => {
        $history.0.iter_mut().filter_map(|event| match &mut event.what {
            $pattern $(if $guard)? => Some($value),
            _ => None,
        })
    };
}

macro_rules! last {
    ($($all:tt)+) => { each!($($all)+).next_back().unwrap() };
}

// After the macros, which it uses.
mod budgets;
mod daemon;
mod files;
mod fleet;
mod instances;
mod programs;
mod receivers;

impl History {
    fn of(plan: &str) -> History {
        History(execute(&serde_json::from_str::<Plan>(plan).unwrap()).history)
    }

    fn remains(&mut self) -> &mut Remains {
        last!(self, Observation::Finished(remains) => remains)
    }

    fn run(&mut self) -> &mut Run {
        &mut self.remains().runs[0]
    }

    fn call(&mut self, position: usize) -> &mut Call {
        &mut self.run().calls[position]
    }

    fn quiet_run(&mut self) -> &mut Run {
        last!(self, Observation::Quiet { runs, .. } => &mut runs[0])
    }

    /// Makes the last observation that passes `test` happen twice.
    fn repeat(&mut self, test: impl Fn(&Observation) -> bool) {
        let index = self.0.iter().rposition(|event| test(&event.what)).unwrap();
        self.0.insert(index, self.0[index].clone());
    }

    fn add(&mut self, what: Observation) {
        self.0.push(Event { at_ms: self.0.last().unwrap().at_ms, what });
    }

    fn fail(&mut self, code: &str) {
        self.run().error = refusal(code);
    }

    fn forget_stops(&mut self) {
        self.0.retain(|event| !matches!(event.what, Observation::Stopped(_)));
    }
}

fn refusal(code: &str) -> Option<Refusal> {
    Some(Refusal { code: code.into(), message: String::new() })
}

/// An invariant, words of the objection, and the falsehood.
type Lie = (Invariant, &'static str, fn(&mut History));

#[rustfmt::skip]
const LIES: &[Lie] = {
    use Invariant::*;
    use Observation::*;
    &[
        (Durability, "a kill would lose its intent", |it| *last!(it, Sent { intent, .. } => intent) = None),
        (Durability, "would think it never was", |it| each!(it, Sent { intent: Some(it), .. } => it).for_each(|it| it.in_doubt = false)),
        (Durability, "would stage it again", |it| each!(it, Sent { intent: Some(it), .. } => it).for_each(|it| it.staged = false)),
        (Durability, "flow.approve was answered", |it| it.add(Survives { request: 2, run_state: None, version: Some(1), approved: None })),
        (Durability, "flow.trigger was answered", |it| it.add(Survives { request: 3, run_state: None, version: None, approved: None })),
        (Durability, "no journal has that call", |it| it.call(POST).args["options"]["body"] = json!("other")),

        (Once, "POST http://host.test/a/1/t2/s2 was performed twice", |it| it.repeat(|it| matches!(it, Received { request, .. } if request.method == "POST"))),
        (Once, "fs.write /data/a/1/t2/s3 was performed twice", |it| it.repeat(|it| matches!(it, Received { request, .. } if request.method == "fs.write"))),
        (Once, "was sent again", |it| it.repeat(|it| matches!(it, Sent { request, .. } if request.method == "POST"))),
        (Once, "was repeated as", |it| last!(it, Received { request, .. } if request.method == "PUT" => request).body.push('!')),
        (Once, "without its key", |it| last!(it, Received { request, .. } if request.method == "PUT" => request).key = None),
        (Once, "share the key", |it| each!(it, Received { request, .. } => request).for_each(|it| it.key = Some("k".into()))),
        (Once, "may have expired", |it| it.0.iter_mut().filter(|it| it.at_ms > 50).for_each(|it| it.at_ms += 7_200_000)),

        (DryRuns, "a capturing dry run sent GET", |it| {
            let request = last!(it, Sent { request, .. } if request.is_read() => request.clone());
            it.add(SentByDryRun { request });
        }),
        (DryRuns, "sent the write POST", |it| {
            let request = last!(it, Sent { request, .. } if request.method == "POST" => request.clone());
            it.add(SentByDryRun { request });
        }),

        (Outcomes, "nobody gave", |it| it.call(POST).result["body"] = json!("#99")),
        (Outcomes, "was performed, and its state is `error`", |it| it.call(POST).state = "error".into()),
        (Outcomes, "outlived its run", |it| it.call(POST).state = "pending".into()),
        (Outcomes, "the operator was not asked", |it| (it.call(POST).state, it.call(POST).error) = ("error".into(), refusal("outcome_unknown"))),
        (Outcomes, "the parent knew", |it| {
            it.forget_stops();
            (it.run().state, it.call(POST).state) = ("needs_reconcile".into(), "unknown".into());
        }),
        (Outcomes, "its journal does not say so", |it| it.run().result[0] = json!("s1=#99")),
        (Outcomes, "lost its outcome", |it| {
            it.repeat(|it| matches!(it, Finished(_)));
            (it.run().state, it.call(CLAIM).state) = ("running".into(), "pending".into());
        }),
        (Outcomes, "was shown, and is gone", |it| {
            it.repeat(|it| matches!(it, Finished(_)));
            it.run().result = json!([]);
            it.run().calls.pop();
        }),

        (Grants, "no manifest grants DELETE", |it| last!(it, Received { request, .. } => request).method = "DELETE".into()),
        (Grants, "was never approved", |it| last!(it, Asked { op, params, .. } if op == "flow.approve" => params)["code_hash"] = json!("other")),
        (Grants, "another version", |it| it.run().version = 2),
        (Grants, "is not confined", |it| each!(it, Spawned { confined, .. } => confined).for_each(|it| *it = false)),

        (Replay, "its replay has Start", |it| *last!(it, Frame { frame: self::Frame::Start { seed, .. }, .. } => seed) += 1),
        (Replay, "its replay has Deliver", |it| *last!(it, Frame { frame: self::Frame::Deliver { position: 0, at, .. }, .. } => at) += 1),
        (Replay, "replay_mismatch", |it| it.fail("replay_mismatch")),

        (Admission, "has two runs", |it| it.run().run_id = "r2-0".into()),
        (Admission, "was acknowledged, and is gone", |it| it.remains().runs.clear()),
        (Admission, "did not get version 1", |it| *last!(it, Told { request: 3, answer } => answer) = Err(refusal("not_approved").unwrap())),

        (Activation, "is still on worker", History::forget_stops),
        (Activation, "was taken for a run's own", |it| it.add(Stale { key: "count".into() })),

        (Mailbox, "twice", |it| it.repeat(|it| matches!(it, Frame { frame: self::Frame::Deliver { .. }, .. }))),
        (Mailbox, "nothing will wake it", |it| it.quiet_run().state = "waiting".into()),

        (Local, "shows another end", |it| it.run().state = "failed".into()),
        (Local, "too many calls", |it| {
            let call = it.call(CLAIM).clone();
            it.run().calls.push(call);
        }),
        (Local, "a log line twice", |it| it.run().logs.extend_from_within(..)),
        (Local, "kv.get of count in a cannot give 1", |it| it.call(GET_COUNT).result = json!(1)),
        (Local, "cannot give false", |it| it.call(CLAIM).result = json!(false)),
        (Local, "no run's last write", |it| it.remains().kv.clear()),
        (Local, "no journal has the writes", |it| it.remains().kv.push(("a".into(), "other".into(), json!(1)))),
        (Local, "reached its agent 2 times", |it| it.remains().inbox.extend_from_within(..)),
        (Local, "reached its agent 0 times", |it| it.remains().inbox.clear()),

        (Integrity, "bad page", |it| it.add(Damaged { message: "bad page".into() })),
        (Integrity, "a panic", |it| it.add(Panicked { message: String::new() })),
        (Integrity, "2 workers are left", |it| *last!(it, Holding { workers, .. } => workers) = 2),
        (Integrity, "still open", |it| *last!(it, Holding { tries, .. } => tries) = 1),
        (Integrity, "an alarm is set", |it| *last!(it, Holding { alarm, .. } => alarm) = true),
        (Integrity, "have 1 cards", |it| it.remains().reconcile_cards = 1),

        (Liveness, "never comes to rest", |it| it.add(Restless)),
        (Liveness, "nothing is happening", |it| it.quiet_run().state = "running".into()),
        (Liveness, "a slot that is free", |it| it.quiet_run().state = "queued".into()),
        (Liveness, "was never answered", |it| it.0.retain(|it| !matches!(it.what, Told { request: 3, .. }))),
        (Liveness, "after only 0 worker faults", |it| it.fail("worker_crashed")),
        (Liveness, "before its deadline", |it| it.fail("deadline")),
    ]
};

#[test]
fn every_invariant_objects_to_each_history_that_breaks_it() {
    let all = [
        LIES,
        daemon::LIES,
        daemon::RESTORE_LIES,
        programs::LIES,
        budgets::LIES,
        instances::LIES,
        fleet::LIES,
        files::LIES,
    ]
    .concat();
    for invariant in Invariant::VARIANTS {
        assert!(all.iter().any(|lie| lie.0 == *invariant), "{invariant} has no known-bad history");
    }

    objects_to_each(&History::of(PLAN), LIES);
}

fn objects_to_each(clean: &History, lies: &[Lie]) {
    assert_eq!(judge(&clean.0), []);
    for (invariant, words, lie) in lies {
        let mut history = History(clean.0.clone());
        lie(&mut history);

        let violations = judge(&history.0);

        let objects =
            violations.iter().any(|it| it.invariant == *invariant && it.message.contains(words));
        assert!(objects, "no `{words}` from {invariant} in {violations:#?}");
    }
}

#[test]
fn what_a_harness_of_real_processes_can_see_is_enough_to_judge() {
    use Observation::{Asked, Finished, Received, Told};
    let mut history = History::of(PLAN);
    history
        .0
        .retain(|it| matches!(it.what, Asked { .. } | Told { .. } | Received { .. } | Finished(_)));
    assert_eq!(judge(&history.0), []);

    history.repeat(|it| matches!(it, Received { request, .. } if request.method == "POST"));

    let broken: Vec<_> = judge(&history.0).into_iter().map(|it| it.invariant).collect();
    assert_eq!(broken, [Invariant::Once]);
}
