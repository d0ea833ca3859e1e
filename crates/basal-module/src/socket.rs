//! The private socket on which the process that holds a store serves other commands. A connection
//! carries one line of JSON each way.

use std::io;
use std::path::Path;

use basal_core::{Json, Outcome};
use basal_runtime::Handle;
use basal_runtime::ops::Caller;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::task::JoinSet;

use crate::os::{LocalListener, connect};

const MAX_REQUEST_BYTES: u64 = 32 << 20;

/// In place of a request: a daemon wants the store.
const PATIENCE: std::time::Duration = std::time::Duration::from_millis(50);
const YIELD: &str = "\"yield\"\n";

/// Each call in flight has a timeout of its own, well within this.
const YIELD_WITHIN_MS: u64 = 3_600_000;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Request {
    /// The same for each repeat.
    pub id: String,
    /// Whoever can connect is the operator, and may choose to be less.
    pub agent: Option<String>,
    pub op: String,
    pub params: Json,
}

impl Request {
    pub async fn ask(self, handle: &Handle) -> Outcome {
        let caller = self.agent.map_or(Caller::Operator, Caller::Agent);
        handle.op(caller, Some(self.id), &self.op, self.params).await
    }

    pub async fn send(&self, socket: &Path) -> io::Result<Outcome> {
        let mut stream = connect(socket).await?;
        stream.write_all(&line(self)).await?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await?;
        Ok(serde_json::from_str(&answer)?)
    }
}

pub async fn ask_to_yield(socket: &Path) -> io::Result<()> {
    let mut stream = connect(socket).await?;
    stream.write_all(YIELD.as_bytes()).await?;
    // macOS can name a peer only while that is connected.
    let _ = tokio::time::timeout(PATIENCE, stream.read(&mut [0])).await;
    Ok(())
}

pub async fn serve(mut listener: LocalListener, handle: Handle) {
    let mut connections = JoinSet::new();
    loop {
        match listener.accept().await {
            Ok(stream) => drop(connections.spawn(answer(stream, handle.clone()))),
            // Out of descriptors, most likely.
            Err(_) => tokio::time::sleep(PATIENCE).await,
        }
        while connections.try_join_next().is_some() {}
        tokio::task::yield_now().await;
    }
}

async fn answer(stream: impl AsyncRead + AsyncWrite, handle: Handle) -> io::Result<()> {
    let (reader, mut writer) = tokio::io::split(stream);
    let mut reader = BufReader::new(reader.take(MAX_REQUEST_BYTES));
    let mut text = String::new();
    reader.read_line(&mut text).await?;
    if text == YIELD {
        handle.drain(YIELD_WITHIN_MS);
        return Ok(());
    }
    let request: Request = serde_json::from_str(&text)?;
    tokio::select! {
        outcome = request.ask(&handle) => writer.write_all(&line(&outcome)).await,
        _hung_up = reader.fill_buf() => Ok(()),
    }
}

/// A value keeps its own white space, in which a line end means no more than a space.
fn line(value: &impl Serialize) -> Vec<u8> {
    (Json::of(value).text().replace('\n', " ") + "\n").into_bytes()
}
