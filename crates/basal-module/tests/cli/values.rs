//! Values cross the worker, the journal and the command line unchanged, and scopes hold.

use serde_json::json;

use crate::support::{Place, Server, calls, text};

#[test]
fn large_integers_keep_their_digits_from_trigger_to_result() {
    let place = Place::new();
    place.flow(
        "test",
        json!({}),
        "await kv.set('id', trigger); return [await kv.get('id'), '😀'[0]];",
    );
    let trigger = r#"{"id":9007199254740993,"__proto__":123456789012345678901234567890}"#;
    let answer = place.call(&["run", "test", "--yes", "--trigger", trigger]).exits(0);
    assert!(
        answer.stdout.contains(&format!("\"result\":[{trigger},\"\u{fffd}\"]")),
        "{}",
        answer.stdout
    );
}

#[test]
fn a_value_at_the_limits_crosses_and_one_past_them_is_refused() {
    let place = Place::new();
    let nest = "const nest = (depth) => depth ? [nest(depth - 1)] : 1;";
    let answer =
        place.run(json!({}), &format!("{nest} await kv.set('a', nest(128)); return kv.get('a');"));
    assert!(answer.exits(0).stdout.contains(&format!("\"result\":{}1]", "[".repeat(128))));
    place.run(json!({}), &format!("{nest} return nest(129);")).fails(1, "too_large");

    let string = |bytes: &str| place.run(json!({}), &format!("return 'x'.repeat({bytes} - 2);"));
    assert_eq!(text(&string("8 * 2 ** 20").ok()["result"]).len(), (8 << 20) - 2);
    assert!(string("8 * 2 ** 20 + 1").fails(1, "too_large").contains("8 MiB"));

    place.run(json!({}), "await kv.set('b', 'x'.repeat(2 ** 20));").fails(1, "kv_limit");
    assert_eq!(place.run(json!({}), "return kv.list();").ok()["result"], json!(["a"]));
}

#[test]
fn a_cyclic_result_fails_the_run_and_names_the_cause() {
    let message =
        Place::new().run(json!({}), "const a = {}; a.a = a; return a;").fails(1, "invalid_result");
    assert!(message.contains("circular") || message.contains("cycl"), "{message}");
}

#[test]
fn a_date_reads_the_same_in_any_host_zone() {
    let place = Place::new();
    place.flow("test", json!({}), "return new Date(1e12).toString();");
    let [tokyo, lima] = ["Asia/Tokyo", "America/Lima"].map(|zone| {
        let output = place.command(&["run", "test", "--yes", "--json"]).env("TZ", zone).output();
        crate::support::Answer::from(output.unwrap()).ok()["result"].clone()
    });
    assert_eq!(tokyo, lima);
    assert!(text(&tokyo).contains("01:46:40"), "{tokyo}");
}

#[test]
fn kv_and_the_inbox_do_what_their_options_say() {
    let place = Place::new();
    let fields = json!({"sinks": [{"agent": "me", "digest_max": "wake"}], "status": ["me"]});
    let script = "
        const item = (title) => ({ title, body: '\x1b[2J' });
        await sink.digest('me', item('old'), 'silent', { replace_key: 'k' });
        await sink.digest('me', item('kept'));
        await sink.digest('me', item('new'), 'silent', { replace_key: 'k' });
        await sink.status('me', 'fine');
        const all = await Promise.all([
            kv.set('a/1', 1), kv.set('a/1', 2, { ifAbsent: true }), kv.get('a/1'),
            kv.set('a/2', 1, { ttl: 1 }), kv.set('b', 1), kv.delete('b'), kv.delete('b'), kv.set('b', 1),
        ]);
        await sleep(5);
        return [...all, await kv.get('a/2'), await kv.list('a/'), await kv.list()];";
    let expected =
        json!([true, false, 1, true, true, true, false, true, null, ["a/1"], ["a/1", "b"]]);
    assert_eq!(place.run(fields, script).ok()["result"], expected);

    let shown = place.text(&["inbox", "me"]).stdout;
    assert!(shown.contains("Status from test: fine") && !shown.contains('\x1b'), "{shown}");
    let items = place.call(&["inbox", "me", "--ack"]).ok();
    let items = items.as_array().unwrap().iter().map(|it| [&it["item"]["title"], &it["action"]]);
    assert_eq!(json!(items.collect::<Vec<_>>()), json!([["kept", "wake"], ["new", "silent"]]));
    assert_eq!(place.call(&["inbox", "me"]).ok(), json!([]));
}

