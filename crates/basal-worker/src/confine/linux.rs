//! Linux: each layer is applied, and then seen to hold.
#![allow(unsafe_code)]

use std::error::Error;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::mem::ManuallyDrop;
use std::os::fd::FromRawFd;
use std::time::Duration;

use basal_proto::Layer;
use landlock::{ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetStatus, Scope};
use libc::{c_int, c_ulong};

use super::seccomp;

type Applied = Result<(), Box<dyn Error>>;

/// A layer, how to apply it, and what to do if that fails.
type Step = (Layer, fn() -> Applied, &'static str);

const LET_BASAL_START_IT: &str = "let ck-basal start the worker, with no wrapper in between";
const ALLOW_PRCTL: &str = "allow prctl in the container or service that runs basal";

/// Seccomp is last, because it forbids the calls that the others make.
const STEPS: [Step; 7] = [
    (Layer::EmptyEnvironment, empty_environment, LET_BASAL_START_IT),
    (Layer::NoNewPrivileges, no_new_privileges, ALLOW_PRCTL),
    (Layer::NotDumpable, not_dumpable, ALLOW_PRCTL),
    (Layer::DiesWithParent, dies_with_parent, ALLOW_PRCTL),
    (
        Layer::Landlock,
        landlock,
        "use Linux 5.13 or later with `landlock` in its `lsm=` boot parameter, \
         and allow the landlock system calls in any container",
    ),
    (
        Layer::StandardDescriptorsOnly,
        standard_descriptors_only,
        "allow close_range in the container or service that runs basal",
    ),
    (
        Layer::Seccomp,
        seccomp,
        "use a kernel with CONFIG_SECCOMP_FILTER, and allow the seccomp system call in any container",
    ),
];

/// Adds each layer that holds to `layers`. An error gives the cause and the fix.
pub fn confine(layers: &mut Vec<Layer>) -> Result<(), String> {
    keep_freed_memory();
    for (layer, apply, fix) in STEPS {
        apply().map_err(|cause| format!("the worker cannot confine itself: {cause}; {fix}"))?;
        layers.push(layer);
    }
    Ok(())
}

/// By default glibc returns each freed realm to the kernel, and faults it in again for the next.
fn keep_freed_memory() {
    // SAFETY: these only set numbers that the allocator reads.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
}

fn require(holds: bool, otherwise: &str) -> Applied {
    if holds { Ok(()) } else { Err(otherwise.into()) }
}

/// For the options that take one number, or none.
fn prctl(option: c_int, value: c_int) -> Result<c_int, String> {
    const UNUSED: c_ulong = 0;
    // SAFETY: no option that this module passes takes a pointer.
    match unsafe { libc::prctl(option, value as c_ulong, UNUSED, UNUSED, UNUSED) } {
        -1 => Err(format!("prctl {option} failed: {}", io::Error::last_os_error())),
        result => Ok(result),
    }
}

/// Clearing it here would be too late: the values would still be in this process's memory.
fn empty_environment() -> Applied {
    require(std::env::vars_os().next().is_none(), "it was started with environment variables")
}

fn no_new_privileges() -> Applied {
    prctl(libc::PR_SET_NO_NEW_PRIVS, 1)?;
    require(prctl(libc::PR_GET_NO_NEW_PRIVS, 0)? == 1, "it can still gain privileges")
}

fn not_dumpable() -> Applied {
    prctl(libc::PR_SET_DUMPABLE, 0)?;
    require(prctl(libc::PR_GET_DUMPABLE, 0)? == 0, "its memory can still be dumped")
}

fn dies_with_parent() -> Applied {
    prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL)?;
    let mut signal: c_int = 0;
    // SAFETY: this option writes one `int`, to the local that it is lent.
    unsafe { libc::prctl(libc::PR_GET_PDEATHSIG, &raw mut signal) };
    require(signal == libc::SIGKILL, "it would outlive its parent")
}

/// A ruleset with no rules denies everything that this kernel's Landlock knows of.
fn landlock() -> Applied {
    const NEWEST: ABI = ABI::V10;
    let restrict = || {
        Ruleset::default()
            .handle_access(AccessFs::from_all(NEWEST))?
            .handle_access(AccessNet::from_all(NEWEST))?
            .scope(Scope::from_all(NEWEST))?
            .create()?
            .restrict_self()
    };
    let status = restrict().map_err(|error| format!("Landlock failed: {error}"))?;
    require(status.ruleset != RulesetStatus::NotEnforced, "this kernel offers no Landlock")?;
    let denied = File::open("/").is_err_and(|error| error.kind() == ErrorKind::PermissionDenied);
    require(denied, "Landlock did not stop it from opening a directory")
}

fn standard_descriptors_only() -> Applied {
    const FIRST_STRAY: c_int = 3;
    // SAFETY: nothing in the worker owns a descriptor above the standard three, and `F_GETFD`
    // only reads a flag.
    unsafe {
        if libc::syscall(libc::SYS_close_range, FIRST_STRAY, u32::MAX, 0) != 0 {
            return Err(format!("close_range failed: {}", io::Error::last_os_error()).into());
        }
        require(libc::fcntl(FIRST_STRAY, libc::F_GETFD) == -1, "it still has a stray descriptor")
    }
}

fn seccomp() -> Applied {
    seccomp::apply().map_err(|error| format!("seccomp failed: {error}"))?;
    let mode = prctl(libc::PR_GET_SECCOMP, 0)?;
    require(mode == libc::SECCOMP_MODE_FILTER as c_int, "its seccomp filter is not in force")
}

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
    pub fn has_input_within(&self, pause: Duration) -> bool {
        let mut input = libc::pollfd { fd: libc::STDIN_FILENO, events: libc::POLLIN, revents: 0 };
        let pause = libc::timespec { tv_sec: 0, tv_nsec: pause.subsec_nanos().into() };
        // SAFETY: it is lent one descriptor's entry and a time, and no signal mask.
        unsafe { libc::ppoll(&mut input, 1, &pause, std::ptr::null()) != 0 }
    }

    pub fn output(&self) -> ManuallyDrop<File> {
        // SAFETY: as above.
        ManuallyDrop::new(unsafe { File::from_raw_fd(libc::STDOUT_FILENO) })
    }
}
