//! `ops.call` on MCP servers: one on stdio, and one over HTTP whose calls the test answers by hand.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Place, Request, Server, calls, eventually, text};

/// Notes each call in `calls`. `pay` never answers, `die` exits, and the rest answer from a file.
const SERVER: &str = r#"
cd "$PLACE"; echo $$ > pid; env > env
while read -r line; do
  id=$(printf %s "$line" | sed -n 's/^{"jsonrpc":"2.0","id":\([0-9]*\).*/\1/p')
  case "$line" in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"t","version":"1"}}' ;;
    *'"tools/list"'*'"cursor"'*) result=$(cat page2) ;;
    *'"tools/list"'*) result='{"tools":[{"name":"pay","inputSchema":{}},{"name":"die","inputSchema":{}}],"nextCursor":"2"}' ;;
    *'"tools/call"'*) printf '%s\n' "$line" >> calls
      case "$line" in *'"pay"'*) continue ;; *'"die"'*) exit ;; esac
      result=$(cat "answer$(wc -l < calls)") ;;
    *) [ -z "$id" ] || printf '{"jsonrpc":"2.0","id":%s,"error":{"code":-32601,"message":"no"}}\n' "$id"; continue ;;
  esac
  printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$result"
done"#;

pub fn place() -> Place {
    let place = Place::new();
    place.write("server.sh", SERVER);
    place.write("calls", "");
    offer_look(&place, true);
    let entry = json!({"type": "stdio", "command": "sh", "args": [place.path("server.sh")], "env": {"PLACE": place.path("")}});
    let servers = json!({"mcpServers": {"m": entry, "broken": {"command": "/no/such"}, "own": {"command": "ck-basal"}}});
    place.write("mcp.json", &servers.to_string());
    place.configure("mcp_config = '../mcp.json'");
    place
}

fn offer_look(place: &Place, only_reads: bool) {
    let tool =
        json!({"name": "look", "inputSchema": {}, "annotations": {"readOnlyHint": only_reads}});
    place.write("page2", &json!({"tools": [tool]}).to_string());
}

pub fn granting(ops: &[&str]) -> Value {
    let grant =
        |name: &&str| name.split_once('/').map(|(module, op)| json!({"module": module, "op": op}));
    json!({"ops": ops.iter().filter_map(grant).collect::<Vec<_>>()})
}

fn received(place: &Place) -> Vec<Value> {
    fs::read_to_string(place.path("calls"))
        .unwrap()
        .lines()
        .filter_map(|it| serde_json::from_str(it).ok())
        .collect()
}

