//! What the daemon and a member of a fleet share: holding the store for good, and passing news on.

use std::fs::File;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use basal_core::Failure;
use basal_fleet::Fleet;
use basal_runtime::Mode;
use tokio::task::JoinSet;

use crate::config::Config;
use crate::holder::Holder;
use crate::home::Home;
use crate::real::World;
use crate::{io_failure, notify, real, socket};

/// Longer than a call's default timeout, so that a planned restart leaves no outcome unknown.
pub const DRAIN_WITHIN_MS: u64 = 35_000;

/// The right to be a home's daemon. It ends with the value.
pub struct Claim {
    _file: File,
}

impl Claim {
    pub fn take(home: &Home) -> Result<Claim, Failure> {
        let file = home.claim().map_err(io_failure("lock the home"))?.ok_or_else(|| {
            let message = format!("another `ck-basal serve` has {}", home.path().display());
            Failure::new("already_serving", message)
        })?;
        Ok(Claim { _file: file })
    }

    /// Gives the store's holder, and the tasks that deliver its news and share its events.
    pub async fn serve(
        &self,
        home: &Home,
        config: &Config,
        listeners: Vec<SocketAddr>,
        fleet: Option<Arc<Fleet>>,
    ) -> Result<(Holder, JoinSet<()>), Failure> {
        let lock = take_store(home).await?;
        let builtins = real::builtins(home.path(), config, listeners.clone());
        let builtins = Arc::new(builtins.map_err(io_failure("start"))?);
        let holder = Holder::start(home, lock, Mode::Serve, config, World { listeners, fleet })?;
        let handle = &holder.handle;
        let checked = async {
            if config.events.is_some() {
                handle.check_placements().await?;
            }
            config.packs.offer(handle).await
        };
        if let Err(failure) = checked.await {
            holder.stop(DRAIN_WITHIN_MS).await?;
            return Err(failure);
        }

        let mut tasks = JoinSet::new();
        for channel in notify::channels(config) {
            tasks.spawn(channel.run(handle.clone(), builtins.clone()));
        }
        if let Some((events, node)) = config.events.as_ref().zip(config.node.as_ref()) {
            let (servers, node) = (events.nats.0.clone(), node.0.clone());
            tasks.spawn_local(basal_fleet::share_events(handle.clone(), servers, node));
        }
        Ok((holder, tasks))
    }
}

/// Asks the command that holds the store to let go. No other takes it while the home is claimed.
async fn take_store(home: &Home) -> Result<File, Failure> {
    let mut asked = false;
    loop {
        if let Some(lock) = home.try_lock().map_err(io_failure("lock the store"))? {
            return Ok(lock);
        }
        // The holder may not be listening yet.
        if socket::ask_to_yield(&home.socket()).await.is_ok() && !asked {
            tracing::info!("waiting for the command that holds the store to end its calls");
            asked = true;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
