//! basal's durable state in SQLite: applies the core's changes, answers queries, migrates.
//!
//! No SQL leaves this crate.

mod apply;
mod columns;
mod copies;
mod disk;
mod error;
mod events;
mod file_disk;
mod header;
mod identity;
mod journal;
mod open;
mod page;
mod position;
mod queries;
mod snapshot;
mod sweep;
mod vfs;

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use basal_core::Change;
use rusqlite::wal::CheckpointMode;
use rusqlite::{Connection, MAIN_DB};

pub use disk::{BoundedMemoryDisk, Disk, FileId, Files, MemoryDisk, Upkeep};
pub use error::StoreError;
pub use file_disk::FileDisk;
pub use queries::{Page, RunFilter, StoredRun};
pub use sweep::Sweep;
pub use vfs::register_checksums;

use identity::Identity;
use journal::Chains;

pub type Result<T> = std::result::Result<T, StoreError>;

/// What a commit must survive.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Durability {
    /// The death of this process.
    Written,
    /// A power cut, as must every commit before it.
    Synced,
}

/// Proof that every change staged so far is committed. Only [`Store::commit`] makes one.
#[derive(Debug)]
pub struct Commit {
    durability: Durability,
}

impl Commit {
    pub fn durability(&self) -> Durability {
        self.durability
    }
}

/// An open store. Queries see staged changes. After any error it does nothing more, because what
/// the disk holds is then unknown: drop it and open it again.
pub struct Store {
    db: Connection,
    identity: Identity,
    chains: Chains,
    staged: Vec<Change>,
    batches: u64,
    uptime: u64,
    swept_at: Option<i64>,
    /// What SQLite will give the next commit, or the open one.
    durability: Durability,
    unsynced: bool,
    /// Set by each commit.
    log_frames: Arc<AtomicU32>,
    checkpoint_frames: u32,
    failure: Option<StoreError>,
}

impl Store {
    /// The uptime of the last commit.
    pub fn uptime(&self) -> u64 {
        self.uptime
    }

    /// How often changes have been staged since it was opened.
    pub fn batches(&self) -> u64 {
        self.batches
    }

    /// Moves `changes`, decided at `uptime`, into the next commit.
    pub fn stage(&mut self, uptime: u64, changes: &mut Vec<Change>) {
        if !changes.is_empty() {
            self.uptime = uptime;
            self.batches += 1;
            self.staged.append(changes);
        }
    }

    pub fn commit(&mut self, durability: Durability) -> Result<Commit> {
        self.guarded(|store| {
            store.apply_staged(durability)?;
            if !store.db.is_autocommit() {
                store.finish_transaction()?;
            }
            // SQLite fixes a transaction's durability at its start, which a query may have forced.
            if durability == Durability::Synced && store.unsynced {
                store.begin(Durability::Synced)?;
                store.finish_transaction()?;
            }
            Ok(Commit { durability })
        })
    }

    /// Commits, and writes a copy of the whole store to a new file. The inner error is the copy's,
    /// after which the store goes on.
    pub fn backup(&mut self, disk: &mut dyn Disk, path: &str) -> Result<std::io::Result<()>> {
        self.commit(Durability::Synced)?;
        // The copy is synced as the last transaction was.
        self.begin(Durability::Synced).and_then(|()| self.execute("COMMIT", []))?;
        self.guarded(|store| {
            store.identity.check_database()?;
            match disk.create_backup(path).map(|()| store.db.execute("VACUUM INTO ?", [path])) {
                Ok(Err(error)) if error::is_damage(&error) => Err(error.into()),
                filled => Ok(filled.and_then(|it| it.map(drop).map_err(std::io::Error::other))),
            }
        })
    }

    /// The error that stopped the store, if one has.
    pub fn health(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    /// Stops the store because what it holds makes no sense.
    pub fn condemn(&mut self, what: String) -> StoreError {
        self.failure.insert(StoreError::Corrupt(what)).clone()
    }

    /// Closes a healthy store so that it is one file. Dropping it instead writes nothing.
    pub fn close(mut self) -> Result<()> {
        // Closing makes a checkpoint, so what is said at `finish_transaction` holds here too.
        self.commit(Durability::Synced)?;
        self.identity.check_database()?;
        open::close(self.db)
    }

    fn is_checkpoint_due(&self) -> bool {
        self.log_frames.load(Ordering::Relaxed) >= self.checkpoint_frames
    }

    fn begin(&mut self, durability: Durability) -> Result<()> {
        let durability = if self.is_checkpoint_due() { Durability::Synced } else { durability };
        if mem::replace(&mut self.durability, durability) != durability {
            // Never OFF, which skips the syncs around a checkpoint too.
            self.db.execute_batch(match durability {
                Durability::Written => "PRAGMA synchronous = NORMAL",
                Durability::Synced => "PRAGMA synchronous = FULL",
            })?;
        }
        self.execute("BEGIN", []).map(drop)
    }

    fn apply_staged(&mut self, durability: Durability) -> Result<()> {
        if self.db.is_autocommit() && !self.staged.is_empty() {
            self.begin(durability)?;
        }
        let mut staged = mem::take(&mut self.staged);
        staged.drain(..).try_for_each(|change| self.apply(change))?;
        self.staged = staged;
        Ok(())
    }

    /// A checkpoint follows only a commit that is synced and recorded. If the log were damaged after
    /// the recorded position, its earlier pages would otherwise hide the database's later ones.
    fn finish_transaction(&mut self) -> Result<()> {
        // Journal rows carry the uptime, which spares most commits a page.
        if !self.chains.finish(&self.db, self.uptime)? {
            self.execute("UPDATE meta SET commits = commits + 1, uptime = ?", [self.uptime])?;
        }
        self.identity.before_commit(&self.db)?;
        self.execute("COMMIT", [])?;
        self.unsynced = self.durability == Durability::Written;
        if self.unsynced {
            return Ok(());
        }
        self.identity.record(self.log_frames.load(Ordering::Relaxed))?;
        if self.is_checkpoint_due() {
            self.identity.check_database()?;
            self.db.wal_checkpoint_v2(Some(MAIN_DB), CheckpointMode::PASSIVE)?;
            self.identity.after_checkpoint();
            self.log_frames.store(0, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Changes the store directly, as part of the next commit.
    fn edit<T>(&mut self, edit: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        self.query(|store| {
            if store.db.is_autocommit() {
                store.begin(Durability::Written)?;
            }
            edit(store)
        })
    }

    /// Runs a query that sees every staged change.
    fn query<T>(&mut self, query: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        self.guarded(|store| {
            store.apply_staged(Durability::Written)?;
            query(store)
        })
    }

    fn guarded<T>(&mut self, work: impl FnOnce(&mut Store) -> Result<T>) -> Result<T> {
        self.health()?;
        work(self).inspect_err(|error| self.failure = Some(error.clone()))
    }

    fn execute(&self, sql: &str, params: impl rusqlite::Params) -> Result<usize> {
        Ok(self.db.prepare_cached(sql)?.execute(params)?)
    }

    fn rows<T>(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
        read: impl FnMut(&rusqlite::Row) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.db.prepare_cached(sql)?.query_and_then(params, read)?.collect()
    }

    fn row<T>(
        &self,
        sql: &str,
        params: impl rusqlite::Params,
        read: impl FnMut(&rusqlite::Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.db.prepare_cached(sql)?.query_and_then(params, read)?.next().transpose()
    }
}
