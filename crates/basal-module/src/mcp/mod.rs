//! The MCP door: five tools for one agent, on stdio or at `/mcp`.

mod catalog;
mod consent;
mod delivery;
mod flows;
pub mod http;
mod ops;
mod programs;
pub mod stdio;
mod tools;

use std::sync::Arc;
use std::time::Duration;

use basal_core::Failure;
use basal_core::text::excerpt;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, CancelledNotificationParam,
    ContentBlock, Implementation, JsonObject, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde::de::DeserializeOwned;
use serde_json::Value;

use catalog::Catalog;
use delivery::Deliveries;
use ops::Ops;
use programs::Cancellations;

/// A call answers within this, since clients give up on one after a while.
const MAX_WAIT: Duration = Duration::from_secs(25);

/// How long the tool list waits for modules that are starting.
const LIST_WITHIN: Duration = Duration::from_secs(10);

/// What all of one agent's connections to this process share.
struct Agent {
    ops: Ops,
    /// Its client may answer its programs' permission cards.
    elicits: bool,
    deliveries: Deliveries,
}

impl Agent {
    fn new(ops: Ops, elicits: bool) -> Arc<Agent> {
        Arc::new(Agent { deliveries: Deliveries::new(ops.clone()), ops, elicits })
    }
}

/// The server of one connection or session.
struct Door {
    agent: Arc<Agent>,
    cancellations: Cancellations,
}

impl Door {
    fn new(agent: Arc<Agent>) -> Door {
        Door { agent, cancellations: Cancellations::default() }
    }
}

impl ServerHandler for Door {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("basal", env!("CARGO_PKG_VERSION")))
    }

    async fn list_tools(
        &self,
        request: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        rmcp::handler::server::common::reject_cursor(request.as_ref())?;
        // In a task, so that a slow module goes on starting.
        let reading = tokio::spawn(Catalog::read(self.agent.ops.clone()));
        let catalog = tokio::time::timeout(LIST_WITHIN, reading).await;
        let catalog = catalog.ok().and_then(|joined| joined.ok()?.ok());
        Ok(ListToolsResult::with_all_items(tools::list(&self.agent.ops.agent, catalog.as_ref())))
    }

    async fn call_tool(
        &self,
        mut call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (args, ops) = (call.arguments.take().unwrap_or_default(), &self.agent.ops);
        let answer = match &*call.name {
            "codemode" => programs::run(self, args, &call, &context).await,
            "codemode_result" => programs::collect(self, args, &call, &context).await,
            "codemode_tools" => catalog::search(ops, args).await.map(Into::into),
            "flow" => flows::flow(ops, args).await.map(Into::into),
            "inbox" => flows::inbox(ops, args, &context).await.map(Into::into),
            name => {
                let message = format!(
                    "there is no tool `{}`; a module's tools are called from a `codemode` program",
                    excerpt(name)
                );
                return Err(ErrorData::invalid_params(message, None));
            }
        };
        Ok(answer.unwrap_or_else(|failure| refusal(failure).into()))
    }

    async fn on_cancelled(
        &self,
        notice: CancelledNotificationParam,
        _: NotificationContext<RoleServer>,
    ) {
        notice.request_id.iter().for_each(|request| self.cancellations.note(request));
    }
}

fn read<T: DeserializeOwned>(args: JsonObject) -> Result<T, Failure> {
    serde_json::from_value(Value::Object(args))
        .map_err(|error| Failure::new("invalid_arguments", excerpt(&error.to_string())))
}

fn answer(text: String, structure: Option<Value>) -> CallToolResult {
    let mut result = CallToolResult::success(vec![ContentBlock::text(text)]);
    result.structured_content = structure;
    result
}

/// A result and no error of the protocol, so that the model gets to read it.
fn refusal(Failure { code, message, .. }: Failure) -> CallToolResult {
    let text = format!("{code}: {message}");
    let error = serde_json::json!({ "error": { "code": code, "message": message } });
    let mut result = answer(text, Some(error));
    result.is_error = Some(true);
    result
}
