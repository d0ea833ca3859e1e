//! Versioned frames between the parent and a worker.
//!
//! The worker speaks first, with [`FromWorker::Hello`]. After that it only answers, in order: each
//! `Start`, `Deliver` and `Check` gets any number of `Call`, `Clear` and `Note` frames and then
//! exactly one `Idle` or `Ended`. Frames for an activation that has ended or was dropped get no
//! answer. Values cross as JSON text, which this crate does not look into.

mod codec;
mod frames;

pub use codec::{Decoder, FrameError, encode};
pub use frames::*;

/// Changes whenever a frame does.
pub const PROTOCOL: u32 = 2;

/// The most bytes of JSON in one value.
pub const MAX_VALUE_BYTES: usize = 8 << 20;

/// The deepest nesting of one value.
pub const MAX_VALUE_DEPTH: usize = 128;

/// The most bytes in one frame: a value, and room for what surrounds it.
pub const MAX_FRAME_BYTES: usize = MAX_VALUE_BYTES + (1 << 20);

/// A script with this name has its types erased.
pub const TYPESCRIPT_FILE: &str = "flow.ts";

/// A file whose name starts so is compiled as a library.
pub const LIBRARY_FOLDER: &str = "lib/";

pub fn library_file(name: &str) -> String {
    format!("{LIBRARY_FOLDER}{name}.js")
}
