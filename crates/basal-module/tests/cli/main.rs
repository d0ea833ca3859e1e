//! The real binaries, used as a person would use them.

mod approval;
mod bad_input;
mod overlap;
mod replay;
mod support;
mod values;
