//! What the driver and the ops ask of a store.

use basal_core::calls::{Kv, Local};
use basal_core::journal::{End, Entry};
use basal_core::{
    Card, FlowNumber, Found, InboxItem, InstallRow, Json, KvSpace, RunId, RunNumber, RunRow,
    RunState, StatusLine,
};
use rusqlite::{Row, params};

use crate::columns::{install_row, json, run_row, state_number};
use crate::{Result, Store};

#[derive(Debug, Clone, PartialEq)]
pub struct StoredRun {
    pub row: RunRow,
    pub version: u32,
    pub admitted_at: i64,
    pub ended_at: Option<i64>,
    pub end: Option<End>,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct RunFilter {
    pub flow: Option<FlowNumber>,
    pub state: Option<RunState>,
    pub before: Option<RunNumber>,
    pub limit: u32,
}

/// A stretch of a list. By default, all of it.
#[derive(Debug, Clone, Copy, Default, serde::Serialize, serde::Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Page {
    pub offset: u32,
    pub limit: Option<u32>,
}

impl Page {
    pub fn of<T>(self, all: impl Iterator<Item = T>) -> impl Iterator<Item = T> {
        all.skip(self.offset as usize).take(self.limit() as usize)
    }

    fn limit(self) -> u32 {
        self.limit.unwrap_or(u32::MAX)
    }
}

const SELECT_RUNS: &str =
    "SELECT *, (SELECT version FROM installs WHERE installs.number = install) FROM runs";

fn stored_run(row: &Row) -> Result<StoredRun> {
    let end: Option<Vec<u8>> = row.get(11)?;
    Ok(StoredRun {
        row: run_row(row)?,
        admitted_at: row.get(5)?,
        ended_at: row.get(10)?,
        end: end.as_deref().map(postcard::from_bytes).transpose()?,
        version: row.get(12)?,
    })
}

impl Store {
    pub fn journal(&mut self, run: RunNumber) -> Result<Vec<Entry>> {
        self.query(|store| store.chains.read(&store.db, run, store.uptime))
    }

    pub fn run(&mut self, id: RunId) -> Result<Option<StoredRun>> {
        let sql = format!("{SELECT_RUNS} WHERE number = ?");
        let run = self.query(|store| store.row(&sql, [id.number], stored_run))?;
        Ok(run.filter(|run| run.row.id == id))
    }

    /// Newest first.
    pub fn runs(&mut self, filter: RunFilter) -> Result<Vec<StoredRun>> {
        // One statement for each shape of filter, so that each gets its index.
        let flow = if filter.flow.is_some() { "flow = ?2" } else { "?2 IS NULL" };
        let state = match filter.state {
            None => "?3 IS NULL",
            Some(RunState::Succeeded) => "state = ?3",
            Some(_) => "state = ?3 AND state > 0",
        };
        let sql = format!(
            "{SELECT_RUNS} WHERE number < ?1 AND {flow} AND {state} ORDER BY number DESC LIMIT ?4"
        );
        let before = filter.before.unwrap_or(i64::MAX as u64);
        let params = params![before, filter.flow, filter.state.map(state_number), filter.limit];
        self.query(|store| store.rows(&sql, params, stored_run))
    }

    /// The run that a key has admitted.
    pub fn receipt(&mut self, flow: FlowNumber, key: &str) -> Result<Option<RunId>> {
        let sql = "SELECT run, tag FROM receipts WHERE flow = ? AND key = ?";
        let read = |row: &Row| Ok(RunId { number: row.get(0)?, tag: row.get(1)? });
        self.query(|store| store.row(sql, params![flow, key], read))
    }

    /// Newest first.
    pub fn installs(&mut self, flow: FlowNumber, version: u32) -> Result<Vec<InstallRow>> {
        let sql = "SELECT * FROM installs WHERE flow = ? AND version = ? ORDER BY number DESC";
        self.query(|store| store.rows(sql, params![flow, version], install_row))
    }

    /// The latest install of a flow's highest version.
    pub fn highest_install(&mut self, flow: FlowNumber) -> Result<Option<InstallRow>> {
        let sql =
            "SELECT * FROM installs WHERE flow = ? ORDER BY version DESC, number DESC LIMIT 1";
        self.query(|store| store.row(sql, [flow], install_row))
    }

    /// The open cards, oldest first.
    pub fn cards(&mut self, page: Page) -> Result<Vec<Card>> {
        let sql = "SELECT record FROM cards ORDER BY number LIMIT ? OFFSET ?";
        self.query(|store| store.rows(sql, [page.limit(), page.offset], |row| json(row, 0)))
    }

    pub fn count_cards(&mut self) -> Result<usize> {
        self.query(|store| {
            Ok(store.db.query_row("SELECT count(*) FROM cards", [], |row| row.get(0))?)
        })
    }

    pub fn card(&mut self, id: &str) -> Result<Option<Card>> {
        self.query(|store| {
            store.row("SELECT record FROM cards WHERE id = ?", [id], |row| json(row, 0))
        })
    }

