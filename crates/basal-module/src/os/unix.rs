//! Linux and macOS.

use std::fs::{self, DirBuilder, File, Metadata, OpenOptions, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::process::{Resource, Rlimit, geteuid, getrlimit, setrlimit};
use rustix::termios::{LocalModes, OptionalActions, Termios, tcgetattr, tcsetattr};
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{Signal, SignalKind, signal};

/// macOS refuses a limit above 10,240.
const MAX_OPEN_FILES: u64 = if cfg!(target_os = "macos") { 10_240 } else { 16_384 };

pub fn create_private_folder(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

pub fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.mode(0o600);
    options
}

pub fn is_open_to_others(path: &Path) -> bool {
    path.metadata().is_ok_and(|it| it.mode() & 0o077 != 0)
}

/// Changes whenever the file does.
pub fn stamp(file: &Metadata) -> impl std::fmt::Debug {
    (file.ino(), file.size(), file.ctime(), file.ctime_nsec())
}

/// A folder that no other user can write to.
#[derive(Debug)]
pub struct OwnFolder(File);

impl OwnFolder {
    /// One that holds other things, such as /tmp, is not ours to close.
    pub fn open(path: &Path, is_new: bool) -> io::Result<OwnFolder> {
        let folder = File::open(path)?;
        let found = folder.metadata()?;
        if found.uid() != geteuid().as_raw() {
            return Err(io::Error::other("it belongs to another user"));
        }
        if is_new && found.mode() & 0o077 != 0 && found.mode() & 0o1000 == 0 {
            folder.set_permissions(Permissions::from_mode(0o700))?;
        } else if found.mode() & 0o022 != 0 {
            return Err(io::Error::other("other users can write to it; run `chmod 700` on it"));
        }
        Ok(OwnFolder(folder))
    }

    /// A socket's path may have only about 100 bytes. On Linux it goes through the open folder.
    pub fn short_path(&self, path: &Path) -> PathBuf {
        let through = format!("/proc/self/fd/{}", self.0.as_raw_fd());
        if cfg!(target_os = "linux") { through.into() } else { path.to_owned() }
    }
}

/// Hears only this user.
pub struct LocalListener(UnixListener);

impl LocalListener {
    pub fn bind(path: &Path) -> io::Result<LocalListener> {
        // The last holder may have left its socket.
        let _ = fs::remove_file(path);
        let listener = UnixListener::bind(path)?;
        fs::set_permissions(path, Permissions::from_mode(0o600))?;
        Ok(LocalListener(listener))
    }

    pub async fn accept(&mut self) -> io::Result<UnixStream> {
        loop {
            let (stream, _) = self.0.accept().await?;
            if stream.peer_cred().is_ok_and(|peer| peer.uid() == geteuid().as_raw()) {
                return Ok(stream);
            }
        }
    }
}

pub async fn connect(path: &Path) -> io::Result<UnixStream> {
    UnixStream::connect(path).await
}

/// The requests to stop. They are listened for from the start, so that none is lost between two waits.
pub struct Signals([Signal; 2]);

impl Signals {
    pub fn listen() -> io::Result<Signals> {
        Ok(Signals([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

/// The terminal does not echo until this is dropped, as it is on an interrupt too.
pub struct Unseen(Termios);

impl Unseen {
    pub fn begin() -> io::Result<Unseen> {
        let before = tcgetattr(io::stdin())?;
        let mut quiet = before.clone();
        quiet.local_modes.remove(LocalModes::ECHO);
        tcsetattr(io::stdin(), OptionalActions::Now, &quiet)?;
        Ok(Unseen(before))
    }
}

impl Drop for Unseen {
    fn drop(&mut self) {
        let _ = tcsetattr(io::stdin(), OptionalActions::Now, &self.0);
    }
}

/// Gives the number of files that this process may have open.
pub fn raise_file_limit() -> u64 {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let [now, most] = [current, maximum].map(|it| it.unwrap_or(u64::MAX).min(MAX_OPEN_FILES));
    let raised =
        now < most && setrlimit(Resource::Nofile, Rlimit { current: Some(most), maximum }).is_ok();
    if raised { most } else { now }
}
