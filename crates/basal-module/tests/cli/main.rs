//! The real binaries, used as a person would use them.

mod api;
mod approval;
mod authoring;
mod backups;
mod bad_input;
mod cases;
mod console;
mod daemon;
mod declarations;
mod dry_run;
mod examples;
mod hooks;
mod mcp;
mod models;
mod modules;
#[path = "../sandbox/old_kernel.rs"]
mod old_kernel;
mod overlap;
mod packages;
mod packs;
mod replay;
mod secrets;
mod serving;
mod steering;
mod support;
mod templates;
mod tutorial;
mod typescript;
mod values;
