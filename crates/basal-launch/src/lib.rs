//! Starting processes, on each operating system.
//!
//! For a worker this is the parent's half of confinement: what it inherits. The worker applies the
//! rest to itself, and refuses to serve if it inherited more than is given here.

#[cfg(unix)]
#[path = "unix.rs"]
mod os;
#[cfg(windows)]
#[path = "windows.rs"]
mod os;

use std::io;
use std::sync::{Mutex, PoisonError};

pub use os::{Process, spawn};
use tokio::process::{Child, Command};

/// Every process is started under this. On Windows a worker's pipes are inheritable for a moment,
/// and on macOS any new pipe is, so a program that started meanwhile would keep them open.
fn one_at_a_time<T>(start: impl FnOnce() -> T) -> T {
    static LOCK: Mutex<()> = Mutex::new(());
    let _turn = LOCK.lock().unwrap_or_else(PoisonError::into_inner);
    start()
}

/// A program that the operator named, or git. Dropping it ends it with all that it started, unless it
/// has been waited for. Ctrl-C does not reach it, so it can finish what basal is draining.
pub struct Family {
    pub child: Child,
    bond: os::Bond,
}

impl Family {
    pub fn command(program: &str) -> Command {
        // There std finds only an `.exe`, and `npx` is a `.cmd`.
        #[cfg(windows)]
        let program = which::which(program).unwrap_or_else(|_| program.into());
        Command::new(program)
    }

    pub fn spawn(command: &mut Command) -> io::Result<Family> {
        let (child, bond) = one_at_a_time(|| os::Bond::spawn(command))?;
        Ok(Family { child, bond })
    }

    /// The same, and where the system allows it, also ended by the death of basal. It costs a fork.
    pub fn spawn_tied(command: &mut Command) -> io::Result<Family> {
        #[cfg(target_os = "linux")]
        os::tie(command);
        Family::spawn(command)
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        match self.child.id() {
            Some(_) => self.bond.end(),
            None => self.bond.release(),
        }
    }
}
