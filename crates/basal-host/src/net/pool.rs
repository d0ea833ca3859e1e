//! Connections kept open between requests that follow each other closely.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use basal_core::manifest::Reach;
use http_body_util::Full;
use hyper::body::Bytes;
use hyper::client::conn::http1::SendRequest;
use tokio::task::AbortHandle;
use tokio::time::Instant;

/// Well below the time after which servers close an idle connection, so that none does it just as
/// a write goes out.
const MAX_IDLE: Duration = Duration::from_millis(500);

pub(super) struct Connection {
    pub origin: String,
    /// The rule that its address was checked by.
    pub reach: Reach,
    pub sender: SendRequest<Full<Bytes>>,
    /// The server has promised or shown that it serves more than one request. Some close after the
    /// first without saying so, and a write that crossed that close would be in doubt.
    pub proven: bool,
    pub task: AbortHandle,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Clone, Default)]
pub(super) struct Pool(Arc<Mutex<Idle>>);

#[derive(Default)]
struct Idle {
    /// Oldest first, each with the time at which it expires.
    connections: Vec<(Instant, Connection)>,
    sweeping: bool,
}

impl Pool {
    fn lock(&self) -> MutexGuard<'_, Idle> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A connection that is still open. Those passed over are closed, since a server that takes
    /// one client at a time would be waiting on them.
    pub async fn take(&self, origin: &str, reach: Reach, only_proven: bool) -> Option<Connection> {
        loop {
            let (expires, connection) = {
                let idle = &mut self.lock().connections;
                let fits = |kept: &Connection| kept.origin == origin && kept.reach == reach;
                idle.remove(idle.iter().rposition(|(_, kept)| fits(kept))?)
            };
            if only_proven && !connection.proven {
                continue;
            }
            // Lets the runtime look at its sockets, so that hyper sees a close that has arrived.
            tokio::task::yield_now().await;
            if connection.sender.is_ready() && Instant::now() < expires {
                return Some(connection);
            }
        }
    }

    pub fn put(&self, connection: Connection) {
        let mut idle = self.lock();
        idle.connections.push((Instant::now() + MAX_IDLE, connection));
        if !std::mem::replace(&mut idle.sweeping, true) {
            tokio::spawn(self.clone().sweep());
        }
    }

    /// Ends with the last idle connection, so an idle parent has no timer running.
    async fn sweep(self) {
        loop {
            let next = {
                let (mut idle, now) = (self.lock(), Instant::now());
                idle.connections.retain(|(expires, _)| *expires > now);
                let Some(&(next, _)) = idle.connections.first() else {
                    idle.sweeping = false;
                    return;
                };
                next
            };
            tokio::time::sleep_until(next).await;
        }
    }
}
