//! Webhooks in, and notifications out.

use std::fs;

use serde_json::{Value, json};

use crate::daemon::send;
use crate::support::*;

fn on_event(module: &str, filter: Value) -> Value {
    json!({"trigger": {"events": [{"module": module, "name": "push", "version": 1, "match": filter}]}})
}

fn sign(secret: &str, body: &str) -> String {
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, secret.as_bytes());
    let tag = ring::hmac::sign(&key, body.as_bytes());
    let hex: String = tag.as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    format!("x-hub-signature-256: sha256={hex}")
}

#[test]
fn a_signed_delivery_starts_one_run_and_a_forged_one_none() {
    let place = Place::new();
    place.configure(
        "[hooks.github]\nverify = 'hmac-sha256'\nsecret = 'hook'\nname_header = 'X-GitHub-Event'\n\
         key_header = 'x-github-delivery'\nlabels = { run = '/run/id', gone = '/none' }",
    );
    place.approved("test", on_event("github", json!({"run": "7"})), "return trigger.event;");
    let daemon = place.serve();
    let deliver = |signature: &str, key: &str, body: &str| {
        let headers = [signature, "x-github-event: push", &format!("x-github-delivery: {key}")];
        daemon.post("/v1/hooks/github", &headers, body)
    };
    let body = r#"{"run": {"id": 7}}"#;
    deliver(&sign("", body), "a", body).fails(401, "unauthorized");

    // The example in GitHub's own manual, which is signed rightly but is not JSON.
    let secret = "It's a Secret to Everybody";
    place.set_secret("hook", "bearer", secret).ok();
    let known = "x-hub-signature-256: \
                 sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";
    deliver(known, "a", "Hello, World!").fails(400, "invalid_arguments");

    let (right, operator) = (sign(secret, body), format!("authorization: Bearer {}", daemon.token));
    for forged in [&sign("other", body), &sign(secret, "{}"), &right[..40], &right[..28], &operator]
    {
        deliver(forged, "a", body).fails(401, "unauthorized");
    }
    daemon.post("/v1/hooks/other", &[&right], body).fails(401, "unauthorized");
    deliver(&right, "", body).fails(400, "invalid_arguments");
    assert!(daemon.runs("test").is_empty());

    assert_eq!(deliver(&right, "a", body).ok()["duplicate"], false);
    assert_eq!(deliver(&right, "a", body).ok()["duplicate"], true);
    let form = "payload=%7B%22run%22%3A+%7B%22id%22%3A7%7D%7D";
    deliver(&sign(secret, form), "b", form).ok();
    drop(daemon);
    let event = |key| {
        json!({
            "module": "github", "name": "push", "version": 1, "event_key": key,
            "headers": {"run": "7"}, "body": {"run": {"id": 7}},
        })
    };
    assert_eq!(place.serve().results("test"), [event("a"), event("b")]);
}

#[test]
fn a_listener_for_hooks_serves_nothing_else() {
    let place = Place::new();
    place.configure(
        "[hooks.ci]\nverify = 'token'\nsecret = 'hook'\nname_header = 'event'\nkey_header = 'id'\n\
         listen = '127.0.0.1:0'",
    );
    place.set_secret("hook", "bearer", "sesame").ok();
    place.approved("test", on_event("ci", json!({})), "return trigger.event.event_key;");
    let daemon = place.serve();
    let address = text(&daemon.ready["hooks"]["ci"]).split('/').nth(2).unwrap();
    let post = |path: &str, token: &str| {
        let headers = [&format!("authorization: Bearer {token}"), "event: push", "id: 1"];
        send(address, &format!("POST {path}"), &headers, "{}").unwrap()
    };
    post("/v1/ops/flow.list", &daemon.token).fails(404, "not_found");
    for wrong in ["sesam", "sesame!", "", &daemon.token] {
        post("/v1/hooks/ci", wrong).fails(401, "unauthorized");
    }
    post("/v1/hooks/ci", "sesame").ok();
    assert_eq!(daemon.results("test"), ["1"]);
}

#[test]
fn a_notification_is_repeated_until_it_is_taken_and_holds_up_no_other_channel() {
    let (place, stuck, flaky) = (Place::new(), Server::start(), Server::start());
    place.configure(&format!(
        "[[notify]]\nurl = '{}/stuck'\non = ['failed']\nformat = 'text'\n\
         [[notify]]\nurl = '{}/private-topic'\non = ['failed']\nsecret = 'pager'",
        stuck.origin, flaky.origin
    ));
    place.set_secret("pager", "bearer", "pager-token").ok();
    let run = place.run(json!({}), "throw new Error('broken \\x1b[2J');").exits(1).json;

    let daemon = place.serve();
    let held = stuck.expect("/stuck");
    assert!(held.body.contains("broken") && !held.body.contains('\x1b'), "{}", held.body);
    let source = format!("\nFlow test, see `ck-basal show {}`", text(&run["run_id"]));
    assert!(held.body.ends_with(&source), "{}", held.body);
    let first = flaky.next();
    assert_eq!(first.header("authorization"), Some("Bearer pager-token"));
    let note: Value = serde_json::from_str(&first.body).unwrap();
    assert_eq!((&note["kind"], &note["run_id"]), (&json!("failed"), &run["run_id"]));
    first.answer_with("500 No", "");
    flaky.next().answer("");

    // The next one comes only after the first is acknowledged.
    place.flow("other", json!({}), "throw new Error('too');");
    place.call(&["run", "other", "--yes"]).exits(1);
    let second = flaky.next();
    assert!(second.body.contains("other"), "{}", second.body);
    drop(daemon);
    let _daemon = place.serve();
    assert_eq!((stuck.next().body, flaky.next().body), (held.body, second.body));
    assert!(place.log().contains("answered 500") && !place.log().contains("private-topic"));
}

