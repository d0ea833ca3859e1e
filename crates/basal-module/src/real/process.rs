//! Worker processes and their pipes.

use std::io::{self, Write};
use std::os::unix::net::UnixStream as Socket;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use basal_runtime::Handle;
use basal_runtime::seams::{Event, Pipe, Process, Processes, WorkerId};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::sync::mpsc;

const READ_BYTES: usize = 64 << 10;

pub struct Launcher {
    handle: Handle,
    program: PathBuf,
}

impl Launcher {
    pub fn new(handle: &Handle, program: PathBuf) -> Launcher {
        Launcher { handle: handle.clone(), program }
    }
}

impl Processes for Launcher {
    fn apart(&self, handle: &Handle) -> Box<dyn Processes> {
        Box::new(Launcher::new(handle, self.program.clone()))
    }

    fn spawn(&mut self, worker: WorkerId) -> io::Result<(Box<dyn Process>, Box<dyn Pipe>)> {
        let (process, input, output) = basal_launch::spawn(&self.program).map_err(|error| {
            io::Error::other(format!(
                "cannot start {}: {error}; ck-basal-worker must be installed beside ck-basal",
                self.program.display()
            ))
        })?;
        input.set_nonblocking(true)?;
        output.set_nonblocking(true)?;
        let reader = UnixStream::from_std(output)?;
        let process = Arc::new(Mutex::new(process));
        let (handle, unreaped) = (self.handle.clone(), process.clone());
        tokio::spawn(async move {
            listen(handle, worker, reader).await;
            drop(unreaped);
        });
        Ok((Box::new(Worker(process)), Box::new(Outlet::new(input))))
    }
}

/// Dropping it kills the process. Its listener shares it, so it is reaped only once its socket has
/// closed, and the driver does not wait while it dies.
struct Worker(Arc<Mutex<basal_launch::Process>>);

impl Worker {
    fn process(&self) -> MutexGuard<'_, basal_launch::Process> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.process().kill();
    }
}

impl Process for Worker {
    fn cpu_time(&self) -> Duration {
        self.process().cpu_time()
    }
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
