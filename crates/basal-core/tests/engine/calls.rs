//! What each class of call does with each reply, and how a run ends with calls open.

use basal_core::RunState::*;
use basal_core::calls::Class;
use basal_core::journal::{End, Record};
use basal_core::reply::Reply;
use basal_core::*;
use serde_json::json;

use crate::rig::*;

/// Gives `reply` to every try of call 0, and gives the pauses between the tries.
pub fn pauses(rig: &mut Rig, run: RunId, reply: &Reply) -> Vec<u64> {
    let mut pauses = Vec::new();
    while rig.sent() == [0] {
        rig.reply(run, 0, reply.clone());
        assert_eq!(rig.sent(), [0; 0]);
        let pause = rig.core.next_alarm().uptime.map(|at| at - rig.now.uptime);
        if let Some(pause) = pause.filter(|pause| *pause < 10_000) {
            rig.pass(pause);
            pauses.push(pause);
        }
    }
    pauses
}

#[test]
fn a_call_outside_the_manifest_is_journaled_and_never_sent() {
    let (mut rig, _, _) =
        Rig::after([call("net.fetch", json!({"url": "https://other.example/"})), query()]);
    assert_eq!((rig.delivered(), rig.sent()), (outcomes([(0, "denied")]), vec![1]));
}

#[test]
fn a_dispatch_has_its_class_and_a_key_of_its_own() {
    let (mut rig, run, _) = Rig::after([query(), keyed(), mutation()]);
    let sent: Vec<_> = rig.dispatched().into_iter().map(|(_, it)| (it.class, it.key)).collect();
    let classes = [Class::Query, Class::Keyed, Class::Mutation].into_iter().enumerate();
    assert_eq!(sent, classes.map(|(at, class)| (class, format!("{run}-{at}"))).collect::<Vec<_>>());
}

#[test]
fn without_an_outcome_each_class_does_what_the_contract_says() {
    let retries = vec![100, 200, 400];
    for (call, expected, delivered) in [
        (query(), retries.clone(), outcomes([(0, "net_failed")])),
        (keyed(), retries, vec![]),
        (mutation(), vec![], vec![]),
        (rejecting(), vec![], outcomes([(0, "outcome_unknown")])),
    ] {
        let (mut rig, run, _) = Rig::after([call]);
        assert_eq!(pauses(&mut rig, run, &Reply::Unanswered(broken())), expected);
        assert_eq!(rig.state(run) == NeedsReconcile, delivered.is_empty());
        assert_eq!(rig.cards().len(), usize::from(delivered.is_empty()));
        assert_eq!(rig.delivered(), delivered);
    }
}

#[test]
fn a_call_that_never_left_is_tried_again_and_then_rejected() {
    let (mut rig, run, _) = Rig::after([mutation()]);
    assert_eq!(pauses(&mut rig, run, &Reply::NeverSent(broken())), [100, 200, 400]);
    assert_eq!(rig.delivered(), outcomes([(0, "net_failed")]));
}

#[test]
fn a_refused_connection_does_not_clear_the_doubt_about_an_earlier_try() {
    let (mut rig, run, _) = Rig::after([keyed()]);
    rig.sent();
    rig.reply(run, 0, Reply::Unanswered(broken()));
    rig.pass(100);
    assert_eq!(pauses(&mut rig, run, &Reply::NeverSent(broken())), [200, 400]);
    assert_eq!(rig.state(run), NeedsReconcile);
}

#[test]
fn only_a_query_or_a_keyed_call_waits_for_a_busy_receiver_and_only_within_the_deadline() {
    let after = |seconds| status(503, &[("retry-after", seconds)]);
    for (call, reply, expected) in [
        (query(), status(503, &[]), vec![100, 200, 400]),
        (query(), after("3"), vec![3_000; 3]),
        (query(), after("600"), vec![]),
        (keyed(), status(503, &[]), vec![100, 200, 400]),
        (keyed(), after("3"), vec![3_000; 3]),
        (keyed(), after("600"), vec![]),
        (mutation(), status(503, &[]), vec![]),
    ] {
        let (mut rig, run, _) = Rig::after([call]);
        assert_eq!(pauses(&mut rig, run, &reply), expected);
        assert_eq!(rig.statuses(), [503]);
    }
}

