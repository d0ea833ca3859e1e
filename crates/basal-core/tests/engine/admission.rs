//! One run for a trigger, started in order as slots come free.

use basal_core::RunState::*;
use basal_core::reply::Reply;
use basal_core::*;
use serde_json::json;

use crate::rig::*;

#[test]
fn a_key_is_recorded_with_its_run_and_admits_no_other() {
    let mut rig = Rig::with(json!({}));
    let admission = Admission { key: Some("k".into()), ..rig.admission() };
    let run = rig.input(|core, now| core.admit(now, admission)).unwrap();
    assert!(rig.changes.contains(&Change::KeyUsed {
        flow: 1,
        key: "k".into(),
        run,
        at: START.wall
    }));

    let before = rig.changes.len();
    let again = Admission { key: Some("k".into()), known: Some(run), ..rig.admission() };
    assert_eq!(rig.input(|core, now| core.admit(now, again)), Ok(run));
    assert_eq!(rig.changes.len(), before);
}

#[test]
fn a_flow_that_is_not_approved_admits_nothing() {
    let mut rig = Rig::empty();
    rig.install(rig.submission(json!({}), "")).unwrap();
    let admission = rig.admission();
    assert_eq!(rig.input(|core, now| core.admit(now, admission)).unwrap_err().code, "not_approved");
}

#[test]
fn runs_take_the_slots_in_trigger_order_also_after_a_restart() {
    let mut rig = Rig::with(json!({"concurrency": 2}));
    let runs = [(); 4].map(|()| rig.admit());
    assert_eq!(runs.map(|run| rig.state(run)), [Running, Running, Queued, Queued]);
    assert_eq!(rig.read_at_entry.len(), 0);

    rig.restart();
    let Order::Activate(second) = rig.orders[1].clone() else { panic!() };
    rig.finish(second.id);
    assert!(rig.effects.contains(&Effect::Ended(runs[1].number)));
    assert_eq!(runs.map(|run| rig.state(run)), [Running, Succeeded, Running, Queued]);
    assert_eq!(rig.core.flow("f").unwrap().runs().collect::<Vec<_>>(), [1, 3, 4]);
}

#[test]
fn ids_and_seeds_differ_between_runs_and_between_openings_of_a_store() {
    let mut rig = Rig::with(json!({"concurrency": 3}));
    let (one, seed_one) = (rig.admit(), rig.activation().seed);
    let (two, seed_two) = (rig.admit(), rig.activation().seed);
    rig.restart();
    let three = rig.admit();
    assert_ne!(seed_one, seed_two);
    assert_eq!([one.number, two.number, three.number], [1, 2, 3]);
    assert!(one.tag == two.tag && two.tag != three.tag);
    assert_eq!((three.to_string().parse(), rig.core.run_id(3)), (Ok(three), Some(three)));
}

#[test]
fn a_flow_that_nobody_asked_for_starts_nothing_until_it_is_woken() {
    let (mut rig, started, _) = Rig::after([query()]);
    rig.restart_with(Awake::default(), []);
    let queued = rig.admit();
    rig.pass(3_600_000);
    assert_eq!(
        (rig.orders.len(), rig.sent(), rig.core.next_alarm()),
        (0, vec![], Alarm::default())
    );

    rig.input(|core, now| core.wake(now, 1));
    assert_eq!(rig.core.awake().flows, [1].into());
    assert_eq!(rig.core.flow_by_number(1).unwrap().row.id, "f");
    assert_eq!((rig.activation().id.run, rig.sent()), (started.number, vec![0]));
    assert_eq!([rig.state(started), rig.state(queued)], [Running, Queued]);
}

#[test]
fn a_drain_records_replies_and_begins_nothing() {
    let (mut rig, run, activation) = Rig::after([mutation(), sleep(10)]);
    let queued = rig.admit();
    rig.sent();
    rig.input(Core::drain);
    rig.pass(20);
    rig.reply(run, 0, done(json!(1)));
    assert_eq!(rig.orders, [Order::Release(activation)]);
    assert_eq!((rig.sent(), rig.state(queued)), (vec![], Queued));

    rig.restart();
    assert_eq!(rig.delivered(), outcomes([(0, "1"), (1, "null")]));
}

#[test]
fn a_run_is_at_rest_when_it_has_ended_or_only_the_operator_can_move_it() {
    let (mut rig, run, _) = Rig::after([mutation(), mutation()]);
    let behind = rig.admit();
    let at_rest = |rig: &Rig| [run, behind].map(|run| rig.core.is_at_rest(run.number));
    rig.reply(run, 0, Reply::Unanswered(broken()));
    assert_eq!((at_rest(&rig), rig.effects.contains(&Effect::Halted)), ([false, false], false));
    rig.reply(run, 1, done(json!(1)));
    assert_eq!((at_rest(&rig), rig.effects.contains(&Effect::Halted)), ([true, true], true));

    rig.orders.clear();
    rig.reconcile(first(run, 0), Verdict::Fail).unwrap();
    assert_eq!(at_rest(&rig), [false, false]);
    let activation = rig.activation().id;
    rig.turn(activation, [mutation(), mutation()]);
    rig.input(Core::drain);
    rig.restart_with(Awake::default(), []);
    assert_eq!(at_rest(&rig), [false, false]);
}

#[test]
fn the_deadline_leaves_out_the_queue_the_operator_and_downtime() {
    let mut rig = Rig::with(json!({"deadline": "10s"}));
    let (ahead, run) = (rig.admit(), rig.admit());
    rig.orders.clear();
    rig.pass(10_000);
    assert_eq!(rig.code(ahead), "deadline");
    assert!(rig.error(ahead).unwrap().message.contains("10s"));

    let Some(Order::Activate(activation)) = rig.orders.pop() else { panic!() };
    rig.turn(activation.id, [mutation()]);
    rig.pass(4_000);
    rig.reply(run, 0, Reply::Unanswered(broken()));
    rig.pass(100_000);
    rig.reconcile(first(run, 0), Verdict::Fail).unwrap();
    rig.now.wall += 100_000;
    rig.restart();
    rig.pass(5_999);
    assert_eq!(rig.state(run), Running);
    rig.pass(1);
    assert_eq!((rig.code(run).as_str(), rig.core.next_alarm()), ("deadline", Alarm::default()));
}
