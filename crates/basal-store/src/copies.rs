//! A store that is found in another file than it was last opened in.

use crate::{Result, Store};

impl Store {
    /// Whether the store has been moved or copied, and nobody has said which.
    pub fn is_copy(&self) -> bool {
        self.identity.is_copy()
    }

    /// Whether a channel might still deliver anything.
    pub fn has_announcements(&mut self) -> Result<bool> {
        let sql = "SELECT 1 FROM outbox WHERE card_id IS NULL OR card_id IN (SELECT id FROM cards)";
        self.query(|store| Ok(store.db.prepare(sql)?.exists([])?))
    }

    /// From the next commit on, this store counts as the only one of its kind.
    pub fn mark_moved(&mut self) -> Result<()> {
        self.edit(|store| {
            store.identity.clear_copy();
            Ok(())
        })
    }

    /// The same for a store that is restored. Its original may have delivered its announcements.
    pub fn mark_restored(&mut self) -> Result<()> {
        self.mark_moved()?;
        self.edit(|store| store.execute("DELETE FROM outbox", []).map(drop))
    }
}
