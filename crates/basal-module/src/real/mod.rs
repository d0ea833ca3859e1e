//! The real side of the seams. All of it runs on one tokio thread.

mod clock;
mod host;
#[cfg(feature = "rig-kill-hook")]
mod kill_hook;
#[cfg(unix)]
#[path = "pipes_unix.rs"]
mod pipes;
#[cfg(windows)]
#[path = "pipes_windows.rs"]
mod pipes;
mod process;
mod rules;

use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use basal_fleet::Fleet;
use basal_host::{Builtins, Models, Modules, Protected, Secrets};
use basal_runtime::Handle;
use basal_runtime::seams::{Disk, Seams};
pub use clock::{SystemClock, random_hex};
pub use host::RealHost;
pub use process::Launcher;

use crate::config::Config;
use crate::modules;

/// What a process has around it.
#[derive(Default)]
pub(crate) struct World {
    /// Its own, which no call will reach.
    pub listeners: Vec<SocketAddr>,
    pub fleet: Option<Arc<Fleet>>,
}

/// The seams of the shipped program, over the given disk. No call will reach `home`.
pub(crate) fn seams(
    handle: &Handle,
    disk: Box<dyn Disk>,
    home: &Path,
    config: &Config,
    World { listeners, fleet }: World,
) -> io::Result<Seams> {
    let mut builtins = builtins(home, config, listeners)?;
    builtins.modules = Modules::new(modules::all(config, home));
    builtins.models = Models::new(config.models.iter().map(|model| model.0.clone()));
    let seams = Seams {
        clock: Box::new(SystemClock::new(handle)?),
        disk,
        processes: Box::new(Launcher::new(handle, worker()?)),
        host: Box::new(
            RealHost::new(handle, builtins, home.join(crate::home::CONFIG)).within(fleet),
        ),
    };
    #[cfg(feature = "rig-kill-hook")]
    let seams = kill_hook::wrap(seams)?;
    Ok(seams)
}

pub(crate) fn builtins(
    home: &Path,
    config: &Config,
    listeners: Vec<SocketAddr>,
) -> io::Result<Builtins> {
    let mut paths = vec![home.to_owned(), std::env::current_exe()?, worker()?];
    // The config may be a link into a folder that a flow could be granted.
    paths.extend(home.join(crate::home::CONFIG).canonicalize());
    paths.extend(config.listed_packs.iter().flat_map(|pack| pack.path.canonicalize()));
    paths.extend(modules::shared_file(config, home));
    let builtins = Builtins::new(Protected { paths, listeners });
    Ok(builtins.with_secrets(Secrets::of_home(home)))
}

fn worker() -> io::Result<PathBuf> {
    let own = std::env::current_exe()?;
    // There it is the path that was typed, whose links an upgrade moves.
    let own = if cfg!(target_os = "macos") { own.canonicalize()? } else { own };
    Ok(own.with_file_name(format!("ck-basal-worker{}", std::env::consts::EXE_SUFFIX)))
}
