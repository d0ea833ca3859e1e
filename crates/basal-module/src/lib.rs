//! The program `ck-basal`: the real side of each seam, and the doors onto the op table.

mod cli;
mod client;
mod config;
mod console;
mod daemon;
mod fleet;
mod folder;
mod holder;
mod home;
mod http;
mod mcp;
#[cfg(unix)]
mod member;
mod models;
mod modules;
mod notify;
mod os;
mod packs;
mod private;
pub mod real;
mod restore;
mod service;
mod socket;
mod swap;
mod tokens;
mod words;

pub use cli::main;

use basal_core::Failure;

/// With the commit. A worker must have the same.
pub const VERSION: &str = env!("BASAL_VERSION");

/// Says what was being done when an I/O error came.
fn io_failure(doing: impl std::fmt::Display) -> impl FnOnce(std::io::Error) -> Failure {
    move |error| Failure::new("io_error", format!("cannot {doing}: {error}"))
}
