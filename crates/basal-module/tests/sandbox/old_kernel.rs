//! Fakes a kernel from before Landlock.

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

pub fn without_landlock<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    // A filter binds only the thread that applies it, and the processes which that thread starts.
    let filtered = || {
        let calls = [(libc::SYS_landlock_create_ruleset, Vec::new())].into();
        let absent = SeccompAction::Errno(libc::ENOSYS as u32);
        let architecture = std::env::consts::ARCH.try_into().unwrap();
        let filter = SeccompFilter::new(calls, SeccompAction::Allow, absent, architecture).unwrap();
        seccompiler::apply_filter(&BpfProgram::try_from(filter).unwrap()).unwrap();

        work()
    };
    std::thread::scope(|scope| scope.spawn(filtered).join().unwrap())
}
