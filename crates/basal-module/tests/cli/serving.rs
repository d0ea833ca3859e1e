//! The daemon's life: starting, taking the store, stopping, and being killed.

use std::collections::BTreeSet;
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::daemon::send;
use crate::support::*;

const SERVE: [&str; 3] = ["serve", "--listen", "127.0.0.1:0"];

#[test]
#[cfg(unix)]
fn commands_go_through_the_daemon_and_a_second_one_is_refused() {
    let place = Place::new();
    let daemon = place.serve();
    place.call(&SERVE).fails(1, "already_serving");
    assert_eq!(place.run(json!({}), "return 7;").ok()["result"], 7);
    assert_eq!(daemon.results("test"), [7]);
    daemon.terminate();
    assert_eq!(daemon.exit_status(), Some(0));
    assert_eq!(place.call(&["runs"]).ok()[0]["result"], 7);
}

#[test]
fn a_command_ends_its_write_and_yields_the_store() {
    let (place, server) = (Place::new(), Server::start());
    let script = server.script("return [await post('/one'), await post('/two')];");
    place.flow("test", server.grant(json!({})), &script);
    let command = place.start(&["run", "test", "--yes"]);
    let first = server.expect("/one");
    place.write("serve.log", "");
    let daemon = thread::scope(|scope| {
        let starting = scope.spawn(|| place.serve());
        eventually("the request to yield", || place.log().contains("waiting for").then_some(()));
        first.answer("1");
        starting.join().unwrap()
    });
    server.expect("/two").answer("2");
    assert_eq!(command.answer().ok()["result"], json!(["1", "2"]));
    assert_eq!((daemon.runs("test").len(), server.settled().len()), (1, 0));
}

#[test]
#[cfg(unix)]
fn sigterm_lets_a_write_end_and_tells_a_waiting_caller_to_retry() {
    let (place, server) = (Place::new(), Server::start());
    let script = server.script("return [await post('/one'), await post('/two')];");
    place.approved("test", server.grant(json!({})), &script);
    let daemon = place.serve();
    let headers = [&*format!("authorization: Bearer {}", daemon.token), "idempotency-key: k"];
    let params = json!({"flow_id": "test", "wait": true}).to_string();
    let answer = thread::scope(|scope| {
        let waiting = scope.spawn(|| daemon.post("/v1/ops/flow.trigger", &headers, &params));
        let first = server.expect("/one");
        daemon.terminate();
        eventually("the closed door", || TcpStream::connect(&daemon.address).err());
        first.answer("1");
        waiting.join().unwrap()
    });
    assert!(answer.head.contains("retry-after"));
    answer.fails(503, "stopped");
    assert_eq!((daemon.exit_status(), server.settled().len()), (Some(0), 0));

    let daemon = place.serve();
    server.expect("/two").answer("2");
    let run = daemon.post("/v1/ops/flow.trigger", &headers, &params).ok();
    assert_eq!((&run["result"], daemon.runs("test").len()), (&json!(["1", "2"]), 1));
}

#[test]
#[cfg(unix)]
fn a_second_signal_cuts_the_drain_short_and_the_write_raises_a_card() {
    let (place, server) = (Place::new(), Server::start());
    place.approved("test", server.grant(json!({})), &server.script("await post('/one');"));
    let daemon = place.serve();
    daemon.op("flow.trigger", json!({"flow_id": "test"}));
    let _unanswered = server.expect("/one");
    daemon.terminate();
    eventually("the drain", || place.log().contains("stopping once").then_some(()));
    let hurried = Instant::now();
    daemon.terminate();
    assert_eq!(daemon.exit_status(), Some(0));
    assert!(hurried.elapsed() < Duration::from_secs(15));
    assert_eq!(place.call(&["cards"]).ok()[0]["options"][0], "applied");
}

#[test]
fn a_trigger_past_the_rate_limit_gets_429_and_is_counted() {
    let place = Place::new();
    place.approved("test", json!({"limits": {"runs_per_minute": 1}}), "return 1;");
    let daemon = place.serve();
    let trigger = || daemon.op_as(&daemon.token, "flow.trigger", json!({"flow_id": "test"}));
    // A new minute may begin between two of them.
    let refusal = (0..3).map(|_| trigger()).find(|answer| answer.status != 200).unwrap();
    assert!(refusal.head.contains("retry-after"));
    refusal.fails(429, "rate_limited");
    assert_eq!(daemon.op("flow.health", json!({}))["flows"][0]["refused"], 1);
}

