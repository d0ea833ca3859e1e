//! Bringing a store to a state that may be acted on.

use std::convert::identity;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use rusqlite::config::DbConfig;
use rusqlite::hooks::Wal;
use rusqlite::wal::CheckpointMode;
use rusqlite::{Connection, FileControl, MAIN_DB};

use crate::header::{CHECKED_FORMAT, Header};
use crate::identity::Identity;
use crate::journal::Chains;
use crate::page::TRAILER_BYTES;
use crate::{Disk, Durability, Result, Store, StoreError, Upkeep};

/// Each takes a store from one format to the next. A released one never changes.
const MIGRATIONS: &[&str] = &[include_str!("format-1.sql"), include_str!("format-2.sql")];
const FORMAT: u32 = MIGRATIONS.len() as u32;

impl Store {
    /// Opens or creates a store. All that it then shows would survive a power cut. A store that is
    /// refused is left as it was.
    pub fn open(disk: &mut dyn Disk) -> Result<Store> {
        let mut db = disk.connect()?;
        db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let mut identity = Identity::read(disk.files()?)?;
        let format = check(&db, &mut identity).map_err(|error| match error {
            StoreError::Corrupt(what) if identity.has_log => {
                StoreError::Lost(format!("store.db cannot be read with store.db-wal ({what})"))
            }
            error => error,
        })?;

        identity.take_over()?;
        configure(&db)?;
        let Upkeep { checkpoint_pages, scan_rows } = disk.upkeep();
        // SQLite's own automatic checkpoint swallows errors, and one in this hook loses its cause.
        // A failed sync must be noticed, so the hook only counts, and the store makes checkpoints.
        let log_frames = Arc::new(AtomicU32::new(0));
        let counted = log_frames.clone();
        db.wal_hook(Some(move |_: &mut Wal, frames: i32| {
            counted.store(frames.cast_unsigned(), Ordering::Relaxed);
            Ok(())
        }))?;
        if format < CHECKED_FORMAT {
            make_room_for_checksums(&db, format, identity.header)?;
        }

        // After a process is killed its unsynced commits look like any others, until a power cut
        // takes them. So one synced write and a checkpoint come before anything is read.
        db.execute_batch("BEGIN")?;
        for migration in &MIGRATIONS[format as usize..] {
            db.execute_batch(migration)?;
            db.pragma_update(None, "user_version", FORMAT)?;
        }
        identity.before_commit(&db)?;
        db.execute_batch("UPDATE meta SET commits = commits + 1; COMMIT")?;
        // A home that has only been looked at has nothing to lose, and may take another store.
        if identity.has_record() || db.prepare("SELECT 1 FROM flows")?.exists([])? {
            identity.record_opening(log_frames.load(Ordering::Relaxed))?;
        }
        db.wal_checkpoint_v2(Some(MAIN_DB), CheckpointMode::TRUNCATE)?;
        identity.after_checkpoint();
        log_frames.store(0, Ordering::Relaxed);

        let (chains, uptime) = Chains::load(&db, scan_rows)?;
        let swept_at = db.query_row("SELECT swept_at FROM meta", [], |row| row.get(0))?;
        Ok(Store {
            db,
            identity,
            swept_at,
            chains,
            staged: Vec::new(),
            batches: 0,
            uptime,
            durability: Durability::Synced,
            unsynced: false,
            log_frames,
            checkpoint_frames: checkpoint_pages.cast_unsigned(),
            failure: None,
        })
    }
}

/// Writes nothing. Gives the format of a store that may be opened.
fn check(db: &Connection, identity: &mut Identity) -> Result<u32> {
    let readable = |found| match found > FORMAT {
        true => Err(StoreError::Newer { found, known: FORMAT }),
        false => Ok(found),
    };
    // The header first, since a later format may have other checksums.
    readable(identity.header.map_or(0, |header| header.format))?;
    db.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;
    let format = readable(db.pragma_query_value(None, "user_version", |row| row.get(0))?)?;
    if format >= CHECKED_FORMAT {
        // It gives -1 for a database that uses no log.
        let (frames, _) = db.wal_checkpoint_v2(Some(MAIN_DB), CheckpointMode::NOOP)?;
        identity.check(db, frames.try_into().unwrap_or(0))?;
    } else if db.table_exists(Some(MAIN_DB), c"identity")? {
        // A migration would put new checksums on any other damage.
        return Err(StoreError::corrupt("its format number has changed"));
    } else {
        identity.check_absent()?;
    }
    Ok(format)
}

fn configure(db: &Connection) -> Result<()> {
    // This counts when a database is created or rebuilt.
    db.file_control(Some(MAIN_DB), FileControl::ReserveBytes(&mut (TRAILER_BYTES as i32)))?;
    db.execute_batch(
        "PRAGMA synchronous = FULL;
         PRAGMA fullfsync = ON;
         PRAGMA journal_size_limit = 8388608;
         PRAGMA temp_store = MEMORY;",
    )?;
    // The switch commits after its row is given, so its error comes only with a further step.
    db.prepare("PRAGMA journal_mode = WAL")?.query_map([], |_| Ok(()))?.try_for_each(identity)?;
    db.set_prepared_statement_cache_capacity(96);
    Ok(())
}

/// Rebuilds a database that an earlier release has made, in one commit to the log. The result is
/// still a store of its old format, so a crash before the migration only repeats the rebuild.
fn make_room_for_checksums(db: &Connection, format: u32, header: Option<Header>) -> Result<()> {
    if format > 0 || header.is_some_and(|header| header.reserved_bytes != TRAILER_BYTES) {
        // The rebuild's working copy is as large as the store.
        db.execute_batch("PRAGMA temp_store = FILE; VACUUM; PRAGMA temp_store = MEMORY")?;
    }
    Ok(())
}

pub(crate) fn close(db: Connection) -> Result<()> {
    db.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
    Ok(db.close().map_err(|(_, error)| error)?)
}
