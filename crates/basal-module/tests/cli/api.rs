//! The HTTP API: who may do what, and what becomes of bad requests.

use std::io::Write;
use std::time::{Duration, Instant};

use basal_runtime::ops::TABLE;
use serde_json::{Value, json};

use crate::daemon::{Daemon, Response, begin, send};
use crate::support::*;

/// Written out, so that opening one more op to agents takes a change here too.
const FOR_AGENTS: &[&str] = &[
    "flow.install",
    "flow.dry_run",
    "flow.review",
    "flow.list",
    "flow.enable",
    "flow.disable",
    "flow.next",
    "run.show",
    "run.list",
    "codemode.run",
    "codemode.result",
    "codemode.ack",
    "codemode.cancel",
    "codemode.tools",
    "flow.templates",
    "flow.instantiate",
    "flow.instance.end",
    "flow.instance.live",
    "package.register",
    "package.get",
    "kv.list",
    "kv.get",
    "inbox.read",
    "inbox.status",
];

/// Installs a flow as the agent `ann`, approves it and runs it. Gives the run's id.
fn flow_of_ann(daemon: &Daemon, ann: &str) -> Value {
    let manifest = json!({
        "id": "hers", "version": 1, "purpose": "p", "trigger": {"manual": {}},
        "sinks": [{"agent": "ann", "digest_max": "silent"}], "status": ["ann"],
    });
    let script = "await kv.set('k', 'private'); await sink.status('ann', 'private'); \
                  await sink.digest('ann', {title: 'private', body: ''}); return 'private';";
    let flow = json!({"script": script, "manifest": manifest.to_string()});
    let installed = daemon.op_as(ann, "flow.install", flow).ok();
    daemon.op("flow.approve", json!({"flow_id": "hers", "code_hash": installed["code_hash"]}));
    let run = daemon.op("flow.trigger", json!({"flow_id": "hers", "wait": true}));
    assert_eq!(run["result"], "private", "{run}");
    run["run_id"].clone()
}

#[test]
fn each_kind_of_caller_gets_only_its_ops_and_sees_only_its_own() {
    let place = Place::new();
    let daemon = place.serve();
    let [ann, bob] = ["ann", "bob"].map(|name| place.token("--agent", name));
    let shop = place.token("--publisher", "shop");
    let run_id = flow_of_ann(&daemon, &ann);
    let state = || (daemon.op("flow.list", json!({}))["flows"].clone(), daemon.runs("hers"));
    let before = state();
    let shapes = [
        json!({}),
        json!({"flow_id": "hers"}),
        json!({"flow_ids": ["hers"]}),
        json!({"flow_id": "hers", "key": "k"}),
        json!({"run_id": run_id}),
        json!({"agent": "ann"}),
    ];
    let refusal = daemon.post("/v1/ops/flow.list", &[], "{}").body;
    let almost = format!("{}x", &daemon.token[..daemon.token.len() - 1]);
    for op in TABLE {
        let mut ann_saw = false;
        for params in &shapes {
            for token in ["", "basal_", &almost, &daemon.token[..40], "../operator.token"] {
                let answer = daemon.op_as(token, op.name, params.clone());
                assert_eq!((answer.status, &answer.body), (401, &refusal), "{}", op.name);
            }
            let answer = daemon.op_as(&shop, op.name, params.clone());
            assert_eq!(answer.status == 403, op.name != "event.emit", "{}", op.name);
            let answer = daemon.op_as(&bob, op.name, params.clone());
            if !FOR_AGENTS.contains(&op.name) {
                answer.fails(403, "not_permitted");
                continue;
            }
            let result = answer.json["result"].to_string();
            assert!(
                !result.contains("hers") && !result.contains("private"),
                "{}: {result}",
                op.name
            );
            if !op.name.ends_with("able") {
                ann_saw |= daemon.op_as(&ann, op.name, params.clone()).status == 200;
            }
        }
        // Without this, the shapes above might be refused for everyone and prove nothing.
        let looks = ["flow.list", "run.", "kv.", "inbox."].iter().any(|it| op.name.starts_with(it));
        assert!(ann_saw || !looks || !FOR_AGENTS.contains(&op.name), "{}", op.name);
        daemon
            .op_as(&daemon.token, op.name, json!({"unheard_of": 1}))
            .fails(400, "invalid_arguments");
    }
    assert_eq!(state(), before);

    for line in ["GET /", "GET /metrics", "PUT /v1/ops/flow.list", "POST /v1/ops/none"] {
        assert_eq!(send(&daemon.address, line, &[], "").unwrap().body, refusal, "{line}");
    }
    let event = |module| json!({"module": module, "name": "n", "key": "k"});
    daemon.op_as(&shop, "event.emit", event("shop")).ok();
    daemon.op_as(&shop, "event.emit", event("bank")).fails(403, "not_permitted");
}

