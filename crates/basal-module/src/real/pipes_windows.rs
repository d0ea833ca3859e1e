//! A worker's two pipes. They can only block, so each has a thread.

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::sync::mpsc::{Sender, channel};
use std::thread::Builder;

use basal_runtime::Handle;
use basal_runtime::seams::{Event, Pipe, WorkerId};

const READ_BYTES: usize = 64 << 10;

/// `unreaped` is dropped once the worker's output has closed.
pub fn attach(
    handle: Handle,
    worker: WorkerId,
    mut input: PipeWriter,
    mut output: PipeReader,
    unreaped: impl Send + 'static,
) -> io::Result<impl Pipe> {
    Builder::new().spawn(move || {
        let mut buffer = vec![0; READ_BYTES];
        while let Ok(length @ 1..) = output.read(&mut buffer) {
            handle.post(Event::Bytes(worker, buffer[..length].to_vec()));
        }
        handle.post(Event::Exited(worker));
        drop(unreaped);
    })?;
    let (backlog, chunks) = channel::<Vec<u8>>();
    // A write fails only when the worker is gone, which the reader reports.
    Builder::new().spawn(move || chunks.iter().try_for_each(|bytes| input.write_all(&bytes)))?;
    Ok(Outlet(backlog))
}

struct Outlet(Sender<Vec<u8>>);

impl Pipe for Outlet {
    fn write(&mut self, bytes: Vec<u8>) {
        let _ = self.0.send(bytes);
    }
}
