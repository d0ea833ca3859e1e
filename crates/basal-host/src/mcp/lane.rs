//! Calls of tools over a server's pipes, as bytes.
//!
//! rmcp has the rest of the conversation, through a pair of pipes in memory. Were it to have the calls
//! too, it would try each answer as every kind of result in turn, hold numbers in 64 bits, and make one
//! write for each call.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use basal_core::Json;
use basal_core::reply::McpReply;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::io::{
    AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream,
};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;

use super::{MAX_MESSAGE_BYTES, rpc_error};

/// Far above any id that rmcp counts to, and within 32 bits.
const FIRST_ID: u64 = 1 << 30;
const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Lane {
    calls: Arc<Calls>,
    lines: mpsc::UnboundedSender<Vec<u8>>,
    _tasks: JoinSet<std::io::Result<()>>,
}

/// None once the server has hung up.
struct Calls(Mutex<Option<Open>>);

struct Open {
    next_id: u64,
    waiting: HashMap<u64, oneshot::Sender<McpReply>>,
}

#[derive(Deserialize)]
struct Response<'a> {
    id: u64,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    error: Option<rmcp::ErrorData>,
}

impl Calls {
    fn lock(&self) -> MutexGuard<'_, Option<Open>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take(&self, id: u64) -> Option<oneshot::Sender<McpReply>> {
        self.lock().as_mut()?.waiting.remove(&id)
    }

    /// Says whether the line was the answer to a call that is waited for.
    fn answer(&self, line: &[u8]) -> bool {
        let (id, answer) = match serde_json::from_slice(line) {
            Ok(Response { id, error: Some(error), .. }) => (id, rpc_error(error)),
            Ok(Response { id, result: Some(it), .. }) => {
                (id, McpReply::Result(it.get().to_owned()))
            }
            _ => return false,
        };
        self.take(id).map(|waiter| waiter.send(answer)).is_some()
    }
}

impl Lane {
    /// Also gives the stream for rmcp.
    pub fn open(
        from_server: impl AsyncRead + Unpin + Send + 'static,
        to_server: impl AsyncWrite + Unpin + Send + 'static,
    ) -> (Lane, DuplexStream) {
        let open = Open { next_id: FIRST_ID, waiting: HashMap::new() };
        let calls = Arc::new(Calls(Mutex::new(Some(open))));
        let ((lines, queue), (ours, theirs)) =
            (mpsc::unbounded_channel(), tokio::io::duplex(BUFFER_BYTES));
        let (from_library, to_library) = tokio::io::split(ours);
        let mut tasks = JoinSet::new();
        tasks.spawn(relay(from_library, lines.clone()));
        let shared = calls.clone();
        tasks.spawn(async move {
            let mut to_library = to_library;
            let _ = tokio::select! {
                biased;
                ended = write(queue, to_server) => ended,
                ended = read(from_server, &shared, &mut to_library) => ended,
            };
            shared.lock().take();
            to_library.shutdown().await
        });
        (Lane { calls, lines, _tasks: tasks }, theirs)
    }

    pub fn is_open(&self) -> bool {
        self.calls.lock().is_some()
    }

    /// `meta` is the fields of `_meta`. Gives nothing if the server hangs up first. Dropping the
    /// future cancels the call.
    pub async fn call(&self, tool: &str, args: &Json, meta: &str) -> Option<McpReply> {
        let (waiter, answer) = oneshot::channel();
        let id = self.calls.lock().as_mut().map(|open| {
            open.next_id += 1;
            open.waiting.insert(open.next_id, waiter);
            open.next_id
        })?;
        let _cancel = Cancel { lane: self, id };
        let tool = Json::of(&tool);
        self.send(format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":{tool},"arguments":{args},"_meta":{{{meta}}}}}}}"#
        ));
        answer.await.ok()
    }

    fn send(&self, message: String) {
        // A line end in the arguments' white space would begin a message of the worker's choosing.
        let mut line = message.into_bytes();
        line.iter_mut().for_each(|it| *it = if matches!(*it, b'\n' | b'\r') { b' ' } else { *it });
        line.push(b'\n');
        let _ = self.lines.send(line);
    }
}

struct Cancel<'a> {
    lane: &'a Lane,
    id: u64,
}

impl Drop for Cancel<'_> {
    fn drop(&mut self) {
        let Cancel { lane, id } = *self;
        if lane.calls.take(id).is_some() {
            lane.send(format!(
                r#"{{"jsonrpc":"2.0","method":"notifications/cancelled","params":{{"requestId":{id}}}}}"#
            ));
        }
    }
}

/// Whole lines, so that no call lands inside one of rmcp's messages.
async fn relay(
    from_library: impl AsyncRead + Unpin,
    lines: mpsc::UnboundedSender<Vec<u8>>,
) -> std::io::Result<()> {
    let (mut reader, mut line) = (BufReader::new(from_library), Vec::new());
    while reader.read_until(b'\n', &mut line).await? > 0 {
        let _ = lines.send(std::mem::take(&mut line));
    }
    Ok(())
}

/// The calls of one commit leave in one write.
async fn write(
    mut queue: mpsc::UnboundedReceiver<Vec<u8>>,
    mut to_server: impl AsyncWrite + Unpin,
) -> std::io::Result<()> {
    while let Some(mut bytes) = queue.recv().await {
        while bytes.len() < BUFFER_BYTES
            && let Ok(line) = queue.try_recv()
        {
            bytes.extend(line);
        }
        // A server that has closed its input may still answer what it has had.
        if to_server.write_all(&bytes).await.is_err() {
            return std::future::pending().await;
        }
    }
    Ok(())
}

async fn read(
    from_server: impl AsyncRead + Unpin,
    calls: &Calls,
    to_library: &mut (impl AsyncWrite + Unpin),
) -> std::io::Result<()> {
    let (mut reader, mut line) = (BufReader::with_capacity(BUFFER_BYTES, from_server), Vec::new());
    loop {
        (&mut reader).take(MAX_MESSAGE_BYTES).read_until(b'\n', &mut line).await?;
        if !line.ends_with(b"\n") {
            return Ok(());
        }
        if !calls.answer(&line) {
            to_library.write_all(&line).await?;
        }
        line.clear();
        line.shrink_to(BUFFER_BYTES);
    }
}

#[tokio::test]
async fn a_line_end_in_the_arguments_begins_no_message() {
    let (ours, server) = tokio::io::duplex(BUFFER_BYTES);
    let (from_server, to_server) = tokio::io::split(ours);
    let (lane, _library) = Lane::open(from_server, to_server);
    let args = Json::parse("{\"a\":\n{\"method\": \"x\"}\r\n}").unwrap();
    let serve = async {
        let line = BufReader::new(server).lines().next_line().await.unwrap().unwrap();
        serde_json::from_str::<serde_json::Value>(&line).unwrap()
    };

    let (answer, request) = tokio::join!(lane.call("t", &args, ""), serve);

    assert_eq!(request["params"]["arguments"]["a"]["method"], "x");
    assert!(answer.is_none() && !lane.is_open());
}
