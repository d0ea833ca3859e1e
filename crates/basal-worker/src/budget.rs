//! What one activation may spend. Going over is reported on the spot and ends the worker.

use std::cell::Cell;
use std::rc::Rc;

use basal_proto::{ActivationId, Start};

use crate::link::Link;

/// About 1,600 plain calls, and half of the stack that Rust gives a new thread.
pub const STACK_BYTES: usize = 1 << 20;

/// QuickJS ticks once in 10,000 calls and jumps, the same on every machine. Ordinary code takes
/// from 0.1 to 0.5 ms over that many.
const TICKS_PER_MS: u64 = 4;

/// QuickJS takes the room for small values in blocks under this size.
const SMALL_BLOCK_BYTES: usize = 8 << 10;

/// The room that a script has to unwind in, once a simulated worker has exited.
const UNWIND_BYTES: usize = 32 << 20;

#[derive(Clone, Copy)]
struct Limits {
    activation: ActivationId,
    cpu_ms: u64,
    memory_bytes: usize,
    /// A program cannot raise its limits.
    is_fixed: bool,
}

pub struct Budget {
    link: Rc<Link>,
    /// Absent while the realm waits for a script.
    limits: Cell<Option<Limits>>,
    ticks: Cell<u64>,
    memory_bytes: Cell<usize>,
}

impl Budget {
    pub fn new(link: Rc<Link>) -> Self {
        Self { link, limits: Cell::new(None), ticks: Cell::new(0), memory_bytes: Cell::new(0) }
    }

    pub fn begin(&self, start: &Start) {
        let memory_bytes = usize::try_from(start.memory_bytes).unwrap_or(usize::MAX);
        let Start { activation, cpu_ms, .. } = *start;
        let limits = Limits { activation, cpu_ms, memory_bytes, is_fixed: start.program.is_some() };
        self.limits.set(Some(limits));
        self.ticks.set(0);
    }

    pub fn memory_bytes(&self) -> usize {
        self.memory_bytes.get()
    }

    pub fn ticks(&self) -> u64 {
        self.ticks.get()
    }

    /// Counts one tick, and says whether the script may go on.
    pub fn tick(&self) -> bool {
        self.ticks.set(self.ticks() + 1);
        if let Some(Limits { activation, cpu_ms, is_fixed, .. }) = self.limits.get()
            && self.ticks() > cpu_ms.saturating_mul(TICKS_PER_MS)
        {
            let message = format!(
                "the script went over its CPU budget of {cpu_ms} ms; \
                 look for an endless loop{}",
                if is_fixed { "" } else { ", or raise limits.cpu" }
            );
            self.link.exhaust(activation, &message);
        }
        !self.link.has_exited()
    }

    /// Says whether the realm may grow by `bytes`.
    pub fn admits(&self, bytes: usize) -> bool {
        let Some(limits) = self.limits.get() else { return true };
        let total = self.memory_bytes.get().saturating_add(bytes);
        if total <= limits.memory_bytes {
            return true;
        }
        let message = format!(
            "the script went over its memory budget of {} MiB; \
             hold less at once{}",
            limits.memory_bytes >> 20,
            if limits.is_fixed { "" } else { ", or raise limits.memory_mb" }
        );
        self.link.exhaust(limits.activation, &message);
        // Only a simulated worker gets here. The error that unwinds it needs memory too.
        bytes <= SMALL_BLOCK_BYTES && total - limits.memory_bytes <= UNWIND_BYTES
    }

    /// Records that a block changed size. One that does not exist has size 0.
    pub fn resized(&self, old_bytes: usize, new_bytes: usize) {
        self.memory_bytes.set(self.memory_bytes.get() - old_bytes + new_bytes);
    }
}
