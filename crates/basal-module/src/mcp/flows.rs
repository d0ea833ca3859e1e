//! `flow` and `inbox`.

use basal_core::text::excerpt;
use basal_core::{Failure, Json};
use rmcp::RoleServer;
use rmcp::model::{CallToolResult, JsonObject};
use rmcp::service::RequestContext;
use serde::Deserialize;
use serde_json::{Value, json};

use super::ops::Ops;
use super::{MAX_WAIT, answer, read};

/// The pages of the manual that a flow's author needs.
pub const TOPICS: &[(&str, &str)] = &[
    ("manifest", include_str!("../../../../docs/manifest.md")),
    ("triggers", include_str!("../../../../docs/triggers.md")),
    ("script", include_str!("../../../../docs/script.md")),
    ("built-ins", include_str!("../../../../docs/built-ins.md")),
    ("templates", include_str!("../../../../docs/templates.md")),
    ("types", include_str!("../../../../docs/basal.d.ts")),
    ("ops", include_str!("../../../../docs/ops.md")),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FlowArgs {
    op: String,
    params: Option<JsonObject>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct HelpParams {
    topic: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct InboxArgs {
    wait: Option<bool>,
    ack: Option<bool>,
}

pub async fn flow(ops: &Ops, args: JsonObject) -> Result<CallToolResult, Failure> {
    let FlowArgs { op, params } = read(args)?;
    let mut params = params.unwrap_or_default();
    if op == "help" {
        return help(&read::<HelpParams>(params)?.topic);
    }
    // The op takes exact text, and a model writes an object more surely than JSON in a string.
    if let Some(manifest) = params.get_mut("manifest").filter(|it| it.is_object()) {
        *manifest = format!("{manifest:#}").into();
    }
    Ok(wrapped("result", &ops.call(&op, &params).await?))
}

fn help(topic: &str) -> Result<CallToolResult, Failure> {
    let (_, page) = TOPICS.iter().find(|(name, _)| *name == topic).ok_or_else(|| {
        let message = format!("there is no topic `{}`; there are {}", excerpt(topic), topics());
        Failure::new("not_found", message)
    })?;
    Ok(answer((*page).to_owned(), None))
}

pub fn topics() -> String {
    TOPICS.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ")
}

pub async fn inbox(
    ops: &Ops,
    args: JsonObject,
    context: &RequestContext<RoleServer>,
) -> Result<CallToolResult, Failure> {
    let InboxArgs { wait, ack } = read(args)?;
    // The wait marks nothing as read, so giving it up loses no item.
    if wait == Some(true) {
        let params = json!({ "wait": true });
        tokio::select! {
            items = ops.call::<Json>("inbox.read", &params) => drop(items?),
            () = tokio::time::sleep(MAX_WAIT) => {}
            () = context.ct.cancelled() => return Err(Failure::new("cancelled", "cancelled")),
        }
    }
    Ok(wrapped("items", &ops.call("inbox.read", &json!({ "ack": ack == Some(true) })).await?))
}

/// Older revisions take only an object as `structuredContent`.
fn wrapped(name: &str, value: &Json) -> CallToolResult {
    answer(value.to_string(), value.read::<Value>().ok().map(|value| json!({ name: value })))
}
