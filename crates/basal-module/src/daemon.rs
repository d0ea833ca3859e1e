//! The daemon: it holds the store for as long as it lives, and opens the HTTP doors onto it.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::net::SocketAddr;
use std::time::Duration;

use basal_core::Failure;
use basal_host::Secrets;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::config::Config;
use crate::holder::Holder;
use crate::home::Home;
use crate::service::{Claim, DRAIN_WITHIN_MS};
use crate::tokens::Tokens;
use crate::{console, http, io_failure, os};

/// How long the last answers get to reach their callers.
const FAREWELL: Duration = Duration::from_secs(2);

pub struct Daemon {
    pub address: SocketAddr,
    /// Where each hook is served.
    pub hooks: BTreeMap<String, SocketAddr>,
    holder: Holder,
    doors: JoinSet<()>,
    closing: watch::Sender<()>,
    channels: JoinSet<()>,
    _claim: Claim,
}

impl Daemon {
    pub async fn start(home: &Home, listen: SocketAddr) -> Result<Daemon, Failure> {
        let config = Config::load(home)?;
        let claim = Claim::take(home)?;
        let (listener, address) = bind(listen)?;
        if !address.ip().is_loopback() {
            tracing::warn!("{address} is not loopback, and tokens reach it unencrypted");
        }
        // Hooks that name the same address share a listener.
        let (mut apart, mut hooks) = (BTreeMap::new(), BTreeMap::new());
        for (name, hook) in &config.hooks {
            let Some(wanted) = hook.listen else {
                hooks.insert(name.0.clone(), address);
                continue;
            };
            let ((_, bound), served) = match apart.entry(wanted) {
                Entry::Vacant(entry) => entry.insert((bind(wanted)?, BTreeMap::new())),
                Entry::Occupied(entry) => entry.into_mut(),
            };
            served.insert(name.clone(), hook.clone());
            hooks.insert(name.0.clone(), *bound);
        }
        let listeners: Vec<_> =
            apart.values().map(|((_, bound), _)| *bound).chain([address]).collect();
        let secrets = Secrets::of_home(home.path());
        for failure in config.secrets().filter_map(|name| secrets.get(name).err()) {
            tracing::warn!("{failure}");
        }

        // Each listener gets a share, so that no flood of connections takes a file from the store.
        let max_connections = os::raise_file_limit() as usize / 2 / listeners.len();
        let (holder, channels) = claim.serve(home, &config, listeners, None).await?;
        // Not before the store is ours, since a restore replaces them.
        let (tokens, handle) = (Tokens::open(home)?, &holder.handle);

        let (closing, mut doors) = (watch::Sender::new(()), JoinSet::new());
        let mut open = |listener, router| {
            doors.spawn(http::listen(listener, router, max_connections, closing.subscribe()));
        };
        let serving = |served| http::hooks::hooks(handle.clone(), secrets.clone(), served);
        let api = http::api(handle.clone(), tokens, config.hosts.clone(), config.eliciting());
        let console = console::open(handle.clone(), home, address, config.hosts.clone())?;
        open(listener, api.merge(console).merge(serving(config.hooks)));
        for ((listener, _), served) in apart.into_values() {
            open(listener, http::hooks::only(serving(served)));
        }
        tracing::info!("serving {} at http://{address}", home.path().display());
        Ok(Daemon { address, hooks, holder, doors, closing, channels, _claim: claim })
    }

    /// Serves until the driver fails or `stop` comes. After that, `hurry` cuts the drain short.
    pub async fn run(mut self, stop: impl Future, hurry: impl Future) -> Result<(), Failure> {
        let handle = self.holder.handle.clone();
        let drain = async {
            stop.await;
            tracing::info!("stopping once the calls in flight have ended");
            self.closing.send_replace(());
            handle.drain(DRAIN_WITHIN_MS);
            hurry.await;
            handle.drain(0);
            std::future::pending().await
        };
        let ended = tokio::select! {
            ended = self.holder.ended() => ended,
            never = drain => never,
        };
        self.closing.send_replace(());
        self.channels.shutdown().await;
        let answered = async { while self.doors.join_next().await.is_some() {} };
        let _ = tokio::time::timeout(FAREWELL, answered).await;
        ended
    }
}

fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr), Failure> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        let bound = socket.local_addr()?;
        Ok((socket.listen(4096)?, bound))
    };
    bind().map_err(io_failure(format!("listen on {address}")))
}
