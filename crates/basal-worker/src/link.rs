//! The way out of the engine: buffered frames, and the end of the worker.

use std::cell::{Cell, RefCell};

use basal_proto::{ActivationId, End, FromWorker};

const FLUSH_BYTES: usize = 64 << 10;

/// Where an engine's frames go. Neither method may call back into the engine.
pub trait Output {
    /// Takes one or more whole frames.
    fn write(&mut self, bytes: &[u8]);

    /// Ends the worker. A real one does not return, because a script can swallow any error. If a
    /// simulated one returns, the engine unwinds and then does nothing more.
    fn exit(&mut self);
}

/// Shared by the engine, its realms, and their interrupt handlers and allocators.
pub(crate) struct Link {
    output: RefCell<Box<dyn Output>>,
    buffer: RefCell<Vec<u8>>,
    exited: Cell<bool>,
}

impl Link {
    pub fn new(output: Box<dyn Output>) -> Self {
        Self { output: RefCell::new(output), buffer: RefCell::default(), exited: Cell::new(false) }
    }

    pub fn send(&self, frame: &FromWorker) {
        if self.has_exited() {
            return;
        }
        basal_proto::encode(frame, &mut self.buffer.borrow_mut());
        if self.buffer.borrow().len() > FLUSH_BYTES {
            self.flush();
        }
    }

    pub fn flush(&self) {
        let mut buffer = self.buffer.borrow_mut();
        if !buffer.is_empty() {
            self.output.borrow_mut().write(&buffer);
            buffer.clear();
            buffer.shrink_to(2 * FLUSH_BYTES);
        }
    }

    /// Names the activation that went over its budget, and ends the worker.
    pub fn exhaust(&self, activation: ActivationId, message: &str) {
        self.send(&FromWorker::Ended { activation, end: End::Exhausted { message } });
        self.exit();
    }

    pub fn exit(&self) {
        self.flush();
        if !self.exited.replace(true) {
            self.output.borrow_mut().exit();
        }
    }

    pub fn has_exited(&self) -> bool {
        self.exited.get()
    }
}