#[test]
fn no_grant_reaches_a_listener() {
    let place = Place::new();
    place.configure(
        "[hooks.a]\nverify = 'token'\nsecret = 's'\nname_header = 'n'\nkey_header = 'k'\n\
         listen = '127.0.0.1:0'",
    );
    let daemon = place.serve();
    let hook = text(&daemon.ready["hooks"]["a"]).trim_end_matches("/v1/hooks/a");
    for origin in [text(&daemon.ready["url"]), hook] {
        let grant = json!({"net": {"fetch": [{"origin": origin}]}});
        let script = format!("return net.fetch('{origin}/').catch((error) => error.data.code);");
        assert_eq!(place.run(grant, &script).ok()["result"], "denied");
    }
}

#[test]
fn a_mistake_in_the_config_is_refused_with_its_line() {
    let place = Place::new();
    place.configure("\u{feff}node = \"studio\"\r\nretention = \"7d\"\r\n");
    assert_eq!(place.run(json!({"placement": "machine:studio"}), "return 1;").ok()["result"], 1);
    for (config, line, cause) in [
        ("node = 'a'\nnoed = 1", 2, "`noed`"),
        ("\r\n\r\nretention = 'a week'", 3, "duration"),
        ("\n[events]\nnats = 'x'", 3, "a nats:// or tls:// URL"),
        ("\n[events]\nnats = 'nats://127.0.0.1:1'", 2, "name this node"),
        ("\n[modules.files]\nargs = ['x']", 2, "a module has `command`"),
        ("[agents.ops]\ndeny = ['files.write']", 2, "over module/tool"),
        ("[agents.ops]\non_wake = []", 2, "starts with a program"),
        ("[[notify]]\non = ['card']", 1, "exactly one of"),
        ("[[notify]]\ncommand = ['a']\non = ['wake']", 3, "`wake`"),
        ("[[notify]]\ncommand = ['a']\n[[notify]]\ncommand = ['a']", 3, "same target"),
        ("[hooks.a]\nverify = 'none'", 2, "hmac-sha256"),
        ("node = ", 1, "quoted"),
    ] {
        place.write("home/config.toml", config);
        let message = place.call(&SERVE).fails(1, "invalid_config");
        assert!(message.contains(&format!("line {line}:")) && message.contains(cause), "{message}");
    }
}

#[test]
fn under_repeated_kills_each_acknowledged_event_and_due_time_starts_one_run() {
    let place = Place::new();
    let events = json!({"events": [{"module": "shop", "name": "sale", "version": 1}]});
    let fields =
        json!({"trigger": events, "concurrency": 8, "limits": {"runs_per_minute": 1_000_000}});
    place.approved("sales", fields, "return trigger.event.event_key;");
    let schedule = json!({"schedule": {"interval": "1s", "missed": "each", "each_cap": 10}});
    place.approved(
        "ticks",
        json!({"trigger": schedule}),
        "return new Date(trigger.due).getTime();",
    );
    let publisher = format!("authorization: Bearer {}", place.token("--publisher", "shop"));
    let emit = |address: &str, key: usize| {
        let event = json!({"module": "shop", "name": "sale", "key": key.to_string()});
        send(address, "POST /v1/ops/event.emit", &[&publisher], &event.to_string())
    };

    // Like any sender, this one repeats the event that got no answer, and never an earlier one.
    let mut acknowledged = 0;
    for round in 0..20 {
        let daemon = place.serve();
        let address = daemon.address.clone();
        thread::scope(|scope| {
            scope.spawn(|| {
                while let Ok(answer) = emit(&address, acknowledged) {
                    acknowledged += usize::from(answer.status == 200);
                }
            });
            thread::sleep(Duration::from_millis(40 + round * 37 % 200));
            drop(daemon);
        });
    }
    let daemon = place.serve();
    emit(&daemon.address, acknowledged).unwrap().ok();
    assert!(acknowledged >= 20, "only {acknowledged} events were taken");
    let mut keys: Vec<usize> =
        daemon.results("sales").iter().map(|it| text(it).parse().unwrap()).collect();
    keys.sort();
    assert_eq!(keys, Vec::from_iter(0..=acknowledged));

    let dues =
        eventually("three due times", || Some(daemon.results("ticks")).filter(|it| it.len() > 2));
    let dues: Vec<i64> = dues.iter().map(|due| due.as_i64().unwrap()).collect();
    let gaps: BTreeSet<i64> = dues.windows(2).map(|pair| pair[1] - pair[0]).collect();
    assert_eq!(gaps, [1_000].into(), "{dues:?}");
}