#[test]
fn a_failing_channel_shows_in_health_doctor_and_metrics_until_it_delivers() {
    let (place, server) = (Place::new(), Server::start());
    place.configure(&format!("[[notify]]\nurl = '{}/private-topic'", server.origin));
    place.run(json!({}), "throw new Error('broken');").exits(1);
    let daemon = place.serve();
    let failing = || daemon.op("flow.health", json!({}))["failing_channels"].clone();
    server.next().answer_with("500 No", "");
    let retry = server.next();

    let error = format!("{} answered 500", server.origin);
    assert_eq!(failing(), json!([{"channel": "notify 1", "failures_in_a_row": 1, "error": error}]));
    let line = format!("notify 1 is not delivering (1 failed in a row): {error}");
    assert!(place.text(&["health"]).stdout.contains(&line));
    assert!(place.text(&["doctor"]).exits(1).stdout.contains(&line));
    let bearer = format!("authorization: Bearer {}", daemon.token);
    let metrics = send(&daemon.address, "GET /metrics", &[&bearer], "").unwrap();
    assert!(metrics.body.contains("basal_failing_channels 1\n"));

    retry.answer("");
    eventually("the recovery", || (failing() == json!([])).then_some(()));
    place.call(&["doctor"]).ok();
}

#[test]
fn a_command_gets_no_key_of_a_model() {
    let place = Place::new();
    place.configure(
        "[agents.ops]\non_wake = ['sh', '-c', 'echo \"$BASAL_LOG,$MODEL_KEY\" > woken']\n\
         [[models]]\napi = 'openai'\nurl = 'http://127.0.0.1:1/v1'\nmodel = 'm'\niq = 1\nkey_env = 'MODEL_KEY'",
    );
    let _daemon = place.serve();
    let sinks = json!({"sinks": [{"agent": "ops", "digest_max": "wake"}]});
    place.run(sinks, "await sink.digest('ops', {title: 't', body: ''})").ok();
    let woken = || fs::read_to_string(place.path("woken")).ok().filter(|it| it.ends_with('\n'));
    assert_eq!(eventually("the wake", woken), "trace,\n");
}

#[test]
fn a_run_that_waits_for_an_answer_shows_its_question() {
    let place = Place::new();
    place.flow("test", json!({"ask": true}), "return ask({title: 'Ship it?', options: ['go']})");
    let mut running = place.start(&["run", "test", "--yes"]);
    let said = std::io::BufReader::new(running.child().stderr.take().unwrap());
    let mut lines = std::io::BufRead::lines(said).map(Result::unwrap);
    let card = eventually("the card", || {
        let card = place.call(&["cards"]).ok()[0].clone();
        (card["kind"] == "ask").then(|| card["card_id"].as_str().unwrap().to_owned())
    });
    assert!(lines.any(|line| line.contains(&card)));
    place.call(&["answer", &card, "go"]).ok();
    assert_eq!(running.answer().ok()["result"], "go");
}

#[test]
fn a_wake_item_reaches_its_agents_command_as_json() {
    let place = Place::new();
    place.configure(
        "[agents.ops]\non_wake = ['sh', '-c', 'test -e tried && cat >> woken; s=$?; touch tried; exit $s']",
    );
    let _daemon = place.serve();
    let sinks = ["ops", "dev"].map(|agent| json!({"agent": agent, "digest_max": "wake"}));
    let script = "await sink.digest('dev', {title: 'not yours', body: ''}); \
                  await sink.digest('ops', {title: 'quiet', body: ''}, 'silent'); \
                  await sink.digest('ops', {title: '$(touch ran)', body: 'a\\nb'});";
    place.run(json!({"sinks": sinks}), script).ok();
    let woken = eventually("the wake", || {
        fs::read_to_string(place.path("woken")).ok().filter(|text| text.ends_with('\n'))
    });
    let note: Value = serde_json::from_str(&woken).unwrap();
    assert_eq!(note["item"], json!({"title": "$(touch ran)", "body": "a\nb"}));
    assert!(!place.path("ran").exists());
}
