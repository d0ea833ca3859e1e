//! Work that a script starts without `await`, and waits that lose a race.

use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn a_post_that_was_not_awaited_and_fails_fails_the_run() {
    let origin =
        format!("http://{}", TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap());
    let grant = json!({"net": {"fetch": [{"origin": origin, "methods": ["POST"]}]}});
    let script = format!("net.fetch('{origin}', {{ method: 'POST' }});\nreturn 'done';");

    let message = Place::new().run(grant, &script).fails(1, "net_failed");

    assert!(message.contains(&origin) && message.contains("flow.js:1:"), "{message}");
}

#[test]
fn the_work_of_an_async_for_each_is_done_before_the_run_ends() {
    let (place, server) = (Place::new(), Server::start());
    let script = "[1, 2].forEach(async (n) => { await kv.get('a'); await post('/', String(n)); });";
    place.flow("test", server.grant(json!({})), &server.script(script));
    let running = place.start(&["run", "test", "--yes"]);

    let mut bodies = [(); 2].map(|()| {
        let request = server.next();
        let body = request.body.clone();
        request.answer("");
        body
    });

    bodies.sort();
    assert_eq!(bodies, ["1", "2"]);
    assert_eq!(calls(&running.answer().ok(), "state"), ["ok"; 4]);
}

fn waits() -> Value {
    json!({"waits": [{"module": "shop", "name": "paid"}]})
}

#[test]
fn an_event_is_seen_by_a_loop_that_races_new_waits_or_a_kept_one() {
    for wait in ["next()", "(kept ??= next())", "next().then((it) => it)"] {
        let place = Place::new();
        let script = format!(
            "const next = async () => await waitForEvent({{ module: 'shop', name: 'paid' }});
             for (let kept; ; await sleep(20)) {{
               const event = await Promise.race([{wait}, sleep(20)]);
               if (event) return event.body;
             }}"
        );
        place.approved("test", waits(), &script);
        let daemon = place.serve();
        let run = daemon.op("flow.trigger", json!({"flow_id": "test"}));
        eventually("some races", || (calls(&place.show(&run), "op").len() > 10).then_some(()));
        drop(daemon);

        let daemon = place.serve();
        daemon.op("event.emit", json!({"module": "shop", "name": "paid", "key": "k", "body": 7}));

        assert_eq!(daemon.results("test"), [7], "{wait}");
        place.call(&["replay", text(&run["run_id"])]).ok();
    }
}

#[test]
fn of_two_waits_whose_events_have_both_come_the_loser_leaves_its_own() {
    let place = Place::new();
    let script = "const paid = (order) => waitForEvent({ module: 'shop', name: 'paid', match: { order } });
        await paid('start');
        const first = await Promise.race([paid('a'), paid('b')]);
        return [first.event_key, (await paid('b')).event_key, (await paid({ equals: '*' })).event_key];";
    place.approved("test", waits(), script);
    let daemon = place.serve();
    let run = daemon.op("flow.trigger", json!({"flow_id": "test"}));

    for order in ["a", "b", "c", "*", "start"] {
        let headers = json!({ "order": order });
        daemon.op(
            "event.emit",
            json!({"module": "shop", "name": "paid", "key": order, "headers": headers}),
        );
    }

    assert_eq!(daemon.results("test"), [json!(["a", "b", "*"])]);
    let case = place.call(&["export", text(&run["run_id"])]).ok();
    place.write("test/tests/exported.json", &case.to_string());
    place.call(&["test", "test"]).ok();
}

#[test]
fn a_run_whose_post_lost_a_race_is_exported_as_a_case_that_passes() {
    let (place, server) = (Place::new(), Server::start());
    let script = "return await Promise.race([post('/slow'), sleep(50).then(() => post('/late'))]);";
    place.flow("test", server.grant(json!({})), &server.script(script));
    let running = place.start(&["run", "test", "--yes"]);
    let slow = server.expect("/slow");
    server.expect("/late").answer("late");
    let run = eventually("the script to return", || {
        let run = place.call(&["runs"]).ok()[0]["run_id"].clone();
        let calls = place.call(&["show", text(&run)]).ok()["calls"].clone();
        (calls[2]["state"] == "ok").then_some(run)
    });
    slow.answer("slow");
    assert_eq!(running.answer().ok()["result"], "late");

    let case = place.call(&["export", text(&run)]).ok();

    assert!(!text(&case["about"]).contains("needs editing"), "{case}");
}
