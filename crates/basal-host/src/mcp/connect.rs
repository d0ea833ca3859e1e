//! One connection to an MCP server, with every way that a library could resend a request turned off.

use std::collections::BTreeMap;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rmcp::model::{ProtocolVersion, Tool};
use rmcp::service::{ClientLifecycleMode, ClientServiceExt, NotificationContext, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, RoleClient};
use rustix::process::{Pid, Signal, kill_process_group, set_parent_process_death_signal};
use tokio::process::{Child, Command};

/// What a server gets of basal's own environment: enough to find its programs and their files.
const INHERITED: [&str; 2] = ["PATH", "HOME"];

#[derive(Debug, Clone)]
pub enum Transport {
    Stdio { command: String, args: Vec<String>, env: BTreeMap<String, String> },
    Http { url: String, headers: BTreeMap<String, String> },
}

pub(super) struct Connection {
    pub service: RunningService<RoleClient, Listener>,
    _server: Option<Server>,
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
        let (service, server) = match transport {
            Transport::Stdio { command, args, env } => {
                let mut child = spawn(command, args, env)
                    .map_err(|error| format!("cannot start `{command}`: {error}"))?;
                let pipes = child.stdout.take().zip(child.stdin.take()).expect("both are pipes");
                let server = Server(child);
                (Listener::default().serve_with_lifecycle(pipes, lifecycle).await, Some(server))
            }
            Transport::Http { url, headers } => (
                Listener::default().serve_with_lifecycle(http(url, headers)?, lifecycle).await,
                None,
            ),
        };
        // The library's text can quote a URL, which may be a credential.
        let service =
            service.map_err(|_| "it could not be reached, or does not speak MCP".to_owned())?;
        // Through itself, one agent would reach another's tools, or the operator's.
        let info = service.peer_info();
        if info.is_some_and(|it| it.server_info.as_ref().is_some_and(|it| it.name == "basal")) {
            return Err("it is basal itself".to_owned());
        }
        Ok(Connection { service, _server: server })
    }

    pub fn is_open(&self) -> bool {
        !self.service.is_transport_closed()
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

/// Dropping it ends the server, with all that it started.
struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        if let Some(leader) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

#[allow(unsafe_code)]
fn spawn(program: &str, args: &[String], env: &BTreeMap<String, String>) -> std::io::Result<Child> {
    let mut command = Command::new(program);
    command
        .args(args)
        .env_clear()
        .envs(INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    // In its own group, so that Ctrl-C leaves it to finish the calls that basal is draining.
    command.envs(env).stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0);
    // SAFETY: the hook makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
    command.spawn()
}

fn http(
    url: &str,
    headers: &BTreeMap<String, String>,
) -> Result<StreamableHttpClientTransport<reqwest::Client>, String> {
    let mut config = StreamableHttpClientTransportConfig::with_uri(url);
    // Otherwise a 404 makes the library send the call again in a new session.
    config.reinit_on_expired_session = false;
    config.max_concurrent_requests = 64;
    for (name, value) in headers {
        let header = name.parse().ok().zip(value.parse().ok());
        config.custom_headers.extend([header.ok_or(format!("its header `{name}` is malformed"))?]);
    }
    // It fails only if an earlier connection has done it.
    let _ = crate::net::crypto().install_default();
    // A kept connection that has gone stale would leave a mutation unknown for no reason.
    let client =
        reqwest::Client::builder().retry(reqwest::retry::never()).pool_max_idle_per_host(0);
    let client = client.redirect(reqwest::redirect::Policy::none()).no_proxy().build();
    Ok(StreamableHttpClientTransport::with_client(
        client.map_err(|error| error.to_string())?,
        config,
    ))
}
