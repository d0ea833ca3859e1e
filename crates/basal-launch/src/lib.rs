//! Starting worker processes.
//!
//! This is the parent's half of confinement: what a process inherits. The worker applies the rest
//! to itself, and refuses to serve if it inherited more than is given here.

#[cfg(target_os = "linux")]
mod linux;

#[cfg(target_os = "linux")]
pub use linux::{Process, spawn};