    /// What a local call needs in order to be answered.
    pub fn find(&mut self, space: KvSpace, local: &Local, now: i64) -> Result<Found> {
        match local {
            Local::Kv(op) => self.kv(space, op, now),
            Local::Notice { key, .. } => self.kv(space, &Kv::Get { key: key.clone() }, now),
            Local::Facts { agent, .. } => {
                let sql = "SELECT count(*) FROM inbox WHERE agent = ?";
                let unread = self.query(|store| store.row(sql, [agent], |row| Ok(row.get(0)?)))?;
                Ok(Found {
                    unread: unread.unwrap_or(0),
                    statuses: self.statuses(agent)?,
                    ..Found::default()
                })
            }
            _ => Ok(Found::default()),
        }
    }

    pub fn kv(&mut self, space: KvSpace, op: &Kv, now: i64) -> Result<Found> {
        self.query(|store| match op {
            Kv::Get { key } | Kv::Set { key, .. } | Kv::Delete { key } => {
                let value = store.row(
                    "SELECT value FROM kv WHERE flow = ? AND epoch = ? AND key = ?
                     AND (expires_at IS NULL OR expires_at > ?)",
                    params![space.flow, space.epoch, key, now],
                    |row| json(row, 0),
                )?;
                Ok(Found { value, ..Found::default() })
            }
            Kv::List { prefix } => {
                let mut select = store.db.prepare_cached(
                    "SELECT key FROM kv WHERE flow = ? AND epoch = ? AND key >= ?
                     AND (expires_at IS NULL OR expires_at > ?) ORDER BY key",
                )?;
                let mut rows = select.query(params![space.flow, space.epoch, prefix, now])?;
                let (mut keys, mut bytes) = (Vec::new(), 0);
                while bytes <= Json::MAX_BYTES
                    && let Some(key) =
                        rows.next()?.map(|row| row.get::<_, String>(0)).transpose()?
                    && key.starts_with(prefix)
                {
                    bytes += key.len();
                    keys.push(key);
                }
                Ok(Found { keys, ..Found::default() })
            }
        })
    }

    /// The first keys with this prefix that come after `after`.
    pub fn keys(
        &mut self,
        space: KvSpace,
        prefix: &str,
        after: &str,
        limit: u32,
        now: i64,
    ) -> Result<Vec<String>> {
        let sql = "SELECT key FROM kv WHERE flow = ? AND epoch = ? AND key > ? AND key < ?
                   AND (expires_at IS NULL OR expires_at > ?) ORDER BY key LIMIT ?";
        let (after, end) = (after.max(prefix), format!("{prefix}{}", char::MAX));
        let params = params![space.flow, space.epoch, after, end, now, limit];
        self.query(|store| store.rows(sql, params, |row| Ok(row.get(0)?)))
    }

    /// An agent's unread items with their numbers, oldest first.
    pub fn inbox(&mut self, agent: &str, page: Page) -> Result<Vec<(u64, InboxItem)>> {
        let sql =
            "SELECT number, record FROM inbox WHERE agent = ? ORDER BY number LIMIT ? OFFSET ?";
        let params = params![agent, page.limit(), page.offset];
        self.query(|store| store.rows(sql, params, |row| Ok((row.get(0)?, json(row, 1)?))))
    }

    /// Each agent that has an unread item or a status line, and its number of items.
    pub fn inboxes(&mut self, page: Page) -> Result<Vec<(String, u64)>> {
        let sql = "SELECT agent, max(unread) FROM (
                       SELECT agent, count(*) AS unread FROM inbox GROUP BY agent
                       UNION ALL SELECT DISTINCT agent, 0 FROM statuses
                   ) GROUP BY agent ORDER BY agent LIMIT ? OFFSET ?";
        self.query(|store| {
            store.rows(sql, [page.limit(), page.offset], |row| Ok((row.get(0)?, row.get(1)?)))
        })
    }

    pub fn statuses(&mut self, agent: &str) -> Result<Vec<StatusLine>> {
        let sql = "SELECT flow_id, text, at FROM statuses WHERE agent = ? ORDER BY flow_id";
        let read =
            |row: &Row| Ok(StatusLine { flow_id: row.get(0)?, text: row.get(1)?, at: row.get(2)? });
        self.query(|store| store.rows(sql, [agent], read))
    }

    /// What an earlier request with this id was told.
    pub fn answer(&mut self, request_id: &str) -> Result<Option<Json>> {
        let sql = "SELECT answer FROM requests WHERE id = ?";
        self.query(|store| store.row(sql, [request_id], |row| json(row, 0)))
    }

    /// Checks every page and every journal. Gives the number of runs.
    pub fn verify(&mut self) -> Result<u64> {
        self.query(|store| {
            store.identity.check_database()?;
            // A page's checksum is checked when it is read, so the cache must not answer.
            store.db.release_memory()?;
            let problems: Vec<String> =
                store.rows("PRAGMA integrity_check", [], |row| Ok(row.get(0)?))?;
            if problems != ["ok"] {
                return Err(crate::StoreError::Corrupt(problems.join("; ")));
            }
            let runs: Vec<RunNumber> =
                store.rows("SELECT number FROM runs", [], |row| Ok(row.get(0)?))?;
            for &run in &runs {
                store.chains.read(&store.db, run, store.uptime)?;
            }
            Ok(runs.len() as u64)
        })
    }
}
