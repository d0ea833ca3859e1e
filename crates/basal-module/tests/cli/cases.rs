//! `test`, `export` and `replay`.

use serde_json::{Value, json};

use crate::support::{Place, Server, eventually, text};

fn tested(place: &Place, case: &Value) -> Value {
    place.write("f/tests/case.json", &case.to_string());
    let answer = place.call(&["test", "f"]);
    let result = answer.json["cases"][0].clone();
    answer.exits(i32::from(result["passed"] != true));
    result
}

#[test]
fn a_case_runs_from_every_cut_sends_nothing_and_lists_what_would_need_the_operator() {
    let (place, server) = (Place::new(), Server::start());
    let script =
        "const seen = await get('/a'); await sleep('1m'); await kv.set('n', await kv.get('n') + 1);
        return [seen, await post('/b', seen), now()];";
    place.flow("f", server.grant(json!({})), &server.script(script));
    let answer = |body: &str| json!({"op": "net.fetch", "result": {"body": body}});
    let case = json!({
        "time": "1970-01-01T00:00:01Z", "kv": {"n": 1}, "answers": [answer("a"), answer("b")],
        "expect": {
            "calls": [{"op": "net.fetch"}, {"op": "net.fetch", "args": {"options": {"body": "a"}}}],
            "result": ["a", "b", 61_000], "kv": {"n": 2},
        },
    });
    let result = tested(&place, &case);
    assert_eq!(
        json!([
            result["failure"],
            result["cuts"],
            result["needs_operator"][0]["position"],
            result["needs_operator"][1]
        ]),
        json!([null, 11, 4, null])
    );

    for (pointer, value, cause) in [
        ("/expect/result", json!(["a", "b"]), "the result is [\"a\",\"b\",61000]"),
        ("/expect/kv/n", json!(3), "kv `n` is 2"),
        ("/expect/calls/1/args/options/body", json!("x"), "expect.calls[1] is"),
        ("/expect/calls", json!([{"op": "net.fetch"}]), "also made"),
        ("/answers", json!([answer("a")]), "`answers` has none for net.fetch"),
        (
            "/answers",
            json!([answer("a"), answer("b"), answer("c")]),
            "no call asked for answers[2]",
        ),
        (
            "/answers/1",
            json!({"op": "net.fetch", "error": {"code": "timeout"}}),
            "failed with timeout",
        ),
        ("/expect", json!({"error": {"code": "timeout"}}), "was to fail"),
    ] {
        let mut case = case.clone();
        *case.pointer_mut(pointer).unwrap() = value;
        let result = tested(&place, &case);
        assert!(text(&result["failure"]).contains(cause), "{cause}: {result}");
    }

    place.flow("f", server.grant(json!({"on_unknown": "reject"})), &server.script(script));
    let result = tested(&place, &case);
    assert_eq!(
        json!([
            result["passed"],
            result["needs_operator"],
            result["rejects_unknown"][0]["position"]
        ]),
        json!([true, [], 4])
    );
    assert!(server.settled().is_empty());
}

#[test]
fn a_case_answers_people_events_and_models_and_shows_a_budget_that_a_crash_would_spend() {
    let place = Place::new();
    place.configure(
        "[[models]]\napi = 'openai'\nurl = 'http://model.invalid/v1'\nmodel = 'm'\niq = 1",
    );
    let script = "return [await ask({ title: 'q', options: ['a'] }), (await waitForEvent({ module: 'm', name: 'n' })).body,
        await ask({ title: 'late', options: ['a'], timeout: '1m' }), (await llm({ prompt: 'p' })).text];";
    let grants = |tokens: u32| {
        let llm =
            json!({"iq": 1, "token_cap": {"tokens": tokens, "window": "1d"}, "max_output": 1_000});
        json!({"ask": true, "waits": [{"module": "m", "name": "n"}], "llm": llm})
    };
    let answers = json!([{"op": "ask", "result": "a"}, {"op": "waitForEvent", "result": {"body": 1}}, {"op": "llm", "result": {"text": "t"}}]);
    let case = json!({"answers": answers, "expect": {"result": ["a", 1, null, "t"]}});
    place.flow("f", grants(9_000), script);
    assert_eq!(tested(&place, &case)["failure"], Value::Null);
    place.flow("f", grants(1_500), script);
    assert!(
        text(&tested(&place, &case)["failure"])
            .starts_with("after a crash, the run failed with budget_exhausted")
    );
}

#[test]
fn a_real_run_replays_and_becomes_a_case_with_its_order_state_and_randomness() {
    let (place, server) = (Place::new(), Server::start());
    let script = "const before = await kv.get('n'); await kv.set('n', 9007199254740993n); if (!before) return;
        const order = []; await Promise.all(['/a', '/b'].map(async (it) => order.push(await get(it))));
        post('/c', 'unawaited'); return [order, before, random(), '\\u202e'];";
    place.approved("f", server.grant(json!({})), &server.script(script));
    let daemon = place.serve();
    place.call(&["trigger", "f", "--wait"]).ok();
    let run = daemon.op("flow.trigger", json!({"flow_id": "f"}));
    let mut requests = [server.next(), server.next()];
    requests.sort_by_key(|it| it.path.clone());
    let ([a, b], id) = (requests, text(&run["run_id"]));
    b.answer("second");
    eventually("the first answer", || {
        (place.show(&run)["calls"][3]["state"] == "ok").then_some(())
    });
    assert_eq!(place.call(&["replay", id]).ok()["calls"], 4);
    place.call(&["export", id]).fails(2, "invalid_arguments");
    a.answer("first");
    server.expect("/c").answer("");
    let result = daemon.results("f")[1].clone();
    assert_eq!(result[0], json!(["second", "first"]));

    assert_eq!(place.call(&["replay", id]).ok()["result"], result);
    let exported = place.text(&["export", id]).exits(0);
    assert!(
        exported.stderr.is_empty() && !exported.stdout.contains('\u{202e}'),
        "{}",
        exported.stderr
    );
    assert_eq!(exported.json["expect"]["result"], result);
    assert_eq!(tested(&place, &exported.json)["failure"], Value::Null);
    assert!(server.settled().is_empty());
}
