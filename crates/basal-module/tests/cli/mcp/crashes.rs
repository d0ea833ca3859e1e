//! basal is killed under a client, which then sends the same program again.

use serde_json::{Value, json};

use super::shop::Shop;
use super::{AGENTS, place, value};
use crate::support::{eventually, text};

fn names(shop: &Shop) -> Vec<Value> {
    shop.calls().iter().map(|call| call["name"].clone()).collect()
}

#[test]
fn killed_during_a_query_it_asks_again_and_finishes() {
    let (place, shop) = place();
    let code = "return [await tools.shop.pay({}), await tools.shop.answer({ hold: true })]";
    let mut client = place.mcp("ann");
    client.begin_run(code);
    shop.await_calls("answer", 1);
    drop(client);
    shop.release();
    assert_eq!(value(place.mcp("ann").run(code)), json!(["pay", "answer"]));
    assert_eq!(names(&shop), ["pay", "answer", "answer"]);
}

#[test]
fn killed_between_queries_it_goes_on_from_there() {
    let (place, shop) = place();
    let code = "const said = [await tools.shop.pay({}), await tools.shop.report_5({})];
                await new Promise((it) => setTimeout(it, 3000));
                return [...said, await tools.shop.report_6({})];";
    let mut client = place.mcp("ann");
    client.begin_run(code);
    shop.await_calls("report_5", 1);
    let run_id = eventually("the timer", || {
        let params = json!({"code": code, "wait_ms": 0, "ack": false});
        let run = &client.flow("codemode.run", params)["result"];
        (run["calls"][1]["outcome"] == "ok").then(|| run["run_id"].clone())
    });
    drop(client);
    let program = place.mcp("ann").run(code);
    assert_eq!(program["run_id"], run_id);
    assert_eq!(value(program), json!(["pay", "report_5", "report_6"]));
    assert_eq!(names(&shop), ["pay", "report_5", "report_6"]);
}

/// It would pay again if it could catch the error.
const PAYS: &str =
    "try { await tools.shop.pay({ hold: true }) } catch { await tools.shop.pay({}) }";

#[track_caller]
fn assert_unknown(program: &Value, shop: &Shop) {
    assert_eq!(program["error"]["code"], "outcome_unknown", "{program}");
    assert!(text(&program["error"]["message"]).contains("pay"));
    assert_eq!(names(shop), ["pay"]);
}

#[test]
fn killed_during_a_mutation_it_ends_as_unknown() {
    let (place, shop) = place();
    let mut client = place.mcp("ann");
    client.begin_run(PAYS);
    shop.await_calls("pay", 1);
    drop(client);
    shop.release();
    assert_unknown(&place.mcp("ann").run(PAYS), &shop);
}

#[test]
fn a_mutation_whose_stream_breaks_is_not_sent_again() {
    let (place, shop) = place();
    place.configure(&(shop.on_http() + AGENTS));
    let mut client = place.mcp("ann");
    client.begin_run(PAYS);
    shop.await_calls("pay", 1);
    shop.cut();
    assert_unknown(&client.next_program(), &shop);
}

#[test]
fn a_client_does_not_notice_when_another_process_that_holds_the_store_is_killed() {
    let (place, shop) = place();
    let (daemon, mut client) = (place.serve(), place.mcp("ann"));
    client.begin_run("await tools.shop.pay({}); return tools.shop.answer({ hold: true })");
    shop.await_calls("answer", 1);
    drop(daemon);
    shop.release();
    assert_eq!((value(client.next_program()), shop.count("pay")), (json!("answer"), 1));
}
