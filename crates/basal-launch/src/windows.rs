//! Windows, where the parent confines a worker: it starts in a less-privileged AppContainer with no
//! capabilities, in a job that dies with the parent, and with only its three standard handles.
#![allow(unsafe_code)]

use std::ffi::{OsStr, c_void};
use std::fs::File;
use std::io::{self, PipeReader, PipeWriter};
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::Path;
use std::ptr::{null, null_mut};
use std::time::Duration;

use tokio::process::{Child, Command};
use windows_sys::Win32::Foundation::{FILETIME, HANDLE_FLAG_INHERIT, SetHandleInformation};
use windows_sys::Win32::Security::Isolation::{
    CreateAppContainerProfile, DeriveAppContainerSidFromAppContainerName,
};
use windows_sys::Win32::Security::{FreeSid, PSID, SECURITY_CAPABILITIES};
use windows_sys::Win32::System::JobObjects::*;
use windows_sys::Win32::System::Threading::*;
use windows_sys::Win32::System::WindowsProgramming::{
    PROCESS_CREATION_ALL_APPLICATION_PACKAGES_OPT_OUT, PROCESS_CREATION_CHILD_PROCESS_RESTRICTED,
};
use windows_sys::core::BOOL;

const CONTAINER: &str = "basal.worker";
/// Windows starts no AppContainer without these.
const ENVIRONMENT: [&str; 2] = ["LOCALAPPDATA", "SystemRoot"];

/// A running worker. Dropping it closes its job, which kills it.
#[derive(Debug)]
pub struct Process {
    handle: OwnedHandle,
    job: Bond,
}

/// Starts the worker at `path`, and returns it with the other ends of its stdin and its stdout.
pub fn spawn(path: impl AsRef<Path>) -> io::Result<(Process, PipeWriter, PipeReader)> {
    crate::one_at_a_time(|| start(&std::path::absolute(path)?))
}

fn start(path: &Path) -> io::Result<(Process, PipeWriter, PipeReader)> {
    let ((stdin, input), (output, stdout)) = (io::pipe()?, io::pipe()?);
    let stderr = File::options().write(true).open("NUL")?;
    let handles = [stdin.as_raw_handle(), stdout.as_raw_handle(), stderr.as_raw_handle()];
    for handle in handles {
        // SAFETY: the handle is open until this function returns.
        check(unsafe { SetHandleInformation(handle, HANDLE_FLAG_INHERIT, HANDLE_FLAG_INHERIT) })?;
    }
    let limits = JOB_OBJECT_LIMIT_ACTIVE_PROCESS | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
    let (job, container) = (Bond::new(limits)?, Container::open()?);
    let jobs = [job.0.as_raw_handle()];
    let capabilities = SECURITY_CAPABILITIES { AppContainerSid: container.0, ..Default::default() };
    let mut attributes = Attributes::new(&[
        attribute(PROC_THREAD_ATTRIBUTE_HANDLE_LIST, &handles),
        attribute(PROC_THREAD_ATTRIBUTE_JOB_LIST, &jobs),
        attribute(PROC_THREAD_ATTRIBUTE_SECURITY_CAPABILITIES, &capabilities),
        attribute(
            PROC_THREAD_ATTRIBUTE_ALL_APPLICATION_PACKAGES_POLICY,
            &PROCESS_CREATION_ALL_APPLICATION_PACKAGES_OPT_OUT,
        ),
        attribute(
            PROC_THREAD_ATTRIBUTE_CHILD_PROCESS_POLICY,
            &PROCESS_CREATION_CHILD_PROCESS_RESTRICTED,
        ),
    ])?;
    let [input_handle, output_handle, error_handle] = handles;
    let startup = STARTUPINFOEXW {
        StartupInfo: STARTUPINFOW {
            cb: size_of::<STARTUPINFOEXW>() as u32,
            dwFlags: STARTF_USESTDHANDLES,
            hStdInput: input_handle,
            hStdOutput: output_handle,
            hStdError: error_handle,
            ..Default::default()
        },
        lpAttributeList: attributes.as_ptr(),
    };
    let value = |name| std::env::var(name).unwrap_or_default();
    let environment = wide(ENVIRONMENT.map(|name| format!("{name}={}\0", value(name))).concat());
    let (program, folder, mut line) =
        (wide(path), wide(value("SystemRoot")), wide("ck-basal-worker"));
    // With no console, Ctrl-C is for the parent alone.
    let flags = EXTENDED_STARTUPINFO_PRESENT | CREATE_UNICODE_ENVIRONMENT | DETACHED_PROCESS;
    let mut started = PROCESS_INFORMATION::default();
    // SAFETY: each text ends in a zero, the environment in two, and all that the attributes point to
    // is a local of this function or a constant. On success both handles are ours to own.
    let handle = unsafe {
        check(CreateProcessW(
            program.as_ptr(),
            line.as_mut_ptr(),
            null(),
            null(),
            true.into(),
            flags,
            environment.as_ptr().cast(),
            folder.as_ptr(),
            (&raw const startup).cast(),
            &mut started,
        ))?;
        drop(OwnedHandle::from_raw_handle(started.hThread));
        OwnedHandle::from_raw_handle(started.hProcess)
    };
    Ok((Process { handle, job }, input, output))
}

impl Process {
    pub fn kill(&mut self) {
        self.job.end();
    }

