//! Plans for a daemon that is left alone: events, schedules and waits, among an operator who steers,
//! a store that is pruned, and a restore.

use std::num::NonZeroU64;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select, subsequence};
use proptest::{bool, option};
use serde_json::json;

use crate::flow::{Flow, Statement};
use crate::generate::{
    CRASHES, FLOW_IDS, fault_kinds, flows, injection, rehouse, statement_kinds, step, trigger,
};
use crate::plan::{Action, Injection, Settings, Step, Trigger};
use crate::trigger::{Missed, On, Topic};
use crate::{Fault, Plan, Point};

const HOUR_MS: u64 = 3_600_000;
const DAY_MS: u64 = 24 * HOUR_MS;

/// A day before the clocks change in Zurich, in spring and in autumn.
const FIRST_DAYS: &[u32] = &[71, 288];

/// They would let a run be pruned before the operator has seen its end.
const LEAPS: &[Fault] = &[Fault::Pause, Fault::ClockForward, Fault::ClockBack];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Upkeep {
    None,
    Prune,
    Restore,
}

pub fn plan(settings: Settings) -> impl Strategy<Value = Plan> {
    // The time that a long pause between two steps is a multiple of.
    let periods = select(&[0, 0, 0, 0, HOUR_MS, DAY_MS, DAY_MS][..]);
    let upkeep = select(&[Upkeep::None, Upkeep::None, Upkeep::Prune, Upkeep::Restore][..]);
    let kinds = (statement_kinds(), waits(), fault_kinds());
    let features = (kinds, periods, upkeep, 1..=2usize, bool::ANY, select(FIRST_DAYS));
    features.prop_flat_map(move |(kinds, period, upkeep, count, steers, first_day)| {
        let (ids, (kinds, waits, mut faults)) = (&FLOW_IDS[..count], kinds);
        let prunes = upkeep == Upkeep::Prune;
        faults.retain(|fault| !prunes || !LEAPS.contains(fault));
        let keep_hours = NonZeroU64::new(1 + period / HOUR_MS).filter(|_| prunes);
        let settings = Settings { on_demand: false, first_day, keep_hours, ..settings.clone() };
        let gap_ms = if period == 0 && prunes { 2 * HOUR_MS } else { period };
        let parts = (
            flows(ids, [kinds, waits].concat()),
            vec(on(period), count),
            vec(spaced(action(ids, faults, period, steers), gap_ms), 8..32),
            any::<[Index; 2]>(),
        );
        parts.prop_map(move |(mut flows, on, mut later, places)| {
            for (index, flow) in flows.iter_mut().enumerate() {
                flow.on = Some(on[index / 2].clone());
            }
            later = later.into_iter().flat_map(|step| aim(step, ids[0])).collect();
            if upkeep == Upkeep::Restore {
                go_back(&mut later, places, ids);
            }
            let first = flows.iter().filter(|flow| flow.version == 1).map(Flow::name);
            let steps = first.map(Action::Deploy).map(Step::from).chain(later).collect();
            Plan { settings: settings.clone(), flows, steps, ..Plan::default() }
        })
    })
}

/// Starts a run just before a step that needs one, which would otherwise seldom meet any.
fn aim(step: Step, first_flow: &str) -> Vec<Step> {
    let trigger =
        |flow: &str| Action::Trigger(Trigger { flow: flow.to_owned(), ..Trigger::default() });
    let (flow, lead_ms) = match &step.action {
        // Enough runs that some are queued, and a look at their versions.
        Action::Deploy(name) => {
            let runs = vec![trigger(name.split('@').next().unwrap_or(name)).into(); 4];
            let look = Action::Op { name: "run.list".into(), params: json!({}) };
            return [runs, vec![Step { after_ms: 0, ..step }, look.into()]].concat();
        }
        Action::Revoke(flow) => (flow.as_str(), step.after_ms % 8),
        Action::Cancel(_) => (first_flow, step.after_ms % 8),
        Action::Answer => (first_flow, step.after_ms % 2 * 100),
        _ => return vec![step],
    };
    vec![Step { action: trigger(flow), ..step }, Step { after_ms: lead_ms, ..step }]
}

