use std::collections::BTreeMap;

use super::Checked;
use super::facts::Facts;
use super::schedules::time;
use crate::history::{Event, Observation};

pub const PROMISE: &str = "After a restore, the copy's unfinished runs fail and send nothing, due \
                           times since the copy do not fire, and no run id or key comes again.";

fn span(history: &[Event]) -> Option<(usize, usize)> {
    let find = |what| history.iter().position(|event| event.what == what);
    Some((find(Observation::BackedUp)?, find(Observation::Restored)?))
}

/// A restore forks a history. One branch ends there, and in the other the parent was killed at the
/// backup. Each must keep every other invariant, and events keep their indices in both.
pub fn branches(history: &[Event]) -> Vec<Vec<Event>> {
    let Some((copied, restored)) = span(history) else { return Vec::new() };
    let mut kept = history.to_vec();
    for event in &mut kept[copied..restored] {
        if !matches!(event.what, Observation::Clock { .. } | Observation::Fault { .. }) {
            event.what = Observation::Stopped(crate::history::Stop::Killed);
        }
    }
    vec![history[..restored].to_vec(), kept]
}

pub fn check(facts: &Facts) -> Checked {
    let Some((copied, restored)) = span(facts.history) else { return Ok(()) };
    let Some(told) = facts.asks_of("store.restored").find_map(|ask| ask.told()) else {
        return Ok(());
    };
    let mut keys = BTreeMap::new();
    for (at, what) in facts.events() {
        let Observation::Sent { request, .. } = what else { continue };
        require!(!(restored..told).contains(&at), at, "the restore sent {}", request.target);
        let Some(key) = &request.key else { continue };
        let is_old = *keys.entry(key).or_insert(at) < restored;
        require!(at < restored || !is_old, at, "the key {key} is from before the restore");
    }
    let mut admissions = BTreeMap::new();
    for (at, run) in &facts.views {
        let first = *admissions.entry(&run.run_id).or_insert(run.admitted_at);
        require!(first == run.admitted_at, *at, "two runs have the id {}", run.run_id);
    }
    if !facts.is_clock_in_order() {
        return Ok(());
    }
    let (copied_at, restored_at) = (facts.wall(copied), facts.wall(restored));
    for (at, run) in facts.final_runs() {
        let id = &run.run_id;
        let had_ended = run.ended_at.is_some_and(|ended| ended <= copied_at);
        require!(
            run.admitted_at >= restored_at || had_ended || run.failed_with("restored"),
            at,
            "{id} was unfinished in the copy, and did not fail as `restored`"
        );
        let is_since =
            time(&run.trigger["due"]).is_some_and(|it| copied_at < it && it < restored_at);
        require!(!is_since, at, "{id} is for a due time between the copy and the restore");
    }
    Ok(())
}
