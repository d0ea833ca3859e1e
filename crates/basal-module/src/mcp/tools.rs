//! The five tools as a model reads them. It reads them in every conversation, so they are short.

use basal_core::Json;
use basal_runtime::ops::{Access, TABLE};
use rmcp::model::Tool;
use serde_json::{Value, json};

use super::catalog::Catalog;
use super::flows::topics;

/// For the whole list, which leaves room under 8,000 bytes for the message around it.
const MAX_BYTES: usize = 7_700;

const CODEMODE: &str = "\
Run one JavaScript or TypeScript program that calls your tools, in place of many separate calls. \
`code` is the body of an async function: `await` each call, and `return` only the JSON that you \
need (a value over 16 KiB is cut). Call a tool as `await tools.MODULE.TOOL(args)`, or \
`tools[\"a-b\"][\"c.d\"](args)`; it gives the parsed result, or throws. Promise.all runs calls at once. \
There are also console, timers, URL and `waitFor(condition, {timeout, interval})`, and no imports, \
fetch, files or state from earlier programs. Limits: 200 calls, 10 s of CPU, 30 minutes.
A program survives a crash, and never repeats a write. After `outcome_unknown`, check whether that \
call happened before you make it again. If the status is `running` or `needs_approval`, do not send \
the code again: tell the user of any card, and call codemode_result.

";

const RESULT: &str = "Wait up to 25 s for a program that is `running` or `needs_approval`, and get \
                      its result.";

const TOOLS: &str = "Get TypeScript declarations of the tools that a codemode program can call.";

const FLOW: &str = r#"Install and manage flows: scripts that basal runs on a schedule or an event, after this conversation too, once the user has approved them. You cannot approve one.
flow.install {script, manifest}. `script` is the body of an async function, and may do only what `manifest` grants:
{"id":"disk-watch","version":1,"purpose":"Shown to the user.","trigger":{"schedule":{"cron":"0 9 * * 1-5","tz":"UTC"}},"ops":[{"module":"m","op":"usage"}],"sinks":[{"agent":"AGENT","digest_max":"piggyback"}]}
const now = await ops.call("m", "usage", {}); if (now.used !== await kv.get("used")) await sink.digest("AGENT", {title: "Changed", body: `${now.used}`}); await kv.set("used", now.used);
Other triggers: {"schedule":{"interval":"15m"}}, {"events":[{module,name,version}]}, {"manual":{}}. Other grants: "net":{"fetch":[{host,methods}]} for net.fetch(url), "fs":{"read":[dir],"write":[dir]} for fs.read(path), "git":{"read":[dir]}. Raise `version` with each change. sink.digest reaches your inbox.
flow.list {}; flow.enable, flow.disable, flow.next, run.list, kv.list {flow_id}; run.show {run_id}; kv.get {flow_id, key}.
For a watch or a reminder, first see flow.templates {}: flow.instantiate {template, params, expires_in: "7d"} starts one of those with no approval, and flow.instance.end {flow_id} stops it.
help {topic} gives the manual: "#;

const INBOX: &str = "Read the unread items that flows have sent you, oldest first.";

/// Without a catalog, the modules are still starting or the store cannot be reached.
pub fn list(agent: &str, catalog: Option<&Catalog>) -> Vec<Tool> {
    let mut tools = described(agent);
    let room = MAX_BYTES.saturating_sub(Json::of(&tools).text().len());
    let summary =
        catalog.map_or("codemode_tools lists your tools.".to_owned(), |it| it.summary(room));
    tools[0].description = Some(format!("{CODEMODE}{summary}").into());
    tools
}

fn described(agent: &str) -> Vec<Tool> {
    let about = |kind: &str, description: &str| json!({"type": kind, "description": description});
    let count = json!({"type": "integer", "minimum": 1});
    let limits = json!({"wall_ms": count, "tool_calls": count, "output_bytes": count});
    let codemode = json!({
        "code": {"type": "string"},
        "description": about("string", "What it does, for the user."),
        "key": about("string", "The same key is the same run."),
        "limits": {"type": "object", "description": "Only to lower them.", "properties": limits},
    });
    let result = json!({"run_id": {"type": "string"}, "cancel": about("boolean", "Stop it.")});
    let query =
        json!({"query": about("string", "Names of tools or modules, or words. None lists all.")});
    let ops = TABLE.iter().filter(|op| op.access == Access::Owner).map(|op| op.name);
    let ops: Vec<_> = ops.filter(|name| !name.starts_with("codemode.")).chain(["help"]).collect();
    let flow = json!({"op": {"type": "string", "enum": ops}, "params": {"type": "object"}});
    let inbox = json!({
        "wait": about("boolean", "Wait up to 25 s for an item."),
        "ack": about("boolean", "Mark them as read."),
    });
    let mut search = tool("codemode_tools", TOOLS, query, &[]);
    search.annotations = Some(rmcp::model::ToolAnnotations::new().read_only(true));
    vec![
        tool("codemode", CODEMODE, codemode, &["code"]),
        tool("codemode_result", RESULT, result, &["run_id"]),
        search,
        tool("flow", &format!("{}{}.", FLOW.replace("AGENT", agent), topics()), flow, &["op"]),
        tool("inbox", INBOX, inbox, &[]),
    ]
}

fn tool(name: &'static str, description: &str, properties: Value, required: &[&str]) -> Tool {
    let schema = json!({"type": "object", "properties": properties, "required": required});
    Tool::new(name, description.to_owned(), rmcp::model::object(schema))
}
