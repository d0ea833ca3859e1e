//! A store that was moved or copied. It takes up no work that its original might do as well.

use basal_core::manifest::Trigger;
use basal_core::{Awake, Install, Snapshot};
use basal_store::{Store, StoreError};

use crate::Mode;
use crate::link::NOTES;

/// Refuses a copy to a driver that would take up its work. One that only looks may have it.
pub(crate) fn admit(
    store: &mut Store,
    snapshot: &Snapshot,
    mode: Mode,
    awake: &Awake,
    now: i64,
) -> Result<(), StoreError> {
    if mode == Mode::Restore {
        store.mark_restored()
    } else if !store.is_copy() {
        Ok(())
    } else if !has_work(store, snapshot, now)? {
        store.mark_moved()
    } else if awake.all || !awake.flows.is_empty() {
        Err(StoreError::MovedOrCopied)
    } else {
        Ok(())
    }
}

/// Whether the store could send anything without being asked to.
fn has_work(store: &mut Store, snapshot: &Snapshot, now: i64) -> Result<bool, StoreError> {
    let starts_runs =
        |it: &Install| !it.is_package() && it.grants.manifest.trigger != Trigger::Manual;
    let mut approved = snapshot.flows.iter().filter_map(|flow| flow.approved);
    Ok(!snapshot.unfinished.is_empty()
        || approved.any(|install| starts_runs(&snapshot.installs[&install]))
        || store.has_announcements()?
        // Adapters keep there what they have yet to pass on, such as events for a bus.
        || !store.keys(NOTES, "", "", 1, now)?.is_empty())
}
