//! basal's folder, and the lock that says which process holds its store.

use std::fs::{self, DirBuilder, File, OpenOptions, Permissions, TryLockError};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use basal_core::Failure;

use crate::io_failure;

pub const STORE: &str = "store.db";
const LOCK: &str = "store.lock";
const SOCKET: &str = "store.sock";
const CLAIM: &str = "serve.lock";
pub const CONFIG: &str = "config.toml";

#[derive(Debug)]
pub struct Home {
    path: PathBuf,
    folder: File,
}

impl Home {
    /// Opens the folder, making it if need be.
    pub fn open(path: Option<PathBuf>) -> Result<Home, Failure> {
        let path = path.or_else(|| Some(dirs::data_dir()?.join("basal"))).ok_or_else(|| {
            Failure::new("io_error", "this user has no data folder; pass --home or set BASAL_HOME")
        })?;
        let doing = format!("use {} as basal's home", path.display());
        Home::prepare(&path).map_err(io_failure(doing))
    }

    fn prepare(path: &Path) -> io::Result<Home> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let (folder, path) = (File::open(path)?, path.canonicalize()?);
        let found = folder.metadata()?;
        if found.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other("it belongs to another user"));
        }
        // A folder that holds other things, such as /tmp, is not ours to close.
        let is_new = fs::read_dir(&path)?.flatten().all(|entry| entry.file_name() == CONFIG);
        if is_new && found.mode() & 0o1077 != 0 && found.mode() & 0o1000 == 0 {
            folder.set_permissions(Permissions::from_mode(0o700))?;
        } else if folder.metadata()?.mode() & 0o022 != 0 {
            return Err(io::Error::other("other users can write to it; run `chmod 700` on it"));
        }
        Ok(Home { path, folder })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The store's path. SQLite would create it for all to read, so it is created here.
    pub fn store(&self) -> io::Result<PathBuf> {
        let path = self.path.join(STORE);
        if !path.exists() {
            self.private_file(STORE)?;
            self.folder.sync_all()?;
        }
        Ok(path)
    }

    /// A socket's path may have only 107 bytes, so this one goes through the open folder.
    pub fn socket(&self) -> PathBuf {
        format!("/proc/self/fd/{}/{SOCKET}", self.folder.as_raw_fd()).into()
    }

    /// Takes the right to hold the store, unless another process has it. It ends with the file.
    pub fn try_lock(&self) -> io::Result<Option<File>> {
        let file = self.private_file(LOCK)?;
        Ok(taken(file.try_lock())?.then_some(file))
    }

    /// Like [`Self::try_lock`], but leaves the store to a daemon that is waiting for it.
    pub fn lock_unless_claimed(&self) -> io::Result<Option<File>> {
        if self.is_claimed()? { Ok(None) } else { self.try_lock() }
    }

    /// Takes the right to be this home's daemon, unless another process has it.
    pub fn claim(&self) -> io::Result<Option<File>> {
        let file = self.private_file(CLAIM)?;
        // A command that only looks holds the lock too, but shared and for a moment.
        while !taken(file.try_lock())? {
            if self.is_claimed()? {
                return Ok(None);
            }
            std::thread::yield_now();
        }
        Ok(Some(file))
    }

    /// Whether a daemon holds the store, or is about to.
    pub fn is_claimed(&self) -> io::Result<bool> {
        match File::open(self.path.join(CLAIM)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            file => Ok(!taken(file?.try_lock_shared())?),
        }
    }

    fn private_file(&self, name: &str) -> io::Result<File> {
        OpenOptions::new().append(true).create(true).mode(0o600).open(self.path.join(name))
    }
}

fn taken(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