/// Puts in a backup, a restore after it, and soon after that the enabling of each flow.
fn go_back(steps: &mut Vec<Step>, places: [Index; 2], ids: &[&str]) {
    let mut places = places.map(|place| place.index(steps.len()));
    places.sort_unstable();
    let enable = ids.iter().map(|id| Action::Enable((*id).to_owned()).into());
    let after = steps.len().min(places[1] + 2);
    steps.splice(after..after, enable);
    steps.insert(places[1], Action::Restore.into());
    steps.insert(places[0], Step { after_ms: 5, action: Action::Backup });
}

fn repo() -> impl Strategy<Value = Option<String>> {
    option::of(select(&["acme/*", "*/app"][..]).prop_map(str::to_owned))
}

fn on(period: u64) -> BoxedStrategy<On> {
    let missed = select(&[Missed::Once, Missed::Skip, Missed::Each][..]);
    match period {
        0 => repo().prop_map(On::Push).boxed(),
        HOUR_MS => (45..90u32, missed)
            .prop_map(
                |(it, missed)| {
                    if it % 3 == 0 { On::FromNow(it, missed) } else { On::Every(it, missed) }
                },
            )
            .boxed(),
        _ => (select(&[2, 2, 9][..]), missed).prop_map(|(it, to)| On::Daily(it, 30, to)).boxed(),
    }
}

fn waits() -> impl Strategy<Value = Vec<Statement>> {
    (repo(), select(&[15, 20_000, 600_000][..])).prop_flat_map(|(repo, ms)| {
        let wait = |topic, repo| Statement::Wait(topic, repo, ms);
        let all = [wait(Topic::Push, None), wait(Topic::Done, None), wait(Topic::Done, repo)];
        let polls = [false, true].map(|keeps| Statement::Poll { keeps });
        let asks = [Statement::Ask(ms), Statement::Ask(ms)];
        subsequence([&all[..], &all[..], &polls, &polls, &asks].concat(), 0..9)
    })
}

fn spaced(action: impl Strategy<Value = Action>, gap_ms: u64) -> impl Strategy<Value = Step> {
    (step(action), option::weighted(0.25, 0..=2 * gap_ms))
        .prop_map(|(step, gap_ms)| Step { after_ms: step.after_ms + gap_ms.unwrap_or(0), ..step })
}

fn action(
    ids: &'static [&str],
    faults: Vec<Fault>,
    period: u64,
    steers: bool,
) -> impl Strategy<Value = Action> + use<> {
    let id = || select(ids).prop_map(str::to_owned);
    let steer = prop_oneof![
        3 => (0..3usize).prop_map(Action::Cancel),
        2 => id().prop_map(Action::Disable),
        3 => id().prop_map(Action::Enable),
        2 => id().prop_map(Action::Revoke),
        3 => id().prop_map(|id| Action::Deploy(format!("{id}@2"))),
        1 => Just(Action::Drain { within_ms: 20 }),
        2 => rehouse(),
    ];
    let at = select(&[Point::Now, Point::Alarm, Point::Write, Point::Sync][..]);
    let downtime = (select(CRASHES), at, 0..=5 * period).prop_map(|(fault, at, ms)| {
        Action::Inject(Injection { at: Some(at), ms, ..Injection::new(fault, 0) })
    });
    let (has_faults, is_timed) = (u32::from(!faults.is_empty()), u32::from(period > 0));
    prop_oneof![
        10 - 7 * is_timed => (0..12u32).prop_map(Action::Emit),
        6 * has_faults => injection(faults).prop_map(Action::Inject),
        is_timed => downtime,
        6 * u32::from(steers) => steer,
        2 => Just(Action::Answer),
        1 => Just(Action::Reconcile),
        1 => trigger(ids),
    ]
}
