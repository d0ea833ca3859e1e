//! One connection to an MCP server, with every way that a library could resend a request turned off.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use basal_core::Json;
use basal_core::calls::OpCall;
use basal_core::reply::Reply;
use basal_launch::Family;
use rmcp::model::{
    CallToolRequestParams, MetaObject, ProtocolVersion, RequestMetaObject, SubscriptionFilter, Tool,
};
use rmcp::service::{
    ClientCacheConfig, ClientLifecycleMode, ClientServiceExt, NotificationContext, Peer,
    RunningService,
};
use rmcp::{ClientHandler, RoleClient};
use tokio::task::JoinSet;

use super::lane::Lane;
use super::{broken, http};

/// Where a call's idempotency key goes in `_meta`.
const KEY_FIELD: &str = "basal/idempotencyKey";
/// What a server gets of basal's own environment: enough to find its programs and their files.
const INHERITED: &[&str] = match cfg!(windows) {
    true => &["PATH", "PATHEXT", "SystemRoot", "USERPROFILE", "APPDATA", "LOCALAPPDATA", "TEMP"],
    false => &["PATH", "HOME"],
};

#[derive(Debug, Clone)]
pub enum Transport {
    Stdio { command: String, args: Vec<String>, env: BTreeMap<String, String> },
    Http { url: String, headers: BTreeMap<String, String> },
}

pub(super) struct Connection {
    service: RunningService<RoleClient, Listener>,
    /// For a server on stdio.
    piped: Option<(Lane, Family)>,
    /// What every call's `_meta` must hold in this revision, as fields that each end in a comma.
    context: String,
    /// Ends with the connection.
    _subscription: JoinSet<()>,
}

#[derive(Default)]
pub(super) struct Listener {
    tools_changed: Arc<AtomicBool>,
}

impl ClientHandler for Listener {
    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.tools_changed.store(true, Ordering::Relaxed);
    }
}

impl Connection {
    pub async fn open(transport: &Transport) -> Result<Connection, String> {
        let preferred_versions = vec![ProtocolVersion::LATEST];
        let lifecycle = ClientLifecycleMode::Auto { preferred_versions, legacy_version: None };
        let (service, piped) = match transport {
            Transport::Stdio { command, args, env } => {
                let mut server = spawn(command, args, env)
                    .map_err(|error| format!("cannot start `{command}`: {error}"))?;
                let child = &mut server.child;
                let pipes = child.stdout.take().zip(child.stdin.take()).expect("both are pipes");
                let (lane, stream) = Lane::open(pipes.0, pipes.1);
                (
                    Listener::default().serve_with_lifecycle(stream, lifecycle).await,
                    Some((lane, server)),
                )
            }
            Transport::Http { url, headers } => (
                Listener::default()
                    .serve_with_lifecycle(http::transport(url, headers)?, lifecycle)
                    .await,
                None,
            ),
        };
        // The library's text can quote a URL, which may be a credential.
        let service =
            service.map_err(|_| "it could not be reached, or does not speak MCP".to_owned())?;
        // Through itself, one agent would reach another's tools, or the operator's.
        let info = service.peer_info();
        if info
            .as_ref()
            .is_some_and(|it| it.server_info.as_ref().is_some_and(|it| it.name == "basal"))
        {
            return Err("it is basal itself".to_owned());
        }
        // A server may let its list be cached for hours, and a tool's class must be fresh.
        service.set_response_cache_config(ClientCacheConfig::disabled()).await;
        let tools = info.as_ref().and_then(|it| it.capabilities.tools.as_ref());
        let announces_changes = tools.is_some_and(|it| it.list_changed == Some(true));
        let version = info.map(|it| it.protocol_version.clone()).filter(|it| !it.has_initialize());
        let mut subscription = JoinSet::new();
        if version.is_some() && announces_changes {
            let changed = service.service().tools_changed.clone();
            subscription.spawn(subscribe(service.peer().clone(), changed));
        }
        let context = version.map_or_else(String::new, |version| {
            let own = ClientHandler::get_info(service.service());
            let meta =
                RequestMetaObject::with_client_context(version, own.client_info, own.capabilities);
            let object = Json::of(&meta).to_string();
            format!("{},", &object[1..object.len() - 1])
        });
        Ok(Connection { service, piped, context, _subscription: subscription })
    }

    /// Dropping the future cancels the call.
    pub async fn call(&self, OpCall { module, op, args }: &OpCall, key: &str) -> Reply {
        if let Some((lane, _)) = &self.piped {
            let meta = format!(r#"{}"{KEY_FIELD}":{}"#, self.context, Json::of(&key));
            return lane.call(op, args, &meta).await.map_or_else(|| broken(module), Reply::Mcp);
        }
        let mut params = match http::arguments(args) {
            Ok(args) => CallToolRequestParams::new(op.clone()).with_arguments(args),
            Err(refusal) => return Reply::Refused(refusal),
        };
        let key = [(KEY_FIELD.to_owned(), key.into())];
        params.meta = Some(RequestMetaObject(MetaObject(key.into_iter().collect())));
        // Boxed, since it is large and the other path is the hot one.
        http::reply(module, Box::pin(self.service.call_tool_once(params)).await)
    }

    pub fn is_open(&self) -> bool {
        !self.service.is_transport_closed() && self.piped.as_ref().is_none_or(|it| it.0.is_open())
    }

    pub fn tools_have_changed(&self) -> bool {
        self.service.service().tools_changed.load(Ordering::Relaxed)
    }

    pub fn mark_tools_changed(&self) {
        self.service.service().tools_changed.store(true, Ordering::Relaxed);
    }

    pub async fn list_tools(&self, max_pages: usize) -> Result<Vec<Tool>, String> {
        self.service.service().tools_changed.store(false, Ordering::Relaxed);
        let listed = self.service.list_all_tools_with_max_pages(max_pages).await;
        Ok(listed.map_err(|_| "it did not list its tools".to_owned())?.items)
    }
}

/// In revisions without a handshake, a server announces changes only to those who ask. If the
/// subscription ends, the age of the list is all that is left to go by.
async fn subscribe(server: Peer<RoleClient>, tools_changed: Arc<AtomicBool>) {
    let filter = SubscriptionFilter::builder().tools_list_changed().build();
    let Ok(mut changes) = server.listen(filter).await else { return };
    while let Ok(Some(_)) = changes.next().await {
        tools_changed.store(true, Ordering::Relaxed);
    }
    tools_changed.store(true, Ordering::Relaxed);
}

fn spawn(
    program: &str,
    args: &[String],
    env: &BTreeMap<String, String>,
) -> std::io::Result<Family> {
    let mut command = Family::command(program);
    command
        .args(args)
        .env_clear()
        .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    Family::spawn_tied(command.envs(env).stdin(Stdio::piped()).stdout(Stdio::piped()))
}
