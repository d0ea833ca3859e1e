//! The real binaries, used as a person would use them.
// Tests that need a shell, signals or links are left out there, and some helpers with them.
#![cfg_attr(windows, allow(dead_code, unused_imports))]

#[cfg(unix)]
mod api;
mod approval;
mod authoring;
#[cfg(unix)]
mod backups;
#[cfg(unix)]
mod bad_input;
mod cases;
mod charges;
mod console;
mod daemon;
mod declarations;
mod dry_run;
mod examples;
mod hooks;
#[cfg(unix)]
mod lost_and_copied;
mod mcp;
mod models;
#[cfg(unix)]
mod modules;
#[cfg(target_os = "linux")]
#[path = "../sandbox/old_kernel.rs"]
mod old_kernel;
mod overlap;
mod packages;
#[cfg(unix)]
mod packs;
#[cfg(unix)]
mod replay;
#[cfg(unix)]
mod secrets;
mod serving;
mod steering;
#[cfg(unix)]
mod stored;
mod support;
#[cfg(unix)]
mod templates;
#[cfg(unix)]
mod tutorial;
mod typescript;
mod unawaited;
#[cfg(unix)]
mod unknown;
#[cfg(unix)]
mod values;
