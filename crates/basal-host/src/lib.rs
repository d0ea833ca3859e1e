//! Host adapters: files, git, the network, models and MCP servers.
//!
//! The core has already checked each request against the manifest. What is left to check here is
//! what only the world can tell: where a link leads, and which address a name has. An adapter reports
//! what happened, and [`basal_core::reply`] decides what that proves.

mod deadline;
mod fs;
mod git;
mod git_dir;
mod mcp;
mod models;
mod net;
mod paths;
mod schema;
mod secrets;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use basal_core::calls::{Dispatch, Request};
use basal_core::reply::Reply;
use basal_core::{Failure, duration};

pub use fs::sync_folder;
pub use mcp::{ModuleConfig, Modules, Transport};
pub use models::{Api, Key, ModelConfig, Models, OutputField, structured};
pub use net::{Network, SystemNetwork};
pub use paths::resolve_root;
pub use secrets::{Placement, Secret, Secrets};

/// What no grant reaches, however wide.
#[derive(Debug, Clone, Default)]
pub struct Protected {
    /// basal's home, binaries and config files, with all below them. They need not exist yet.
    pub paths: Vec<PathBuf>,
    pub listeners: Vec<SocketAddr>,
}

/// Performs `fs.*`, `git.*`, `net.fetch`, `ops.call` and model calls. It makes one try; retrying
/// is for the core.
pub struct Builtins<N = SystemNetwork> {
    guard: Arc<paths::Guard>,
    files: fs::Files,
    pub modules: Modules,
    pub models: Models,
    client: net::Client<N>,
}

impl Builtins {
    pub fn new(protected: Protected) -> Builtins {
        Builtins::with_network(protected, SystemNetwork)
    }
}

impl<N: Network> Builtins<N> {
    pub fn with_network(protected: Protected, network: N) -> Builtins<N> {
        let guard = Arc::new(paths::Guard::new(protected.paths));
        Builtins {
            files: fs::Files::new(guard.clone()),
            client: net::Client::new(network, protected.listeners),
            modules: Modules::default(),
            models: Models::default(),
            guard,
        }
    }

    /// Without this, a request that names a secret is refused.
    pub fn with_secrets(mut self, secrets: Secrets) -> Builtins<N> {
        self.client.secrets = Some(secrets);
        self
    }

    /// Answers within the dispatch's timeout. Dropping the future abandons the call.
    pub async fn perform(&self, dispatch: Dispatch) -> Reply {
        // The large futures are boxed, or every call would pay for copying the largest.
        match &dispatch.request {
            Request::Fs(request) => Box::pin(self.files.perform(request, &dispatch)).await,
            Request::Git(request) => {
                Reply::Done(Box::pin(git::perform(&self.guard, request, dispatch.timeout_ms)).await)
            }
            Request::Op(call) => self.modules.perform(call, &dispatch).await,
            Request::Sink(_) => {
                Reply::Refused(Failure::new("denied", "this flow runs only in its fleet"))
            }
            Request::Describe(tools) => Reply::Done(self.modules.describe(tools).await),
            Request::Model(call) => {
                Box::pin(self.models.perform(&self.client, call.as_deref(), &dispatch)).await
            }
            Request::Fetch(request) => Box::pin(self.client.perform(request, &dispatch)).await,
        }
    }
}

fn utf8(bytes: Vec<u8>, what: impl std::fmt::Display) -> Result<String, Failure> {
    String::from_utf8(bytes).map_err(|error| {
        let at = error.utf8_error().valid_up_to();
        Failure::new("not_utf8", format!("{what} is not UTF-8 text (see byte {at})"))
    })
}

fn timed_out(what: impl std::fmt::Display, timeout_ms: u64) -> Failure {
    Failure::new("timeout", format!("{what} took longer than {}", duration::format(timeout_ms)))
}

/// Keeps the disk off the parent's one thread.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
