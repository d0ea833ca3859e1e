//! A killed run goes on from its journal and repeats nothing.

use std::collections::BTreeMap;
use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Place, Server, calls, eventually, text};

const RUN: &[&str] = &["run", "test", "--yes"];

fn setup(script: &str) -> (Place, Server) {
    let (place, server) = (Place::new(), Server::start());
    place.flow("test", server.grant(json!({})), &server.script(script));
    (place, server)
}

/// Kills a run while the server holds its POST.
fn cut_off(place: &Place, server: &Server, path: &str) -> Value {
    let running = place.start(RUN);
    let _held = server.expect(path);
    running.kill();
    place.call(RUN).exits(3).json
}

fn settle_from_record(place: &Place, server: &Server, run: &Value, seen: &BTreeMap<String, u32>) {
    let run = place.show(run);
    for call in run["calls"].as_array().unwrap().iter().filter(|it| it["state"] == "unknown") {
        let path = &text(&call["args"]["url"])[server.origin.len()..];
        let (position, attempt) = (call["position"].to_string(), call["attempt"].to_string());
        let mut args = vec!["reconcile", text(&run["run_id"]), &position, "--attempt", &attempt];
        args.extend(match seen.contains_key(path) {
            true => &["--applied", "--result", r#"{"status":200,"body":"ok"}"#][..],
            false => &["--not-applied"],
        });
        place.call(&args).ok();
    }
}

#[test]
fn three_hundred_posts_under_random_kills_each_arrive_once() {
    let (place, server) = (Place::new(), Server::start());
    let mut fields = server.grant(json!({}));
    fields["sinks"] = json!([{"agent": "me", "digest_max": "silent"}]);
    let script = "
        await Promise.all(['a', 'b', 'c'].map(async (branch) => {
            for (let i = 0; i < 100; i++) {
                await post(`/${branch}/${i}`);
                await kv.set(branch, (await kv.get(branch)) + 1);
            }
        }));
        await sink.digest('me', { title: 'Done', body: '' });
        return [await kv.get('a'), await kv.get('b'), await kv.get('c')];";
    place.flow("test", fields, &server.script(script));

    let mut seen: BTreeMap<String, u32> = BTreeMap::new();
    let mut kills = 0;
    let run = loop {
        let mut running = place.start(&["run", "test", "--yes", "--key", "once"]);
        // The allowance grows, so that a slow machine gets through too.
        let allowance = RandomState::new().hash_one(()) % (40_000 + 2_000 * kills);
        let (until, before) = (Instant::now() + Duration::from_micros(allowance), seen.len());
        while Instant::now() < until && seen.len() < before + 25 {
            if let Some(request) = server.next_within(Duration::from_micros(200)) {
                *seen.entry(request.path.clone()).or_default() += 1;
                request.answer("ok");
            }
        }
        kills += u64::from(running.child().try_wait().unwrap().is_none());
        running.kill();
        for request in server.settled() {
            *seen.entry(request.path).or_default() += 1;
        }
        // While there is progress, the next `run` does the recovering, and may be killed at it.
        let runs = if seen.len() > before { Value::Null } else { place.call(&["runs"]).ok() };
        match runs[0]["state"].as_str() {
            Some("needs_reconcile") => settle_from_record(&place, &server, &runs[0], &seen),
            Some("succeeded" | "failed") => break runs[0].clone(),
            _ => {}
        }
    };

    assert!(kills >= 10, "only {kills} kills");
    assert_eq!((seen.len(), seen.values().max()), (300, Some(&1)));
    assert_eq!(run["result"], json!([100, 100, 100]));
    assert_eq!(place.call(&["inbox", "me"]).ok().as_array().unwrap().len(), 1);
    assert_eq!(place.call(&["runs"]).ok().as_array().unwrap().len(), 1);
}

#[test]
fn branches_keep_their_positions_when_the_second_was_answered_first() {
    let (place, server) = setup(
        "return Promise.all(['a', 'b'].map(async (it) => await get(`/${it}1`) + await get(`/${it}2`)));",
    );
    let running = place.start(RUN);
    let mut first = [server.next(), server.next()];
    first.sort_by_key(|request| request.path.clone());
    let [a1, b1] = first;
    b1.answer("B");
    let _b2 = server.expect("/b2");
    a1.answer("A");
    let _a2 = server.expect("/a2");
    running.kill();

    let running = place.start(RUN);
    for request in [server.next(), server.next()] {
        let path = request.path.clone();
        request.answer(&path);
    }
    let run = running.answer().ok();
    assert_eq!(run["result"], json!(["A/a2", "B/b2"]));
    let urls: Vec<_> =
        calls(&run, "args").iter().map(|args| text(&args["url"]).to_owned()).collect();
    assert_eq!(urls, ["/a1", "/b1", "/b2", "/a2"].map(|path| server.origin.clone() + path));
}

#[test]
fn randomness_time_key_order_and_logs_are_the_same_after_a_look_and_a_kill() {
    let (place, server) = setup(
        "const first = crypto.randomUUID();
         console.log('drew', first);
         await kv.set('keys', { z: 1, a: 2, m: 3, when: new Date(0) });
         const kept = await kv.get('keys');
         for (const key of Object.keys(kept)) await kv.get(key);
         await get(`/${first}`);
         const drawn = [first, crypto.randomUUID(), now(), kept.when].join();
         await get(`/${drawn}`);
         return drawn;",
    );
    let running = place.start(RUN);
    let request = server.next();
    place.await_state("running");
    request.answer("");
    let drawn = server.next().path;
    running.kill();

    let running = place.start(RUN);
    server.expect(&drawn).answer("");
    let run = running.answer().ok();
    assert_eq!(text(&run["result"]), &drawn[1..]);
    assert!(drawn.ends_with("1970-01-01T00:00:00.000Z"), "{drawn}");
    assert_eq!(run["logs"], json!([format!("drew {}", &drawn[1..37])]));
    let keys: Vec<_> = calls(&run, "args")[2..5].iter().map(|args| &args["key"]).collect();
    assert_eq!(keys, ["z", "a", "m"]);
}

#[test]
fn a_return_settles_its_effects_and_cancels_its_waits() {
    let (place, server) =
        setup("await Promise.race([post('/left'), sleep('5m'), kv.get('a')]); return 1;");
    let running = place.start(RUN);
    let request = server.expect("/left");
    eventually("the lost wait to be cancelled", || {
        (place.await_state("running")["calls"][1]["state"] == "cancelled").then_some(())
    });
    request.answer("");
    assert_eq!(calls(&running.answer().ok(), "state"), ["ok", "cancelled", "ok"]);
}

#[test]
fn a_throw_with_a_post_in_flight_records_its_outcome_or_raises_a_card() {
    let (place, server) = setup("post('/left'); throw new Error('late');");
    let running = place.start(RUN);
    server.expect("/left").answer("");
    let run = running.answer().exits(1).json;
    assert_eq!(calls(&run, "state"), ["ok"]);
    assert!(text(&run["error"]["message"]).contains("flow.js:2:"), "{run}");

    let run = cut_off(&place, &server, "/left");
    let run = place.call(&["reconcile", text(&run["run_id"]), "0", "--applied"]).ok();
    assert_eq!(place.call(&["runs"]).ok()[0]["run_id"], run["run_id"]);
    assert!(server.settled().is_empty());
}

#[test]
fn a_waiting_run_finishes_on_its_own_version_and_goes_before_later_ones() {
    let (place, server) = setup("await get('/one'); return 1;");
    let running = place.start(RUN);
    let _held = server.expect("/one");
    running.kill();

    place.flow("test", json!({"version": 2}), "return 2;");
    let running = place.start(&["run", "test", "--yes", "--trigger", "[]"]);
    server.expect("/one").answer("");
    running.answer().ok();
    let runs = place.call(&["runs"]).ok();
    let ends = [&runs[1], &runs[0]].map(|run| [&run["version"], &run["result"]]);
    assert_eq!(json!(ends), json!([[1, 1], [2, 2]]));
}

#[test]
fn a_run_that_nothing_can_wake_or_that_would_outsleep_its_deadline_fails_at_once() {
    let place = Place::new();
    assert!(
        place.run(json!({}), "await new Promise(() => {});").fails(1, "stuck").contains("wake")
    );
    let message = place.run(json!({}), "await sleep('1h');").fails(1, "invalid_arguments");
    assert!(message.contains("`deadline`"), "{message}");
    place
        .run(
            json!({"deadline": "1s"}),
            "for (;;) await new Promise((wake) => setTimeout(wake, 300));",
        )
        .fails(1, "deadline");
}

#[test]
fn a_post_cut_off_by_a_kill_waits_for_the_operator_and_holds_its_slot() {
    let (place, server) = setup("return (await post('/pay')) + trigger.n;");
    let run = cut_off(&place, &server, "/pay");
    assert_eq!(
        (text(&run["state"]), calls(&run, "state")),
        ("needs_reconcile", vec![&json!("unknown")])
    );

    let behind = place.text(&["run", "test", "--trigger", r#"{"n":2}"#]).exits(3);
    assert!(behind.stdout.contains(&format!("ck-basal reconcile {} 0", text(&run["run_id"]))));
    assert!(server.settled().is_empty());

    let verdict = [
        "reconcile",
        text(&run["run_id"]),
        "0",
        "--applied",
        "--result",
        r#"{"status":200,"body":"x"}"#,
    ];
    place.call(&verdict).ok();
    let running = place.start(&["run", "test", "--trigger", r#"{ "n": 2 }"#]);
    server.expect("/pay").answer("y");
    assert_eq!(running.answer().ok()["result"], "y2");
    assert_eq!(place.show(&run)["result"], "xundefined");
    assert_eq!(place.call(&["runs"]).ok().as_array().unwrap().len(), 2);
}

#[test]
fn a_verdict_on_an_earlier_attempt_is_stale() {
    let (place, server) = setup("await post('/pay').catch((error) => { throw error.data.code; });");
    let run = cut_off(&place, &server, "/pay");
    let verdict = ["reconcile", text(&run["run_id"]), "0", "--not-applied"];
    place.call(&verdict).ok();
    assert_eq!(place.show(&run)["calls"][0]["state"], "pending");
    assert!(server.settled().is_empty(), "a command that only looks sent a call");

    assert_eq!(cut_off(&place, &server, "/pay")["calls"][0]["attempt"], 2);
    assert!(place.call(&verdict).fails(1, "stale").contains("--attempt 2"));
    place.call(&["reconcile", text(&run["run_id"]), "0", "--attempt", "2", "--fail"]).ok();
    assert!(place.call(RUN).fails(1, "script_error").contains("outcome_unknown"));
}

#[test]
fn a_keyed_post_is_sent_again_with_the_same_key_and_a_rejecting_grant_tells_the_script() {
    let (place, server) = (Place::new(), Server::start());
    let script =
        server.script("return post('/pay', `${random()}`).catch((error) => error.data.code);");
    place.flow("test", server.grant(json!({"idempotency_header": "Idempotency-Key"})), &script);
    let running = place.start(RUN);
    let first = server.next();
    running.kill();
    let running = place.start(RUN);
    let second = server.next();
    assert!(first.header("idempotency-key").is_some() && first.method == "POST");
    assert_eq!((&first.headers, &first.body), (&second.headers, &second.body));
    second.answer("paid");
    assert_eq!(running.answer().ok()["result"], "paid");

    place.flow("test", server.grant(json!({"on_unknown": "reject"})), &script);
    let running = place.start(&["run", "test", "--yes", "--bump"]);
    drop(server.next());
    assert_eq!(running.answer().ok()["result"], "outcome_unknown");
    assert!(server.settled().is_empty());
}

#[test]
fn an_edit_made_after_a_write_and_a_kill_stays() {
    let (place, server) = (Place::new(), Server::start());
    let mut fields = server.grant(json!({}));
    fields["fs"] = json!({"write": ["./out"]});
    place.write("out/note", "old");
    place.flow(
        "test",
        fields,
        &server.script("await Promise.all([fs.write('out/note', 'new'), get('/')]);"),
    );
    let running = place.start(RUN);
    let _held = server.next();
    eventually("the write", || (fs::read(place.path("out/note")).unwrap() == b"new").then_some(()));
    running.kill();
    place.write("out/note", "edited");

    let running = place.start(RUN);
    server.next().answer("");
    running.answer().ok();
    assert_eq!(fs::read_to_string(place.path("out/note")).unwrap(), "edited");
    assert_eq!(fs::read_dir(place.path("out")).unwrap().count(), 1);
}

#[test]
fn an_interrupt_lets_the_post_in_flight_finish() {
    let (place, server) = setup("return await post('/1') + await post('/2');");
    let mut running = place.start(RUN);
    let request = server.expect("/1");
    running.signal(rustix::process::Signal::INT);
    let mut line = String::new();
    let mut stdout = std::io::BufReader::new(running.child().stdout.take().unwrap());
    std::io::BufRead::read_line(&mut stdout, &mut line).unwrap();
    assert!(line.contains("interrupted"), "{line}");
    request.answer("a");
    running.answer().exits(1);

    let running = place.start(RUN);
    server.expect("/2").answer("b");
    assert_eq!(running.answer().ok()["result"], "ab");
}

#[test]
#[cfg(target_os = "linux")]
fn a_full_disk_lets_no_effect_out_and_needs_no_repair() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let (place, server) = setup("return await post('/1') + await post('/2');");
    // With the signal ignored, a write past the size limit fails as one on a full disk does.
    let mut shell = std::process::Command::new("sh");
    shell.args(["-c", r#"trap '' XFSZ; exec "$0" --json "$@""#]).arg(&place.program);
    let mut running = crate::support::Running::start(&mut place.prepare(shell, RUN));
    let pid = Pid::from_child(running.child());
    let limit =
        |current| prlimit(Some(pid), Resource::Fsize, Rlimit { current, maximum: None }).unwrap();

    let first = server.expect("/1");
    limit(Some(1));
    first.answer("a");
    eventually("the store to fail", || (place.call(&["runs"]).status == 1).then_some(()));
    assert!(server.settled().is_empty());

    limit(None);
    server.expect("/2").answer("b");
    assert_eq!(running.answer().ok()["result"], "ab");
}
