//! Linux and macOS.

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};

/// A running worker. Dropping it kills and reaps the process.
#[derive(Debug)]
pub struct Process {
    child: Child,
}

/// Starts the worker at `path`, and returns it with the other ends of its stdin and its stdout. Were
/// they one socket, each side's read would wake the other for nothing.
///
/// Linux kills the worker when the *thread* that called this ends.
pub fn spawn(path: impl AsRef<Path>) -> io::Result<(Process, UnixStream, UnixStream)> {
    crate::one_at_a_time(|| start(path.as_ref()))
}

fn start(path: &Path) -> io::Result<(Process, UnixStream, UnixStream)> {
    let ((input, stdin), (output, stdout)) = (UnixStream::pair()?, UnixStream::pair()?);
    // With no `pre_exec` hook, std uses `posix_spawn`, which does not copy the parent's page
    // tables. So the worker itself closes stray descriptors and asks to die with its parent.
    let child = Command::new(std::path::absolute(path)?)
        .env_clear()
        .current_dir("/")
        // Ctrl-C is for the parent, which decides what becomes of each run.
        .process_group(0)
        .stdin(OwnedFd::from(stdin))
        .stdout(OwnedFd::from(stdout))
        .stderr(Stdio::null())
        .spawn()?;
    Ok((Process { child }, input, output))
}

impl Process {
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Kills it without waiting for the kernel to tear it down.
    pub fn kill(&mut self) {
        // This fails only if the process is already gone.
        let _ = self.child.kill();
    }

    /// The CPU time used so far. A process's clock, unlike its files in `/proc`, needs no rights.
    #[cfg(target_os = "linux")]
    #[allow(unsafe_code)]
    pub fn cpu_time(&self) -> Duration {
        let mut clock = 0;
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: each call writes only to the local that it is lent. The id is still this
        // child's, because only `drop` reaps it. A failure leaves `time` at zero.
        unsafe {
            if libc::clock_getcpuclockid(self.id().cast_signed(), &mut clock) == 0 {
                libc::clock_gettime(clock, &mut time);
            }
        }
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    }

    /// The CPU time used so far. macOS counts it in ticks, whose length depends on the processor.
    #[cfg(target_os = "macos")]
    #[allow(unsafe_code)]
    pub fn cpu_time(&self) -> Duration {
        unsafe extern "C" {
            fn mach_timebase_info(nanoseconds_and_ticks: *mut [u32; 2]) -> libc::c_int;
        }
        let (mut ratio, pid) = ([1, 1], self.id().cast_signed());
        // SAFETY: each call writes only to the local that it is lent, which has the size that the
        // flavour asks for. All zeroes is a valid record, and a failure leaves it so.
        let usage = unsafe {
            let mut usage: libc::rusage_info_v2 = std::mem::zeroed();
            libc::proc_pid_rusage(pid, libc::RUSAGE_INFO_V2, (&raw mut usage).cast());
            mach_timebase_info(&mut ratio);
            usage
        };
        let ticks = usage.ri_user_time + usage.ri_system_time;
        Duration::from_nanos(ticks * u64::from(ratio[0]) / u64::from(ratio[1]))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        let _ = self.child.wait();
    }
}

/// A process group, by its leader.
pub struct Bond(Option<Pid>);

impl Bond {
    pub fn spawn(
        command: &mut tokio::process::Command,
    ) -> io::Result<(tokio::process::Child, Bond)> {
        let child = command.process_group(0).spawn()?;
        let leader = child.id().and_then(|id| Pid::from_raw(id.cast_signed()));
        Ok((child, Bond(leader)))
    }

    pub fn end(&self) {
        // This fails only if the group is already gone.
        let _ = self.0.map(|leader| kill_process_group(leader, Signal::KILL));
    }

    /// A group outlives its leader by itself.
    pub fn release(&self) {}
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
pub fn tie(command: &mut tokio::process::Command) {
    use rustix::process::set_parent_process_death_signal;
    // SAFETY: the hook makes one system call, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
}
