//! What each response to a keyed write proves, and which key each try and each retry carries.

use basal_core::RunState::*;
use basal_core::reply::{HttpResponse, Reply};
use basal_core::*;
use serde_json::json;

use crate::calls::pauses;
use crate::rig::*;

fn charge(body: &str) -> journal::Call {
    let options = json!({"method": "POST", "body": body, "retry": 0});
    call("net.fetch", json!({"url": "https://keyed.example/", "options": options}))
}

fn keys(rig: &mut Rig) -> Vec<String> {
    rig.dispatched().into_iter().map(|(_, dispatch)| dispatch.key).collect()
}

#[test]
fn a_key_that_is_in_use_is_sent_again_until_its_first_try_has_finished() {
    for code in [409, 425] {
        let (mut rig, run, _) = Rig::after([charge("a")]);
        rig.restart();
        for wait in [100, 200, 400, 800, 1_600, 3_200, 5_000, 5_000] {
            assert_eq!(keys(&mut rig), [run.key(0)]);
            rig.reply(run, 0, status(code, &[]));
            rig.idle(wait - 1);
            assert_eq!(rig.sent(), [0; 0]);
            rig.idle(1);
        }
        rig.reply(run, 0, status(200, &[]));
        assert_eq!(rig.statuses(), [200]);
    }
}

#[test]
fn a_key_that_stays_in_use_for_its_whole_life_is_unknown() {
    let mut rig = Rig::with(json!({"deadline": "1d"}));
    let (run, began) = (rig.admit(), rig.now.uptime);
    let activation = rig.activation().id;
    rig.turn(activation, [keyed()]);
    rig.restart();
    pauses(&mut rig, run, &status(409, &[]));
    assert_eq!((rig.state(run), (rig.now.uptime - began) / 60_000), (NeedsReconcile, 60));
}

#[test]
fn a_conflict_is_the_scripts_if_no_earlier_try_can_be_the_cause() {
    let (mut rig, run, _) = Rig::after([keyed(), keyed(), keyed()]);
    rig.reply(run, 0, status(409, &[]));
    rig.reply(run, 1, status(429, &[]));
    rig.reply(run, 2, status(504, &[]));
    rig.idle(100);
    rig.reply(run, 1, status(409, &[]));
    rig.reply(run, 2, status(409, &[]));
    assert_eq!(rig.statuses(), [409, 409]);
    rig.idle(100);
    rig.reply(run, 2, status(409, &[("idempotent-replayed", "true")]));
    assert_eq!(rig.statuses(), [409]);
}

#[test]
fn in_doubt_only_the_receivers_last_word_reaches_the_script() {
    for (code, is_final) in
        [(200, true), (400, true), (402, true), (401, false), (429, false), (503, false)]
    {
        let (mut rig, run, _) = Rig::after([keyed()]);
        rig.restart();
        pauses(&mut rig, run, &status(code, &[]));
        assert_eq!(rig.state(run) != NeedsReconcile, is_final, "{code}");
    }
}

#[test]
fn a_write_that_was_answered_never_rejects_as_unsent() {
    let (mut rig, run, _) = Rig::after([keyed()]);
    rig.sent();
    rig.reply(run, 0, status(502, &[]));
    rig.idle(100);
    pauses(&mut rig, run, &Reply::NeverSent(broken()));
    assert_eq!(rig.statuses(), [502]);
}

#[test]
fn a_wait_that_the_receiver_asked_for_outlasts_a_restart() {
    let (mut rig, run, _) = Rig::after([keyed()]);
    rig.reply(run, 0, status(429, &[("retry-after", "9")]));
    rig.restart();
    rig.idle(8_999);
    assert_eq!(rig.sent(), [0; 0]);
    rig.idle(1);
    assert_eq!(rig.sent(), [0]);
}

#[test]
fn a_scripts_retry_takes_the_key_until_the_receiver_has_had_its_last_word() {
    let (mut rig, run, activation) = Rig::running();
    let mut sent = Vec::new();
    for (position, code) in (0..).zip([503, 429, 401, 200, 402, 200]) {
        rig.turn(activation, [charge("a")]);
        sent.extend(keys(&mut rig));
        rig.reply(run, position, status(code, &[]));
    }
    assert_eq!(sent, [0, 0, 0, 0, 4, 5].map(|position| run.key(position)));
}

#[test]
fn equal_requests_each_keep_their_own_key_across_a_restart_and_no_other_takes_it() {
    let (mut rig, run, activation) = Rig::after([charge("a"), charge("a")]);
    rig.reply(run, 1, status(500, &[]));
    rig.reply(run, 0, status(500, &[]));
    rig.turn(activation, [charge("b"), charge("a"), charge("a"), charge("a")]);
    rig.restart();
    assert_eq!(keys(&mut rig), [2, 0, 1, 5].map(|position| run.key(position)));
}

#[test]
fn a_script_may_choose_the_key_of_a_keyed_write_and_of_nothing_else() {
    let fetch = |host: &str, method: &str, key: &str| {
        let options = json!({"method": method, "idempotencyKey": key});
        call("net.fetch", json!({"url": format!("https://{host}.example/"), "options": options}))
    };
    let (mut rig, _, _) = Rig::after([
        fetch("plain", "POST", "k"),
        fetch("plain", "GET", "k"),
        fetch("keyed", "POST", "a\r\nb"),
        fetch("keyed", "POST", ""),
        fetch("keyed", "POST", "order-7"),
    ]);
    assert_eq!(rig.delivered(), outcomes([0, 1, 2, 3].map(|at| (at, "invalid_arguments"))));
    assert_eq!(keys(&mut rig), ["order-7"]);
}

#[test]
fn a_retry_takes_the_key_of_a_response_that_was_cut_short() {
    for (code, key) in [("net_failed", 0), ("not_utf8", 1)] {
        let (mut rig, run, activation) = Rig::after([charge("a")]);
        let body = Err(Failure::new(code, ""));
        let response = HttpResponse { status: 200, headers: Default::default(), body };
        rig.reply(run, 0, Reply::Http(response.into()));
        rig.turn(activation, [charge("a")]);
        assert_eq!(keys(&mut rig), [run.key(0), run.key(key)], "{code}");
    }
}

#[test]
fn a_retry_takes_the_key_of_a_call_that_lost_a_race_whether_or_not_that_has_ended() {
    let (mut rig, run, activation) = Rig::after([charge("a"), sleep(1)]);
    let retry = |rig: &mut Rig, lost| {
        rig.pass(1);
        rig.report(activation, Report::Retry(lost));
        rig.turn(activation, [charge("a"), sleep(1)]);
    };
    retry(&mut rig, 0);
    rig.reply(run, 2, status(409, &[]));
    assert_eq!(rig.delivered(), outcomes([(1, "null")]));
    rig.idle(100);
    rig.reply(run, 2, status(200, &[]));
    retry(&mut rig, 2);
    rig.reply(run, 4, status(200, &[]));
    // The first call no longer has the key to pass on.
    rig.reply(run, 0, status(503, &[]));
    rig.turn(activation, [charge("a")]);
    assert_eq!(keys(&mut rig), [0, 0, 0, 0, 6].map(|position| run.key(position)));
}
