//! Linux: each layer is applied, and then seen to hold.
#![allow(unsafe_code)]

use std::io;

use basal_proto::Layer;
use landlock::{ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetStatus, Scope};
use libc::{c_int, c_ulong};

use super::{Applied, Step, is_denied, require, seccomp};

pub const VARIABLES: [&str; 0] = [];

const ALLOW_PRCTL: &str = "allow prctl in the container or service that runs basal";

/// Seccomp is last, because it forbids the calls that the others make.
pub const STEPS: [Step; 6] = [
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

/// By default glibc returns each freed realm to the kernel, and faults it in again for the next.
#[cfg(target_env = "gnu")]
pub fn keep_freed_memory() {
    // SAFETY: these only set numbers that the allocator reads.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20);
    }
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
    require(is_denied("/".as_ref()), "Landlock did not stop it from opening a directory")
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
