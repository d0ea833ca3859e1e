//! The verbs that steer a flow once it is installed.

use serde_json::json;

use crate::support::{Place, Server, eventually, text};

#[test]
fn a_disabled_flow_starts_nothing_and_an_uninstalled_one_leaves_nothing() {
    let place = Place::new();
    let fields = json!({"trigger": {"events": [{"module": "m", "name": "n", "version": 1}]}});
    place.approved("f", fields.clone(), "await kv.set('a/b', [trigger]);");
    assert_eq!(place.call(&["disable", "f", "--reason", "why"]).ok()["changed"], true);
    assert_eq!(place.call(&["list"]).ok()["flows"][0]["disabled"]["reason"], "why");
    assert!(place.text(&["list"]).stdout.contains("\nf is disabled: why"));
    place.call(&["trigger", "f"]).fails(1, "flow_disabled");
    assert_eq!(place.call(&["emit", "m", "n", "--key", "k"]).ok()["runs"], json!([]));

    place.call(&["enable", "f"]).ok();
    let run = place.call(&["trigger", "f", "--trigger", "1", "--wait"]).ok();
    assert_eq!(place.call(&["kv", "list", "f", "a/"]).ok(), json!(["a/b"]));
    assert_eq!([(); 2].map(|()| place.call(&["kv", "delete", "f", "a/b"]).ok()), [true, false]);
    assert_ne!(place.call(&["rerun", text(&run["run_id"]), "--yes"]).ok()["run_id"], run["run_id"]);
    assert_eq!(place.call(&["kv", "get", "f", "a/b"]).ok(), json!([1]));

    assert!(place.text(&["cancel", text(&run["run_id"])]).stdout.contains("had already ended"));

    place.call(&["revoke", "f"]).ok();
    assert!(place.text(&["enable", "f"]).stderr.contains("starts no run until"));
    place.call(&["uninstall", "f"]).ok();
    assert_eq!(
        (place.call(&["list"]).ok()["flows"].clone(), place.show(&run)["flow_id"].clone()),
        (json!([]), json!("f"))
    );
    place.approved("f", fields, "return 'other bytes under the same number';");
    assert_eq!(place.call(&["kv", "list", "f"]).ok(), json!([]));
}

#[test]
fn a_cancelled_or_revoked_run_settles_its_post_and_sends_no_other() {
    for (verb, code) in [("cancel", "cancelled"), ("revoke", "revoked")] {
        let (place, server) = (Place::new(), Server::start());
        place.approved(
            "f",
            server.grant(json!({})),
            &server.script("await post('/1'); await post('/2');"),
        );
        let _daemon = place.serve();
        let run = place.call(&["trigger", "f"]).ok();
        let in_flight = server.expect("/1");
        place.call(&[verb, if verb == "cancel" { text(&run["run_id"]) } else { "f" }]).ok();
        place.call(&["uninstall", "f"]).fails(1, "unsettled");
        in_flight.answer("");
        let run = place.await_state("cancelled");
        assert_eq!(json!([run["error"]["code"], run["calls"][0]["state"]]), json!([code, "ok"]));
        assert!(server.settled().is_empty());
    }
}

#[test]
fn an_agent_that_waits_on_its_inbox_is_woken_and_a_looping_flow_starves_nobody() {
    let place = Place::new();
    place.approved("spin", json!({"limits": {"cpu": "10m"}}), "for (;;);");
    let sinks = json!({"sinks": [{"agent": "me", "digest_max": "wake"}]});
    place.approved("tell", sinks, "await sink.digest('me', { title: 'up', body: '' });");
    let _daemon = place.serve();
    let waiting = place.start(&["inbox", "me", "--wait", "--ack"]);
    let spinning = place.call(&["trigger", "spin"]).ok();
    place.call(&["trigger", "tell"]).ok();
    assert_eq!(waiting.answer().ok()[0]["item"]["title"], "up");
    assert_eq!(place.call(&["cancel", text(&spinning["run_id"])]).ok()["state"], "cancelled");
}

