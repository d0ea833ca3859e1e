//! Makes the shipped worker attempt what a script that had broken out of QuickJS would.
//!
//! The test traces its own child and swaps one system call for the probe. The kernel applies the
//! filter after the swap. So the worker needs no probe code, and no switch to run unconfined: the
//! unconfined case is the same binary at its very first call.
#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{c_int, c_long, c_uint, pid_t, user_regs_struct};

use crate::worker::{WORKER, Worker};

#[derive(Debug, PartialEq)]
enum Outcome {
    Succeeded,
    Failed { errno: i64 },
    Killed { signal: c_int },
}

/// A system call's number and arguments, given the address of the worker's own path.
type Probe = fn(u64) -> (c_long, [u64; 6]);

#[track_caller]
fn assert_only_confinement_stops(probe: Probe) {
    assert_eq!(attempt(probe, false), Outcome::Succeeded);
    assert_eq!(attempt(probe, true), Outcome::Killed { signal: libc::SIGSYS });
}

#[test]
fn a_worker_cannot_open_a_file() {
    assert_only_confinement_stops(|path| {
        (libc::SYS_openat, [libc::AT_FDCWD as u64, path, libc::O_RDONLY as u64, 0, 0, 0])
    });
}

#[test]
fn a_worker_cannot_make_a_socket() {
    assert_only_confinement_stops(|_| {
        (libc::SYS_socket, [libc::AF_INET as u64, libc::SOCK_STREAM as u64, 0, 0, 0, 0])
    });
}

#[test]
fn a_worker_cannot_start_a_process() {
    assert_only_confinement_stops(|_| (libc::SYS_fork, [0; 6]));
    assert_only_confinement_stops(|path| (libc::SYS_execve, [path, 0, 0, 0, 0, 0]));
}

#[test]
fn a_worker_cannot_start_a_thread() {
    const THREAD: c_int = libc::CLONE_VM | libc::CLONE_SIGHAND | libc::CLONE_THREAD;
    assert_only_confinement_stops(|_| (libc::SYS_clone, [THREAD as u64, 0, 0, 0, 0, 0]));
}

#[test]
fn a_worker_can_map_memory_but_not_run_it() {
    fn map(protection: c_int) -> (c_long, [u64; 6]) {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        (libc::SYS_mmap, [0, 4096, protection as u64, flags as u64, u64::MAX, 0])
    }
    assert_eq!(attempt(|_| map(libc::PROT_READ | libc::PROT_WRITE), true), Outcome::Succeeded);
    assert_only_confinement_stops(|_| map(libc::PROT_READ | libc::PROT_EXEC));
    assert_only_confinement_stops(|stack| {
        let protection = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
        (libc::SYS_mprotect, [stack & !4095, 4096, protection as u64, 0, 0, 0])
    });
}

#[test]
fn a_worker_writes_only_to_its_parent() {
    assert_only_confinement_stops(|path| (libc::SYS_write, [2, path, 0, 0, 0, 0]));
}

/// Swaps in `probe` for the worker's first call of all or, if `confined`, its first read of input.
fn attempt(probe: Probe, confined: bool) -> Outcome {
    let mut command = Command::new(WORKER);
    command.env_clear();
    // SAFETY: the hook makes one system call, which is safe between fork and exec.
    unsafe {
        command.pre_exec(|| match libc::ptrace(libc::PTRACE_TRACEME, 0, 0, 0) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        })
    };
    let (child, _socket) = Worker::behind(command);
    let mut worker = Traced { id: child.id().cast_signed(), reaped: false };
    worker.wait();
    let options = libc::PTRACE_O_EXITKILL
        | libc::PTRACE_O_TRACEFORK
        | libc::PTRACE_O_TRACECLONE
        | libc::PTRACE_O_TRACEEXEC;
    worker.request(libc::PTRACE_SETOPTIONS, 0, options as u64);
    // A new process has its count of arguments on top of the stack, and then `argv[0]`.
    let path = worker.request(libc::PTRACE_PEEKDATA, worker.registers().rsp + 8, 0);

    let mut call = loop {
        assert!(libc::WIFSTOPPED(worker.step()), "the worker ended before it read its input");
        let call = worker.registers();
        let is_entry = call.rax as i64 == -i64::from(libc::ENOSYS);
        let reads_input = call.orig_rax == libc::SYS_read as u64 && call.rdi == 0;
        if is_entry && (reads_input || !confined) {
            break call;
        }
    };
    let (number, args) = probe(path);
    call.orig_rax = number as u64;
    [call.rdi, call.rsi, call.rdx, call.r10, call.r8, call.r9] = args;
    worker.request(libc::PTRACE_SETREGS, 0, &raw const call as u64);
    worker.outcome()
}

/// A process or thread that this thread traces. Dropping it kills and reaps it.
struct Traced {
    id: pid_t,
    reaped: bool,
}

impl Traced {
    fn request(&self, request: c_uint, address: u64, data: u64) -> u64 {
        // SAFETY: where a request takes `data` as a pointer, each caller lends a local of its type.
        let result = unsafe { libc::ptrace(request, self.id, address, data) };
        assert_ne!(result, -1, "ptrace {request}: {}", std::io::Error::last_os_error());
        result as u64
    }

    fn registers(&self) -> user_regs_struct {
        // SAFETY: it holds only integers.
        let mut registers = unsafe { std::mem::zeroed() };
        self.request(libc::PTRACE_GETREGS, 0, &raw mut registers as u64);
        registers
    }

    fn wait(&mut self) -> c_int {
        let mut status = 0;
        // SAFETY: it writes only to `status`.
        assert_eq!(unsafe { libc::waitpid(self.id, &mut status, libc::__WALL) }, self.id);
        self.reaped = !libc::WIFSTOPPED(status);
        status
    }

    /// Runs to the next entry to, or return from, a system call.
    fn step(&mut self) -> c_int {
        self.request(libc::PTRACE_SYSCALL, 0, 0);
        self.wait()
    }

    fn outcome(&mut self) -> Outcome {
        let status = self.step();
        if libc::WIFSIGNALED(status) {
            return Outcome::Killed { signal: libc::WTERMSIG(status) };
        }
        if matches!(status >> 16, libc::PTRACE_EVENT_FORK | libc::PTRACE_EVENT_CLONE) {
            let mut started = 0u64;
            self.request(libc::PTRACE_GETEVENTMSG, 0, &raw mut started as u64);
            drop(Traced { id: started as pid_t, reaped: false });
            return Outcome::Succeeded;
        }
        let result = self.registers().rax as i64;
        // The kernel shows a tracer the return from a call that it refused, and only then kills.
        let after = self.step();
        match result {
            _ if libc::WIFSIGNALED(after) => Outcome::Killed { signal: libc::WTERMSIG(after) },
            -4095..0 if status >> 16 != libc::PTRACE_EVENT_EXEC => {
                Outcome::Failed { errno: -result }
            }
            _ => Outcome::Succeeded,
        }
    }
}

impl Drop for Traced {
    fn drop(&mut self) {
        while !self.reaped {
            // SAFETY: the id is still that of this test's own child, which has not been reaped.
            unsafe { libc::kill(self.id, libc::SIGKILL) };
            self.wait();
        }
    }
}
