//! Windows: the parent has confined this process. Here it sees that it did, and tries each thing that
//! must be denied.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::windows::io::{AsRawHandle, FromRawHandle};
use std::process::Command;
use std::ptr::null_mut;
use std::time::Duration;

use basal_proto::Layer;
use windows_sys::Win32::Foundation::HANDLE;
use windows_sys::Win32::Networking::WinSock::{
    AF_INET, INVALID_SOCKET, SOCK_STREAM, WSADATA, WSAStartup, socket,
};
use windows_sys::Win32::Security::{GetTokenInformation, TokenIsAppContainer};
use windows_sys::Win32::System::JobObjects::{
    JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE, JOBOBJECT_EXTENDED_LIMIT_INFORMATION,
    JobObjectExtendedLimitInformation, QueryInformationJobObject,
};
use windows_sys::Win32::System::Pipes::PeekNamedPipe;
use windows_sys::Win32::System::Threading::{GetCurrentProcess, TerminateProcess};

use super::{Applied, LET_BASAL_START_IT, Step, is_denied, require};

/// Windows needs or sets these for an AppContainer.
pub const VARIABLES: [&str; 5] =
    ["LOCALAPPDATA", "PROCESSOR_ARCHITECTURE", "SystemRoot", "TEMP", "TMP"];

/// What the header's `GetCurrentProcessToken` gives.
const OWN_TOKEN: HANDLE = -4_isize as HANDLE;
const UNTRIED: &str = "this release of Windows cannot be trusted with scripts";

pub const STEPS: [Step; 5] = [
    (Layer::DiesWithParent, in_job, LET_BASAL_START_IT),
    (Layer::AppContainer, in_container, LET_BASAL_START_IT),
    (Layer::NoFile, no_file, UNTRIED),
    (Layer::NoSocket, no_socket, UNTRIED),
    (Layer::NoProcess, no_process, UNTRIED),
];

fn in_job() -> Applied {
    let mut limits = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
    let (class, bytes) = (JobObjectExtendedLimitInformation, size_of_val(&limits) as u32);
    // SAFETY: it writes only to the local that it is lent, with its size. No handle is its own job.
    unsafe {
        QueryInformationJobObject(null_mut(), class, (&raw mut limits).cast(), bytes, null_mut())
    };
    let flags = limits.BasicLimitInformation.LimitFlags;
    require(flags & JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE != 0, "it would outlive its parent")
}

fn in_container() -> Applied {
    let (mut is_in, mut bytes) = (0_u32, 0);
    // SAFETY: it writes only to the locals that it is lent, the first of which has four bytes.
    unsafe {
        GetTokenInformation(OWN_TOKEN, TokenIsAppContainer, (&raw mut is_in).cast(), 4, &mut bytes)
    };
    require(is_in != 0, "it is in no AppContainer")
}

fn no_file() -> Applied {
    let program = std::env::current_exe()?;
    require(program.ancestors().last().is_some_and(is_denied), "it could list a folder")
}

/// Not through std, which panics where Winsock cannot start.
fn no_socket() -> Applied {
    // SAFETY: the first writes only to the local that it is lent, and the second takes no pointer.
    let is_denied = unsafe {
        WSAStartup(0x202, &mut WSADATA::default()) != 0
            || socket(AF_INET.into(), SOCK_STREAM, 0) == INVALID_SOCKET
    };
    require(is_denied, "it could make a socket")
}

/// A worker that is given an argument exits at once.
fn no_process() -> Applied {
    let started = Command::new(std::env::current_exe()?).arg("--probe").status();
    require(started.is_err(), "it could start a program")
}

/// Ends the process without running anything, so it is safe from inside the allocator.
pub fn exit(status: i32) -> ! {
    // SAFETY: a process may always end itself.
    unsafe { TerminateProcess(GetCurrentProcess(), status.cast_unsigned()) };
    std::process::abort()
}

/// Standard input and output, without the buffers and locks that std puts on them.
pub struct Channel;

impl Channel {
    pub fn input(&self) -> ManuallyDrop<File> {
        // SAFETY: the handle is open for the life of the process, and this never closes it.
        ManuallyDrop::new(unsafe { File::from_raw_handle(io::stdin().as_raw_handle()) })
    }

    /// Windows cannot wait for so short a time, and so does not. A broken pipe is news too.
    pub fn has_input_within(&self, _: Duration) -> bool {
        let (input, mut waiting) = (io::stdin().as_raw_handle(), 0);
        // SAFETY: it is lent no buffer, and writes only to the local.
        let peeked =
            unsafe { PeekNamedPipe(input, null_mut(), 0, null_mut(), &mut waiting, null_mut()) };
        peeked == 0 || waiting > 0
    }

    pub fn output(&self) -> ManuallyDrop<File> {
        // SAFETY: as above.
        ManuallyDrop::new(unsafe { File::from_raw_handle(io::stdout().as_raw_handle()) })
    }
}
