//! A dry run shows what a flow would do, and does none of it.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Place, Server, calls, text};

fn first_run(place: &Place, fields: Value, script: &str) -> (Value, Value) {
    place.flow("test", fields, script);
    let summary = place.call(&["dry-run", "test"]).ok()["summary"].take();
    (summary["runs"][0].clone(), summary)
}

#[test]
fn a_capture_sends_nothing_and_changes_nothing() {
    let (place, server) = (Place::new(), Server::start());
    let mut fields = server.grant(json!({}));
    fields["sinks"] = json!([{"agent": "ada", "digest_max": "wake"}]);
    let script = "await kv.set('k', trigger.n); await sink.digest('ada', { title: 't', body: '' });
                  await get('/read').catch(() => {}); await post('/write', 'x');";
    place.flow("test", fields, &server.script(script));
    place.call(&["install", "test"]).ok();
    let params = r#"{"flow_id":"test","trigger":{"n":7}}"#;
    let summary = &place.call(&["op", "flow.dry_run", params]).ok()["summary"];

    let run = &summary["runs"][0];
    assert_eq!(calls(run, "op"), ["kv.set", "sink.digest", "net.fetch", "net.fetch"]);
    assert_eq!(run["calls"][0]["args"]["value"], 7);
    assert_eq!([&run["calls"][2]["error"]["code"], &run["error"]["code"]], ["captured"; 2]);
    assert_eq!((text(&summary["mode"]), &summary["partial"]), ("capture", &json!(true)));
    assert!(server.settled().is_empty());
    assert_eq!(
        [place.call(&["runs"]).ok(), place.call(&["inbox", "ada"]).ok()],
        [json!([]), json!([])]
    );
}

#[test]
fn a_live_run_sends_only_reads_without_a_secret() {
    let (place, server) = (Place::new(), Server::start());
    let mut fields = server.grant(json!({}));
    let port: u16 = server.origin.rsplit(':').next().unwrap().parse().unwrap();
    let target = json!({"scheme": "http", "host": "127.0.0.1", "port": port, "path": "/"});
    fields["secrets"] = json!([{"name": "key", "target": target, "methods": ["GET"]}]);
    fields["fs"] = json!({"write": ["./out"]});
    let script = "const code = call => call.catch(error => error.data.code);
                  return [await get('/read'), await code(send('/secret', { secret: 'key' })),
                          await code(post('/write', 'x')), await code(fs.write('out/a', 'x'))];";
    place.write("out/other", "");
    place.flow("test", fields, &server.script(script));
    let running = place.start(&["dry-run", "test", "--live"]);
    server.expect("/read").answer("seen");
    let result = &running.answer().ok()["summary"]["runs"][0]["result"];
    assert_eq!(*result, json!(["seen", "captured", "captured", "captured"]));
    assert!(server.settled().is_empty() && !place.path("out/a").exists());
}

#[test]
fn a_window_runs_each_due_time_with_shared_state_and_skipped_time() {
    let place = Place::new();
    let fields = json!({"trigger": {"schedule": {"cron": "0 * * * *"}}, "deadline": "1h"});
    let script = "const n = (await kv.get('n')) + 1; await kv.set('n', n); await sleep('30m');
                  return [n, now() - Date.parse(trigger.due)];";
    place.flow("test", fields, script);
    let summary = &place.call(&["dry-run", "test", "--window", "3h"]).ok()["summary"];
    let results: Vec<_> =
        summary["runs"].as_array().unwrap().iter().map(|it| &it["result"]).collect();
    assert_eq!(json!(results), json!([[1, 1_800_000], [2, 1_800_000], [3, 1_800_000]]));
    assert_eq!(summary["partial"], false);

    place.flow("test", json!({"trigger": {"schedule": {"cron": "* * * * *"}}}), "");
    let summary = &place.call(&["dry-run", "test", "--window", "1d"]).ok()["summary"];
    assert_eq!(
        (summary["runs"].as_array().unwrap().len(), &summary["partial"]),
        (500, &json!(true))
    );

    place.call(&["dry-run", "test", "--window", "soon"]).fails(2, "invalid_arguments");
    place.flow("test", json!({}), "throw new Error('a bug')");
    place.call(&["dry-run", "test", "--window", "3h"]).fails(2, "invalid_arguments");
    place.call(&["dry-run", "test"]).exits(1);
}

