//! The worker's two pipes and its end, on Linux and macOS.
#![allow(unsafe_code)]

use std::fs::File;
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::time::Duration;

/// Ends the process without running anything, so it is safe from inside the allocator.
pub fn exit(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Standard input and output, without the buffers and locks that std puts on them.
pub struct Channel;

impl Channel {
    pub fn input(&self) -> ManuallyDrop<File> {
        // SAFETY: the descriptor is open for the life of the process, and this never closes it.
        ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDIN_FILENO) })
    }

    /// `pause` is under a second.
    #[cfg(target_os = "linux")]
    pub fn has_input_within(&self, pause: Duration) -> bool {
        let mut input = libc::pollfd { fd: libc::STDIN_FILENO, events: libc::POLLIN, revents: 0 };
        let pause = libc::timespec { tv_sec: 0, tv_nsec: pause.subsec_nanos().into() };
        // SAFETY: it is lent one descriptor's entry and a time, and no signal mask.
        unsafe { libc::ppoll(&mut input, 1, &pause, std::ptr::null()) != 0 }
    }

    /// macOS cannot wait for so short a time, and so does not.
    #[cfg(target_os = "macos")]
    pub fn has_input_within(&self, _: Duration) -> bool {
        let mut input = libc::pollfd { fd: libc::STDIN_FILENO, events: libc::POLLIN, revents: 0 };
        // SAFETY: it is lent one descriptor's entry.
        unsafe { libc::poll(&mut input, 1, 0) != 0 }
    }

    pub fn output(&self) -> ManuallyDrop<File> {
        // SAFETY: as above.
        ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDOUT_FILENO) })
    }
}
