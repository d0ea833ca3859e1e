//! The QuickJS engine and its self-confinement.
//!
//! [`Engine`] turns frames into frames and does no I/O, so the simulator runs it in process.
//! [`serve`] confines the real process and joins an engine to its standard input and output.

mod activation;
mod arguments;
mod bridge;
mod budget;
mod compile;
mod confine;
mod engine;
mod failure;
mod ffi;
mod globals;
mod hint;
mod json;
mod link;
mod lossless;
mod native;
mod portable;
mod races;
mod requests;
mod serve;
mod source;
mod unhandled;
mod web;

pub use engine::Engine;
pub use link::Output;
pub use serve::serve;
