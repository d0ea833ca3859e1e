//! Calls that must ask, and who may answer.

use serde_json::{Value, json};

use super::client::{CURRENT, Client};
use super::{place, value};
use crate::support::text;

const FIFTY: &str = "for (let n = 0; n < 50; n++) await tools.shop.pay({ n }); return 'paid';";
const ONE: &str = "return tools.shop.pay({}).catch((error) => error.data.code)";

/// Runs a program that asks once, and gives the person's reply in the way of the client's revision.
#[track_caller]
fn reply(client: &mut Client, code: &str, reply: Value) -> Value {
    client.begin_run(code);
    let asked = client.next();
    let question = if client.is_current() {
        let (key, question) =
            asked["result"]["inputRequests"].as_object().unwrap().iter().next().unwrap();
        retry(client, &asked["result"]["requestState"], json!({key: reply}));
        question
    } else {
        client.send(json!({"id": asked["id"], "result": reply}));
        &asked
    };
    assert_eq!(question["method"], "elicitation/create");
    assert!(text(&question["params"]["message"]).contains("pay"));
    let options = &question["params"]["requestedSchema"]["properties"]["answer"]["enum"];
    assert_eq!(*options, json!(["once", "run", "always", "no"]));
    client.next_program()
}

fn retry(client: &mut Client, state: &Value, responses: Value) {
    let params = json!({
        "name": "codemode", "arguments": {"code": ""},
        "requestState": state, "inputResponses": responses,
    });
    client.begin("tools/call", params);
}

fn accept(answer: &str) -> Value {
    json!({"action": "accept", "content": {"answer": answer}})
}

#[test]
fn fifty_writes_need_one_answer_which_the_agent_cannot_give() {
    let (place, shop) = place();
    let mut client = place.mcp("bob");
    let program = client.run(FIFTY);
    assert_eq!((text(&program["status"]), shop.count("pay")), ("needs_approval", 0));
    let card = text(&program["card"]["card_id"]);
    let own_answer = client.flow("card.answer", json!({"card_id": card, "option": "run"}));
    assert_eq!(own_answer["error"]["code"], "not_permitted");

    let args = json!({"run_id": program["run_id"]});
    client.begin("tools/call", json!({"name": "codemode_result", "arguments": args}));
    place.call(&["answer", card, "run"]).ok();
    assert_eq!((value(client.next_program()), shop.count("pay")), (json!("paid"), 50));
    assert_eq!(client.run(FIFTY)["status"], "needs_approval");
}

#[test]
fn with_elicit_the_person_answers_in_the_client() {
    let (place, shop) = place();
    place.each_client("eve", |client| {
        let before = shop.count("pay");
        assert_eq!(value(reply(client, FIFTY, accept("run"))), "paid");
        assert_eq!(value(reply(client, ONE, json!({"action": "decline"}))), "denied");
        for no_choice in [json!({"action": "cancel"}), accept("approve")] {
            assert_eq!(reply(client, ONE, no_choice)["status"], "needs_approval");
        }
        assert_eq!(shop.count("pay"), before + 50);
        assert_eq!(value(reply(client, ONE, accept("once"))), "pay");
    });
}

#[test]
fn a_question_is_withdrawn_when_the_operator_answers_first() {
    let (place, _shop) = place();
    let mut client = place.mcp("eve");
    client.begin_run(ONE);
    let asked = client.next();
    place.call(&["answer", text(&place.call(&["cards"]).ok()[0]["card_id"]), "once"]).ok();
    let mut messages = [client.next(), client.next()];
    messages.sort_by_key(|message| message["method"].is_null());
    assert_eq!(messages[0]["params"]["requestId"], asked["id"]);
    assert_eq!(messages[1]["result"]["structuredContent"]["value"], "pay");
}

#[test]
fn a_reply_counts_only_with_elicit_and_for_the_card_of_the_agents_own_program() {
    let (place, shop) = place();
    let (mut bob, mut eve) = (place.mcp_in(CURRENT, "bob"), place.mcp_in(CURRENT, "eve"));
    let program = bob.run(ONE);
    let responses = json!({text(&program["card"]["card_id"]): accept("always")});
    retry(&mut bob, &program["run_id"], responses.clone());
    assert_eq!(bob.next_program()["status"], "needs_approval");
    retry(&mut eve, &program["run_id"], responses.clone());
    assert_eq!(eve.next_program()["error"]["code"], "not_found");

    eve.begin_run(ONE);
    let state = eve.next()["result"]["requestState"].take();
    retry(&mut eve, &state, responses);
    assert_eq!(eve.next()["result"]["resultType"], "input_required");
    assert_eq!(place.call(&["cards"]).ok().as_array().unwrap().len(), 2);
    assert_eq!(shop.count("pay"), 0);
}

#[test]
fn a_new_rule_holds_without_a_restart_and_a_broken_config_takes_none_away() {
    let (place, shop) = place();
    let mut client = place.mcp("ann");
    let delete = "await tools.shop.delete({})";
    assert_eq!(client.run(delete)["status"], "completed");

    place.configure(&(shop.on_stdio() + "[agents.ann]\nallow = ['*']\ndeny = ['*/delete']"));
    assert_eq!(client.run(delete)["error"]["code"], "denied");
    place.configure("[agents");
    let program = client.run(delete);

    assert_eq!(program["error"]["code"], "denied");
    assert!(program["warnings"][0].as_str().unwrap().contains("earlier rules"), "{program}");
    assert_eq!(shop.calls().len(), 1);
}
