use std::ops::RangeInclusive;

use serde_json::Value;

use super::Checked;
use super::facts::Facts;
use super::standing::{Standing, standings};
use crate::history::{Observation, Run};

pub const PROMISE: &str = "A due time starts exactly one run, never early, unless it was missed or \
                           its flow was disabled. Those that were missed follow their policy.";

const MINUTE_MS: i64 = 60_000;
const HOUR_MS: i64 = 60 * MINUTE_MS;
const DAY_MS: i64 = 24 * HOUR_MS;

/// Summer time in Zurich, from 01:00 UTC on 28 March to the same on 31 October 2027. It is written
/// out so that the oracle shares no zone data with basal.
const SUMMER: std::ops::Range<i64> = 1_806_195_600_000..1_824_944_400_000;

/// An interval counts from a moment between the request for approval and its answer.
type Due = RangeInclusive<i64>;

pub fn check(facts: &Facts) -> Checked {
    let Some((end, remains)) = facts.remains else { return Ok(()) };
    let until = facts.wall(end);
    for (flow, standings) in standings(facts) {
        let runs = remains.runs.iter().filter(|run| run.flow_id == flow);
        let runs: Vec<(i64, &Run)> =
            runs.filter_map(|run| Some((time(&run.trigger["due"])?, run))).collect();
        let period_ms =
            standings.iter().filter_map(|it| interval_ms(&it.manifest?["trigger"])).min();
        for &(due, run) in &runs {
            on_time(end, due, run, &runs, period_ms)?;
        }
        if !facts.is_clock_in_order() {
            continue;
        }
        let all: Vec<Due> = standings.iter().flat_map(|it| due_times(facts, it, until)).collect();
        for (due, run) in &runs {
            let name = &run.trigger["due"];
            require!(all.iter().any(|it| it.contains(due)), end, "{name} is no due time of {flow}");
            let is_off = standings.iter().filter(|it| it.trigger().is_null()).any(|it| {
                (facts.wall(it.events.start) + 1..facts.wall(it.events.end - 1)).contains(due)
            });
            require!(!is_off, end, "{flow} ran for {name}, when it took no triggers");
        }
        standings.iter().try_for_each(|it| none_is_lost(facts, flow, it, &runs))?;
    }
    Ok(())
}

pub(super) fn time(text: &Value) -> Option<i64> {
    Some(text.as_str()?.parse::<jiff::Timestamp>().ok()?.as_millisecond())
}

fn interval_ms(trigger: &Value) -> Option<i64> {
    let text = trigger["schedule"]["interval"].as_str()?;
    let unit_ms = if text.ends_with('s') { 1_000 } else { MINUTE_MS };
    Some(text.trim_end_matches(['s', 'm']).parse::<i64>().ok()? * unit_ms)
}

/// The due times that a run catches up on.
fn window(run: &Run) -> Option<Due> {
    let window = &run.trigger["catch_up"]["missed_window"];
    Some(time(&window["first"])?..=time(&window["last"])?)
}

fn on_time(
    at: usize,
    due: i64,
    run: &Run,
    runs: &[(i64, &Run)],
    period_ms: Option<i64>,
) -> Checked {
    let (id, late_ms, catch_up) = (&run.run_id, run.admitted_at - due, &run.trigger["catch_up"]);
    require!(late_ms >= 0, at, "{id} was admitted before its due time");
    require!(
        (late_ms > MINUTE_MS || period_ms.is_some_and(|ms| late_ms >= ms)) == catch_up.is_object(),
        at,
        "{id} was {late_ms} ms late, and its `catch_up` is {catch_up}"
    );
    let Some(missed) = catch_up["missed_count"].as_u64() else { return Ok(()) };
    let wanted = match catch_up["policy"].as_str() {
        Some("once") => 1,
        Some("each") => missed.min(3),
        _ => 0,
    };
    let batch = runs.iter().filter(|(_, it)| it.trigger["catch_up"] == *catch_up);
    let batch: Vec<i64> = batch.map(|(due, _)| *due).collect();
    require!(
        batch.len() as u64 == wanted && batch.last() == window(run).as_ref().map(Due::end),
        at,
        "{catch_up} started the runs for {batch:?}"
    );
    Ok(())
}

