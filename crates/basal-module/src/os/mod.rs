//! All in which the operating systems differ, for the parent. Each file has the same names.

#[cfg(unix)]
#[path = "unix.rs"]
mod system;
#[cfg(windows)]
#[path = "windows.rs"]
mod system;
#[cfg(target_os = "linux")]
#[path = "timerfd.rs"]
mod timer;
#[cfg(not(target_os = "linux"))]
#[path = "sleeper.rs"]
mod timer;

pub use system::*;
pub use timer::Timer;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Dial {
    Wall,
    Monotonic,
}
