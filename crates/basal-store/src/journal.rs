//! Every run's journal in one append-only table, as a chain of checksummed rows.
//!
//! A run's row names the head of its chain. Keeping that right in every commit would cost a page
//! for each run, so heads are written now and then, and the rows since are scanned at start-up.

use std::collections::BTreeMap;
use std::mem;

use basal_core::RunNumber;
use basal_core::journal::Entry;
use rusqlite::{Connection, OptionalExtension, Row, params};

use crate::{Result, StoreError};

/// Heads are written before start-up would have to scan more than this.
const MAX_SCAN_BYTES: usize = 8 << 20;

pub(crate) struct Chains {
    /// The id of the last row.
    last: u64,
    /// The heads that differ from their runs' rows.
    heads: BTreeMap<RunNumber, u64>,
    heads_through: u64,
    max_scan_rows: u64,
    bytes_since_heads: usize,
    /// Entries that have no row yet: a run gets one for each commit.
    unwritten: BTreeMap<RunNumber, Vec<u8>>,
    wrote_in_transaction: bool,
}

struct Link<'a> {
    id: u64,
    run: RunNumber,
    back: u64,
    uptime: u64,
    entries: &'a [u8],
}

impl<'a> Link<'a> {
    fn checksum(&self) -> i32 {
        let mut hasher = crc32fast::Hasher::new();
        let numbers = [self.id, self.run, self.back, self.uptime];
        hasher.update(numbers.map(u64::to_le_bytes).as_flattened());
        hasher.update(self.entries);
        // Signed, since SQLite stores that in four bytes.
        hasher.finalize().cast_signed()
    }

    fn read(row: &'a Row) -> Result<Link<'a>> {
        let entries = row.get_ref(5)?.as_blob().map_err(StoreError::corrupt)?;
        let (id, run, back, uptime) = (row.get(0)?, row.get(1)?, row.get(2)?, row.get(3)?);
        let link = Link { id, run, back, uptime, entries };
        if row.get::<_, i32>(4)? != link.checksum() {
            return Err(StoreError::Corrupt(format!("journal row {id} fails its checksum")));
        }
        Ok(link)
    }
}

impl Chains {
    /// Also gives the uptime of the last commit.
    pub fn load(db: &Connection, max_scan_rows: u64) -> Result<(Chains, u64)> {
        let (mut uptime, heads_through): (u64, u64) =
            db.query_row("SELECT uptime, heads_through FROM meta", [], |row| row.try_into())?;
        let mut chains = Chains {
            last: heads_through,
            heads: BTreeMap::new(),
            heads_through,
            max_scan_rows,
            bytes_since_heads: 0,
            unwritten: BTreeMap::new(),
            wrote_in_transaction: false,
        };
        let mut scan = db.prepare("SELECT * FROM journal WHERE id > ?")?;
        let mut rows = scan.query([heads_through])?;
        while let Some(row) = rows.next()? {
            let link = Link::read(row)?;
            if link.id != chains.last + 1 {
                return Err(missing(chains.last + 1));
            }
            chains.note(&link);
            uptime = uptime.max(link.uptime);
        }
        Ok((chains, uptime))
    }

    /// Begins the chain of a run that has no rows.
    pub fn begin(&mut self, run: RunNumber) {
        self.heads.insert(run, 0);
    }

    pub fn append(&mut self, run: RunNumber, entry: &Entry) -> Result<()> {
        postcard::to_io(entry, self.unwritten.entry(run).or_default())?;
        Ok(())
    }

    /// Gives a run's head to a caller that will write it into the run's row.
    pub fn take_head(&mut self, db: &Connection, run: RunNumber, uptime: u64) -> Result<u64> {
        let head = self.write(db, run, uptime)?;
        self.heads.remove(&run);
        Ok(head)
    }

    /// Writes what the open transaction still lacks. Says whether it has any journal row.
    pub fn finish(&mut self, db: &Connection, uptime: u64) -> Result<bool> {
        while let Some((&run, _)) = self.unwritten.first_key_value() {
            self.write(db, run, uptime)?;
        }
        if self.last - self.heads_through >= self.max_scan_rows
            || self.bytes_since_heads >= MAX_SCAN_BYTES
        {
            self.write_heads(db, uptime)?;
        }
        Ok(mem::take(&mut self.wrote_in_transaction))
    }

