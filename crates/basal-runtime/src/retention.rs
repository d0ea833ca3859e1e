//! When the store is swept.

use basal_store::{StoreError, Sweep};

use crate::desk::Desk;

const MAX_PERIOD_MS: u64 = 86_400_000;

#[derive(Default)]
pub(crate) struct Retention {
    sweep: Option<Sweep>,
    /// A wall time.
    pub due_at: Option<i64>,
}

impl Retention {
    /// Does a little of a sweep if one is due. A command that only looks makes none.
    pub fn tend(&mut self, desk: &mut Desk) -> Result<(), StoreError> {
        let (now, keep_ms) = (desk.now.wall, desk.settings.keep_runs_ms);
        let awake = desk.core.awake();
        let sweeps = !awake.draining && (awake.all || !awake.flows.is_empty());
        let period = keep_ms.min(MAX_PERIOD_MS);
        let last = desk.store.swept_at().filter(|_| sweeps);
        self.due_at = last.map(|last| last.saturating_add_unsigned(period));
        // The last sweep may lie ahead, if the clock was wrong then.
        if last.is_some_and(|last| last.abs_diff(now) >= period) {
            let sweep = self.sweep.get_or_insert_with(|| Sweep::new(now, keep_ms));
            let is_over = desk.store.sweep(sweep, desk.core.oldest_run())?;
            self.sweep.take_if(|_| is_over);
            let next = desk.store.swept_at().map(|last| last.saturating_add_unsigned(period));
            self.due_at = if is_over { next } else { Some(now) };
        }
        Ok(())
    }
}
