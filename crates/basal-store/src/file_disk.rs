//! The real side of the disk seam.

use std::ffi::CStr;
use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Seek, Write};
use std::path::{self, PathBuf};
use std::sync::Once;
use std::time::UNIX_EPOCH;

use rusqlite::{Connection, OpenFlags};

use crate::{Disk, FileId, Files, register_checksums};

const LAYER: &CStr = c"basal";

/// The store as files on a real disk, by the path of its database.
pub struct FileDisk(pub PathBuf);

impl FileDisk {
    pub fn log(&self) -> PathBuf {
        let mut path = self.0.clone().into_os_string();
        path.push("-wal");
        path.into()
    }

    /// Its name does not begin like the log's, so that `rm store.db-*` leaves it.
    pub fn position(&self) -> PathBuf {
        self.0.with_extension("position")
    }
}

impl Disk for FileDisk {
    fn connect(&mut self) -> rusqlite::Result<Connection> {
        static REGISTERED: Once = Once::new();
        REGISTERED.call_once(|| register_checksums(LAYER, None));
        Connection::open_with_flags_and_vfs(&self.0, OpenFlags::default(), LAYER)
    }

    fn files(&mut self) -> io::Result<Box<dyn Files>> {
        let position = private_file().read(true).create(true).open(self.position())?;
        let (database, stamp) = (File::open(&self.0)?, self.0.with_extension("opened-"));
        Ok(Box::new(OpenFiles {
            database,
            log: self.log(),
            position,
            stamp: path::absolute(stamp)?,
        }))
    }
}

/// For writing a file that, if it is new, only this user may read.
pub(crate) fn private_file() -> OpenOptions {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true);
    options
}

struct OpenFiles {
    /// Kept open, since on Unix closing it would release SQLite's locks on the file.
    database: File,
    log: PathBuf,
    position: File,
    /// The path of a stamp, without its name.
    stamp: PathBuf,
}

impl OpenFiles {
    fn stamp(&self, name: &str) -> PathBuf {
        let mut path = self.stamp.clone().into_os_string();
        path.push(name);
        path.into()
    }
}

impl Files for OpenFiles {
    fn database_id(&mut self) -> io::Result<Option<FileId>> {
        let metadata = self.database.metadata()?;
        #[cfg(unix)]
        let inode = std::os::unix::fs::MetadataExt::ino(&metadata);
        #[cfg(windows)]
        let inode = winapi_util::file::information(&self.database)?.file_index();
        let created = metadata.created().ok().and_then(|time| time.duration_since(UNIX_EPOCH).ok());
        Ok(Some(FileId { inode, created: created.map_or(0, |since| since.as_nanos() as u64) }))
    }

    fn read_database(&mut self, len: usize) -> io::Result<Vec<u8>> {
        read_start(&self.database, len)
    }

    fn log_len(&mut self) -> io::Result<u64> {
        match self.log.metadata() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(0),
            metadata => Ok(metadata?.len()),
        }
    }

    fn rewrite_log(&mut self) -> io::Result<()> {
        let mut log = match OpenOptions::new().read(true).write(true).open(&self.log) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            opened => opened?,
        };
        let mut bytes = Vec::new();
        log.read_to_end(&mut bytes)?;
        log.rewind()?;
        log.write_all(&bytes)
    }

    fn read_position(&mut self, len: usize) -> io::Result<Vec<u8>> {
        read_start(&self.position, len)
    }

    fn write_position(&mut self, bytes: &[u8]) -> io::Result<()> {
        #[cfg(unix)]
        return std::os::unix::fs::FileExt::write_all_at(&self.position, bytes, 0);
        #[cfg(windows)]
        return self.position.rewind().and_then(|()| self.position.write_all(bytes));
    }

    fn sync_position(&mut self) -> io::Result<()> {
        self.position.sync_all()
    }

    fn stamps(&mut self) -> io::Result<Vec<String>> {
        let (prefix, mut names) = (self.stamp.to_string_lossy(), Vec::new());
        for entry in self.stamp.with_file_name("").read_dir()? {
            names.extend(entry?.path().to_string_lossy().strip_prefix(&*prefix).map(str::to_owned));
        }
        Ok(names)
    }

    fn set_stamp(&mut self, name: &str) -> io::Result<()> {
        let earlier = self.stamps()?;
        private_file().create(true).open(self.stamp(name))?;
        earlier.iter().filter(|it| *it != name).try_for_each(|it| fs::remove_file(self.stamp(it)))
    }
}

fn read_start(mut file: &File, len: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(len);
    file.rewind()?;
    file.take(len as u64).read_to_end(&mut bytes)?;
    Ok(bytes)
}