    pub fn read(&mut self, db: &Connection, run: RunNumber, uptime: u64) -> Result<Vec<Entry>> {
        let mut newest_first = Vec::new();
        self.walk(db, run, uptime, |link| {
            let (start, mut bytes) = (newest_first.len(), link.entries);
            while !bytes.is_empty() {
                let entry;
                (entry, bytes) = postcard::take_from_bytes(bytes)?;
                newest_first.push(entry);
            }
            newest_first[start..].reverse();
            Ok(())
        })?;
        newest_first.reverse();
        Ok(newest_first)
    }

    pub fn remove(&mut self, db: &Connection, run: RunNumber, uptime: u64) -> Result<()> {
        let mut ids = Vec::new();
        self.walk(db, run, uptime, |link| {
            ids.push(link.id);
            Ok(())
        })?;
        // Start-up would take a gap among the rows that it scans for damage.
        if ids[0] > self.heads_through {
            self.write_heads(db, uptime)?;
        }
        let mut delete = db.prepare_cached("DELETE FROM journal WHERE id = ?")?;
        Ok(ids.into_iter().try_for_each(|id| delete.execute([id]).map(drop))?)
    }

    /// Visits a run's rows, newest first.
    fn walk(
        &mut self,
        db: &Connection,
        run: RunNumber,
        uptime: u64,
        mut visit: impl FnMut(&Link) -> Result<()>,
    ) -> Result<()> {
        let mut select = db.prepare_cached("SELECT * FROM journal WHERE id = ?")?;
        let mut id = self.write(db, run, uptime)?;
        loop {
            let mut rows = select.query([id])?;
            let link = Link::read(rows.next()?.ok_or_else(|| missing(id))?)?;
            if link.run != run {
                return Err(missing(id));
            }
            visit(&link)?;
            if link.back == 0 {
                return Ok(());
            }
            id -= link.back;
        }
    }

    /// Gives a run's unwritten entries a row, if there are any, and returns its head.
    fn write(&mut self, db: &Connection, run: RunNumber, uptime: u64) -> Result<u64> {
        let head = match self.heads.get(&run) {
            Some(&head) => head,
            None => {
                let mut select = db.prepare_cached("SELECT head FROM runs WHERE number = ?")?;
                let head = select.query_row([run], |row| row.get(0)).optional()?;
                head.ok_or_else(|| StoreError::Corrupt(format!("run {run} is missing")))?
            }
        };
        let Some(entries) = self.unwritten.remove(&run) else { return Ok(head) };
        let id = self.last + 1;
        let back = if head == 0 { 0 } else { id - head };
        let link = Link { id, run, back, uptime, entries: &entries };
        db.prepare_cached("INSERT INTO journal VALUES (?, ?, ?, ?, ?, ?)")?.execute(params![
            id,
            run,
            back,
            uptime,
            link.checksum(),
            entries
        ])?;
        self.note(&link);
        self.wrote_in_transaction = true;
        Ok(id)
    }

    fn note(&mut self, link: &Link) {
        self.last = link.id;
        self.heads.insert(link.run, link.id);
        self.bytes_since_heads += link.entries.len();
    }

    fn write_heads(&mut self, db: &Connection, uptime: u64) -> Result<()> {
        let mut update =
            db.prepare_cached("UPDATE runs SET head = ?1 WHERE number = ?2 AND head != ?1")?;
        for (run, head) in mem::take(&mut self.heads) {
            update.execute([head, run])?;
        }
        db.prepare_cached("UPDATE meta SET heads_through = ?, uptime = ?")?
            .execute([self.last, uptime])?;
        (self.heads_through, self.bytes_since_heads) = (self.last, 0);
        Ok(())
    }
}

fn missing(id: u64) -> StoreError {
    StoreError::Corrupt(format!("journal row {id} is missing"))
}
