//! The disk seam, and bringing a store to a state that may be acted on.

use std::convert::identity;
use std::fs::OpenOptions;
use std::io::{self, Read, Seek, Write};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use rusqlite::Connection;
use rusqlite::config::DbConfig;
use rusqlite::hooks::Wal;

use crate::journal::Chains;
use crate::{Durability, Result, Store, StoreError};

/// Each takes a store from one format to the next. A released one never changes.
const MIGRATIONS: &[&str] = &[include_str!("schema.sql")];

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
    fn connect(&mut self) -> rusqlite::Result<Connection>;

    /// Writes the write-ahead log over itself, if there is one. After a failed sync Linux goes on
    /// serving pages that it will never write unless they are written again.
    fn rewrite_log(&mut self) -> io::Result<()>;

    /// Makes the empty file that a backup will fill, which only this user may read.
    fn create_backup(&mut self, path: &str) -> io::Result<()> {
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        options.write(true).create_new(true).open(path).map(drop)
    }

    fn upkeep(&self) -> Upkeep {
        Upkeep::default()
    }
}

/// The store as a file on a real disk.
pub struct FileDisk(pub PathBuf);

impl Disk for FileDisk {
    fn connect(&mut self) -> rusqlite::Result<Connection> {
        Connection::open(&self.0)
    }

    fn rewrite_log(&mut self) -> io::Result<()> {
        let mut path = self.0.clone().into_os_string();
        path.push("-wal");
        let mut log = match OpenOptions::new().read(true).write(true).open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(()),
            opened => opened?,
        };
        let mut bytes = Vec::new();
        log.read_to_end(&mut bytes)?;
        log.rewind()?;
        log.write_all(&bytes)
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

    fn rewrite_log(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A scratch store that is gone when it is closed.
pub struct MemoryDisk;

impl Disk for MemoryDisk {
    fn connect(&mut self) -> rusqlite::Result<Connection> {
        Connection::open_in_memory()
    }

    fn rewrite_log(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Store {
    /// Opens or creates a store. All that it then shows would survive a power cut.
    pub fn open(disk: &mut dyn Disk) -> Result<Store> {
        let mut db = disk.connect()?;
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        db.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
        let found: u32 = db.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let known = MIGRATIONS.len() as u32;
        if found > known {
            return Err(StoreError::Newer { found, known });
        }

        disk.rewrite_log()?;
        db.execute_batch(
            "PRAGMA synchronous = FULL;
             PRAGMA fullfsync = ON;
             
             PRAGMA journal_size_limit = 8388608;
             PRAGMA temp_store = MEMORY;",
        )?;
        // The switch commits after its row is given, so its error comes only with a further step.
        db.prepare("PRAGMA journal_mode = WAL")?
            .query_map([], |_| Ok(()))?
            .try_for_each(identity)?;
        db.set_prepared_statement_cache_capacity(96);
        let Upkeep { checkpoint_pages, scan_rows } = disk.upkeep();
        // SQLite's own automatic checkpoint swallows errors, and one in this hook loses its cause.
        // A failed sync must be noticed, so the hook only says when the store is to make one.
        let checkpoint_due = Arc::new(AtomicBool::new(false));
        let due = checkpoint_due.clone();
        db.wal_hook(Some(move |_: &mut Wal, pages| {
            due.store(pages >= checkpoint_pages, Ordering::Relaxed);
            Ok(())
        }))?;

        // After a process is killed its unsynced commits look like any others, until a power cut
        // takes them. So one synced write and a checkpoint come before anything is read.
        db.execute_batch("BEGIN")?;
        for migration in &MIGRATIONS[found as usize..] {
            db.execute_batch(migration)?;
            db.pragma_update(None, "user_version", known)?;
        }
        db.execute_batch("UPDATE meta SET commits = commits + 1; COMMIT")?;
        db.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;

        let (chains, uptime) = Chains::load(&db, scan_rows)?;
        let swept_at = db.query_row("SELECT swept_at FROM meta", [], |row| row.get(0))?;
        Ok(Store {
            db,
            swept_at,
            chains,
            staged: Vec::new(),
            batches: 0,
            uptime,
            durability: Durability::Synced,
            unsynced: false,
            checkpoint_due,
            failure: None,
        })
    }
}

pub(crate) fn close(db: Connection) -> Result<()> {
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    Ok(db.close().map_err(|(_, error)| error)?)
}
