//! A store opens, whole, in every later release. `tests/stores/` has one from each release, made by
//! [`fill`], and none is ever changed or removed.
//!
//! `SAVE_STORE=FILE cargo test --test cli stored` writes this build's.

use std::fs;

use serde_json::{Value, json};

use crate::daemon::Daemon;
use crate::modules::{self, granting};
use crate::support::{Place, eventually, text};

/// A run in each state, by its flow.
const STATES: [(&str, &str); 9] = [
    ("done", "succeeded"),
    ("thrown", "failed"),
    ("stopped", "cancelled"),
    ("doubtful", "needs_reconcile"),
    ("asker", "waiting"),
    ("asker", "queued"),
    ("listener", "waiting"),
    ("codemode:coder", "needs_approval"),
    ("reader", "running"),
];

fn place() -> Place {
    let place = modules::place();
    place.configure("mcp_config = '../mcp.json'\nretention = '36500d'");
    place
}

/// Oldest first.
fn runs(daemon: &Daemon) -> Vec<Value> {
    daemon.op("run.list", json!({})).as_array().unwrap().iter().rev().cloned().collect()
}

fn await_states(daemon: &Daemon, expected: &[(&str, &str)]) {
    eventually("the runs' states", || {
        let runs = runs(daemon);
        let states = runs.iter().map(|run| (text(&run["flow_id"]), text(&run["state"])));
        states.eq(expected.iter().copied()).then_some(())
    });
}

/// Gives the bytes of a store with [`STATES`], `kv`, an inbox, a schedule and cards.
fn fill() -> Vec<u8> {
    let place = place();
    let long = |mut fields: Value| {
        fields["deadline"] = "1d".into();
        fields
    };
    let sink = json!({"sinks": [{"agent": "me", "digest_max": "wake"}]});
    let keep = "await kv.set('n', 1n << 60n); await sink.digest('me', {title: 'Kept', body: 'é'}); return 1;";
    place.approved("done", sink, keep);
    place.approved("thrown", json!({}), "throw new Error('No');");
    place.approved("stopped", json!({}), "await sleep('9m');");
    place.approved("doubtful", granting(&["m/pay"]), "return ops.call('m', 'pay', {sum: 5});");
    let ask = "const n = random(); await kv.set('n', n);
               return [await ask({title: 'Go?', options: ['go']}), n === await kv.get('n')];";
    place.approved("asker", long(json!({"ask": true})), ask);
    let waits = json!({"waits": [{"module": "ci", "name": "green"}]});
    place.approved(
        "listener",
        long(waits),
        "return (await waitForEvent({module: 'ci', name: 'green'})).body;",
    );
    place.approved(
        "reader",
        granting(&["m/look"]),
        "await sleep(1); return ops.call('m', 'look', {for: 'pay'});",
    );
    let leap_day =
        json!({"schedule": {"cron": "0 9 29 2 *", "tz": "Europe/Zurich", "missed": "skip"}});
    place.approved("rare", json!({ "trigger": leap_day }), "return 1;");
    place.flow("unread", json!({}), "return 1;");
    place.call(&["install", "unread"]);

    let start = |daemon: &Daemon, id| {
        daemon.op("flow.trigger", json!({"flow_id": id, "key": runs(daemon).len().to_string()}))
    };
    let daemon = place.serve();
    let first = ["done", "thrown", "stopped", "doubtful"].map(|id| start(&daemon, id));
    daemon.op("run.cancel", json!({"run_id": first[2]["run_id"]}));
    let sent = |count| {
        (fs::read_to_string(place.path("calls")).unwrap().lines().count() == count).then_some(())
    };
    eventually("the payment", || sent(1));
    await_states(&daemon, &[&STATES[..3], &[("doubtful", "running")]].concat());
    drop(daemon);

    let daemon = place.serve();
    for id in ["asker", "asker", "listener"] {
        start(&daemon, id);
    }
    let program = json!({"code": "return tools.m.look({});"});
    daemon.op_as(&place.token("--agent", "coder"), "codemode.run", program).ok();
    // The module answers no call that has the word "pay".
    start(&daemon, "reader");
    eventually("the look", || sent(2));
    await_states(&daemon, &STATES);
    place.call(&["backup", "copy.db"]).ok();
    fs::read(place.path("copy.db")).unwrap()
}

fn finish(store: &[u8]) {
    let place = place();
    fs::write(place.path("home/store.db"), store).unwrap();
    place.write(
        "server.sh",
        &fs::read_to_string(place.path("server.sh"))
            .unwrap()
            .replace("continue ;; *'\"die", ": ;; *'\"die"),
    );
    for answer in ["answer1", "answer2"] {
        place.write(answer, r#"{"content":[{"type":"text","text":"seen"}]}"#);
    }
    assert_eq!(place.call(&["verify"]).ok()["runs"], STATES.len());
    let stored = place.call(&["runs"]).ok();
    let stored = stored
        .as_array()
        .unwrap()
        .iter()
        .rev()
        .map(|it| (text(&it["flow_id"]), text(&it["state"])));
    assert_eq!(stored.collect::<Vec<_>>(), STATES);
    assert_eq!(place.call(&["kv", "get", "done", "n"]).ok(), 1_u64 << 60);
    assert_eq!(place.call(&["inbox", "me"]).ok()[0]["item"], json!({"title": "Kept", "body": "é"}));
    assert!(text(&place.call(&["next", "rare"]).ok()[0]).ends_with("-02-29T08:00:00Z"));

    // From format 2 on, a store knows that this is not its own file. The number is at this offset.
    if store[63] > 1 {
        place.call(&["moved"]).ok();
    }
    let daemon = place.serve();
    let again = daemon.op("flow.trigger", json!({"flow_id": "done", "key": "0"}));
    assert_eq!(again["run_id"], runs(&daemon)[0]["run_id"]);
    daemon.op("event.emit", json!({"module": "ci", "name": "green", "key": "k", "body": 7}));
    let ended = eventually("every run to end", || {
        for card in daemon.op("card.list", json!({})).as_array().unwrap() {
            let mut answer = json!({"card_id": card["card_id"], "option": card["options"][0]});
            if card["kind"] == "reconcile" {
                answer["result"] = Value::Null;
            }
            daemon.op("card.answer", answer);
        }
        Some(runs(&daemon)).filter(|runs| runs.iter().all(|run| run["ended_at"].is_i64()))
    });
    let ends: Vec<_> =
        ended.iter().map(|run| json!([run["result"], run["error"]["code"]])).collect();
    let (went, seen) = (json!([["go", true], null]), json!(["seen", null]));
    let expected = json!([
        [1, null],
        [null, "script_error"],
        [null, "cancelled"],
        [null, null],
        went,
        went,
        [7, null],
        seen,
        seen
    ]);
    assert_eq!(json!(ends), expected);
    assert!(!fs::read_to_string(place.path("calls")).unwrap().contains("\"sum\""), "it paid again");
    assert_eq!(daemon.op("flow.trigger", json!({"flow_id": "unread", "wait": true}))["result"], 1);
}

#[test]
fn a_store_of_this_build_has_a_run_in_every_state_and_each_is_finished() {
    let store = fill();
    std::env::var_os("SAVE_STORE").inspect(|path| fs::write(path, &store).unwrap());
    finish(&store);
}

#[test]
fn the_store_of_every_release_opens_and_its_runs_are_finished() {
    let stores = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores")).unwrap();
    let stores: Vec<_> = stores.map(|entry| fs::read(entry.unwrap().path()).unwrap()).collect();
    assert!(!stores.is_empty());
    stores.iter().for_each(|store| finish(store));
}
