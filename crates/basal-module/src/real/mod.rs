//! The real side of the seams. All of it runs on one tokio thread.

mod clock;
mod host;
mod process;

use std::io;
use std::path::PathBuf;

use basal_host::{Builtins, Protected};
use basal_runtime::Handle;
use basal_runtime::seams::{Disk, Seams};
pub use clock::{SystemClock, random_hex};
pub use host::RealHost;
pub use process::Launcher;

/// The seams of the shipped program, over the given disk. No call will reach `private`.
pub fn seams(handle: &Handle, disk: Box<dyn Disk>, mut private: Vec<PathBuf>) -> io::Result<Seams> {
    let parent = std::env::current_exe()?;
    let worker = parent.with_file_name("ck-basal-worker");
    private.extend([parent, worker.clone()]);
    let builtins = Builtins::new(Protected { paths: private, listeners: Vec::new() });
    Ok(Seams {
        clock: Box::new(SystemClock::new(handle)?),
        disk,
        processes: Box::new(Launcher::new(handle, worker)),
        host: Box::new(RealHost::new(handle, builtins)),
    })
}