#[test]
fn a_silent_host_is_given_up_on_and_its_late_reply_ignored() {
    let (mut rig, run, _) = Rig::after([mutation()]);
    let limit = rig.dispatched()[0].1.timeout_ms + 5_000;
    rig.idle(limit - 1);
    assert_eq!(rig.state(run), Running);
    rig.idle(1);
    assert_eq!(rig.effects, [Effect::Abandon(first(run, 0)), Effect::News, Effect::Halted]);
    rig.reply(run, 0, done(json!(1)));
    assert_eq!(rig.state(run), NeedsReconcile);

    rig.reconcile(first(run, 0), Verdict::NotApplied).unwrap();
    rig.reply(run, 0, done(json!("of the first attempt")));
    assert_eq!(rig.delivered(), []);
}

#[test]
fn time_in_which_the_process_was_paused_does_not_count_against_a_host() {
    let (mut rig, run, _) = Rig::after([mutation()]);
    rig.pass(60_000);
    rig.idle(1_000);
    rig.reply(run, 0, done(json!(1)));
    assert_eq!(rig.delivered(), outcomes([(0, "1")]));
}

#[test]
fn a_write_is_staged_and_then_finished() {
    let (mut rig, run, _) = Rig::after([write()]);
    assert!(!rig.dispatched()[0].1.staged);
    rig.reply(run, 0, staged());
    assert!(rig.dispatched()[0].1.staged);
    rig.now.wall += 86_400_000;
    rig.restart();
    assert!(rig.dispatched()[0].1.staged);
}

#[test]
fn calls_past_the_64th_are_held_in_order_and_a_crash_does_not_make_them_unknown() {
    let (mut rig, run, activation) = Rig::after(vec![mutation(); 66]);
    assert_eq!(rig.sent(), (0..64).collect::<Vec<_>>());
    rig.reply(run, 3, done(json!(1)));
    rig.turn(activation, [mutation()]);
    assert_eq!(rig.sent(), [64]);
    rig.restart();
    assert_eq!((rig.cards().len(), rig.sent()), (64, vec![]));
}

#[test]
fn a_verdict_settles_the_latest_attempt_of_an_unknown_call_and_nothing_else() {
    let (mut rig, run, _) = Rig::after([mutation(), mutation(), query()]);
    let created = json!({"status": 201, "headers": {}, "body": "7"});
    let shown = &created.to_string();
    assert_eq!(rig.reconcile(first(run, 0), Verdict::Fail), Err("stale".into()));
    rig.restart();
    let [card, other] = &rig.cards()[..] else { panic!() };
    assert!(matches!(card.subject, Subject::Reconcile { call, .. } if call == first(run, 0)));
    assert_ne!(card.id, other.id);

    rig.reconcile(first(run, 0), Verdict::NotApplied).unwrap();
    assert_eq!((rig.sent(), rig.orders.len()), (vec![], 0));
    rig.reconcile(first(run, 1), Verdict::Applied(Some(json(created.clone())))).unwrap();
    let second = CallId { attempt: 2, ..first(run, 0) };
    assert_eq!(
        rig.dispatched().into_iter().map(|it| it.0).collect::<Vec<_>>(),
        [second, first(run, 2)]
    );
    assert_eq!((rig.delivered(), rig.cards()), (outcomes([(1, shown)]), vec![]));

    rig.restart();
    assert_eq!(rig.reconcile(first(run, 0), Verdict::NotApplied), Err("stale".into()));
    rig.reconcile(second, Verdict::Fail).unwrap();
    assert_eq!(rig.delivered(), outcomes([(1, shown), (0, "outcome_unknown")]));
}

