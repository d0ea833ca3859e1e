//! The module `tools`: an MCP server over HTTP, whose calls the witness receives.

use basal_sim::history::Request;
use basal_sim::program::TOOLS;
use serde_json::{Value, json};

/// The answer to one message; empty for a notification.
pub fn answer(message: &Value, receive: impl FnOnce(Request) -> String) -> String {
    let params = &message["params"];
    let (field, value) = match message["method"].as_str().unwrap_or_default() {
        _ if message["id"].is_null() => return String::new(),
        "initialize" => {
            let (info, capabilities) = (json!({"name": "t", "version": "1"}), json!({"tools": {}}));
            let version = "2025-06-18";
            (
                "result",
                json!({"protocolVersion": version, "capabilities": capabilities, "serverInfo": info}),
            )
        }
        "tools/list" => {
            let tool = |name| json!({"name": name, "inputSchema": {}, "annotations": {"readOnlyHint": name == "GET"}});
            ("result", json!({ "tools": TOOLS.map(tool) }))
        }
        "tools/call" => {
            let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
            let body = receive(Request {
                method: text(&params["name"]),
                target: text(&params["arguments"]["url"]),
                key: None,
                body: text(&params["arguments"]["options"]["body"]),
            });
            ("result", json!({"content": [], "structuredContent": {"body": body}}))
        }
        _ => ("error", json!({"code": -32601, "message": "no such method"})),
    };
    json!({"jsonrpc": "2.0", "id": message["id"], field: value}).to_string()
}
