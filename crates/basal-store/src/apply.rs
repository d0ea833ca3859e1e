//! One statement for each kind of change.

use basal_core::{Change, Json};
use rusqlite::params;

use crate::columns::{deadline_columns, state_number};
use crate::{Result, Store};

/// A client asks again within moments of losing its connection.
const ANSWERS_KEPT_MS: u64 = 3_600_000;

impl Store {
    pub(crate) fn apply(&mut self, change: Change) -> Result<()> {
        if let Change::RunAdmitted { at, .. } | Change::KeyUsed { at, .. } = change {
            self.note_growth(at)?;
        }
        match change {
            Change::Journaled { run, entry } => return self.chains.append(run, &entry),
            Change::CodeSaved(code) => self.execute(
                "INSERT OR IGNORE INTO code VALUES (?, ?, ?, ?)",
                params![code.hash, code.manifest, code.script, Json::of(&code.libraries).text()],
            ),
            Change::InstallSaved(row) => self.execute(
                "INSERT INTO installs VALUES (?, ?, ?, ?, ?, ?, ?)",
                params![
                    row.number,
                    row.flow,
                    row.version,
                    row.code_hash,
                    Json::of(&row.binding).text(),
                    row.card_id,
                    Json::of(&row.state).text(),
                ],
            ),
            Change::InstallDecided { install, state } => self.execute(
                "UPDATE installs SET state = ? WHERE number = ?",
                params![Json::of(&state).text(), install],
            ),
            Change::FlowSaved(row) => self.execute(
                "REPLACE INTO flows VALUES (?, ?)",
                params![row.number, Json::of(&row).text()],
            ),
            Change::CardRaised(card) => self.execute(
                "INSERT INTO cards (id, record) VALUES (?, ?)",
                params![card.id, Json::of(&card).text()],
            ),
            Change::CardClosed { card_id } => {
                self.execute("DELETE FROM cards WHERE id = ?", [card_id])
            }
            Change::RunAdmitted { run, at } => {
                self.chains.begin(run.id.number);
                let (paused, deadline) = deadline_columns(run.status.deadline);
                let (id, state) = (run.id, state_number(run.status.state));
                self.execute(
                    "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, 0, ?, ?, NULL, NULL, NULL)",
                    params![id.number, id.tag, run.flow, run.install, state, at, paused, deadline],
                )
            }
            Change::KeyUsed { flow, key, run, at } => self.execute(
                "INSERT INTO receipts VALUES (?, ?, ?, ?, ?)",
                params![flow, key, run.number, run.tag, at],
            ),
            Change::KeyDropped { flow, key } => {
                self.execute("DELETE FROM receipts WHERE flow = ? AND key = ?", params![flow, key])
            }
            Change::RunMoved { run, status } => {
                let (paused, deadline) = deadline_columns(status.deadline);
                self.execute(
                    "UPDATE runs SET state = ?, paused = ?, deadline = ?, wake_at = ?
                     WHERE number = ?",
                    params![state_number(status.state), paused, deadline, status.wake_at, run],
                )
            }
            Change::RunUpgraded { run, install } => {
                self.execute("UPDATE runs SET install = ? WHERE number = ?", [install, run])
            }
            Change::RunEnded { run, end, at } => {
                let head = self.chains.take_head(&self.db, run, self.uptime)?;
                self.execute(
                    "UPDATE runs SET state = ?, head = ?, deadline = 0, wake_at = NULL,
                     ended_at = ?, end = ? WHERE number = ?",
                    params![state_number(end.state()), head, at, postcard::to_stdvec(&end)?, run],
                )
            }
            Change::KvSet { space, key, value, expires_at } => self.execute(
                "INSERT INTO kv VALUES (?, ?, ?, ?, ?)
                 ON CONFLICT DO UPDATE SET expires_at = excluded.expires_at, value = excluded.value",
                params![space.flow, space.epoch, key, expires_at, value.text()],
            ),
            Change::KvDeleted { space, key } => self.execute(
                "DELETE FROM kv WHERE flow = ? AND epoch = ? AND key = ?",
                params![space.flow, space.epoch, key],
            ),
            Change::ItemPosted { agent, item, replace_key } => self.execute(
                "REPLACE INTO inbox (agent, flow_id, replace_key, record) VALUES (?, ?, ?, ?)",
                params![agent, item.flow_id, replace_key, Json::of(&item).text()],
            ),
            Change::ItemsRead { agent, through } => self.execute(
                "DELETE FROM inbox WHERE agent = ? AND number <= ?",
                params![agent, through],
            ),
            Change::StatusSet { agent, line } => self.execute(
                "REPLACE INTO statuses VALUES (?, ?, ?, ?)",
                params![agent, line.flow_id, line.text, line.at],
            ),
            Change::StatusesDropped { flow_id } => self.execute("DELETE FROM statuses WHERE flow_id = ?", [flow_id]),
            Change::KvDropped { space } => {
                self.execute("DELETE FROM kv WHERE flow = ? AND epoch = ?", params![space.flow, space.epoch])
            }
            Change::EventKept { number, last_run, event, at } => self.execute(
                "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?)",
                params![number, last_run, event.module, event.name, Json::of(&event).text(), at],
            ),
            Change::WaitOpened { run, position, filter } => self.execute(
                "INSERT INTO waits VALUES (?, ?, ?, ?, ?, ?)",
                params![run, position, filter.module, filter.name, filter.anchor(), Json::of(&filter).text()],
            ),
            Change::WaitClosed { run, position } => {
                self.execute("DELETE FROM waits WHERE run = ? AND position = ?", params![run, position])
            }
            Change::Announced(told) => self.execute(
                "INSERT INTO outbox VALUES (NULL, ?, ?, ifnull(?, ''), ?, ?)",
                params![told.at, told.kind as u8, told.agent, told.card_id, Json::of(&told).text()],
            ),
            Change::Delivered { channel, through } => self.execute(
                "INSERT INTO channels VALUES (?1, ?2) ON CONFLICT DO UPDATE SET through = max(through, ?2)",
                params![channel, through],
            ),
            Change::RequestAnswered { request_id, answer, uptime, awaited } => {
                let oldest = uptime.saturating_sub(ANSWERS_KEPT_MS);
                // A caller that waits may repeat its request until the run has ended, and after.
                self.execute(
                    "UPDATE requests SET at = ?, run = (SELECT number FROM runs WHERE number = run AND state > 2)
                     WHERE at < ? AND run IS NOT NULL",
                    [uptime, oldest],
                )?;
                self.execute("DELETE FROM requests WHERE at < ?", [oldest])?;
                self.execute(
                    "INSERT INTO requests VALUES (?, ?, ?, ?)",
                    params![request_id, uptime, answer.text(), awaited],
                )
            }
        }
        .map(drop)
    }
}
