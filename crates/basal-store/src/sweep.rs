//! Retention: removing what has been settled for long enough, a little in each commit.

use basal_core::event::RECEIPTS_KEPT_MS;
use basal_core::{FlowNumber, RunNumber};
use rusqlite::params;

use crate::{Result, Store};

/// So that a sweep holds up no call for long.
const BATCH: usize = 256;

/// A channel that is down for longer than this misses what it had not delivered, open cards apart.
const OUTBOX_KEPT_MS: i64 = 30 * 86_400_000;

/// One pass over the store.
#[derive(Debug)]
pub struct Sweep {
    now: i64,
    runs_ended_before: i64,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    Runs { after: RunNumber },
    Receipts { after: (FlowNumber, String) },
    Rest,
}

impl Sweep {
    pub fn new(now: i64, keep_runs_ms: u64) -> Sweep {
        let runs_ended_before = now.saturating_sub_unsigned(keep_runs_ms);
        Sweep { now, runs_ended_before, stage: Stage::Runs { after: 0 } }
    }
}

impl Store {
    /// When the last sweep ended, if the store has anything that one could ever remove.
    pub fn swept_at(&self) -> Option<i64> {
        self.swept_at
    }

    /// Does a little of a sweep, and says whether it is over. `oldest_run` is the lowest number of
    /// a run that has not ended.
    pub fn sweep(&mut self, sweep: &mut Sweep, oldest_run: RunNumber) -> Result<bool> {
        self.edit(|store| {
            sweep.stage = match &sweep.stage {
                Stage::Runs { after } => store.sweep_runs(*after, sweep.runs_ended_before)?,
                Stage::Receipts { after } => store.sweep_receipts(after, sweep.now)?,
                Stage::Rest => return store.sweep_rest(sweep.now, oldest_run),
            };
            Ok(false)
        })
    }

    /// The newest run stays, so that its number is never given again.
    fn sweep_runs(&mut self, after: RunNumber, before: i64) -> Result<Stage> {
        let runs: Vec<(RunNumber, i64, Option<i64>)> = self.rows(
            "SELECT number, admitted_at, ended_at FROM runs
             WHERE number > ? AND number < (SELECT max(number) FROM runs) ORDER BY number LIMIT ?",
            params![after, BATCH],
            |row| Ok(row.try_into()?),
        )?;
        for &(run, _, _) in runs.iter().filter(|run| run.2.is_some_and(|ended| ended < before)) {
            self.chains.remove(&self.db, run, self.uptime)?;
            self.execute("DELETE FROM runs WHERE number = ?", [run])?;
        }
        // One run admitted while the clock was ahead must not hide those behind it.
        Ok(match runs.last().filter(|_| runs.iter().any(|run| run.1 < before)) {
            Some(&(after, ..)) => Stage::Runs { after },
            None => Stage::Receipts { after: (0, String::new()) },
        })
    }

    /// A receipt outlives its run, and stays while its run does.
    fn sweep_receipts(&mut self, after: &(FlowNumber, String), now: i64) -> Result<Stage> {
        let last: Option<(FlowNumber, String)> = self.row(
            "SELECT flow, key FROM receipts WHERE (flow, key) > (?, ?) ORDER BY flow, key LIMIT 1 OFFSET ?",
            params![after.0, after.1, 16 * BATCH],
            |row| Ok(row.try_into()?),
        )?;
        let through = last.clone().unwrap_or((i64::MAX as u64, String::new()));
        self.execute(
            "DELETE FROM receipts WHERE (flow, key) > (?, ?) AND (flow, key) <= (?, ?) AND at < ?
             AND NOT EXISTS (SELECT 1 FROM runs WHERE number = run)",
            params![after.0, after.1, through.0, through.1, now - RECEIPTS_KEPT_MS],
        )?;
        Ok(last.map_or(Stage::Rest, |after| Stage::Receipts { after }))
    }

    fn sweep_rest(&mut self, now: i64, oldest_run: RunNumber) -> Result<bool> {
        let mut removed = 0;
        for (table, condition, bound) in [
            ("events", "last_run < ?", oldest_run.cast_signed()),
            ("kv", "expires_at <= ?", now),
            (
                "outbox",
                "at < ? AND (card_id IS NULL OR card_id NOT IN (SELECT id FROM cards))",
                now - OUTBOX_KEPT_MS,
            ),
        ] {
            let rows = format!("SELECT rowid FROM {table} WHERE {condition} LIMIT {BATCH}");
            removed +=
                self.execute(&format!("DELETE FROM {table} WHERE rowid IN ({rows})"), [bound])?;
        }
        if removed == 0 {
            self.execute("UPDATE meta SET swept_at = ?", [now])?;
            self.swept_at = Some(now);
        }
        Ok(removed == 0)
    }

    /// Starts the count towards the first sweep.
    pub(crate) fn note_growth(&mut self, now: i64) -> Result<()> {
        if self.swept_at.is_none() {
            self.execute("UPDATE meta SET swept_at = ?", [now])?;
            self.swept_at = Some(now);
        }
        Ok(())
    }
}
