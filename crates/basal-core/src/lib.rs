//! basal's decisions, as a function of time and inputs.
//!
//! Nothing here reads a clock, draws entropy or does I/O; `clippy.toml` sees to that. Each input is
//! a method of [`Core`], and all that follows from it is left in [`Core::out`].

pub mod calls;
pub mod card;
mod change;
pub mod duration;
mod engine;
mod hash;
mod ids;
pub mod journal;
mod json;
pub mod manifest;
mod outcome;
mod output;
mod run;
mod shape;
pub mod text;
mod time;

pub use change::*;
pub use engine::{
    Admission, Awake, Core, Flow, Install, Installed, Numbers, Snapshot, Submission, no_such_flow,
};
pub use hash::{code_hash, tagged_hash};
pub use ids::*;
pub use json::{Json, JsonError};
pub use outcome::{Failure, Outcome};
pub use output::*;
pub use run::{Fate, KvFound, Report, Verdict};
pub use time::{Alarm, Now, earlier};
