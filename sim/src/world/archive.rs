//! The operator's copy of each ended run, so that the oracle can judge those that were pruned.

use std::collections::{BTreeMap, BTreeSet};

use basal_core::RunId;
use serde_json::json;

use super::operator::{MAX_RUNS, peek, read};
use super::{World, delay, with};
use crate::history::{Observation, Run};

const HOUR_MS: u64 = 3_600_000;

/// Longer than any plan lasts.
const FOR_EVER_MS: u64 = 10_000 * 24 * HOUR_MS;

#[derive(Default)]
pub struct Archive {
    runs: BTreeMap<RunId, Run>,
    pruned: BTreeSet<RunId>,
    /// Every run that had ended by this wall time is here.
    pub seen_at: i64,
}

impl World {
    fn keep_ms(&self) -> Option<u64> {
        self.settings.keep_hours.map(|hours| hours.get() * HOUR_MS)
    }

    /// The setting for a new parent. After downtime it is longer, or the first sweep would take
    /// runs whose ends nobody has seen.
    pub fn keep_runs_ms(&self) -> u64 {
        let unseen_ms = self.wall().abs_diff(self.archive.seen_at);
        self.keep_ms().map_or(FOR_EVER_MS, |keep_ms| keep_ms + unseen_ms)
    }
}

/// Looks twice in the time that runs are kept, if any is ever pruned.
pub async fn keep() -> Option<()> {
    let keep_ms = with(|world| world.keep_ms())?;
    loop {
        delay(keep_ms / 2).await;
        look(Run::has_ended).await;
    }
}

/// Every run there has been, whole and oldest first.
pub async fn all() -> Option<Vec<Run>> {
    look(|_| true).await?;
    Some(with(|world| world.archive.runs.values().cloned().collect()))
}

async fn look(wanted: fn(&Run) -> bool) -> Option<()> {
    let (began, mut missing): (_, BTreeSet<RunId>) =
        with(|world| (world.wall(), world.archive.runs.keys().copied().collect()));
    let listed: Vec<Run> = read(&peek("run.list", json!({ "limit": MAX_RUNS })).await?);
    for run in listed {
        let id = run.run_id.parse().expect("a run has an id");
        if !missing.remove(&id) && wanted(&run) {
            let shown: Run = read(&peek("run.show", json!({ "run_id": id })).await?);
            with(|world| world.archive.runs.insert(id, shown.named()));
        }
    }
    with(|world| {
        world.archive.seen_at = began;
        let keep_ms = world.keep_ms().unwrap_or(FOR_EVER_MS);
        for id in missing {
            if world.archive.pruned.insert(id) {
                world.observe(Observation::Pruned {
                    run: world.archive.runs[&id].clone().into(),
                    keep_ms,
                });
            }
        }
    });
    Some(())
}
