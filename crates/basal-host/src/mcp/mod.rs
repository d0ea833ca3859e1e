//! Modules as MCP servers: started on first use, restarted with backoff, and never sent a call twice.

mod connect;
mod lane;
mod module;
mod offer;
mod result;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use basal_core::calls::{Class, Dispatch, OpCall, Reply};
use basal_core::manifest::{Tool, ToolInfo, Toolbox};
use basal_core::text::{excerpt, nearest};
use basal_core::{Failure, Outcome};
use tokio::time::{Instant, timeout_at};

pub use connect::Transport;
use module::Module;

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
        let session = self.module(name)?.session(true).await?;
        Ok(session.tools.values().map(|offer| offer.info.tool.clone()).collect())
    }

    pub async fn describe(&self, tools: &[Tool]) -> Outcome {
        let mut described = Vec::new();
        for tool in tools {
            let session = self.module(&tool.module)?.session(false).await?;
            let gone = || Failure::new("not_found", format!("{} is gone", excerpt(&tool.name())));
            let info = &session.tools.get(&tool.op).ok_or_else(gone)?.info;
            described.push(ToolInfo { output_schema: None, ..ToolInfo::clone(info) });
        }
        crate::result(&described)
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
        let deadline = Instant::now() + Duration::from_millis(dispatch.timeout_ms);
        let too_long = || {
            crate::timed_out(format!("{}/{}", call.module, excerpt(&call.op)), dispatch.timeout_ms)
        };
        let module = match self.module(&call.module) {
            Ok(module) => module,
            Err(absent) => return Reply::NeverSent(absent),
        };
        let session = match timeout_at(deadline, module.session(false)).await {
            Ok(Ok(session)) => session,
            Ok(Err(failure)) => return Reply::NeverSent(failure),
            Err(_) => return Reply::NeverSent(too_long()),
        };
        // A query or a keyed call is sent again after a crash, which is safe only while it is one.
        let holds =
            |now| dispatch.class == Class::Mutation || now == dispatch.class || now == Class::Query;
        let Some(offer) = session.tools.get(&call.op).filter(|it| holds(it.info.tool.class)) else {
            let (module, op) = (&call.module, excerpt(&call.op));
            let message = format!(
                "{module}/{op} is gone, or is not of its approved class; install the flow again"
            );
            return Reply::NeverSent(Failure::new("denied", message));
        };
        if let Err(refusal) = offer.check(&call.args) {
            return Reply::Done(Err(refusal));
        }

        let answer = session.connection.call(&call.op, &call.args, &dispatch.key);
        match timeout_at(deadline, answer).await {
            Ok(Err(refusal)) => Reply::Done(Err(refusal)),
            Ok(Ok(answer)) => {
                let reply = result::reply(&call.module, dispatch.class, answer);
                if let Reply::Unknown(_) = reply {
                    // The connection may be broken without having closed. The next call will list
                    // the tools first, and so find that out while it has not been sent.
                    session.connection.mark_tools_changed();
                }
                reply
            }
            Err(_) => Reply::Unknown(too_long()),
        }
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
