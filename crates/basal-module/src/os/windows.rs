//! Windows. Files are private by inheritance, so a home must lie in the user's profile.

use std::fs::{self, Metadata, OpenOptions};
use std::io;
use std::os::windows::io::AsRawHandle;
use std::path::{Path, PathBuf};

use tokio::net::windows::named_pipe::{
    ClientOptions, NamedPipeClient, NamedPipeServer, ServerOptions,
};
use tokio::signal::windows::{CtrlC, CtrlClose, CtrlShutdown, ctrl_c, ctrl_close, ctrl_shutdown};
use windows_sys::Win32::System::Console::{
    CONSOLE_MODE, ENABLE_ECHO_INPUT, GetConsoleMode, SetConsoleMode,
};

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)
}

pub fn private_file() -> OpenOptions {
    OpenOptions::new()
}

pub fn is_open_to_others(path: &Path) -> bool {
    let profile = std::env::home_dir().and_then(|it| it.canonicalize().ok());
    path.canonicalize().is_ok_and(|path| profile.is_none_or(|it| !path.starts_with(it)))
}

/// Changes whenever the file does.
pub fn stamp(file: &Metadata) -> impl std::fmt::Debug {
    (file.len(), file.modified().ok())
}

/// A folder that no other user can write to.
#[derive(Debug)]
pub struct OwnFolder;

impl OwnFolder {
    pub fn open(path: &Path, _is_new: bool) -> io::Result<OwnFolder> {
        if is_open_to_others(path) {
            return Err(io::Error::other(
                "other users could read it; choose a folder in your profile",
            ));
        }
        Ok(OwnFolder)
    }

    pub fn short_path(&self, path: &Path) -> PathBuf {
        path.to_owned()
    }
}

/// A named pipe, to which by default only this user and administrators may write. All users share
/// the names of pipes, so this one is random, and kept in the file at the socket's path.
pub struct LocalListener {
    name: String,
    next: NamedPipeServer,
}

impl LocalListener {
    pub fn bind(path: &Path) -> io::Result<LocalListener> {
        let name = format!(r"\\.\pipe\basal-{}", crate::real::random_hex());
        let next = ServerOptions::new().first_pipe_instance(true).create(&name)?;
        fs::write(path, &name).map(|()| LocalListener { name, next })
    }

    pub async fn accept(&mut self) -> io::Result<NamedPipeServer> {
        let connected = self.next.connect().await;
        let pipe = std::mem::replace(&mut self.next, ServerOptions::new().create(&self.name)?);
        connected.map(|()| pipe)
    }
}

pub async fn connect(path: &Path) -> io::Result<NamedPipeClient> {
    ClientOptions::new().open(fs::read_to_string(path)?)
}

/// The requests to stop. They are listened for from the start, so that none is lost between two waits.
pub struct Signals(CtrlC, CtrlClose, CtrlShutdown);

impl Signals {
    pub fn listen() -> io::Result<Signals> {
        Ok(Signals(ctrl_c()?, ctrl_close()?, ctrl_shutdown()?))
    }

    pub async fn next(&mut self) {
        tokio::select! {
            _ = self.0.recv() => {}
            _ = self.1.recv() => {}
            _ = self.2.recv() => {}
        }
    }
}

/// The terminal does not echo until this is dropped, as it is on an interrupt too.
pub struct Unseen(CONSOLE_MODE);

#[allow(unsafe_code)]
impl Unseen {
    pub fn begin() -> io::Result<Unseen> {
        let (input, mut before) = (io::stdin().as_raw_handle(), 0);
        // SAFETY: the handle is open, and the first call writes only to the local that it is lent.
        let is_set = unsafe {
            GetConsoleMode(input, &mut before) != 0
                && SetConsoleMode(input, before & !ENABLE_ECHO_INPUT) != 0
        };
        if is_set { Ok(Unseen(before)) } else { Err(io::Error::last_os_error()) }
    }
}

#[allow(unsafe_code)]
impl Drop for Unseen {
    fn drop(&mut self) {
        // SAFETY: the handle is open.
        unsafe { SetConsoleMode(io::stdin().as_raw_handle(), self.0) };
    }
}

/// Windows sets no limit that matters, so this is only what the listeners share.
pub fn raise_file_limit() -> u64 {
    16_384
}
