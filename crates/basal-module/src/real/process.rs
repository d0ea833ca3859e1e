//! Worker processes.

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use basal_runtime::Handle;
use basal_runtime::seams::{Pipe, Process, Processes, WorkerId};

pub struct Launcher {
    handle: Handle,
    program: PathBuf,
}

impl Launcher {
    pub fn new(handle: &Handle, program: PathBuf) -> Launcher {
        Launcher { handle: handle.clone(), program }
    }
}

impl Processes for Launcher {
    fn apart(&self, handle: &Handle) -> Box<dyn Processes> {
        Box::new(Launcher::new(handle, self.program.clone()))
    }

    fn spawn(&mut self, worker: WorkerId) -> io::Result<(Box<dyn Process>, Box<dyn Pipe>)> {
        let (process, input, output) = basal_launch::spawn(&self.program).map_err(|error| {
            io::Error::other(format!(
                "cannot start {}: {error}; ck-basal-worker must be installed beside ck-basal",
                self.program.display()
            ))
        })?;
        let process = Arc::new(Mutex::new(process));
        let pipe =
            super::pipes::attach(self.handle.clone(), worker, input, output, process.clone())?;
        Ok((Box::new(Worker(process)), Box::new(pipe)))
    }
}

/// Dropping it kills the process. Its listener shares it, so it is reaped only once its socket has
/// closed, and the driver does not wait while it dies.
struct Worker(Arc<Mutex<basal_launch::Process>>);

impl Worker {
    fn process(&self) -> MutexGuard<'_, basal_launch::Process> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.process().kill();
    }
}

impl Process for Worker {
    fn cpu_time(&self) -> Duration {
        self.process().cpu_time()
    }

    fn build(&self) -> &'static str {
        crate::VERSION
    }
}
