//! What the worker does to itself before it reads a byte, for each operating system.

#[cfg(target_os = "linux")]
#[path = "linux.rs"]
mod os;
#[cfg(target_os = "macos")]
#[path = "macos.rs"]
mod os;
#[cfg(windows)]
#[path = "windows.rs"]
mod os;
#[cfg(target_os = "linux")]
mod seccomp;
#[cfg(unix)]
mod unix;

#[cfg(not(any(target_os = "linux", target_os = "macos", windows)))]
compile_error!("the worker cannot confine itself on this system, and never runs unconfined");

use std::error::Error;

use basal_proto::Layer;
#[cfg(windows)]
pub use os::{Channel, exit};
#[cfg(unix)]
pub use unix::{Channel, exit};

type Applied = Result<(), Box<dyn Error>>;

/// A layer, how to apply it, and what to do if that fails.
type Step = (Layer, fn() -> Applied, &'static str);

const LET_BASAL_START_IT: &str = "let ck-basal start the worker, with no wrapper in between";

/// Adds each layer that holds to `layers`. An error gives the cause and the fix.
pub fn confine(layers: &mut Vec<Layer>) -> Result<(), String> {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    os::keep_freed_memory();
    let first: Step = (Layer::EmptyEnvironment, empty_environment, LET_BASAL_START_IT);
    for (layer, apply, fix) in [first].into_iter().chain(os::STEPS) {
        apply().map_err(|cause| format!("the worker cannot confine itself: {cause}; {fix}"))?;
        layers.push(layer);
    }
    Ok(())
}

fn require(holds: bool, otherwise: &str) -> Applied {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// Clearing it here would be too late: the values would still be in this process's memory.
fn empty_environment() -> Applied {
    let is_the_systems =
        |name: std::ffi::OsString| os::VARIABLES.iter().any(|it| name.eq_ignore_ascii_case(it));
    require(
        std::env::vars_os().all(|(name, _)| is_the_systems(name)),
        "it was started with environment variables",
    )
}

/// Any user may list the top of a disk, unless confined.
fn is_denied(top: &std::path::Path) -> bool {
    std::fs::read_dir(top).is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied)
}