#[test]
fn a_script_that_ends_has_its_effects_settled_and_the_rest_cancelled() {
    let (mut rig, run, activation) = Rig::after([query(), sleep(50), mutation(), query()]);
    rig.reply(run, 3, Reply::Unanswered(broken()));
    rig.reply(run, 2, Reply::NeverSent(broken()));
    rig.sent();
    rig.report(activation, Report::Ended(End::Threw(broken())));
    assert_eq!(rig.effects, [Effect::Abandon(first(run, 0))]);
    rig.restart();
    assert_eq!((rig.orders.len(), rig.sent(), rig.state(run)), (0, vec![2], Running));
    rig.reply(run, 2, done(json!(1)));
    assert_eq!((rig.state(run), rig.error(run)), (Failed, Some(broken())));
}

#[test]
fn a_result_is_journaled_only_if_the_run_cannot_end_at_once() {
    let (mut rig, run, activation) = Rig::running();
    rig.finish(activation);
    assert!(!rig.records(run).iter().any(|record| matches!(record, Record::Ending(_))));
    assert_eq!(rig.state(run), Succeeded);
}

#[test]
fn a_stopped_run_sends_nothing_more_but_a_staged_write() {
    let (mut rig, run, activation) =
        Rig::after([mutation(), keyed(), write(), write(), mutation()]);
    rig.reply(run, 0, Reply::NeverSent(broken()));
    rig.reply(run, 2, Reply::Unanswered(broken()));
    rig.sent();
    rig.report(activation, Report::Ended(End::Stopped(broken())));
    let cancelled = [0, 2].map(|position| Record::Cancelled { position });
    assert!(rig.records(run).ends_with(&cancelled));
    rig.reply(run, 3, staged());
    assert_eq!(rig.sent(), [3]);
    rig.reply(run, 3, done(json!(1)));

    rig.reply(run, 1, Reply::Unanswered(broken()));
    rig.idle(700_000);
    assert_eq!((rig.cards().len(), rig.state(run)), (2, NeedsReconcile));
    for position in [1, 4] {
        rig.reconcile(first(run, position), Verdict::NotApplied).unwrap();
    }
    assert_eq!((rig.sent(), rig.error(run)), (vec![], Some(broken())));
}

#[test]
fn a_deadline_waits_for_the_mutation_in_flight_and_rings_only_once() {
    let mut rig = Rig::with(json!({"deadline": "1s"}));
    let run = rig.admit();
    let activation = rig.activation().id;
    rig.turn(activation, [mutation()]);
    rig.finish(activation);
    rig.pass(1_000);
    assert_eq!((rig.state(run), rig.core.next_alarm().has_rung(rig.now)), (Running, false));
    rig.reply(run, 0, done(json!(1)));
    assert_eq!(rig.code(run), "deadline");
}

#[test]
fn local_calls_take_effect_in_the_order_issued() {
    let set = |value: u32, options| {
        call("kv.set", json!({"key": "k", "value": value, "options": options}))
    };
    let key = |op| call(op, json!({"key": "k"}));
    let (mut rig, run, _) = Rig::after([
        set(1, json!({"ifAbsent": true, "ttl": 5})),
        set(2, json!({"ifAbsent": true})),
        key("kv.get"),
        call("kv.list", json!({})),
        key("kv.delete"),
        key("kv.delete"),
        key("kv.get"),
    ]);
    let results: Vec<_> = rig.delivered().into_iter().map(|(_, text)| text).collect();
    assert_eq!(results, ["true", "false", "1", r#"["k"]"#, "true", "false", "null"]);
    let (space, expires_at) = (KvSpace { flow: 1, epoch: 1 }, Some(START.wall + 5));
    assert!(rig.changes.contains(&Change::KvSet {
        space,
        key: "k".into(),
        value: json(json!(1)),
        expires_at
    }));
    assert_eq!(rig.state(run), Running);
}

#[test]
fn a_list_of_keys_may_be_as_large_as_any_value() {
    for (bytes, fits) in [(Json::MAX_BYTES, true), (Json::MAX_BYTES + 1, false)] {
        let (mut rig, _, activation) = Rig::running();
        let (space, key) = (KvSpace { flow: 1, epoch: 1 }, "k".repeat(bytes - 4));
        rig.changes.push(Change::KvSet { space, key, value: Json::null(), expires_at: None });
        rig.turn(activation, [call("kv.list", json!({}))]);
        assert_eq!(rig.delivered()[0].1 != "too_large", fits);
    }
}
