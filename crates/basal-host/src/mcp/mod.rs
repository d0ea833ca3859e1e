//! Modules as MCP servers: started on first use, restarted with backoff, and never sent a call twice.

mod connect;
mod result;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use basal_core::Failure;
use basal_core::calls::{Class, Dispatch, OpCall, Reply};
use basal_core::manifest::Tool;
use basal_core::text::{excerpt, nearest};
use rmcp::model::{CallToolRequestParams, MetaObject, RequestMetaObject};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout_at};

use connect::Connection;
pub use connect::Transport;

/// Where a call's idempotency key goes in `_meta`.
const KEY_FIELD: &str = "basal/idempotencyKey";

const START_WITHIN: Duration = Duration::from_secs(25);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LAST_BACKOFF: Duration = Duration::from_secs(30);
const MAX_PAGES: usize = 1_000;

#[derive(Debug, Clone)]
pub struct ModuleConfig {
    pub transport: Transport,
    /// By tool. Any other is a query if it says that it only reads, and otherwise a mutation.
    pub classes: BTreeMap<String, Class>,
}

#[derive(Default)]
pub struct Modules(BTreeMap<String, Module>);

struct Module {
    name: String,
    /// Or why its entry in the config cannot be used.
    config: Result<ModuleConfig, String>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    session: Option<Arc<Session>>,
    /// After a failed start: its cause, when to try again, and how long that wait was.
    backoff: Option<(Failure, Instant, Duration)>,
}

struct Session {
    connection: Arc<Connection>,
    tools: Vec<Tool>,
}

impl Modules {
    /// Starts nothing.
    pub fn new(configs: BTreeMap<String, Result<ModuleConfig, String>>) -> Modules {
        let module = |(name, config): (String, _)| {
            (name.clone(), Module { name, config, state: Mutex::default() })
        };
        Modules(configs.into_iter().map(module).collect())
    }

    /// A module's ops as they are now.
    pub async fn catalog(&self, name: &str) -> Result<Vec<Tool>, Failure> {
        Ok(self.module(name)?.session(true).await?.tools.clone())
    }

    /// Answers within the dispatch's timeout. Dropping the future abandons the call.
    pub async fn perform(&self, call: &OpCall, dispatch: &Dispatch) -> Reply {
        let deadline = Instant::now() + Duration::from_millis(dispatch.timeout_ms);
        let too_long = || {
            crate::timed_out(format!("{}/{}", call.module, excerpt(&call.op)), dispatch.timeout_ms)
        };
        let (module, arguments) = match (self.module(&call.module), result::arguments(&call.args)) {
            (Ok(module), Ok(arguments)) => (module, arguments),
            (Err(absent), _) => return Reply::NeverSent(absent),
            (_, Err(refusal)) => return Reply::Done(Err(refusal)),
        };
        let session = match timeout_at(deadline, module.session(false)).await {
            Ok(Ok(session)) => session,
            Ok(Err(failure)) => return Reply::NeverSent(failure),
            Err(_) => return Reply::NeverSent(too_long()),
        };
        // A query or a keyed call is sent again after a crash, which is safe only while it is one.
        let class = session.tools.iter().find(|tool| tool.op == call.op).map(|tool| tool.class);
        let holds =
            |now| dispatch.class == Class::Mutation || now == dispatch.class || now == Class::Query;
        if !class.is_some_and(holds) {
            let (module, op) = (&call.module, excerpt(&call.op));
            let message = format!(
                "{module}/{op} is gone, or is not of its approved class; install the flow again"
            );
            return Reply::NeverSent(Failure::new("denied", message));
        }

        let mut params = CallToolRequestParams::new(call.op.clone()).with_arguments(arguments);
        let key = [(KEY_FIELD.to_owned(), dispatch.key.clone().into())];
        params.meta = Some(RequestMetaObject(MetaObject(key.into_iter().collect())));
        match timeout_at(deadline, session.connection.service.call_tool_once(params)).await {
            Ok(answer) => {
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

    fn module(&self, name: &str) -> Result<&Module, Failure> {
        self.0.get(name).ok_or_else(|| {
            let near = nearest(name, self.0.keys().map(String::as_str));
            let near = near.map(|near| format!(" (the nearest is `{near}`)")).unwrap_or_default();
            let message =
                format!("there is no module `{name}`{near}; add [modules.{name}] to config.toml");
            Failure::new("not_found", message)
        })
    }
}

impl Module {
    /// Connects if need be, and lists the tools if they may have changed.
    async fn session(&self, relists: bool) -> Result<Arc<Session>, Failure> {
        let mut state = self.state.lock().await;
        let open = state.session.clone().filter(|session| session.connection.is_open());
        match (&open, &state.backoff) {
            (Some(session), _) if !relists && !session.connection.tools_have_changed() => {
                return Ok(session.clone());
            }
            (None, Some((failure, until, _))) if !relists && Instant::now() < *until => {
                return Err(failure.clone());
            }
            _ => {}
        }
        let opened = self.open(open.map(|session| session.connection.clone()));
        let opened = tokio::time::timeout(START_WITHIN, opened).await;
        match opened.unwrap_or_else(|_| Err(format!("it did not answer within {START_WITHIN:?}"))) {
            Ok(session) => {
                state.backoff = None;
                Ok(state.session.insert(Arc::new(session)).clone())
            }
            Err(why) => {
                let failure = Failure::new(
                    "module_unavailable",
                    format!("module {}: {}", self.name, excerpt(&why)),
                );
                let wait =
                    state.backoff.as_ref().map_or(FIRST_BACKOFF, |it| LAST_BACKOFF.min(it.2 * 2));
                *state = State {
                    session: None,
                    backoff: Some((failure.clone(), Instant::now() + wait, wait)),
                };
                Err(failure)
            }
        }
    }

    async fn open(&self, connection: Option<Arc<Connection>>) -> Result<Session, String> {
        let config = self.config.as_ref().map_err(String::clone)?;
        let connection = match connection {
            Some(connection) => connection,
            None => Arc::new(Connection::open(&config.transport).await?),
        };
        let listed = connection.list_tools(MAX_PAGES).await?;
        let tool = |tool: rmcp::model::Tool| {
            let only_reads = tool.annotations.and_then(|it| it.read_only_hint) == Some(true);
            let declared = if only_reads { Class::Query } else { Class::Mutation };
            let class = config.classes.get(&*tool.name).copied().unwrap_or(declared);
            Tool { module: self.name.clone(), op: tool.name.into_owned(), class }
        };
        Ok(Session { connection, tools: listed.into_iter().map(tool).collect() })
    }
}
