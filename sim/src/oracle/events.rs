use super::Checked;
use super::facts::Facts;
use super::standing::{emitted, standings};

pub const PROMISE: &str = "An acknowledged event starts exactly one run of each flow that takes it, \
                           however often it comes, and none of any other.";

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
            let standing =
                event.told.and_then(|told| standings.iter().find(|it| it.holds(event.asked, told)));
            let Some(standing) = standing else { continue };
            let takes = event.matches(&standing.trigger()["events"][0]);
            require!(count == 1 || !takes, end, "the event {key} started no run of {flow}");
            require!(count == 0 || takes, end, "{flow} ran for {key}, which it should not take");
        }
    }
    for (at, told) in facts.asks_of("event.emit").flat_map(|ask| &ask.results) {
        for id in told["runs"].as_array().into_iter().flatten() {
            let is_kept = remains.runs.iter().any(|run| *id == run.run_id);
            require!(is_kept, *at, "an event was said to have started {id}, which is gone");
        }
    }
    Ok(())
}
