//! Whether the database and its log are the ones that were last used here, and are whole.
//!
//! SQLite takes a missing, cut or damaged log for a shorter one, and plays any log into any
//! database. Four things make up for that:
//!
//! - The position file has the position of the last synced commit. It is written after that sync and
//!   is not synced itself, so it may lag behind the store, and never leads it.
//! - Copying an earlier state of the whole folder over it takes the position file back too, but removes
//!   no file. So each opening leaves a stamp: an empty file with its position for a name.
//! - Each log begins by writing a random tag into the database's header, and names the tag before.
//!   The header in the database file must have one of the two.
//! - The store records the id of its own file, which a copy does not have.

use rusqlite::{Connection, params};

use crate::header::Header;
use crate::position::{Position, Record};
use crate::{FileId, Files, Result, StoreError};

/// A log of this size has no frame.
const LOG_HEADER_BYTES: u64 = 32;

/// The row of the table `identity`, as it will be after the next commit.
#[derive(Default)]
struct Row {
    file: Option<FileId>,
    is_copy: bool,
    log_number: u64,
    log_tag: i32,
    previous_tag: i32,
}

pub(crate) struct Identity {
    files: Box<dyn Files>,
    /// What the files held before the store was opened.
    pub header: Option<Header>,
    pub has_log: bool,
    recorded: Option<Record>,
    row: Row,
    is_row_changed: bool,
    is_log_ended: bool,
}

fn lost(what: &str) -> Result<()> {
    Err(StoreError::Lost(what.to_owned()))
}

impl Identity {
    /// Checks what can be checked before SQLite reads anything. SQLite would delete the log of an
    /// empty database, and play a log into a backup.
    pub fn read(mut files: Box<dyn Files>) -> Result<Identity> {
        let header = Header::parse(&files.read_database(Header::BYTES)?);
        let recorded = Record::parse(&files.read_position(Record::BYTES)?);
        let has_log = files.log_len()? > LOG_HEADER_BYTES;
        if has_log || recorded.is_some() {
            match header {
                None => lost("store.db is missing, empty or no database")?,
                Some(header) if header.is_backup() => lost("a backup was copied over store.db")?,
                Some(_) => {}
            }
        }
        let (row, is_row_changed, is_log_ended) = (Row::default(), false, true);
        Ok(Identity { files, header, has_log, recorded, row, is_row_changed, is_log_ended })
    }

    /// Checks a store that has no identity yet. It is new, or of format 1.
    pub fn check_absent(&self) -> Result<()> {
        match self.recorded {
            Some(_) => lost("store.db is of an earlier format than the store that was here"),
            None => Ok(()),
        }
    }

    /// Checks a store in whose log SQLite has found so many committed frames.
    pub fn check(&mut self, db: &Connection, frames: u32) -> Result<()> {
        self.row = db.query_row("SELECT * FROM identity", [], |row| {
            Ok(Row {
                file: row.get::<_, Option<_>>(0)?.map(FileId::from_bytes),
                is_copy: row.get(1)?,
                log_number: row.get(2)?,
                log_tag: row.get(3)?,
                previous_tag: row.get(4)?,
            })
        })?;
        self.is_log_ended = frames == 0;
        if !self.fits_log(self.header) {
            return lost(match frames {
                0 => "store.db-wal is missing or damaged, and only a part of it is in store.db",
                _ => "store.db and store.db-wal do not belong together",
            });
        }
        let found = Position { log_number: self.row.log_number + u64::from(frames == 0), frames };
        let stamps = self.files.stamps()?;
        let record = self.row.file.map(|file| Record { file, position: found });
        match self.recorded {
            Some(Record { file, .. }) if Some(file) != self.row.file => {
                lost("store.db is not the store that was last used in this home")
            }
            Some(Record { position, .. }) if found < position => {
                lost(match found.log_number == position.log_number {
                    true => "store.db-wal is missing, cut short or damaged, or store.db is older",
                    false => "store.db is an older copy",
                })
            }
            _ if record.is_some_and(|it| stamps.iter().any(|stamp| it.is_behind(stamp))) => {
                lost("its files are older than those that were last used in this home")
            }
            _ => Ok(()),
        }
    }

    /// Checks that nothing has replaced the database file since the store was opened. A checkpoint
    /// would give the replacement the right header.
    pub fn check_database(&mut self) -> Result<()> {
        let header = Header::parse(&self.files.read_database(Header::BYTES)?);
        let is_replaced = self.row.file.is_some() && !self.fits_log(header);
        if is_replaced { lost("store.db was replaced while in use") } else { Ok(()) }
    }

    fn fits_log(&self, header: Option<Header>) -> bool {
        let tag = header.map_or(0, |header| header.log_tag);
        tag == self.row.log_tag || tag == self.row.previous_tag && !self.is_log_ended
    }

    /// The first write to the files of a store that has passed its checks.
    pub fn take_over(&mut self) -> Result<()> {
        self.files.rewrite_log()?;
        let Some(file) = self.files.database_id()? else { return Ok(()) };
        let is_backup = self.header.is_some_and(Header::is_backup);
        match self.row.file {
            Some(known) if known.is_same_file(file) && !is_backup => return Ok(()),
            Some(_) => {
                // A record that came with the copy names the old file, and must not outlast that id.
                self.files.write_position(&[0; Record::BYTES])?;
                self.files.sync_position()?;
                self.row.is_copy = true;
            }
            None => {}
        }
        (self.row.file, self.is_row_changed) = (Some(file), true);
        Ok(())
    }

    pub fn is_copy(&self) -> bool {
        self.row.is_copy
    }

    pub fn clear_copy(&mut self) {
        (self.row.is_copy, self.is_row_changed) = (false, true);
    }

    pub fn has_record(&self) -> bool {
        self.recorded.is_some()
    }

    /// Adds to the open transaction what has changed, and a new tag if it is the first of its log.
    pub fn before_commit(&mut self, db: &Connection) -> Result<()> {
        let row = &mut self.row;
        if self.is_log_ended {
            let tag = db.query_row("SELECT random() >> 32", [], |row| row.get(0))?;
            db.pragma_update(None, "application_id", tag)?;
            (row.log_number, row.log_tag, row.previous_tag) =
                (row.log_number + 1, tag, row.log_tag);
        }
        if self.is_log_ended || self.is_row_changed {
            let file = row.file.map(FileId::to_bytes);
            db.execute(
                "UPDATE identity SET file = ?, is_copy = ?, log_number = ?, log_tag = ?, previous_tag = ?",
                params![file, row.is_copy, row.log_number, row.log_tag, row.previous_tag],
            )?;
        }
        (self.is_log_ended, self.is_row_changed) = (false, false);
        Ok(())
    }

    /// Records that so many frames of the log are synced.
    pub fn record(&mut self, frames: u32) -> Result<()> {
        let Some(record) = self.at(frames) else { return Ok(()) };
        Ok(self.files.write_position(&record.to_bytes())?)
    }

    /// The same, for a store that has just been opened.
    pub fn record_opening(&mut self, frames: u32) -> Result<()> {
        self.record(frames)?;
        Ok(self.at(frames).map_or(Ok(()), |record| self.files.set_stamp(&record.stamp()))?)
    }

    fn at(&self, frames: u32) -> Option<Record> {
        let position = Position { log_number: self.row.log_number, frames };
        Some(Record { file: self.row.file?, position })
    }

    pub fn after_checkpoint(&mut self) {
        self.is_log_ended = true;
    }
}