    /// The CPU time used so far.
    pub fn cpu_time(&self) -> Duration {
        let [mut began, mut ended, mut kernel, mut user] = [FILETIME::default(); 4];
        // SAFETY: it writes only to the locals that it is lent. A failure leaves them at zero.
        unsafe {
            GetProcessTimes(
                self.handle.as_raw_handle(),
                &mut began,
                &mut ended,
                &mut kernel,
                &mut user,
            )
        };
        let ticks =
            |time: FILETIME| u64::from(time.dwHighDateTime) << 32 | u64::from(time.dwLowDateTime);
        Duration::from_nanos(100 * (ticks(kernel) + ticks(user)))
    }
}

/// A job. Its processes die when its one handle is closed, as it is when basal dies.
#[derive(Debug)]
pub struct Bond(OwnedHandle);

impl Bond {
    fn new(limits: JOB_OBJECT_LIMIT) -> io::Result<Bond> {
        // SAFETY: it takes no pointer, and a handle that is not null is ours to own.
        let job = unsafe {
            let job = CreateJobObjectW(null(), null());
            check((!job.is_null()).into())?;
            Bond(OwnedHandle::from_raw_handle(job))
        };
        job.limit(limits | JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE).map(|()| job)
    }

    fn limit(&self, limits: JOB_OBJECT_LIMIT) -> io::Result<()> {
        let mut all = JOBOBJECT_EXTENDED_LIMIT_INFORMATION::default();
        all.BasicLimitInformation.LimitFlags = limits;
        all.BasicLimitInformation.ActiveProcessLimit = 1;
        let (class, bytes) = (JobObjectExtendedLimitInformation, size_of_val(&all) as u32);
        // SAFETY: the record is of the class and the size that are given.
        check(unsafe {
            SetInformationJobObject(self.0.as_raw_handle(), class, (&raw const all).cast(), bytes)
        })
    }

    pub fn spawn(command: &mut Command) -> io::Result<(Child, Bond)> {
        let job = Bond::new(0)?;
        let child = command.creation_flags(CREATE_NEW_PROCESS_GROUP).kill_on_drop(true).spawn()?;
        if let Some(process) = child.raw_handle() {
            // SAFETY: both handles are open. It fails for a child that has ended, which needs no job.
            unsafe { AssignProcessToJobObject(job.0.as_raw_handle(), process) };
        }
        Ok((child, job))
    }

    pub fn end(&self) {
        // SAFETY: the handle is open.
        unsafe { TerminateJobObject(self.0.as_raw_handle(), 1) };
    }

    /// Lets what a program left behind go on.
    pub fn release(&self) {
        let _ = self.limit(0);
    }
}

/// The identity of the AppContainer.
struct Container(PSID);

impl Container {
    fn open() -> io::Result<Container> {
        let (name, mut sid) = (wide(CONTAINER), null_mut());
        let name = name.as_ptr();
        // SAFETY: the name ends in a zero, and each call writes only to the local that it is lent.
        let result = unsafe {
            // This fails once the profile exists.
            match CreateAppContainerProfile(name, name, name, null(), 0, &mut sid) {
                ..0 => DeriveAppContainerSidFromAppContainerName(name, &mut sid),
                made => made,
            }
        };
        if result < 0 { Err(io::Error::from_raw_os_error(result)) } else { Ok(Container(sid)) }
    }
}

impl Drop for Container {
    fn drop(&mut self) {
        // SAFETY: one of the two calls above allocated it, and nothing else frees it.
        unsafe { FreeSid(self.0) };
    }
}

/// Which it is, where its value is, and the value's size.
type Attribute = (u32, *const c_void, usize);

fn attribute<T>(which: u32, value: &T) -> Attribute {
    (which, std::ptr::from_ref(value).cast(), size_of::<T>())
}

/// An initialised list. It points to its values, which must outlive its use.
struct Attributes(Vec<usize>);

impl Attributes {
    fn new(all: &[Attribute]) -> io::Result<Attributes> {
        let (count, mut bytes) = (all.len() as u32, 0);
        // SAFETY: the first call only gives the size, and the second gets that much aligned memory.
        let mut list = unsafe {
            InitializeProcThreadAttributeList(null_mut(), count, 0, &mut bytes);
            let mut memory = vec![0_usize; bytes.div_ceil(size_of::<usize>())];
            check(InitializeProcThreadAttributeList(
                memory.as_mut_ptr().cast(),
                count,
                0,
                &mut bytes,
            ))?;
            Attributes(memory)
        };
        for &(which, value, bytes) in all {
            // SAFETY: the list has room for it, and `value` points to `bytes` bytes.
            check(unsafe {
                UpdateProcThreadAttribute(
                    list.as_ptr(),
                    0,
                    which as usize,
                    value,
                    bytes,
                    null_mut(),
                    null(),
                )
            })?;
        }
        Ok(list)
    }

    fn as_ptr(&mut self) -> LPPROC_THREAD_ATTRIBUTE_LIST {
        self.0.as_mut_ptr().cast()
    }
}

impl Drop for Attributes {
    fn drop(&mut self) {
        // SAFETY: it was initialised, and is deleted once.
        unsafe { DeleteProcThreadAttributeList(self.as_ptr()) };
    }
}

fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

fn check(succeeded: BOOL) -> io::Result<()> {
    if succeeded == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
