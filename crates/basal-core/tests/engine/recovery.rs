//! What a restart does with the calls that were open.

use basal_core::RunState::*;
use basal_core::calls::Class;
use basal_core::journal::Record;
use basal_core::reply::Reply;
use basal_core::*;
use serde_json::json;

use crate::rig::*;

#[test]
fn queries_and_keyed_calls_are_sent_again_as_they_were() {
    let (mut rig, _, _) = Rig::after([query(), keyed(), write()]);
    let mut before = rig.dispatched();
    rig.restart();
    before.iter_mut().for_each(|(_, dispatch)| dispatch.in_doubt = true);
    assert_eq!(rig.dispatched(), before);
}

#[test]
fn a_mutation_in_flight_at_a_crash_goes_to_the_operator_once() {
    let (mut rig, run, _) = Rig::after([mutation()]);
    for effects in [&[Effect::News, Effect::Halted][..], &[Effect::Halted]] {
        rig.restart();
        assert_eq!((&rig.effects[..], rig.orders.len()), (effects, 0));
        assert_eq!((rig.state(run), rig.cards().len()), (NeedsReconcile, 1));
    }
}

#[test]
fn a_rejecting_grant_tells_the_script_instead() {
    let (mut rig, _, _) = Rig::after([rejecting()]);
    rig.restart();
    assert_eq!((rig.sent(), rig.delivered()), (vec![], outcomes([(0, "outcome_unknown")])));
}

#[test]
fn a_key_is_trusted_for_an_hour_from_the_first_try() {
    let (mut rig, run, _) = Rig::after([keyed(), query()]);
    rig.now.wall += 3_600_000;
    rig.restart();
    assert_eq!(rig.sent(), [0, 1]);
    rig.now.wall += 1;
    rig.restart();
    assert_eq!((rig.sent(), rig.state(run)), (vec![], NeedsReconcile));
    rig.reconcile(first(run, 0), Verdict::NotApplied).unwrap();
    assert_eq!(rig.sent(), [0, 1]);
    rig.restart();
    assert_eq!(rig.sent(), [0, 1]);
}

#[test]
fn a_keyed_call_is_in_doubt_after_a_restart() {
    let (mut rig, run, _) = Rig::after([keyed()]);
    rig.restart();
    for _ in 0..4 {
        rig.reply(run, 0, Reply::NeverSent(broken()));
        rig.pass(1_000);
    }
    assert_eq!(rig.state(run), NeedsReconcile);
}

#[test]
fn a_mutation_that_never_left_is_sent_after_a_restart() {
    let (mut rig, run, _) = Rig::after([mutation()]);
    rig.reply(run, 0, Reply::NeverSent(broken()));
    rig.restart();
    assert_eq!(refuse_every_try(&mut rig, run), outcomes([(0, "net_failed")]));
}

fn refuse_every_try(rig: &mut Rig, run: RunId) -> Vec<(Position, String)> {
    assert_eq!(rig.sent(), [0]);
    for _ in 0..4 {
        rig.reply(run, 0, Reply::NeverSent(broken()));
        rig.pass(1_000);
    }
    rig.delivered()
}

#[test]
fn what_the_process_remembers_across_a_failed_store_is_not_unknown() {
    let (mut rig, run, _) = Rig::after([mutation(), mutation(), mutation(), mutation(), keyed()]);
    let never_sent = Fate::Replied(Reply::NeverSent(broken()));
    let fates =
        [Fate::Unsent, Fate::Flying, Fate::Replied(done(json!(2))), never_sent.clone(), never_sent];
    let mut positions = 0..;
    rig.restart_with(serving(), fates.map(|fate| (first(run, positions.next().unwrap()), fate)));
    assert_eq!((rig.sent(), rig.delivered()), (vec![0], outcomes([(2, "2")])));
    rig.reply(run, 1, done(json!(1)));
    assert_eq!(rig.delivered(), outcomes([(1, "1")]));

    // Only the mutations are known never to have left: the keyed call may have had an earlier try.
    let held = |position| Record::Moved { position, phase: journal::Phase::Held };
    assert_eq!(
        [0, 3, 4].map(|position| rig.records(run).contains(&held(position))),
        [true, true, false]
    );
    rig.pass(100);
    assert_eq!((rig.sent(), rig.cards()), (vec![3, 4], vec![]));
}

#[test]
fn a_call_that_this_build_would_not_make_is_closed_and_never_sent() {
    let denied = call("net.fetch", json!({"url": "https://other.example/"}));
    for (held, recorded, now_reads, unknown) in [
        (false, query(), &denied, false),
        (true, mutation(), &denied, false),
        (false, keyed(), &denied, true),
        (false, keyed(), &mutation(), true),
        (false, mutation(), &keyed(), true),
    ] {
        let (mut rig, run, _) = Rig::after([recorded]);
        if held {
            rig.reply(run, 0, Reply::NeverSent(broken()));
        }
        for change in &mut rig.changes {
            if let Change::Journaled { entry, .. } = change
                && let Record::Intent { call, class, .. } = &mut entry.record
            {
                assert_ne!(*class, Class::Local);
                *call = now_reads.clone();
            }
        }
        rig.restart();
        assert_eq!((rig.sent(), rig.state(run) == NeedsReconcile), (vec![], unknown));
        assert_eq!(rig.delivered(), if unknown { vec![] } else { outcomes([(0, "denied")]) });
    }
}
