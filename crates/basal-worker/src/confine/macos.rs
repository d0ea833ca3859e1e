//! macOS: a Seatbelt profile that denies all, and then a try at each thing that it must deny.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::net::{Ipv4Addr, UdpSocket};
use std::process::Command;
use std::ptr::{null, null_mut};

use basal_proto::Layer;

use super::{Applied, LET_BASAL_START_IT, Step, exit, is_denied, require};

/// CoreFoundation sets it in any process that loads it.
pub const VARIABLES: [&str; 1] = ["__CF_USER_TEXT_ENCODING"];

const PROFILE: &CStr = c"(version 1) (deny default)";
const NOT_NESTED: &str = "run basal outside any other sandbox, since macOS does not nest them";
const UNTRIED: &str = "this release of macOS cannot be trusted with scripts";

pub const STEPS: [Step; 7] = [
    (Layer::StandardDescriptorsOnly, standard_descriptors_only, LET_BASAL_START_IT),
    (Layer::NotDumpable, not_dumpable, LET_BASAL_START_IT),
    (Layer::DiesWithParent, dies_with_parent, LET_BASAL_START_IT),
    (Layer::Seatbelt, seatbelt, NOT_NESTED),
    (Layer::NoFile, || require(is_denied("/Users".as_ref()), "it could list a folder"), UNTRIED),
    (
        Layer::NoSocket,
        || require(UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).is_err(), "it could bind a socket"),
        UNTRIED,
    ),
    (
        Layer::NoProcess,
        || require(Command::new("/usr/bin/true").status().is_err(), "it could start a program"),
        UNTRIED,
    ),
];

unsafe extern "C" {
    fn sandbox_init(profile: *const c_char, flags: u64, error: *mut *mut c_char) -> c_int;
}

fn check(result: c_int) -> io::Result<c_int> {
    if result == -1 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

fn standard_descriptors_only() -> Applied {
    let names = std::fs::read_dir("/dev/fd")?.map(|entry| Ok(entry?.file_name()));
    let names = names.collect::<io::Result<Vec<_>>>()?;
    for stray in names.iter().filter_map(|name| name.to_str()?.parse().ok()).filter(|it| *it > 2) {
        // SAFETY: nothing in the worker owns a descriptor above the standard three. The one that
        // listed them is closed already, which is harmless.
        unsafe { libc::close(stray) };
    }
    Ok(())
}

fn not_dumpable() -> Applied {
    // SAFETY: the first reads the limit that it is lent, and the second takes no address.
    unsafe {
        check(libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 }))?;
        check(libc::ptrace(libc::PT_DENY_ATTACH, 0, null_mut(), 0))?;
    }
    Ok(())
}

/// No signal comes when a parent dies, so a thread waits for that.
fn dies_with_parent() -> Applied {
    let parent = std::os::unix::process::parent_id();
    let its_exit = move || libc::kevent {
        ident: parent as usize,
        filter: libc::EVFILT_PROC,
        flags: libc::EV_ADD,
        fflags: libc::NOTE_EXIT,
        data: 0,
        udata: null_mut(),
    };
    // SAFETY: it is lent one change, and room for no event.
    let queue = unsafe {
        let queue = check(libc::kqueue())?;
        check(libc::kevent(queue, &its_exit(), 1, null_mut(), 0, null()))?;
        queue
    };
    std::thread::Builder::new().spawn(move || {
        // SAFETY: it is lent no change, and room for one event.
        let wait = || check(unsafe { libc::kevent(queue, null(), 0, &mut its_exit(), 1, null()) });
        while wait().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {}
        exit(1)
    })?;
    Ok(())
}

fn seatbelt() -> Applied {
    let mut error = null_mut();
    // SAFETY: the profile ends in a zero. A failure leaves a text that ends in one, and the worker
    // then exits, so it is not freed.
    unsafe {
        match sandbox_init(PROFILE.as_ptr(), 0, &mut error) {
            0 => Ok(()),
            _ if error.is_null() => Err("Seatbelt failed".into()),
            _ => {
                Err(format!("Seatbelt failed: {}", CStr::from_ptr(error).to_string_lossy()).into())
            }
        }
    }
}
