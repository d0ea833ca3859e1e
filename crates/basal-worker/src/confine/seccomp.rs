//! The system calls that a worker may make. Any other kills it. x86-64 and AArch64 both have each.

use std::collections::BTreeMap;

use seccompiler::SeccompCmpOp::{Eq, MaskedEq};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// An argument's index, and what it must be.
type Condition = (u8, SeccompCmpOp, i32);

const SHARING: u64 = (libc::MAP_ANONYMOUS | libc::MAP_SHARED | libc::MAP_PRIVATE) as u64;

const ALLOWED: &[(libc::c_long, &[Condition])] = &[
    (libc::SYS_read, &[(0, Eq, libc::STDIN_FILENO)]),
    (libc::SYS_write, &[(0, Eq, libc::STDOUT_FILENO)]),
    (libc::SYS_exit_group, &[]),
    // Realms are built ahead only while nothing else waits.
    (libc::SYS_ppoll, &[]),
    // The heap: private memory that is backed by no file and can never be run.
    (libc::SYS_brk, &[]),
    (
        libc::SYS_mmap,
        &[
            (2, MaskedEq(libc::PROT_EXEC as u64), 0),
            (3, MaskedEq(SHARING), libc::MAP_ANONYMOUS | libc::MAP_PRIVATE),
        ],
    ),
    (libc::SYS_mremap, &[]),
    (libc::SYS_munmap, &[]),
    // Each runtime seeds its hash tables, which no script can observe.
    (libc::SYS_getrandom, &[]),
    // Each runtime reads the clock. That is a system call only where the vDSO has no clock source.
    (libc::SYS_clock_gettime, &[]),
    (libc::SYS_gettimeofday, &[]),
    // The first realm calls `pthread_once`, which ends by waking waiters that cannot exist.
    (libc::SYS_futex, &[(1, Eq, libc::FUTEX_WAKE | libc::FUTEX_PRIVATE_FLAG)]),
    // To check that this filter is in force.
    (libc::SYS_prctl, &[(0, Eq, libc::PR_GET_SECCOMP)]),
];

pub fn apply() -> Result<(), seccompiler::Error> {
    let mut rules = BTreeMap::new();
    for (call, conditions) in ALLOWED {
        let conditions = conditions.iter().cloned().map(|(index, comparison, value)| {
            SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, value as u64)
        });
        let conditions = conditions.collect::<Result<Vec<_>, _>>()?;
        let rule = (!conditions.is_empty()).then(|| SeccompRule::new(conditions)).transpose()?;
        rules.insert(*call, Vec::from_iter(rule));
    }
    let architecture = std::env::consts::ARCH.try_into()?;
    let filter =
        SeccompFilter::new(rules, SeccompAction::KillProcess, SeccompAction::Allow, architecture)?;
    seccompiler::apply_filter_all_threads(&BpfProgram::try_from(filter)?)
}
