//! The disk seam, and its side in memory.

use std::io;

use rusqlite::Connection;

/// How much may pile up before the store tidies it. Any values are safe.
#[derive(Debug, Clone, Copy)]
pub struct Upkeep {
    /// The log is folded into the database, and then overwritten, once it has this many pages.
    pub checkpoint_pages: i32,
    /// The most journal rows that start-up has to scan.
    pub scan_rows: u64,
}

impl Default for Upkeep {
    fn default() -> Upkeep {
        Upkeep { checkpoint_pages: 1000, scan_rows: 4096 }
    }
}

/// The disk seam. Below it lies SQLite's file layer; above it, the same SQL and settings run on a
/// real disk and a simulated one.
pub trait Disk {
    /// A database in a file must be opened through a layer of [`crate::register_checksums`].
    fn connect(&mut self) -> rusqlite::Result<Connection>;

    /// Called after [`Self::connect`].
    fn files(&mut self) -> io::Result<Box<dyn Files>>;

    /// Makes the empty file that a backup will fill, which only this user may read.
    fn create_backup(&mut self, path: &str) -> io::Result<()> {
        crate::file_disk::private_file().create_new(true).open(path).map(drop)
    }

    fn upkeep(&self) -> Upkeep {
        Upkeep::default()
    }
}

/// What a store does with its files without SQLite. A missing file counts as an empty one.
pub trait Files {
    /// A database in memory has none.
    fn database_id(&mut self) -> io::Result<Option<FileId>>;

    /// The first bytes of the database file: at most `len`.
    fn read_database(&mut self, len: usize) -> io::Result<Vec<u8>>;

    fn log_len(&mut self) -> io::Result<u64>;

    /// Writes the write-ahead log over itself. After a failed sync Linux goes on serving pages that
    /// it will never write unless they are written again.
    fn rewrite_log(&mut self) -> io::Result<()>;

    /// The first bytes of the position file: at most `len`.
    fn read_position(&mut self, len: usize) -> io::Result<Vec<u8>>;

    /// Overwrites the start of the position file, with no sync.
    fn write_position(&mut self, bytes: &[u8]) -> io::Result<()>;

    fn sync_position(&mut self) -> io::Result<()>;

    /// The names of the stamps, which are empty files.
    fn stamps(&mut self) -> io::Result<Vec<String>>;

    /// Makes this the only stamp, with no sync.
    fn set_stamp(&mut self, name: &str) -> io::Result<()>;
}

/// Tells a file from a copy of it. A rename, a reboot and a mount at another path all keep it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct FileId {
    pub inode: u64,
    /// In Unix nanoseconds, or 0 where the system does not tell. A deleted file's inode is reused.
    pub created: u64,
}

impl FileId {
    pub(crate) fn is_same_file(self, other: FileId) -> bool {
        let is_known = self.created != 0 && other.created != 0;
        self.inode == other.inode && (self.created == other.created || !is_known)
    }

    pub(crate) fn to_bytes(self) -> [u8; 16] {
        (u128::from(self.inode) << 64 | u128::from(self.created)).to_le_bytes()
    }

    pub(crate) fn from_bytes(bytes: [u8; 16]) -> FileId {
        let both = u128::from_le_bytes(bytes);
        FileId { inode: (both >> 64) as u64, created: both as u64 }
    }
}

/// A scratch store that is gone when it is closed.
pub struct MemoryDisk;

impl Disk for MemoryDisk {
    fn connect(&mut self) -> rusqlite::Result<Connection> {
        Connection::open_in_memory()
    }

    fn files(&mut self) -> io::Result<Box<dyn Files>> {
        Ok(Box::new(NoFiles))
    }
}

/// A [`MemoryDisk`] that is full at this many MiB.
pub struct BoundedMemoryDisk(pub u32);

impl Disk for BoundedMemoryDisk {
    fn connect(&mut self) -> rusqlite::Result<Connection> {
        const PAGES_PER_MIB: u32 = 256;
        let db = MemoryDisk.connect()?;
        db.pragma_update(None, "max_page_count", self.0 * PAGES_PER_MIB)?;
        Ok(db)
    }

    fn files(&mut self) -> io::Result<Box<dyn Files>> {
        MemoryDisk.files()
    }
}

struct NoFiles;

impl Files for NoFiles {
    fn database_id(&mut self) -> io::Result<Option<FileId>> {
        Ok(None)
    }

    fn read_database(&mut self, _: usize) -> io::Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn log_len(&mut self) -> io::Result<u64> {
        Ok(0)
    }

    fn rewrite_log(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn read_position(&mut self, _: usize) -> io::Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn write_position(&mut self, _: &[u8]) -> io::Result<()> {
        Ok(())
    }

    fn sync_position(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn stamps(&mut self) -> io::Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn set_stamp(&mut self, _: &str) -> io::Result<()> {
        Ok(())
    }
}
