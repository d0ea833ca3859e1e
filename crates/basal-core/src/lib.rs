//! basal's decisions, as a function of time and inputs.
//!
//! Nothing here reads a clock, draws entropy or does I/O; `clippy.toml` sees to that. Each input is
//! a method of [`Core`], and all that follows from it is left in [`Core::out`].

pub mod calls;
pub mod card;
mod change;
pub mod codemode;
pub mod duration;
mod engine;
pub mod event;
mod hash;
mod ids;
pub mod journal;
mod json;
mod json_file;
mod keys;
pub mod manifest;
pub mod model;
mod outcome;
mod output;
pub mod reply;
mod run;
pub mod schedule;
mod shape;
pub mod text;
mod time;
mod timeout;
pub mod typescript;

pub use change::*;
pub use engine::{
    Admission, Awake, Core, Flow, Install, Installed, Instantiated, Instantiation, MAX_BACKLOG,
    Numbers, Publication, Published, Seen, Snapshot, Source, Submission, due_key, no_such_flow,
};
pub use hash::{code_hash, pin, tagged_hash};
pub use ids::*;
pub use json::{Json, JsonError};
pub use json_file::json_file;
pub use keys::Key;
pub use outcome::{Failure, Outcome};
pub use output::*;
pub use run::{EXAMPLE_RESPONSE, Fate, Found, Report, STOPPED_UNANSWERED, Verdict};
pub use time::{Alarm, Now, earlier};
pub use timeout::Timeout;
