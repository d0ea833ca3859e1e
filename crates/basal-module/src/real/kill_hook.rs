//! Sends SIGKILL to this process or a worker at the Nth seam operation. Only builds with the feature
//! `rig-kill-hook` have it.
//!
//! `BASAL_RIG_CUT=VICTIM:N:FILE` arms it. Each operation adds a line to the file, so the count runs
//! on from one process to the next, and the cut leaves its mark there.

use std::cell::RefCell;
use std::ffi::c_void;
use std::fs::{File, OpenOptions};
use std::io::{self, Write};
use std::rc::{Rc, Weak};
use std::time::Duration;

use basal_core::Failure;
use basal_runtime::Handle;
use basal_runtime::seams::{
    Catalog, Clock, Committed, Host, Pipe, Process, Processes, Seams, Ticket, WorkerId,
};
use rustix::process::{Signal, getpid, kill_process};

type Killable = RefCell<Option<Box<dyn Process>>>;

struct Cut {
    kills_parent: bool,
    at: usize,
    passed: usize,
    record: File,
    workers: Vec<Weak<Killable>>,
}

thread_local! {
    static CUT: RefCell<Option<Cut>> = const { RefCell::new(None) };
}

pub fn wrap(seams: Seams) -> io::Result<Seams> {
    let Ok(order) = std::env::var("BASAL_RIG_CUT") else { return Ok(seams) };
    let [victim, at, path] = order.splitn(3, ':').collect::<Vec<_>>()[..] else {
        return Err(io::Error::other("BASAL_RIG_CUT is VICTIM:N:FILE"));
    };
    CUT.set(Some(Cut {
        kills_parent: victim == "parent",
        at: at.parse().map_err(io::Error::other)?,
        record: OpenOptions::new().append(true).create(true).open(path)?,
        passed: std::fs::read_to_string(path)?.lines().count(),
        workers: Vec::new(),
    }));
    hook_disk_writes();
    Ok(Seams {
        clock: Box::new(Hooked(seams.clock)),
        disk: seams.disk,
        processes: Box::new(Hooked(seams.processes)),
        host: Box::new(Hooked(seams.host)),
    })
}

/// Comes before each seam operation. Where a worker is the victim, it counts only while one lives.
fn point(name: &str) {
    CUT.with_borrow_mut(|cut| {
        let Some(cut) = cut else { return };
        let worker = cut.workers.iter().rev().find_map(Weak::upgrade);
        if !cut.kills_parent && worker.is_none() {
            return;
        }
        cut.passed += 1;
        let mark = if cut.passed == cut.at { "cut " } else { "" };
        cut.record
            .write_all(format!("{mark}{name}\n").as_bytes())
            .expect("the record takes a line");
        match worker.filter(|_| !cut.kills_parent) {
            _ if cut.passed != cut.at => {}
            Some(worker) => drop(worker.take()),
            None => kill_process(getpid(), Signal::KILL).expect("a process may kill itself"),
        }
    });
}

/// So that cuts fall within commits and checkpoints too. To a kill, a sync changes nothing.
#[allow(unsafe_code)]
fn hook_disk_writes() {
    type Write = unsafe extern "C" fn(i32, *const c_void, usize, i64) -> isize;
    unsafe extern "C" fn write(file: i32, bytes: *const c_void, length: usize, at: i64) -> isize {
        point("write");
        // SAFETY: SQLite's arguments for `pwrite` are passed on as they came.
        unsafe { libc::pwrite(file, bytes, length, at) }
    }
    // SAFETY: the default file layer lives as long as the process, and no connection is open yet.
    // SQLite takes any function here, and calls this one with the type that it really has.
    let status = unsafe {
        let layer = rusqlite::ffi::sqlite3_vfs_find(std::ptr::null());
        let hook = std::mem::transmute::<Write, unsafe extern "C" fn()>(write);
        (*layer).xSetSystemCall.map(|set| set(layer, c"pwrite".as_ptr(), Some(hook)))
    };
    assert_eq!(status, Some(rusqlite::ffi::SQLITE_OK));
}

struct Hooked<T>(T);

impl Clock for Hooked<Box<dyn Clock>> {
    fn wall_ms(&self) -> i64 {
        self.0.wall_ms()
    }

    fn monotonic_ms(&self) -> u64 {
        self.0.monotonic_ms()
    }

    fn set_alarm(&mut self, wall_ms: Option<i64>, monotonic_ms: Option<u64>) {
        point("alarm");
        self.0.set_alarm(wall_ms, monotonic_ms);
    }

    fn entropy(&mut self) -> [u8; 32] {
        self.0.entropy()
    }
}

impl Processes for Hooked<Box<dyn Processes>> {
    fn apart(&self, handle: &Handle) -> Box<dyn Processes> {
        self.0.apart(handle)
    }

    fn spawn(&mut self, worker: WorkerId) -> io::Result<(Box<dyn Process>, Box<dyn Pipe>)> {
        point("spawn");
        let (process, pipe) = self.0.spawn(worker)?;
        let process = Rc::new(RefCell::new(Some(process)));
        CUT.with_borrow_mut(|cut| {
            cut.as_mut().map(|cut| cut.workers.push(Rc::downgrade(&process)))
        });
        Ok((Box::new(Hooked(process)), Box::new(Hooked(pipe))))
    }
}

impl Process for Hooked<Rc<Killable>> {
    fn cpu_time(&self) -> Duration {
        self.0.borrow().as_ref().map_or(Duration::ZERO, |process| process.cpu_time())
    }

    fn build(&self) -> &'static str {
        crate::VERSION
    }
}

impl Pipe for Hooked<Box<dyn Pipe>> {
    fn write(&mut self, bytes: Vec<u8>) {
        point("feed");
        self.0.write(bytes);
    }
}

impl Host for Hooked<Box<dyn Host>> {
    fn apart(&self, handle: &Handle) -> Box<dyn Host> {
        self.0.apart(handle)
    }

    fn send(&mut self, call: Committed) {
        point("send");
        self.0.send(call);
    }

    fn abandon(&mut self, ticket: Ticket) {
        point("abandon");
        self.0.abandon(ticket);
    }

    fn vouch(
        &mut self,
        asked: basal_core::ActivationId,
        install: std::sync::Arc<basal_core::Install>,
    ) {
        self.0.vouch(asked, install);
    }

    fn aliases(
        &mut self,
        agent: &str,
    ) -> basal_runtime::seams::Later<Result<Vec<String>, Failure>> {
        self.0.aliases(agent)
    }

    fn catalog(&mut self, module: &str) -> Catalog {
        self.0.catalog(module)
    }

    fn toolbox(&mut self) -> basal_runtime::seams::Later<basal_core::manifest::Toolbox> {
        self.0.toolbox()
    }

    fn resolve_root(&mut self, path: &str) -> Result<String, Failure> {
        self.0.resolve_root(path)
    }
}
