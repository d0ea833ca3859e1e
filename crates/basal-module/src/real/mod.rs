//! The real side of the seams. All of it runs on one tokio thread.

mod clock;
mod host;
#[cfg(feature = "rig-kill-hook")]
mod kill_hook;
mod process;

use std::io;
use std::path::Path;

use basal_host::{Builtins, Protected};
use basal_runtime::Handle;
use basal_runtime::seams::{Disk, Seams};
pub use clock::{SystemClock, random_hex};
pub use host::RealHost;
pub use process::Launcher;

/// The seams of the shipped program, over the given disk. No call will reach `home`.
pub fn seams(handle: &Handle, disk: Box<dyn Disk>, home: &Path) -> io::Result<Seams> {
    let parent = std::env::current_exe()?;
    let worker = parent.with_file_name("ck-basal-worker");
    let paths = vec![home.to_owned(), parent, worker.clone()];
    let builtins =
        Builtins::new(Protected { paths, listeners: Vec::new() }, home.join("failed-writes"));
    let seams = Seams {
        clock: Box::new(SystemClock::new(handle)?),
        disk,
        processes: Box::new(Launcher::new(handle, worker)),
        host: Box::new(RealHost::new(handle, builtins)),
    };
    #[cfg(feature = "rig-kill-hook")]
    let seams = kill_hook::wrap(seams)?;
    Ok(seams)
}
