//! The real binaries, used as a person would use them.

mod approval;
mod bad_input;
mod declarations;
#[path = "../sandbox/old_kernel.rs"]
mod old_kernel;
mod overlap;
mod replay;
mod support;
mod values;
