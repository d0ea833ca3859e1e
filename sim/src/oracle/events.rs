use super::Checked;
use super::facts::Facts;
use super::standing::{Emitted, Standing, emitted, standings};
use crate::history::Run;

pub const PROMISE: &str = "An acknowledged event starts exactly one run of each flow that takes it, \
                           however often it comes, and none of any other.";

const KEPT_MS: i64 = 30 * 86_400_000;

pub fn check(facts: &Facts) -> Checked {
    let Some((end, remains)) = facts.remains else { return Ok(()) };
    let (events, standings) = (emitted(facts), standings(facts));
    for (key, event) in &events {
        for (flow, standings) in &standings {
            let runs = remains
                .runs
                .iter()
                .filter(|run| run.flow_id == *flow && run.trigger["event"]["event_key"] == *key);
            let count = runs.count();
            require!(count <= 1, end, "the event {key} started {count} runs of {flow}");
            let is_unheard =
                facts.is_clock_in_order() && was_never_listened_for(facts, key, event, standings);
            require!(
                count == 0 || !is_unheard,
                end,
                "{flow} ran for {key}, which came when it took none"
            );
            let standing =
                event.told.and_then(|told| standings.iter().find(|it| it.holds(event.asked, told)));
            let Some(standing) = standing else { continue };
            let takes = event.matches(&standing.trigger()["events"][0]);
            let is_owed = takes && (!facts.shares_bus || is_timely(facts, event));
            require!(count == 1 || !is_owed, end, "the event {key} started no run of {flow}");
            let may_take = takes || event.spent.is_some_and(|at| !standing.holds(event.asked, at));
            require!(count == 0 || may_take, end, "{flow} ran for {key}, which it should not take");
        }
    }
    for Run { run_id, flow_id, version, trigger, .. } in &remains.runs {
        let event =
            trigger["event"]["event_key"].as_str().and_then(|key| events.get_key_value(key));
        let Some(((key, event), manifest)) = event.zip(facts.manifest(flow_id, *version)) else {
            continue;
        };
        let takes = event.matches(&manifest["trigger"]["events"][0]);
        require!(takes, end, "{run_id} has version {version}, which does not take {key}");
    }
    for (at, told) in facts.asks_of("event.emit").flat_map(|ask| &ask.results) {
        for id in told["runs"].as_array().into_iter().flatten() {
            let is_kept = remains.runs.iter().any(|run| *id == run.run_id);
            require!(is_kept, *at, "an event was said to have started {id}, which is gone");
        }
    }
    Ok(())
}

/// Whether the flow did not take it at any time that it was published, however late it then came.
/// Dates are in milliseconds, so one that it shares with a change of the flow proves nothing.
fn was_never_listened_for(
    facts: &Facts,
    key: &str,
    event: &Emitted,
    standings: &[Standing],
) -> bool {
    facts.asks_of("event.emit").filter(|ask| ask.params["key"] == key).all(|ask| {
        let Some(told) = ask.told() else { return false };
        standings.iter().filter(|it| it.holds(ask.at, told)).any(|it| {
            facts.wall(told) < facts.wall(it.events.end.min(facts.history.len() - 1))
                && !event.matches(&it.trigger()["events"][0])
        })
    })
}

/// An event on a bus has a date, which must be neither before the flow's approval nor too old.
fn is_timely(facts: &Facts, event: &Emitted) -> bool {
    let age_ms = |told| facts.wall(told) - facts.wall(event.asked);
    facts.is_clock_in_order() && event.told.is_some_and(|told| age_ms(told) <= KEPT_MS)
}