#[test]
fn a_token_is_kept_as_a_hash_and_stops_when_it_is_deleted() {
    let place = Place::new();
    let daemon = place.serve();
    let token = place.token("--agent", "ann");
    daemon.op_as(&token, "flow.list", json!({})).ok();
    let file = place.path("home/tokens").read_dir().unwrap().next().unwrap().unwrap().path();
    let kept = format!("{file:?}{}", std::fs::read_to_string(&file).unwrap());
    assert!(!kept.contains(&token[6..26]));
    let listed = place.call(&["token", "list"]).ok();
    assert_eq!(listed[0]["agent"], "ann");
    place.call(&["token", "delete", ""]).fails(1, "not_found");
    place.call(&["token", "delete", text(&listed[0]["id"])]).ok();
    daemon.op_as(&token, "flow.list", json!({})).fails(401, "unauthorized");
    place.call(&["token", "create", "--agent", "a b"]).fails(2, "invalid_arguments");
}

#[test]
fn a_foreign_host_or_origin_is_refused() {
    let place = Place::new();
    place.configure("hosts = ['basal.example']");
    let daemon = place.serve();
    let token = format!("authorization: Bearer {}", daemon.token);
    let with = |header: &str| daemon.post("/v1/ops/flow.list", &[&token, header], "");
    let own = format!("origin: http://{}", daemon.address);
    for header in ["host: localhost:1", "host: [::1]:1", "host: Basal.example", &own] {
        with(header).ok();
    }
    for host in ["host: other.example", "host: 127.0.0.1.other.example", "host: "] {
        with(host).fails(403, "foreign_host");
    }
    for origin in ["origin: https://other.example", "origin: null", "origin: http://127.0.0.1:1"] {
        with(origin).fails(403, "foreign_origin");
    }
}

