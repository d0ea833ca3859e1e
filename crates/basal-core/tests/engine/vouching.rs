//! A relayed flow is activated only on its host's word, and its sinks go to that host.

use std::mem;

use basal_core::RunState::*;
use basal_core::calls::{Class, Origin, Request};
use basal_core::reply::Reply;
use basal_core::*;
use serde_json::json;

use crate::rig::*;

fn deploy(rig: &mut Rig, version: u32) {
    let mut submission = rig.submission(json!({"version": version, "concurrency": 2}), "");
    submission.grants.binding.relayed = true;
    let hash = submission.code.hash.clone();
    rig.install(submission).unwrap();
    rig.approve(&hash).unwrap();
}

/// With one run, and the question about it.
fn asking() -> (Rig, RunId, ActivationId) {
    let mut rig = Rig::empty();
    deploy(&mut rig, 1);
    let run = rig.admit();
    let asked = question(&mut rig);
    (rig, run, asked)
}

/// Takes the effects, which must have one question. Nothing may have been activated.
#[track_caller]
fn question(rig: &mut Rig) -> ActivationId {
    assert!(!mem::take(&mut rig.orders).iter().any(|it| matches!(it, Order::Activate(_))));
    let asked = |effect| if let Effect::Vouch(id, _) = effect { Some(id) } else { None };
    let questions: Vec<_> = mem::take(&mut rig.effects).into_iter().filter_map(asked).collect();
    assert_eq!(questions.len(), 1);
    questions[0]
}

fn answer(rig: &mut Rig, asked: ActivationId, is_approved: bool) {
    rig.input(|core, now| core.vouched(now, asked, is_approved));
}

fn is_approved(rig: &Rig) -> bool {
    rig.core.flow("f").unwrap().approved.is_some()
}

#[test]
fn each_activation_waits_for_a_yes_of_its_own() {
    let (mut rig, run, first) = asking();
    answer(&mut rig, first, true);
    let activation = rig.activation().id;
    rig.turn(activation, [sleep(60_000)]);
    rig.pass(60_000);

    let second = question(&mut rig);
    answer(&mut rig, second, true);
    let activation = rig.activation().id;
    rig.turn(activation, [sleep(60_000)]);
    rig.finish(activation);
    assert_eq!(rig.state(run), Succeeded);
}

#[test]
fn a_yes_to_an_earlier_question_activates_nothing() {
    let (mut rig, _, first) = asking();
    answer(&mut rig, first, true);
    let activation = rig.activation().id;
    answer(&mut rig, first, true);
    rig.turn(activation, [sleep(60_000)]);
    rig.pass(60_000);
    let second = question(&mut rig);

    answer(&mut rig, first, true);
    assert_eq!(rig.orders, []);
    answer(&mut rig, second, true);
    rig.activation();
}

#[test]
fn an_answer_from_before_the_store_reopened_counts_for_nothing() {
    let (mut rig, run, before) = asking();
    rig.restart();
    let after = question(&mut rig);

    answer(&mut rig, before, true);
    assert_eq!(rig.orders, []);
    // Had its admission been lost, its number might now be that of another flow's run.
    answer(&mut rig, before, false);
    assert_eq!((rig.state(run), is_approved(&rig)), (Running, true));
    answer(&mut rig, after, true);
    rig.activation();
}

#[test]
fn a_silent_host_is_asked_again_every_two_seconds() {
    let (mut rig, _, asked) = asking();
    for _ in 0..3 {
        rig.pass(1_999);
        assert_eq!(rig.effects, []);
        rig.pass(1);
        assert_eq!(question(&mut rig), asked);
        assert_eq!(rig.core.next_alarm().uptime, Some(rig.now.uptime + 2_000));
    }
    answer(&mut rig, asked, true);
    rig.activation();
}

#[test]
fn a_question_that_is_over_leaves_no_alarm() {
    let endings: [fn(&mut Rig, RunId, ActivationId); 4] = [
        |rig, _, asked| answer(rig, asked, true),
        |rig, _, asked| answer(rig, asked, false),
        |rig, run, _| rig.input(|core, now| core.cancel(now, run.number)),
        |rig, _, _| rig.input(|core, now| core.drain(now)),
    ];
    for (index, end) in endings.into_iter().enumerate() {
        let (mut rig, run, asked) = asking();
        end(&mut rig, run, asked);
        rig.pass(2_000);
        assert!(!rig.core.next_alarm().has_rung(rig.now), "ending {index}");
        assert!(!rig.effects.iter().any(|it| matches!(it, Effect::Vouch(..))), "ending {index}");
    }
}

#[test]
fn a_no_revokes_the_approved_version() {
    let (mut rig, run, asked) = asking();
    let other = rig.admit();
    answer(&mut rig, asked, false);
    assert_eq!([rig.code(run), rig.code(other)], ["revoked", "revoked"]);
    assert!(!is_approved(&rig) && rig.orders.is_empty());
}

#[test]
fn a_no_for_an_older_version_stops_only_its_run() {
    let (mut rig, run, asked) = asking();
    deploy(&mut rig, 2);
    let newer = rig.admit();
    answer(&mut rig, asked, false);
    assert_eq!((rig.code(run), rig.state(newer)), ("revoked".into(), Running));
    assert!(is_approved(&rig));
}

#[test]
fn every_try_of_a_sink_has_the_same_key_and_origin() {
    let (mut rig, run, asked) = asking();
    answer(&mut rig, asked, true);
    let activation = rig.activation().id;
    rig.pass(5);
    rig.turn(activation, [call("sink.status", json!({"agent": "me", "text": "up"}))]);
    let mut tries = rig.dispatched();
    rig.reply(run, 0, Reply::Unanswered(broken()));
    rig.pass(100);
    tries.extend(rig.dispatched());
    rig.pass(100);
    rig.restart();
    tries.extend(rig.dispatched());

    assert_eq!(tries.len(), 3);
    for (index, (_, dispatch)) in tries.iter().enumerate() {
        assert!(matches!(dispatch.request, Request::Sink(_)));
        assert_eq!((dispatch.class, &dispatch.key), (Class::Keyed, &run.key(0)));
        let expected = Origin {
            install: rig.core.flow("f").unwrap().approved.clone().unwrap(),
            run,
            position: 0,
            trigger: json(json!("trigger")),
            admitted_at: START.wall,
            issued_at: START.wall + 5,
        };
        assert_eq!(dispatch.in_doubt, index > 0);
        assert_eq!(dispatch.origin.as_deref(), Some(&expected));
    }
}