#[test]
fn retention_removes_what_has_ended_and_keeps_its_key_and_what_has_not() {
    let place = Place::new();
    place.configure("retention = \"1s\"");
    place.approved("f", json!({"concurrency": 2}), "if (trigger) await sleep('5m');");
    let daemon = place.serve();
    let trigger =
        |waits: &str, key| place.call(&["trigger", "f", "--trigger", waits, "--key", key]);
    let kept = [trigger("true", "a").ok(), trigger("false", "b").ok(), trigger("false", "c").ok()];
    let runs = eventually("the sweep", || Some(daemon.runs("f")).filter(|runs| runs.len() == 2));
    assert_eq!([&runs[1]["run_id"], &runs[0]["run_id"]], [&kept[0]["run_id"], &kept[2]["run_id"]]);
    trigger("false", "b").fails(1, "pruned");
    drop(daemon);
    assert_eq!(place.call(&["verify"]).ok()["runs"], 2);
}

#[test]
fn a_request_that_is_repeated_after_its_run_was_pruned_is_told_so() {
    let place = Place::new();
    place.configure("retention = \"1s\"");
    place.approved("f", json!({}), "return 1;");
    let daemon = place.serve();
    let trigger = |wait: bool| {
        let token = format!("authorization: Bearer {}", daemon.token);
        let params = json!({"flow_id": "f", "wait": wait}).to_string();
        daemon.post("/v1/ops/flow.trigger", &[&token, &format!("idempotency-key: {wait}")], &params)
    };
    trigger(false).ok();
    trigger(true).ok();
    // The newest run is never pruned.
    daemon.op("flow.trigger", json!({"flow_id": "f"}));
    eventually("the sweep", || (daemon.runs("f").len() == 1).then_some(()));
    trigger(false).fails(409, "pruned");
    trigger(true).fails(409, "pruned");
}

#[test]
fn a_script_knows_its_owner() {
    let place = Place::new();
    let manifest = json!({"id": "f", "version": 1, "purpose": "p", "trigger": {"manual": {}}});
    let install =
        json!({"script": "return self;", "manifest": manifest.to_string(), "author": "ann"});
    let card = place.call(&["op", "flow.install", &install.to_string()]).ok();
    place.call(&["answer", text(&card["card_id"]), "approve"]).ok();
    assert_eq!(place.call(&["trigger", "f", "--wait"]).ok()["result"], json!({"agent_id": "ann"}));
}

#[test]
fn a_rerun_that_would_repeat_effects_needs_a_yes() {
    let (place, server) = (Place::new(), Server::start());
    place.flow("test", server.grant(json!({})), &server.script("await post('/');"));
    let running = place.start(&["run", "test", "--yes"]);
    server.next().answer("");
    let run = running.answer().ok();

    place.call(&["rerun", text(&run["run_id"])]).fails(3, "needs_confirmation");

    assert!(server.settled().is_empty());
    assert_eq!(place.call(&["runs"]).ok().as_array().unwrap().len(), 1);
}

#[test]
fn queued_runs_take_the_version_that_is_approved_meanwhile_and_the_old_one_cannot_be_installed() {
    let place = Place::new();
    let asking = "await ask({ title: 'Go?', options: ['go'] }); return 1;";
    place.approved("test", json!({"ask": true}), asking);
    let daemon = place.serve();
    (0..6).for_each(|_| drop(daemon.op("flow.trigger", json!({"flow_id": "test"}))));
    let card = eventually("the question", || place.call(&["cards"]).ok().get(0).cloned());
    place.approved("test", json!({"version": 2}), "return 2;");
    drop(daemon);

    let daemon = place.serve();
    place.call(&["answer", text(&card["card_id"]), "go"]).ok();

    assert_eq!(daemon.results("test"), [1, 2, 2, 2, 2, 2]);
    assert_eq!(daemon.runs("test")[0]["version"], 2);
    place.flow("test", json!({"ask": true}), asking);
    place.call(&["install", "test"]).fails(1, "version_conflict");
}
