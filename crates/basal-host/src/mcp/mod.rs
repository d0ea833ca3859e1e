//! Modules as MCP servers: started on first use, restarted with backoff, and never sent a call twice.

mod connect;
mod http;
mod lane;
mod module;
mod offer;

use std::collections::BTreeMap;
use std::sync::Arc;

use basal_core::calls::{Class, Dispatch, OpCall};
use basal_core::manifest::{Tool, ToolInfo, Toolbox};
use basal_core::reply::mcp::{LIST_LIFE_MS, RpcError, max_list_age_ms, may_call};
use basal_core::reply::{McpReply, Reply};
use basal_core::text::{excerpt, nearest};
use basal_core::{Failure, Json, Outcome};

pub use connect::Transport;
use module::Module;

use crate::deadline::Deadline;

/// A value of the largest size, as structure and again as escaped text.
const MAX_MESSAGE_BYTES: u64 = 64 << 20;

#[derive(Debug, Clone)]
pub struct ModuleConfig {
    pub transport: Transport,
    /// By tool. Any other is a query if it says that it only reads, and otherwise a mutation.
    pub classes: BTreeMap<String, Class>,
}

#[derive(Default)]
pub struct Modules(BTreeMap<String, Arc<Module>>);

impl Modules {
    /// Starts nothing.
    pub fn new(configs: BTreeMap<String, Result<ModuleConfig, String>>) -> Modules {
        let module = |(name, config): (String, _)| (name.clone(), Module::new(name, config));
        Modules(configs.into_iter().map(module).collect())
    }

    /// A module's ops as they are now.
    pub async fn catalog(&self, name: &str) -> Result<Vec<Tool>, Failure> {
        let session = self.module(name)?.session(0).await?;
        Ok(session.tools.values().map(|offer| offer.info.tool.clone()).collect())
    }

    pub async fn describe(&self, tools: &[Tool]) -> Outcome {
        let mut described = Vec::new();
        for tool in tools {
            let session = self.module(&tool.module)?.session(LIST_LIFE_MS).await?;
            let gone = || Failure::new("not_found", format!("{} is gone", excerpt(&tool.name())));
            let info = &session.tools.get(&tool.op).ok_or_else(gone)?.info;
            described.push(ToolInfo { output_schema: None, ..ToolInfo::clone(info) });
        }
        Json::result(&described)
    }

    /// Every module's ops. One that is broken or slow is a warning, and holds up the rest only once.
    pub async fn toolbox(&self) -> Toolbox {
        self.0.values().for_each(Module::refresh_apart);
        let mut toolbox = Toolbox::default();
        for module in self.0.values() {
            match module.listing().await {
                Ok(tools) => toolbox.tools.extend(tools.values().map(|it| it.info.clone())),
                Err(failure) => toolbox.warnings.push(failure.message),
            }
        }
        toolbox
    }

    /// Answers within the dispatch's timeout. Dropping the future abandons the call.
    pub async fn perform(&self, call: &OpCall, dispatch: &Dispatch) -> Reply {
        let mut deadline = Deadline::after(dispatch.timeout_ms);
        let too_long = || {
            crate::timed_out(format!("{}/{}", call.module, excerpt(&call.op)), dispatch.timeout_ms)
        };
        let module = match self.module(&call.module) {
            Ok(module) => module,
            Err(absent) => return Reply::Refused(absent),
        };
        let session = deadline.run(module.session(max_list_age_ms(dispatch))).await;
        let session = match session.unwrap_or_else(|| Err(too_long())) {
            Ok(session) => session,
            Err(failure) => return Reply::NeverSent(failure),
        };
        let offer = session.tools.get(&call.op);
        let listed = offer.map(|offer| offer.info.tool.class);
        let Some(offer) = offer.filter(|_| may_call(dispatch, listed)) else {
            return Reply::Mcp(McpReply::ListedAs(listed));
        };
        if let Err(refusal) = offer.check(&call.args) {
            return Reply::Refused(refusal);
        }

        let reply = deadline.run(session.connection.call(call, &dispatch.key)).await;
        let reply = reply.unwrap_or_else(|| Reply::Unanswered(too_long()));
        if !matches!(reply, Reply::Mcp(McpReply::Result(_))) {
            // The session may be lost without having closed. The next call will list the tools
            // first, and open a new session if that fails.
            session.connection.mark_tools_changed();
        }
        reply
    }

    fn module(&self, name: &str) -> Result<&Arc<Module>, Failure> {
        self.0.get(name).ok_or_else(|| {
            let near = nearest(name, self.0.keys().map(String::as_str));
            let near = near.map(|near| format!(" (the nearest is `{near}`)")).unwrap_or_default();
            let message =
                format!("there is no module `{name}`{near}; add [modules.{name}] to config.toml");
            Failure::new("not_found", message)
        })
    }
}

fn unavailable(module: &str, why: &str) -> Failure {
    Failure::new("module_unavailable", format!("module {module}: {}", excerpt(why)))
}

fn broken(module: &str) -> Reply {
    Reply::Unanswered(unavailable(module, "the connection broke before it answered"))
}

fn rpc_error(error: rmcp::ErrorData) -> McpReply {
    McpReply::Error(RpcError { code: error.code.0.into(), message: error.message.into_owned() })
}
