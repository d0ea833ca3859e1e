//! What the worker does to itself before it reads a byte, for each operating system.

#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod seccomp;

#[cfg(target_os = "linux")]
pub use linux::{Channel, confine, exit};

#[cfg(not(target_os = "linux"))]
compile_error!("the worker can confine itself only on Linux, and never runs unconfined");