#[test]
fn a_wait_ends_by_its_timeout_or_leaves_the_run_partial() {
    let place = Place::new();
    let ask =
        |timeout| format!("return [await ask({{ title: 'Go?', options: ['y', 'n'], {timeout} }})]");
    let (run, summary) = first_run(&place, json!({"ask": true}), &ask("timeout: '5m'"));
    assert_eq!((&run["result"], &summary["partial"]), (&json!([null]), &json!(false)));
    let (run, summary) = first_run(&place, json!({"ask": true}), &ask(""));
    assert_eq!((text(&run["state"]), &summary["partial"]), ("waiting", &json!(true)));

    let (run, summary) = first_run(&place, json!({}), "for (;;) await sleep(1);");
    assert_eq!(text(&summary["cut_short"]), "a run made 1000 calls", "{}", run["error"]);
    let (_, summary) = first_run(
        &place,
        json!({}),
        "await kv.set('k', 'x'.repeat(1e6)); for (;;) await kv.get('k');",
    );
    assert!(summary["cut_short"].is_string() && summary.to_string().len() < 2 << 20);
}

#[test]
fn a_card_carries_its_trace_as_text() {
    let (place, server) = (Place::new(), Server::start());
    place.flow("test", server.grant(json!({})), &server.script(r"await post('/a', '\u202e');"));
    let shown = place.call(&["run", "test"]).exits(3);
    assert!(shown.stderr.contains("Dry run   net.fetch") && shown.stderr.contains(r"\u{202e}"));
    let trace = &shown.json["dry_run"];
    assert_eq!(trace["runs"][0]["calls"][0]["error"]["code"], "captured");
    assert_eq!(place.call(&["cards"]).ok()[0]["dry_run"], *trace);
    assert_eq!(place.call(&["install", "test"]).ok()["dry_run"], *trace);
    place.call(&["approve", "test", "--hash", text(&shown.json["code_hash"])]).ok();
    assert_eq!(place.call(&["install", "test"]).ok()["dry_run"], Value::Null);
    assert!(server.settled().is_empty());
}

#[test]
fn a_spinning_script_does_not_hold_up_its_install() {
    let place = Place::new();
    place.flow("test", json!({"limits": {"cpu": "60s"}}), "for (;;);");
    let began = Instant::now();
    let installed = place.call(&["install", "test"]).ok();
    assert_eq!(installed["dry_run"]["cut_short"], "it ran out of time");
    assert!(began.elapsed() < Duration::from_secs(9));
}

#[test]
fn an_agent_may_only_capture_and_only_its_own_flow() {
    let place = Place::new();
    let daemon = place.serve();
    let [ann, bob] = ["ann", "bob"].map(|name| place.token("--agent", name));
    let manifest = json!({"id": "hers", "version": 1, "purpose": "p", "trigger": {"manual": {}}});
    let mut flow = json!({"script": "return self.agent_id", "manifest": manifest.to_string()});
    daemon.op_as(&ann, "flow.install", flow.clone()).ok();
    let ask =
        |token, mode| daemon.op_as(token, "flow.dry_run", json!({"flow_id": "hers", "mode": mode}));
    assert_eq!(ask(&ann, "capture").ok()["summary"]["runs"][0]["result"], "ann");
    ask(&ann, "live").fails(403, "not_permitted");
    ask(&bob, "capture").fails(404, "not_found");
    ask(&daemon.token, "live").ok();
    flow["skip_dry_run"] = true.into();
    daemon.op_as(&ann, "flow.install", flow).fails(403, "not_permitted");
}