#[test]
fn nothing_outside_a_grant_is_reached_and_no_grant_reaches_the_home() {
    let (place, granted, other) = (Place::new(), Server::start(), Server::start());
    let mut fields = granted.grant(json!({}));
    fields["fs"] = json!({"read": ["./"], "write": ["./out"]});
    place.write("out/plain", "");
    std::os::unix::fs::symlink(place.path("outside"), place.path("out/link")).unwrap();
    let script = format!(
        "const tries = [net.fetch('{}/'), get('/away'), fs.write('out/link', 'x'), fs.read('home/store.db')];
         return (await Promise.allSettled(tries)).map((it) => it.reason?.data.code);",
        other.origin
    );
    place.flow("test", fields, &granted.script(&script));
    let running = place.start(&["run", "test", "--yes"]);
    granted.expect("/away").answer_with(&format!("302 Found\r\nlocation: {}/", other.origin), "");
    let run = running.answer().ok();
    assert_eq!(run["result"], json!(vec!["denied"; 4]));
    assert_eq!(calls(&run, "state"), ["error"; 4]);
    assert!(other.settled().is_empty() && !place.path("outside").exists());
}

#[test]
fn a_run_over_a_budget_fails_whatever_it_catches() {
    let place = Place::new();
    let limits = json!({"limits": {"cpu": "1s", "calls_per_run": 3, "memory_mb": 16}});
    for runaway in [
        "for (;;) await kv.get('a');",
        "for (;;) new Promise(() => { for (;;); });",
        "const all = []; for (;;) try { all.push('x'.repeat(1e6) + all.length); } catch {}",
        "const a = []; a.length = 2 ** 32 - 1; for (;;) a.sort();",
        "const a = []; a.length = 2 ** 32 - 1; for (;;) a.join('');",
        "const a = []; a.length = 2 ** 32 - 1; for (;;) a.reverse();",
        "for (;;) 3n ** 300000n;",
        "'a'.repeat(4e6).indexOf('a'.repeat(2e6) + 'b');",
        "const down = () => down() + 1; await kv.get('a').then(down);",
    ] {
        let caught = if runaway.contains("down") { "" } else { "catch { return 'caught'; }" };
        let answer =
            place.run(limits.clone(), &format!("try {{ {runaway} }} {caught} finally {{}}"));
        assert_eq!(
            answer.json["error"]["code"], "budget_exhausted",
            "{runaway}: {}",
            answer.stdout
        );
    }
    assert_eq!(
        place.run(limits, "for (const _ of 'abc') await kv.get('a');").ok()["state"],
        "succeeded"
    );
}

#[test]
fn a_form_and_bytes_reach_the_server_as_they_are() {
    let (place, server) = (Place::new(), Server::start());
    let script = "await post('/', new URLSearchParams({ a: 'b c', d: 'é&' }));
        await post('/', new Uint8Array([181, 0, 255]));
        await post('/', { tags: new Set(['a']) });";
    place.flow("test", server.grant(serde_json::json!({})), &server.script(script));
    let running = place.start(&["run", "test", "--yes"]);

    let form = "application/x-www-form-urlencoded;charset=UTF-8";
    for (kind, bytes) in [(Some(form), &b"a=b+c&d=%C3%A9%26"[..]), (None, &[181, 0, 255])] {
        let request = server.next();
        assert_eq!((request.header("content-type"), &request.bytes[..]), (kind, bytes));
        request.answer("");
    }

    assert!(
        running.answer().fails(1, "invalid_arguments").contains("`tags` is an instance of Set")
    );
    assert!(server.settled().is_empty());
}
