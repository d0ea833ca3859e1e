//! The events that runs may wait for, the waits that are open, and the outbox.

use basal_core::event::{Event, Filter, KeptEvent};
use basal_core::{Announcement, Position, RunNumber, Search, Topic};
use rusqlite::params;

use crate::columns::json;
use crate::{Result, Store};

impl Store {
    /// The oldest event within a search that `accept` takes.
    pub fn find_event(
        &mut self,
        search: &Search,
        accept: impl Fn(u64, &Event) -> bool,
    ) -> Result<Option<KeptEvent>> {
        self.query(|store| {
            let mut select = store.db.prepare_cached(
                "SELECT number, record, at FROM events WHERE module = ? AND name = ? AND number >= max(? + 1,
                     (SELECT number FROM events WHERE last_run >= ? ORDER BY last_run, number LIMIT 1))
                 ORDER BY number",
            )?;
            let Search { run, filter, after, .. } = search;
            let mut rows = select.query(params![filter.module, filter.name, after, run])?;
            while let Some(row) = rows.next()? {
                let (number, event) = (row.get(0)?, json(row, 1)?);
                if accept(number, &event) {
                    return Ok(Some(KeptEvent { number, event, at: row.get(2)? }));
                }
            }
            Ok(None)
        })
    }

    /// The open waits that an event matches, in order.
    pub fn waits_for(&mut self, event: &Event) -> Result<Vec<(RunNumber, Position)>> {
        self.query(|store| {
            let mut waits = Vec::new();
            for anchor in event.anchors() {
                let found: Vec<(_, Filter)> = store.rows(
                    "SELECT run, position, filter FROM waits WHERE module = ? AND name = ? AND anchor = ?",
                    params![event.module, event.name, anchor],
                    |row| Ok(((row.get(0)?, row.get(1)?), json(row, 2)?)),
                )?;
                waits.extend(found.into_iter().filter(|it| it.1.matches(event)).map(|it| it.0));
            }
            waits.sort_unstable();
            waits.dedup();
            Ok(waits)
        })
    }

    /// The first announcement that a channel wants and has not delivered. One about a card that has
    /// been answered is of no more use.
    pub fn next_announcement(
        &mut self,
        channel: &str,
        kinds: &[Topic],
        agent: Option<&str>,
    ) -> Result<Option<(u64, Announcement)>> {
        let sql = "SELECT number, record FROM outbox WHERE kind = ?2 AND agent = ?3
                   AND number > ifnull((SELECT through FROM channels WHERE name = ?1), 0)
                   AND (card_id IS NULL OR EXISTS (SELECT 1 FROM cards WHERE id = card_id))
                   ORDER BY number LIMIT 1";
        self.query(|store| {
            let mut first: Vec<(u64, Announcement)> = Vec::new();
            for &kind in kinds {
                let params = params![
                    channel,
                    kind as u8,
                    agent.filter(|_| kind == Topic::Wake).unwrap_or("")
                ];
                first.extend(store.row(sql, params, |row| Ok((row.get(0)?, json(row, 1)?)))?);
            }
            Ok(first.into_iter().min_by_key(|(number, _)| *number))
        })
    }
}