#[test]
fn an_idempotency_key_takes_effect_once_and_belongs_to_its_caller() {
    let place = Place::new();
    let daemon = place.serve();
    let [ann, bob] = ["ann", "bob"].map(|name| place.token("--agent", name));
    flow_of_ann(&daemon, &ann);
    let take = |token: &str, key: &str| {
        let headers = [format!("authorization: Bearer {token}"), format!("idempotency-key: {key}")];
        daemon.post("/v1/ops/inbox.read", &[&headers[0], &headers[1]], r#"{"ack": true}"#).ok()
    };
    let items = take(&ann, "one");
    assert_eq!(items[0]["item"]["title"], "private");
    assert_eq!(
        [take(&ann, "one"), take(&ann, "two"), take(&bob, "one")],
        [items, json!([]), json!([])]
    );
}

#[test]
fn metrics_are_for_the_operator() {
    let place = Place::new();
    let daemon = place.serve();
    place.run(json!({}), "throw new Error('no');").exits(1);
    let get = |token: &str| {
        let header = format!("authorization: Bearer {token}");
        send(&daemon.address, "GET /metrics", &[&header], "").unwrap()
    };
    get(&place.token("--agent", "ann")).fails(403, "not_permitted");
    let body = get(&daemon.token).body;
    for line in [
        r#"basal_flow_failures_in_a_row{flow="test"} 1"#,
        r#"basal_flow_state{flow="test",state="enabled"} 1"#,
        "# TYPE basal_flow_refused_total counter",
        "basal_worker_trouble 0",
    ] {
        assert!(body.lines().any(|it| it == line), "{line} is not in {body}");
    }
}

#[test]
fn oversized_and_malformed_requests_are_refused() {
    let place = Place::new();
    let daemon = place.serve();
    let token = format!("authorization: Bearer {}", daemon.token);
    let post = |body: &str| daemon.post("/v1/ops/flow.list", &[&token], body);
    let raw = |bytes: &str| Response::read(&begin(&daemon.address, bytes).unwrap()).unwrap();
    let head = format!("POST /v1/ops/flow.list HTTP/1.1\r\nhost: localhost\r\n{token}\r\n");

    raw(&format!("{head}content-length: 99999999999\r\n\r\n")).fails(413, "too_large");
    let chunk = format!("100000\r\n{}\r\n", " ".repeat(1 << 20));
    raw(&format!("{head}transfer-encoding: chunked\r\n\r\n{}", chunk.repeat(9)))
        .fails(413, "too_large");
    post(&format!(r#"{{"a": {}}}"#, "[".repeat(100_000))).fails(413, "too_large");
    assert_eq!(raw(&format!("{head}padding: {}\r\n\r\n", "x".repeat(40_000))).status, 431);
    assert_eq!(raw("this is not HTTP\r\n\r\n").status, 400);
    raw(&format!("{head}transfer-encoding: chunked\r\n\r\nzz\r\n")).fails(400, "invalid_arguments");
    for body in ["{", "[]", "null", "{} {}", r#"{"flow_ids": 1}"#] {
        post(body).fails(400, "invalid_arguments");
    }
    daemon.op_as(&daemon.token, "flow.lsit", json!({})).fails(404, "unknown_op");
    let get = send(&daemon.address, "GET /v1/ops/flow.list", &[&token], "").unwrap();
    get.fails(405, "method_not_allowed");
    assert_eq!(post("\u{feff}{}\r\n").ok()["flows"], json!([]));
}

#[test]
fn slow_requests_are_refused_while_runs_go_on() {
    let place = Place::new();
    place.approved("test", json!({}), "return 1;");
    let daemon = place.serve();
    let token = format!("authorization: Bearer {}", daemon.token);
    let head = format!("POST /v1/ops/flow.list HTTP/1.1\r\nhost: localhost\r\n{token}\r\n");
    let open = |bytes: &str| begin(&daemon.address, bytes).unwrap();
    let mut kept = open(&format!("{head}\r\n"));
    Response::read(&kept).unwrap().ok();

    let began = Instant::now();
    let mut slow = [open(&head), open(&format!("{head}content-length: 999\r\n\r\n{{"))];
    let silent: Vec<_> = (0..200).map(|_| open("")).collect();
    let run = daemon.op("flow.trigger", json!({"flow_id": "test", "wait": true}));
    assert_eq!(run["result"], 1);
    // A trickle buys no time.
    for _ in 0..4 {
        slow.iter_mut().for_each(|stream| drop(stream.write_all(b"x")));
        std::thread::sleep(Duration::from_secs(1));
    }
    slow.iter().for_each(|stream| Response::read(stream).unwrap().fails(408, "request_timeout"));
    assert!(silent.iter().all(|stream| Response::read(stream).is_err()));
    assert!(began.elapsed() < Duration::from_secs(20));

    // A caller that is only idle keeps its connection.
    kept.write_all(format!("{head}\r\n").as_bytes()).unwrap();
    Response::read(&kept).unwrap().ok();
}

#[test]
fn strangers_cannot_use_up_the_connections() {
    let mut place = Place::new();
    let script = format!("#!/bin/sh\nulimit -n 100\nexec '{}' \"$@\"\n", place.program.display());
    place.write("limited.txt", &script);
    // Made by another process, since a file that this one has open for writing cannot be run.
    let mut install = std::process::Command::new("install");
    assert!(
        install
            .args(["limited.txt", "limited"])
            .current_dir(place.path(""))
            .status()
            .unwrap()
            .success()
    );
    place.program = place.path("limited");
    place.approved("test", json!({}), "return 1;");
    let daemon = place.serve();
    let began = Instant::now();
    let _silent: Vec<_> = (0..150).map(|_| begin(&daemon.address, "").unwrap()).collect();
    assert_eq!(daemon.op("flow.trigger", json!({"flow_id": "test", "wait": true}))["result"], 1);
    assert!(began.elapsed() < Duration::from_secs(5), "it waited for the strangers to time out");
}
