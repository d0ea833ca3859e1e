//! The real worker process: how it starts, what it cannot do, and how it ends.
#![cfg(target_os = "linux")]

mod old_kernel;
#[cfg(target_arch = "x86_64")]
mod probes;
mod runaway;
mod startup;
mod worker;
