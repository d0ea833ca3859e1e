//! basal's decisions, as a function of time and inputs.
//!
//! Nothing here reads a clock, draws entropy or does I/O; `clippy.toml` sees to that.

pub mod calls;
mod json;
pub mod manifest;
mod outcome;

pub use json::{Json, JsonError};
pub use outcome::{Failure, Outcome};
