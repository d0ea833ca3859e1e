//! A worker's two sockets, on the parent's one thread.

use std::io::{self, Write};
use std::os::unix::net::UnixStream as Socket;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use basal_runtime::Handle;
use basal_runtime::seams::{Event, Pipe, WorkerId};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::mpsc;

const READ_BYTES: usize = 64 << 10;

/// `unreaped` is dropped once the worker's output has closed.
pub fn attach(
    handle: Handle,
    worker: WorkerId,
    input: Socket,
    output: Socket,
    unreaped: impl Send + 'static,
) -> io::Result<impl Pipe> {
    input.set_nonblocking(true)?;
    output.set_nonblocking(true)?;
    let reader = UnixStream::from_std(output)?;
    tokio::spawn(async move {
        listen(handle, worker, reader).await;
        drop(unreaped);
    });
    Ok(Outlet::new(input))
}

async fn listen(handle: Handle, worker: WorkerId, mut reader: UnixStream) {
    let mut buffer = Vec::with_capacity(READ_BYTES);
    while let Ok(1..) = reader.read_buf(&mut buffer).await {
        handle.post(Event::Bytes(worker, buffer.clone()));
        buffer.clear();
    }
    handle.post(Event::Exited(worker));
}

/// Writes at once what the socket will take, and leaves the rest to a task.
struct Outlet {
    writer: Arc<(Socket, AtomicUsize)>,
    backlog: mpsc::UnboundedSender<(Vec<u8>, usize)>,
}

impl Outlet {
    fn new(writer: Socket) -> Outlet {
        let writer = Arc::new((writer, AtomicUsize::new(0)));
        let (backlog, mut chunks) = mpsc::unbounded_channel::<(Vec<u8>, usize)>();
        let shared = writer.clone();
        // A write fails only when the worker is gone, which the reader reports.
        tokio::spawn(async move {
            let (writer, waiting) = &*shared;
            while let Some((bytes, written)) = chunks.recv().await {
                // Watched only now, or each read of the worker's would wake this process.
                UnixStream::from_std(writer.try_clone()?)?.write_all(&bytes[written..]).await?;
                waiting.fetch_sub(1, Ordering::Relaxed);
            }
            io::Result::Ok(())
        });
        Outlet { writer, backlog }
    }
}

impl Pipe for Outlet {
    fn write(&mut self, bytes: Vec<u8>) {
        let (writer, waiting) = &*self.writer;
        let is_next = waiting.load(Ordering::Relaxed) == 0;
        let written = if is_next { (&*writer).write(&bytes).unwrap_or(0) } else { 0 };
        if written < bytes.len() {
            waiting.fetch_add(1, Ordering::Relaxed);
            let _ = self.backlog.send((bytes, written));
        }
    }
}
