//! Accepting connections, and seeing that none can hold up the others.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::request::Parts;
use basal_core::Failure;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::answer::error_text;

const MAX_HEAD_BYTES: usize = 32 << 10;
const HEAD_WITHIN: Duration = Duration::from_secs(5);

/// How long a connection that has shown a credential may stay silent.
const MAX_IDLE: Duration = Duration::from_secs(300);

/// How long we go on reading from a client that we have refused.
const LINGER: Duration = Duration::from_secs(1);

/// The most connections that have shown no credential yet. Each may hold a head in memory.
const MAX_STRANGERS: usize = 1024;

/// Whether a connection has shown a credential.
#[derive(Clone, Default)]
pub struct Trust(Arc<AtomicBool>);

impl Trust {
    pub fn grant(head: &Parts) {
        if let Some(trust) = head.extensions.get::<Trust>() {
            trust.0.store(true, Ordering::Relaxed);
        }
    }

    fn is_granted(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// Where connections come from: the system, or a simulated network.
pub trait Listener {
    type Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static;

    fn next(&self) -> impl Future<Output = io::Result<Self::Stream>> + Send;

    /// Says this if it can without waiting, and hangs up.
    fn turn_away(stream: Self::Stream, text: &str);
}

impl Listener for TcpListener {
    type Stream = TcpStream;

    async fn next(&self) -> io::Result<TcpStream> {
        let (stream, _) = self.accept().await?;
        let _ = stream.set_nodelay(true);
        Ok(stream)
    }

    fn turn_away(stream: TcpStream, text: &str) {
        let _ = stream.into_std().and_then(|mut it| io::Write::write(&mut it, text.as_bytes()));
    }
}

/// Serves until `closing` changes, and then until the requests in flight are answered.
pub async fn listen<L: Listener>(
    listener: L,
    router: Router,
    max_connections: usize,
    mut closing: watch::Receiver<()>,
) {
    let mut tasks = JoinSet::new();
    let mut strangers: BTreeMap<u64, (Trust, AbortHandle)> = BTreeMap::new();
    let unseen = closing.clone();
    for number in 0.. {
        let accepted = tokio::select! {
            accepted = listener.next() => accepted,
            Some(ended) = tasks.join_next() => {
                if let Ok(number) = ended {
                    strangers.remove(&number);
                }
                continue;
            }
            _ = closing.changed() => break,
        };
        let Ok(stream) = accepted else {
            // Out of descriptors, most likely.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let is_full = tasks.len() >= max_connections;
        if is_full || strangers.len() >= MAX_STRANGERS {
            strangers.retain(|_, (trust, _)| !trust.is_granted());
        }
        // The oldest stranger makes room, so that silent connections cannot lock a caller out.
        if is_full || strangers.len() >= MAX_STRANGERS {
            let Some((_, (_, oldest))) = strangers.pop_first() else {
                let busy = Failure::new("busy", "there are too many connections; try again");
                let text = refusal("503 Service Unavailable\r\nretry-after: 1", busy);
                L::turn_away(stream, &text);
                continue;
            };
            oldest.abort();
        }
        let trust = Trust::default();
        let served = serve(stream, router.clone(), trust.clone(), unseen.clone());
        let task = tasks.spawn(async move {
            served.await;
            number
        });
        strangers.insert(number, (trust, task));
        // It reads its request before the next can push it out.
        tokio::task::yield_now().await;
    }
    drop(listener);
    while tasks.join_next().await.is_some() {}
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    trust: Trust,
    mut closing: watch::Receiver<()>,
) {
    // One byte is enough to see that an idle client has spoken, and larger reads pass it by.
    let mut stream = BufReader::with_capacity(1, stream);
    let router = TowerToHyperService::new(router);
    let mut builder = http1::Builder::new();
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_WITHIN)
        .max_header_size(MAX_HEAD_BYTES);
    loop {
        let service = service_fn(|mut request: hyper::Request<_>| {
            request.extensions_mut().insert(trust.clone());
            router.call(request)
        });
        let mut connection = builder.serve_connection(TokioIo::new(&mut stream), service);
        let ended = tokio::select! {
            biased;
            ended = &mut connection => ended,
            _ = closing.changed() => {
                std::pin::Pin::new(&mut connection).graceful_shutdown();
                let _ = connection.await;
                return;
            }
        };
        if !ended.is_err_and(|error| error.is_timeout()) {
            break;
        }
        // hyper has one timeout for a slow head and for no request at all, and answers neither.
        if !connection.into_parts().read_buf.is_empty() {
            let slow = Failure::new("request_timeout", "the request's head came too slowly");
            let text = refusal("408 Request Timeout", slow);
            let _ = timeout(LINGER, stream.write_all(text.as_bytes())).await;
            break;
        }
        if !trust.is_granted() {
            return;
        }
        tokio::select! {
            spoke = timeout(MAX_IDLE, stream.fill_buf()) => if spoke.is_err() { return },
            _ = closing.changed() => return,
        }
    }
    // Closing on unread bytes resets the connection, and the client might lose our answer with it.
    let _ = stream.shutdown().await;
    let mut unwanted = vec![0; 16 << 10];
    let _ =
        timeout(LINGER, async { while let Ok(1..) = stream.read(&mut unwanted).await {} }).await;
}

/// A whole response, for a client of which hyper has no request.
fn refusal(status: &str, failure: Failure) -> String {
    let body = error_text(failure);
    format!(
        "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-type: application/json\r\n\
         content-length: {}\r\n\r\n{body}",
        body.len()
    )
}