#[test]
fn results_are_unwrapped_and_a_server_gets_a_key_and_a_clean_environment() {
    let place = place();
    let said = |text: &str| json!([{"type": "text", "text": text}]);
    let answers = [
        json!({"content": said(r#"{"id": 123456789012345678901234567890}"#)}),
        json!({"content": said("ignored"), "structuredContent": {"z": 9007199254740993_u64, "a": 1}}),
        json!({"content": said("12")}),
        json!({"content": said("no"), "structuredContent": {"why": 1}, "isError": true}),
        json!({"content": []}),
    ];
    (1..)
        .zip(answers)
        .for_each(|(number, it)| place.write(&format!("answer{number}"), &it.to_string()));
    let script = "
        const look = (args) => ops.call('m', 'look', args).catch((it) => [it.message, it.data]);
        const all = [await look({ id: 9007199254740993n }), await look(), await look(), await look()];
        return JSON.stringify([...all, await look({ id: all[0].id })]);";
    let run = place.run(granting(&["m/look"]), script).ok();
    let expected = r#"[{"id":123456789012345678901234567890},{"z":9007199254740993,"a":1},"12",["no",{"why":1,"code":"tool_error"}],""]"#;
    assert_eq!(text(&run["result"]), expected);
    assert_eq!(
        json!([run["calls"][0]["op"], run["calls"][0]["class"]]),
        json!(["m/look", "query"])
    );

    let first = &received(&place)[0]["params"];
    assert_eq!(first["arguments"], json!({"id": 9007199254740993_u64}));
    let sent = fs::read_to_string(place.path("calls")).unwrap();
    assert!(sent.contains(r#"{"id":123456789012345678901234567890}"#), "{sent}");
    assert_eq!(first["_meta"]["basal/idempotencyKey"], format!("{}-0", text(&run["run_id"])));
    assert!(!fs::read_to_string(place.path("env")).unwrap().contains("BASAL_HOME"));
}

#[test]
fn a_resource_gives_its_text_and_an_image_is_not_lost() {
    let place = place();
    let file = json!({"type": "resource", "resource": {"uri": "file:///a", "text": "body"}});
    let image = json!({"content": [{"type": "image", "data": "AA==", "mimeType": "image/png"}]});
    place.write("answer1", &json!({ "content": [file] }).to_string());
    place.write("answer2", &image.to_string());

    let script = "return [await ops.call('m', 'look'), await ops.call('m', 'look')];";

    assert_eq!(place.run(granting(&["m/look"]), script).ok()["result"], json!(["body", image]));
}

#[test]
fn a_program_finishes_the_calls_that_it_did_not_await_and_is_told_of_one_that_lost_a_race() {
    let place = place();
    (1..=3).for_each(|it| place.write(&format!("answer{it}"), r#"{"content": []}"#));
    let run = |program| {
        place.write("program.js", program);
        place.call(&["codemode", &place.path("program.js").to_string_lossy()]).ok()
    };

    run("[1].forEach(async () => { await tools.m.look(); await tools.m.look() })");
    assert_eq!(received(&place).len(), 2);

    let program = run("await Promise.race([tools.m.look(), 1])");
    assert!(program["warnings"].to_string().contains("m/look lost a race"), "{program}");
}

#[test]
fn an_install_names_what_is_wrong_and_a_broken_module_harms_no_other() {
    let place = place();
    for (op, status, code, cause) in [
        ("m/lok", 2, "invalid_manifest", "the nearest is `look`"),
        ("own/x", 1, "not_found", "add [modules.own]"),
        ("broken/x", 1, "module_unavailable", "cannot start `/no/such`"),
    ] {
        let message = place.run(granting(&[op]), "").fails(status, code);
        assert!(message.contains(cause), "{message}");
    }
    let mut looping = granting(&["m/pay"]);
    looping["trigger"] = json!({"events": [{"module": "m", "name": "n", "version": 1}]});
    place.run(looping, "").fails(1, "loop_refused");
    assert_eq!(
        place.call(&["install", "test", "--loop-override"]).ok()["warnings"][0]["code"],
        "may_loop"
    );
}

#[test]
fn a_mutation_is_not_sent_again_after_a_kill_and_its_server_dies_with_basal() {
    let place = place();
    place.flow("test", granting(&["m/pay"]), "await ops.call('m', 'pay');");
    let running = place.start(&["run", "test", "--yes"]);
    eventually("the call", || received(&place).pop());
    let process = Path::new("/proc").join(fs::read_to_string(place.path("pid")).unwrap().trim());
    running.kill();
    eventually("the server's end", || fs::read_link(process.join("exe")).err());
    assert_eq!(calls(&place.call(&["run", "test"]).exits(3).json, "state"), ["unknown"]);
    assert_eq!(received(&place).len(), 1);
}

#[test]
fn a_server_that_dies_is_started_again_and_a_query_that_has_become_a_mutation_is_not_sent() {
    let place = place();
    let mut fields = granting(&["m/die", "m/look"]);
    fields["ops"][0]["on_unknown"] = "reject".into();
    let script = "const code = (op) => ops.call('m', op).catch((it) => it.data.code);
                  return [await code('die'), await code('look')];";
    place.approved("test", fields, script);
    place.write("answer2", r#"{"content":[{"type":"text","text":"seen"}]}"#);
    assert_eq!(place.call(&["run", "test"]).ok()["result"], json!(["outcome_unknown", "seen"]));

    offer_look(&place, false);
    // So that a call which should not have been sent fails this test, and does not hang it.
    place.write("answer4", r#"{"content":[]}"#);
    assert_eq!(place.call(&["trigger", "test", "--wait"]).ok()["result"][1], "denied");
    assert_eq!(received(&place).len(), 3);
    assert_eq!(place.call(&["run", "test"]).exits(3).json["state"], "pending");
}

/// Plays a server of the revision with sessions, until a call comes.
fn next_call(server: &Server) -> Request {
    loop {
        let request = server.next();
        assert_eq!(request.header("x-token"), Some("t"));
        let message: Value = serde_json::from_str(&request.body).unwrap_or_default();
        let (field, value) = match message["method"].as_str() {
            Some("tools/call") => return request,
            Some("initialize") => (
                "result",
                json!({"protocolVersion": "2025-06-18", "capabilities": {}, "serverInfo": {"name": "t", "version": "1"}}),
            ),
            Some("tools/list") => {
                ("result", json!({"tools": [{"name": "pay", "inputSchema": {}}]}))
            }
            Some("server/discover") => ("error", json!({"code": -32601, "message": "no"})),
            method => {
                request.answer_with(if method.is_some() { "202 Accepted" } else { "405 No" }, "");
                continue;
            }
        };
        let answer = json!({"jsonrpc": "2.0", "id": message["id"], field: value});
        request.answer_with(
            "200 OK\r\ncontent-type: application/json\r\nmcp-session-id: s",
            &answer.to_string(),
        );
    }
}

#[test]
fn over_http_a_mutation_is_sent_once_whatever_becomes_of_it() {
    for (head, state) in [
        ("200 OK\r\ncontent-type: application/json", "ok"),
        ("502 Bad Gateway", "unknown"),
        ("400 Bad Request", "unknown"),
        ("", "unknown"),
    ] {
        let (place, server) = (Place::new(), Server::start());
        place.configure(&format!(
            "[modules.m]\nurl = '{}/mcp'\nheaders = {{ x-token = 't' }}",
            server.origin
        ));
        place.flow("test", granting(&["m/pay"]), "return ops.call('m', 'pay');");
        let running = place.start(&["run", "test", "--yes"]);
        let request = next_call(&server);
        let id = serde_json::from_str::<Value>(&request.body).unwrap()["id"].clone();
        match head {
            "" => drop(request),
            "502 Bad Gateway" | "400 Bad Request" => request.answer_with(head, ""),
            _ => request.answer_with(
                head,
                &json!({"jsonrpc": "2.0", "id": id, "result": {"content": []}}).to_string(),
            ),
        }
        assert_eq!(calls(&running.answer().json, "state"), [state], "{head}");
        assert!(server.settled().iter().all(|it| it.method != "POST"), "{head}");
    }
}

#[test]
fn over_http_a_call_that_meets_a_lost_session_is_made_in_a_new_one_and_keeps_its_digits() {
    let lost =
        r#"{"error":{"code":-32000,"message":"Bad Request: No valid session ID"},"id":null}"#;
    for (head, body) in [("404 Gone", ""), ("400 Bad\r\ncontent-type: application/json", lost)] {
        let (place, server) = (Place::new(), Server::start());
        place.configure(&format!(
            "[modules.m]\nurl = '{}/mcp'\nheaders = {{ x-token = 't' }}",
            server.origin
        ));
        place.flow("test", granting(&["m/pay"]), "return String((await ops.call('m', 'pay')).id);");
        let running = place.start(&["run", "test", "--yes"]);
        next_call(&server).answer_with(head, body);

        let request = next_call(&server);
        let id = serde_json::from_str::<Value>(&request.body).unwrap()["id"].clone();
        let result = r#"{"content":[],"structuredContent":{"id":123456789012345678901234567890}}"#;
        let event = format!("data: {{\"jsonrpc\":\"2.0\",\"id\":{id},\"result\":{result}}}\n\n");
        request.answer_with("200 OK\r\ncontent-type: text/event-stream", &event);

        assert_eq!(running.answer().ok()["result"], "123456789012345678901234567890");
    }
}
