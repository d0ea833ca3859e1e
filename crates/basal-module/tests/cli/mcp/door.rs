//! The protocol, the five tools, and who may come in.

use serde_json::{Value, json};

use super::client::{CURRENT, DEPLOYED};
use super::{place, value};
use crate::daemon::{Response, begin};
use crate::support::{Place, text};

#[test]
fn each_transport_and_revision_runs_programs_and_the_same_code_twice_is_two_runs() {
    let (place, shop) = place();
    place.each_client("ann", |client| {
        assert!(client.greeting.to_string().contains(r#""name":"basal""#), "{}", client.greeting);
        let before = shop.count("pay");
        for _ in 0..5 {
            assert_eq!(value(client.run("return tools.shop.pay({})")), "pay");
        }
        assert_eq!(shop.count("pay"), before + 5);
        let failed = client.call("codemode", json!({"code": "throw new Error('oh')"}));
        assert_eq!(failed["isError"], true);
        assert!(text(&failed["content"][0]["text"]).contains("oh"));
    });
}

#[test]
fn an_older_client_keeps_its_revision() {
    let place = Place::new();
    for revision in ["2024-11-05", "2025-03-26", "2025-11-25"] {
        let mut client = place.mcp_in(revision, "anyone");
        assert_eq!(client.greeting["protocolVersion"], revision);
        assert_eq!(value(client.run("1 + 1")), 2);
        client.leave();
    }
}

#[test]
fn a_bad_call_is_told_what_is_wrong_and_a_bad_start_leaves_stdout_empty() {
    let place = Place::new();
    let mut client = place.mcp("ann");
    let unknown = client.request("tools/call", json!({"name": "pay"}));
    assert_eq!(unknown["error"]["code"], -32602);
    for (tool, args, code, cause) in [
        ("codemode", json!({}), "invalid_arguments", "`code`"),
        ("codemode", json!({"code": "1", "ack": true}), "invalid_arguments", "`ack`"),
        ("codemode_result", json!({"run_id": 7}), "invalid_arguments", "string"),
        ("flow", json!({"op": "flow.lst"}), "unknown_op", "`flow.list`"),
        ("flow", json!({"op": "help", "params": {"topic": "x"}}), "not_found", "manifest"),
        ("inbox", json!({"agent": "bob"}), "invalid_arguments", "`agent`"),
    ] {
        let result = client.call(tool, args);
        let error = &result["structuredContent"]["error"];
        assert_eq!((&result["isError"], text(&error["code"])), (&json!(true), code));
        assert!(text(&error["message"]).contains(cause), "{error}");
    }
    place.write("home/config.toml", "nonsense");
    let refused = place.call(&["mcp", "--agent", "ann"]).exits(1);
    assert!(refused.stdout.is_empty() && refused.stderr.contains("line 1"));
    place.text(&["mcp", "--agent", "a b"]).exits(2);
}

#[test]
fn many_tools_are_named_in_a_short_list_and_declared_on_demand() {
    let (place, _shop) = place();
    let mut client = place.mcp("bob");
    let list = client.request("tools/list", json!({}));
    let tools = list["result"]["tools"].as_array().unwrap();
    let names: Vec<_> = tools.iter().map(|tool| text(&tool["name"])).collect();
    assert_eq!(names, ["codemode", "codemode_result", "codemode_tools", "flow", "inbox"]);
    let description = text(&tools[0]["description"]);
    assert!(list.to_string().len() < 8_000 && description.contains("report_100"), "{list}");
    assert!(!description.contains("declare const") && !description.contains("delete"));

    for query in ["get-stock", "tools.shop.get_stock", "shop/get-stock", "shelf items"] {
        let found = client.search(query);
        assert!(found.contains("/** Counts the items on a shelf. */\n    \"get-stock\"(args?"));
        assert_eq!(found.matches("Promise<").count(), 1, "{found}");
    }
    assert!(client.search("pay").contains("Pays an invoice. (Needs approval.)"));
    let reports = client.search("reports");
    assert!(reports.matches("Promise<").count() == 8 && reports.contains("report_100"));
    assert!(client.search("delete").starts_with("// Nothing matches"));
}

#[test]
fn few_tools_are_declared_in_the_list_and_a_broken_module_is_a_warning() {
    let (place, shop) = place();
    let rules = "[modules.gone]\ncommand = '/no/such'\n[agents.ann]\ndeny = ['shop/report_*']";
    place.configure(&(shop.on_http() + rules));
    let mut client = place.mcp("ann");
    let list = client.request("tools/list", json!({}));
    let description = text(&list["result"]["tools"][0]["description"]);
    assert!(description.contains("/** A number. */") && description.contains("unavailable"));
    assert!(client.search("").contains("cannot start `/no/such`"));
}

#[test]
fn an_agent_installs_the_flow_in_the_description_and_only_the_operator_approves_it() {
    let (place, _shop) = place();
    let mut client = place.mcp("ann");
    let list = client.request("tools/list", json!({}));
    let example = text(&list["result"]["tools"][3]["description"])
        .replace(r#""m""#, r#""shop""#)
        .replace("usage", "get-stock");
    let lines: Vec<_> = example.lines().collect();
    let manifest: Value = serde_json::from_str(lines[2]).unwrap();
    let script = lines[3].replace("now.used", "now");
    let mut installed =
        client.flow("flow.install", json!({"script": script, "manifest": manifest}));
    let installed = installed["result"].take();
    assert_eq!(installed["state"], "pending");

    let (id, hash) = (&installed["flow_id"], &installed["code_hash"]);
    for (op, params) in [
        ("flow.approve", json!({"flow_id": id, "code_hash": hash})),
        ("card.answer", json!({"card_id": installed["card_id"], "option": "approve"})),
        ("flow.trigger", json!({"flow_id": id})),
    ] {
        assert_eq!(client.flow(op, params)["error"]["code"], "not_permitted");
    }
    assert_eq!(client.flow("flow.list", json!({}))["result"]["flows"][0]["state"], "unapproved");
    assert_eq!(place.mcp("bob").flow("flow.list", json!({}))["result"]["flows"], json!([]));
    let help = client.call("flow", json!({"op": "help", "params": {"topic": "manifest"}}));
    assert!(text(&help["content"][0]["text"]).contains("digest_max"));

    client.begin("tools/call", json!({"name": "inbox", "arguments": {"wait": true, "ack": true}}));
    place.call(&["approve", text(id), "--hash", text(hash)]).ok();
    place.call(&["trigger", text(id), "--wait"]).ok();
    assert_eq!(client.next_program()["items"][0]["item"]["body"], "get-stock");
    assert_eq!(client.structure("inbox", json!({}))["items"], json!([]));
}

#[test]
fn over_http_only_an_agent_comes_in_and_only_to_its_own_session() {
    let place = Place::new();
    let daemon = place.serve();
    let (client, own) = (place.mcp_at(&daemon, DEPLOYED, "ann"), place.token("--agent", "ann"));
    let session = format!("mcp-session-id: {}", client.session().unwrap());
    let ping = |token: &str, extra: &str| {
        let headers = [
            &*format!("authorization: Bearer {token}"),
            "content-type: application/json",
            "accept: application/json, text/event-stream",
            &session,
            extra,
        ];
        daemon.post("/mcp", &headers, r#"{"jsonrpc":"2.0","id":9,"method":"ping"}"#)
    };
    assert_eq!(ping(&own, "x: y").status, 200);
    assert_eq!(ping(&place.token("--agent", "bob"), "x: y").status, 404);
    ping("wrong", "x: y").fails(401, "unauthorized");
    ping(&daemon.token, "x: y").fails(403, "not_permitted");
    ping(&place.token("--publisher", "shop"), "x: y").fails(403, "not_permitted");
    ping(&own, "host: other.example").fails(403, "foreign_host");
    ping(&own, "origin: http://other.example").fails(403, "foreign_origin");
    let head = format!(
        "POST /mcp HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {own}\r\n\
         content-length: 9000000\r\n\r\n"
    );
    Response::read(&begin(&daemon.address, &head).unwrap()).unwrap().fails(413, "too_large");
    assert!(!place.log().contains(&own));
}

#[test]
fn an_agent_has_only_so_many_sessions() {
    let place = Place::new();
    let daemon = place.serve();
    let [ann, bob] = ["ann", "bob"].map(|agent| place.token("--agent", agent));
    let open = |token: &str| {
        let headers = [
            &*format!("authorization: Bearer {token}"),
            "content-type: application/json",
            "accept: application/json, text/event-stream",
        ];
        let info = json!({"name": "test", "version": "1"});
        let params = json!({"protocolVersion": DEPLOYED, "capabilities": {}, "clientInfo": info});
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": params});
        daemon.post("/mcp", &headers, &message.to_string())
    };
    assert!((0..1024).all(|_| open(&ann).status == 200));
    open(&ann).fails(503, "busy");
    assert_eq!(open(&bob).status, 200);
}

#[test]
fn agents_share_a_home_whoever_holds_the_store() {
    let (place, shop) = place();
    let (mut ann, mut bob) = (place.mcp("ann"), place.mcp("bob"));
    let first = ann.run("globalThis.left = Object.prototype.left = 1; return 1;");
    assert_eq!(value(bob.run("return typeof left")), "undefined");
    assert_eq!(value(ann.run("return typeof left")), "undefined");
    assert_eq!(bob.collect(&first)["error"]["code"], "not_found");

    // The holder leaves while three of the other's programs are under way.
    for n in 0..3 {
        bob.begin_run(&format!("await tools.shop.report_9({{ hold: true, n: {n} }}); return 2;"));
    }
    shop.await_calls("report_9", 3);
    ann.leave();
    shop.release();
    assert_eq!([(); 3].map(|()| value(bob.next_program())), [2; 3]);

    // Now it is the idle holder that must give way, and later take over again.
    let daemon = place.serve();
    assert_eq!(value(bob.run("return 3")), 3);
    drop(daemon);
    assert_eq!(value(bob.run("return 4")), 4);
    bob.leave();
}

#[test]
fn a_running_program_reports_progress() {
    let (place, _shop) = place();
    place.each_client("ann", |client| {
        let args = json!({"code": "await new Promise((it) => setTimeout(it, 300)); return 1;"});
        let meta = json!({"progressToken": "p"});
        client.begin("tools/call", json!({"name": "codemode", "arguments": args, "_meta": meta}));
        let mut message = client.next();
        assert_eq!(message["params"]["progressToken"], "p", "{message}");
        while message["method"] == "notifications/progress" {
            message = client.next();
        }
        assert_eq!(value(message["result"]["structuredContent"].take()), 1);
    });
}

/// It ends only if it is cancelled.
const ENDLESS: &str = "await tools.shop.pay({}); await new Promise((it) => setTimeout(it, 1e6));";

#[test]
fn cancelling_the_call_cancels_the_program() {
    let (place, shop) = place();
    let daemon = place.serve();
    let clients =
        [place.mcp("ann"), place.mcp_in(CURRENT, "ann"), place.mcp_at(&daemon, DEPLOYED, "ann")];
    for (paid, mut client) in (1..).zip(clients) {
        let id = client.begin_run(ENDLESS);
        shop.await_calls("pay", paid);
        client.send(json!({"method": "notifications/cancelled", "params": {"requestId": id}}));
        // The result was never delivered, so a retry learns of it and pays nothing.
        assert_eq!(client.run(ENDLESS)["status"], "cancelled");
        assert_eq!((value(client.run("1")), shop.count("pay")), (json!(1), paid));
    }
}

#[test]
fn a_client_that_goes_away_leaves_its_program_running() {
    let (place, shop) = place();
    let daemon = place.serve();
    let code = |n| {
        format!("await tools.shop.pay({{ n: {n} }}); return tools.shop.answer({{ hold: true }})")
    };
    let clients = [CURRENT, DEPLOYED].map(|revision| place.mcp_at(&daemon, revision, "ann"));
    for (n, mut client) in (1..).zip(clients.into_iter().chain([place.mcp("ann")])) {
        client.begin_run(&code(n));
        shop.await_calls("answer", n);
        client.leave();
    }
    shop.release();
    let mut client = place.mcp("ann");
    assert_eq!([1, 2, 3].map(|n| value(client.run(&code(n)))), ["answer"; 3]);
    assert_eq!(shop.count("pay"), 3);
}

#[test]
fn a_long_program_answers_running_and_can_be_stopped_by_its_id() {
    let (place, shop) = place();
    let mut client = place.mcp("ann");
    let program = client.run(ENDLESS);
    assert_eq!((text(&program["status"]), shop.count("pay")), ("running", 1));
    let args = json!({"run_id": program["run_id"], "cancel": true});
    assert_eq!(client.structure("codemode_result", args)["status"], "cancelled");
}
