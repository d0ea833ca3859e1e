//! basal's decisions, as a function of time and inputs.
//!
//! Nothing here reads a clock, draws entropy or does I/O; `clippy.toml` sees to that.

pub mod calls;
pub mod card;
pub mod duration;
mod hash;
mod json;
pub mod manifest;
mod outcome;
mod shape;
pub mod text;

pub use hash::{code_hash, tagged_hash};
pub use json::{Json, JsonError};
pub use outcome::{Failure, Outcome};
