//! Outcomes reach the script once, in the journal's order, and a run with mail is always woken.

use basal_core::RunState::*;
use basal_core::journal::{End, NoteKind, Record};
use basal_core::*;
use serde_json::json;

use crate::rig::*;

#[test]
fn a_replay_gets_the_same_deliveries_times_and_seed() {
    let mut rig = Rig::with(json!({}));
    let run = rig.admit();
    let original = rig.activation();
    rig.turn(original.id, [query(), query(), query()]);
    rig.pass(5);
    rig.reply(run, 1, done(json!("b")));
    rig.turn(original.id, [query()]);
    rig.now.wall -= 1_000;
    rig.reply(run, 0, done(json!("a")));
    let delivery =
        |position, text| Delivery { position, at: START.wall + 5, outcome: Ok(json(json!(text))) };
    let deliveries = vec![delivery(1, "b"), delivery(0, "a")];
    assert_eq!(
        rig.orders,
        deliveries.iter().map(|it| Order::Deliver(original.id, it.clone())).collect::<Vec<_>>()
    );

    for _ in 0..2 {
        rig.pass(5_000);
        rig.restart();
        let replay = rig.activation();
        let deliveries = deliveries.clone();
        assert_eq!(
            replay,
            Activation { id: replay.id, deliveries, replayed_turns: 1, ..original.clone() }
        );
    }
}

#[test]
fn replayed_calls_and_log_lines_are_not_made_again() {
    let line = |text: &str| Report::Note(NoteKind::Info, text.into());
    let (mut rig, run, activation) = Rig::running();
    rig.report(activation, line("one"));
    rig.turn(activation, [mutation()]);
    rig.reply(run, 0, done(json!(1)));
    rig.restart();
    let (activation, before) = (rig.activation().id, rig.records(run).len());
    rig.report(activation, line("one"));
    rig.turn(activation, [mutation()]);
    rig.report(activation, line("two"));
    assert_eq!(
        rig.records(run)[before..],
        [Record::Note { kind: NoteKind::Info, text: "two".into() }]
    );
    rig.turn(activation, [mutation()]);
    assert_eq!(rig.sent(), [1]);
}