/// Those of the standing's schedule, from its approval up to a wall time.
fn due_times(facts: &Facts, standing: &Standing, until: i64) -> Vec<Due> {
    let Some((manifest, approval)) = standing.manifest.zip(standing.approval) else {
        return Vec::new();
    };
    let schedule = &manifest["trigger"]["schedule"];
    let (asked, told) =
        (facts.wall(approval.at), facts.wall(approval.told().unwrap_or(approval.at)));
    let cron = schedule["cron"].as_str().unwrap_or_default().split(' ');
    let cron: Vec<i64> = cron.filter_map(|it| it.parse().ok()).collect();
    let nth: Box<dyn Fn(i64) -> Due> = match (interval_ms(&manifest["trigger"]), &cron[..]) {
        (Some(ms), _) => Box::new(move |turn| {
            let since = (turn + i64::from(schedule["immediate"] != true)) * ms;
            asked + since..=told + since
        }),
        (_, &[minute, hour]) => Box::new(move |turn| {
            let local = (asked / DAY_MS + turn) * DAY_MS + hour * HOUR_MS + minute * MINUTE_MS;
            let (summer, winter) = (local - 2 * HOUR_MS, local - HOUR_MS);
            // A repeated time is due the first time, and a skipped one at the end of the gap.
            let due = match (SUMMER.contains(&summer), SUMMER.contains(&winter)) {
                (true, _) => summer,
                (false, true) => SUMMER.start,
                (false, false) => winter,
            };
            due..=due
        }),
        _ => return Vec::new(),
    };
    (0..).map(nth).take_while(|due| *due.start() <= until).collect()
}

fn none_is_lost(facts: &Facts, flow: &str, standing: &Standing, runs: &[(i64, &Run)]) -> Checked {
    let schedule = &standing.trigger()["schedule"];
    if schedule.is_null() {
        return Ok(());
    }
    let (from, until) = (facts.wall(standing.events.start), facts.wall(standing.events.end - 1));
    for due in due_times(facts, standing, until).into_iter().filter(|due| *due.start() > from) {
        // A parent that answers has looked at its clock, unless it is draining.
        let later = facts.asks.values().filter(|ask| facts.wall(ask.at) > *due.end());
        let mut answers =
            later.filter_map(|ask| ask.told().filter(|it| standing.holds(ask.at, *it)));
        let Some(told) = answers.find(|told| !may_be_draining(facts, *told)) else { continue };
        let has_run = runs.iter().any(|(fired, run)| {
            let window = window(run).unwrap_or(*fired..=*fired);
            window.start() <= due.end() && due.start() <= window.end()
        });
        require!(
            has_run || schedule["missed"] == "skip" && may_be_missed(facts, &due, told),
            told,
            "{flow} has no run for the due time at {} ms",
            due.start()
        );
    }
    Ok(())
}

fn may_be_draining(facts: &Facts, at: usize) -> bool {
    let mut before = facts.history[..at].iter().rev().map(|event| &event.what);
    let last = before.find(|it| matches!(it, Observation::Draining | Observation::Started));
    last == Some(&Observation::Draining)
}

/// Whether anything could have kept the parent from a due time, or undone a firing that was not
/// yet synced, up to the event `before`.
fn may_be_missed(facts: &Facts, due: &Due, before: usize) -> bool {
    facts.events().take(before).any(|(at, what)| {
        let Observation::Fault { ms, .. } = what else { return false };
        facts.wall(at) + ms.cast_signed() + MINUTE_MS >= *due.start()
    })
}
