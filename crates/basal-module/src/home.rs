//! basal's folder, and the lock that says which process holds its store.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use basal_core::Failure;
use etcetera::base_strategy::{BaseStrategy, choose_native_strategy};

use crate::{io_failure, os};

pub const STORE: &str = "store.db";
const LOCK: &str = "store.lock";
const SOCKET: &str = "store.sock";
const CLAIM: &str = "serve.lock";
pub const CONFIG: &str = "config.toml";

#[derive(Debug)]
pub struct Home {
    path: PathBuf,
    folder: os::OwnFolder,
}

impl Home {
    /// Opens the folder, making it if need be.
    pub fn open(path: Option<PathBuf>) -> Result<Home, Failure> {
        let usual = || Some(choose_native_strategy().ok()?.data_dir().join("basal"));
        let path = path.or_else(usual).ok_or_else(|| {
            Failure::new("io_error", "this user has no data folder; pass --home or set BASAL_HOME")
        })?;
        let doing = format!("use {} as basal's home", path.display());
        Home::prepare(&path).map_err(io_failure(doing))
    }

    fn prepare(path: &Path) -> io::Result<Home> {
        os::create_private_folder(path)?;
        let path = path.canonicalize()?;
        let is_new = fs::read_dir(&path)?.flatten().all(|entry| entry.file_name() == CONFIG);
        Ok(Home { folder: os::OwnFolder::open(&path, is_new)?, path })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The store's path, for whoever has its lock. SQLite would create it for all to read, so it is
    /// created here.
    pub fn store(&self) -> io::Result<PathBuf> {
        crate::swap::finish(&self.path)?;
        let path = self.path.join(STORE);
        if !path.exists() {
            self.private_file(STORE)?;
            basal_host::sync_folder(&self.path)?;
        }
        Ok(path)
    }

    pub fn socket(&self) -> PathBuf {
        self.folder.short_path(&self.path).join(SOCKET)
    }

    /// Takes the right to hold the store, unless another process has it. It ends with the file.
    pub fn try_lock(&self) -> io::Result<Option<File>> {
        let file = self.private_file(LOCK)?;
        if !taken(file.try_lock())? {
            return Ok(None);
        }
        // There the file names the last holder's pipe, a name that anyone may now take.
        if cfg!(windows) && self.socket().exists() {
            fs::remove_file(self.socket())?;
        }
        Ok(Some(file))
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
        os::private_file().write(true).create(true).truncate(false).open(self.path.join(name))
    }
}

fn taken(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
