//! Any number of commands may run at once on one home.

use serde_json::json;

use crate::support::{Place, Server};

#[test]
fn commands_that_start_together_on_a_new_home_all_succeed_once() {
    let place = Place::new();
    place.flow(
        "test",
        json!({}),
        "await sleep(5); await kv.set('n', (await kv.get('n')) + 1); return kv.get('n');",
    );
    let running: Vec<_> = (0..8)
        .map(|n| place.start(&["run", "test", "--yes", "--trigger", &n.to_string()]))
        .collect();
    let mut results: Vec<_> =
        running.into_iter().map(|it| it.answer().ok()["result"].as_u64()).collect();
    results.sort();
    assert_eq!(results, (1..=8).map(Some).collect::<Vec<_>>());
}

#[test]
fn a_holder_drains_before_it_exits_and_its_client_takes_over() {
    let (place, server) = (Place::new(), Server::start());
    place.flow("first", server.grant(json!({})), &server.script("return get('/first');"));
    place.flow(
        "second",
        server.grant(json!({})),
        &server.script("return await post('/1') + await post('/2');"),
    );
    let first = place.start(&["run", "first", "--yes"]);
    let held = server.expect("/first");
    let second = place.start(&["run", "second", "--yes"]);
    let in_flight = server.expect("/1");

    held.answer("done");
    crate::support::eventually("the first run's end", || {
        (place.call(&["runs", "--flow", "first"]).ok()[0]["state"] == "succeeded").then_some(())
    });
    in_flight.answer("a");
    server.expect("/2").answer("b");
    assert_eq!(first.answer().ok()["result"], "done");
    assert_eq!(second.answer().ok()["result"], "ab");
}

#[test]
fn a_client_whose_holder_is_killed_goes_on_with_the_same_run() {
    let (place, server) = (Place::new(), Server::start());
    for id in ["first", "second"] {
        place.flow(id, server.grant(json!({})), &server.script(&format!("return get('/{id}');")));
    }
    let first = place.start(&["run", "first", "--yes"]);
    let _held = server.expect("/first");
    let second = place.start(&["run", "second", "--yes"]);
    let _also_held = server.expect("/second");
    first.kill();

    server.expect("/second").answer("done");
    assert_eq!(second.answer().ok()["result"], "done");
    assert!(server.settled().is_empty(), "a flow that nobody asked for was resumed");
    assert_eq!(place.call(&["runs"]).ok().as_array().unwrap().len(), 2);
}