#[test]
fn a_replay_that_goes_another_way_stops_and_shows_both() {
    for (report, code, issued) in [
        (Report::Call(sleep(2)), "replay_mismatch", r#"made sleep({"duration":2})"#),
        (Report::Idle, "replay_mismatch", "made no call"),
        (Report::Ended(End::Returned(Json::null())), "replay_mismatch", "made no call"),
        (Report::Ended(End::Threw(broken())), "replay_mismatch", "threw: broken"),
        (Report::Ended(End::Stopped(broken())), "net_failed", "broken"),
    ] {
        let (mut rig, run, _) = Rig::after([query(), sleep(1), query()]);
        rig.restart();
        let activation = rig.activation().id;
        rig.report(activation, Report::Call(query()));
        rig.report(activation, report);
        let error = rig.error(run).unwrap();
        assert!(error.code == code && error.message.contains(issued), "{error:?}");
        let recorded = r#"at call 1: the journal has sleep({"duration":1})"#;
        assert_eq!(error.message.contains(recorded), code == "replay_mismatch");
    }
}

#[test]
fn a_lost_activation_is_replaced_when_there_is_mail_and_its_frames_change_nothing() {
    let (mut rig, run, stale) = Rig::after([query()]);
    rig.report(stale, Report::Lost);
    assert_eq!(rig.orders, []);
    rig.reply(run, 0, done(json!(1)));
    let second = rig.activation().id;

    let before = rig.changes.len();
    rig.turn(stale, [query(), mutation()]);
    rig.finish(stale);
    assert_eq!(rig.changes.len(), before);
    rig.report(second, Report::Lost);
    assert_eq!(rig.delivered(), outcomes([(0, "1")]));
}

#[test]
fn timers_fire_in_order_of_their_time_and_a_cleared_one_never_does() {
    let timer = call("setTimeout", json!({"ms": 5}));
    let (mut rig, run, activation) = Rig::after([sleep(20), sleep(10), timer, query()]);
    [2, 3, 9].into_iter().for_each(|position| rig.report(activation, Report::Clear(position)));
    rig.report(activation, Report::Idle);
    rig.pass(9);
    assert_eq!(rig.delivered(), []);
    rig.pass(11);
    rig.reply(run, 3, done(json!(1)));
    assert_eq!(rig.delivered(), outcomes([(1, "null"), (0, "null"), (3, "1")]));
}

#[test]
fn a_sleep_must_end_before_the_deadline_and_a_timer_need_not() {
    let (mut rig, run, _) =
        Rig::after([sleep(599_999), sleep(600_000), call("setTimeout", json!({"ms": 1e9}))]);
    assert_eq!(rig.delivered(), outcomes([(1, "invalid_arguments")]));
    assert_eq!(rig.state(run), Running);
}

#[test]
fn a_long_wait_costs_only_a_row_and_wakes_on_time() {
    let (mut rig, run, activation) = Rig::after([sleep(5_101)]);
    assert_eq!((rig.state(run), &rig.orders[..]), (Waiting, &[Order::Release(activation)][..]));
    let (mut unbroken, _, _) = Rig::after([sleep(5_101)]);
    unbroken.pass(5_101);
    // Its journal left memory with its activation, so it is read before the timer can fire.
    assert_eq!(unbroken.read_at_entry, [3]);

    for _ in 0..2 {
        rig.restart();
        rig.pass(2_550);
    }
    assert_eq!((rig.read_at_entry.len(), rig.orders.len()), (0, 0));
    rig.pass(1);
    assert_eq!(
        (rig.delivered(), rig.read_at_entry.len(), rig.state(run)),
        (outcomes([(0, "null")]), 1, Running)
    );
}

#[test]
fn a_short_wait_keeps_its_activation_until_it_has_lingered_long_enough() {
    let (mut rig, run, activation) = Rig::after([sleep(5_200), sleep(5_200)]);
    assert_eq!((rig.state(run), rig.orders.len()), (Waiting, 0));
    rig.pass(1_000);
    // The wall clock goes back, so the timers are late.
    rig.now.wall -= 500;
    rig.pass(4_199);
    assert_eq!(rig.orders, []);
    rig.pass(1);
    assert_eq!(rig.orders, [Order::Release(activation)]);
}

#[test]
fn only_so_many_waiting_runs_keep_an_activation() {
    let mut rig = Rig::with(json!({"concurrency": 1024, "limits": {"runs_per_minute": 1024}}));
    rig.deploy(json!({"id": "g"}));
    for flow in [1; 1024].into_iter().chain([2]) {
        let admission = Admission { flow, ..rig.admission() };
        rig.input(|core, now| core.admit(now, admission)).unwrap();
        let activation = rig.activation().id;
        rig.turn(activation, [sleep(1_000)]);
    }
    assert!(matches!(rig.orders[..], [Order::Release(ActivationId { run: 1, .. })]));
}

#[test]
fn a_run_may_make_its_limit_of_calls_and_no_more() {
    let mut rig = Rig::with(json!({"limits": {"calls_per_run": 2}}));
    let run = rig.admit();
    let activation = rig.activation().id;
    rig.turn(activation, [query(), query()]);
    assert_eq!(rig.state(run), Running);
    rig.turn(activation, [mutation()]);
    assert_eq!((rig.code(run).as_str(), rig.sent()), ("budget_exhausted", vec![0, 1]));
}

#[test]
fn a_journal_holds_so_many_log_lines_and_so_many_bytes() {
    let note = |bytes| Report::Note(NoteKind::Info, "x".repeat(bytes));
    let (mut rig, run, activation) = Rig::running();
    (0..20_000).for_each(|_| rig.report(activation, note(0)));
    assert_eq!(rig.state(run), Running);
    rig.report(activation, note(0));
    assert_eq!(rig.code(run), "budget_exhausted");

    for one_more in [note(0), Report::Call(sleep(1))] {
        let (mut rig, run, activation) = Rig::after([query(), query()]);
        rig.reply(run, 0, done(json!(1234)));
        rig.reply(run, 1, basal_core::reply::Reply::Done(Err(broken())));
        let so_far = 2 * ("net.fetch".len() + query().args.text().len()) + "1234broken".len();
        rig.report(activation, note((256 << 20) - so_far));
        rig.changes.pop();
        rig.report(
            activation,
            if let Report::Call(_) = one_more { one_more.clone() } else { note(1) },
        );
        assert_eq!(rig.state(run), Running);
        rig.report(activation, one_more);
        assert_eq!(rig.code(run), "budget_exhausted");
    }
}

#[test]
fn a_turn_that_was_owed_when_the_run_halted_is_taken_once_it_goes_on() {
    for owes_turn in [true, false] {
        let (mut rig, run, activation) = Rig::running();
        rig.report(activation, Report::Call(mutation()));
        if !owes_turn {
            rig.report(activation, Report::Idle);
        }
        rig.reply(run, 0, basal_core::reply::Reply::Unanswered(broken()));
        rig.reconcile(first(run, 0), Verdict::NotApplied).unwrap();
        assert_eq!(matches!(rig.orders.last(), Some(Order::Activate(_))), owes_turn);
    }
}
