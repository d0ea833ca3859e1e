//! A module's life under the daemon: registering, becoming ready, and draining.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use basal_core::Failure;
use basal_runtime::Handle;
use subc_client_rs::{ModuleHandle, SubcModuleError};
use tokio::sync::oneshot;
use tokio::task::{JoinHandle, JoinSet};

use crate::subc::door::{Door, Inside, Shared};
use crate::subc::manifest::{Build, module_manifest};
use crate::subc::peers::Peers;
use crate::subc::provider::Provider;
use crate::subc::{Fleet, decisions, events, installs};

/// Once the daemon is gone, only calls that do not go through it can still be answered.
const LAST_DRAIN_MS: u64 = 2_000;
/// How long the daemon gets to say goodbye to a module that has drained.
const GOODBYE_WITHIN: Duration = Duration::from_secs(35);

/// Reads and closes the pipe with this launch's credential. Call it before any child is spawned.
pub fn take_launch_nonce() -> Result<(), Failure> {
    subc_client_rs::launch_nonce().map(drop).map_err(failed("read the launch nonce"))
}

/// Registered, and warming until it serves.
pub struct Member {
    /// Where the daemon wants the store, if it has a place for it.
    pub store: Option<PathBuf>,
    connection_file: PathBuf,
    build: Build,
    module: ModuleHandle,
    shared: Arc<Shared>,
    serving: JoinHandle<Result<(), SubcModuleError>>,
}

impl Member {
    pub async fn register(connection_file: &Path, build: Build) -> Result<Member, Failure> {
        let (tell, told) = oneshot::channel();
        let shared = Arc::new(Shared::new(tell));
        let door = Door(shared.clone());
        let served =
            subc_client_rs::serve_with_handle(connection_file, module_manifest(build), door);
        let (module, serving) = served.await.map_err(failed("register with the daemon"))?;
        let serving = tokio::spawn(serving);
        let store = told.await.map_err(failed("register with the daemon"))?;
        let connection_file = connection_file.to_owned();
        Ok(Member { store, connection_file, build, module, shared, serving })
    }

    /// `keyed` has the tools, as `module/tool`, that honour a `call_key`.
    pub async fn adapters(&self, keyed: BTreeSet<String>) -> Result<Arc<Fleet>, Failure> {
        let peers = Peers::connect(&self.connection_file).await?;
        Ok(Arc::new(Fleet { peers, scopes: Default::default(), keyed }))
    }

    /// Serves until the daemon lets it go. Any other end is a failure, so that it is started again.
    pub async fn serve(
        mut self,
        fleet: Arc<Fleet>,
        handle: Handle,
        driver: impl Future<Output = Result<(), Failure>>,
    ) -> Result<(), Failure> {
        let provider = Provider::resume(fleet.clone(), handle.clone(), self.build).await?;
        let inside = Arc::new(Inside { fleet, handle: handle.clone(), provider });
        let mut tasks = JoinSet::new();
        tasks.spawn_local(installs::keep_in_step(inside.clone()));
        tasks.spawn_local(decisions::keep_in_step(inside.clone()));
        tasks.spawn_local(decisions::tell_owners(inside.clone()));
        tasks.spawn_local(events::listen(inside.clone()));
        self.shared.open(inside);
        self.module.set_ready(true).await.map_err(failed("tell the daemon that basal is ready"))?;

        tokio::pin!(driver);
        let served = tokio::select! {
            served = &mut self.serving => {
                handle.drain(LAST_DRAIN_MS);
                driver.await?;
                served
            }
            ended = &mut driver => {
                ended?;
                if !self.shared.drained() {
                    return Err(Failure::new("interrupted", "basal was stopped"));
                }
                let goodbye = tokio::time::timeout(GOODBYE_WITHIN, self.serving).await;
                goodbye.map_err(failed("go on after a drain"))?
            }
        };
        served.map_err(failed("serve"))?.map_err(failed("serve"))
    }
}

fn failed<E: std::fmt::Display>(doing: &str) -> impl FnOnce(E) -> Failure {
    move |error| Failure::new("fleet_failed", format!("cannot {doing}: {error}"))
}
