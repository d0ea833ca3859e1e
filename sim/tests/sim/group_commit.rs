//! On a slow disk, runs share their syncs.

use basal_sim::flow::{Flow, Method, Statement};
use basal_sim::history::{DiskOp, Event, Observation};
use basal_sim::plan::{Action, Settings, Step, Trigger};
use basal_sim::{Plan, execute};

const STEPS: u32 = 10;
const SYNC_MS: u64 = 5;

/// The syncs and virtual milliseconds from the first trigger until the last write has arrived.
fn cost(runs: u32, settings: &Settings) -> (u64, u64) {
    let script = vec![Statement::Loop(STEPS, vec![Statement::Fetch(Method::Post)])];
    // Two flows, since one may start only 60 runs in a minute.
    let flows =
        ["a", "b"].map(|id| Flow { concurrency: Some(runs), ..Flow::new(id, script.clone()) });
    let deploys = flows.iter().map(|flow| Action::Deploy(flow.name()));
    let triggers = flows
        .iter()
        .cycle()
        .take(runs as usize)
        .map(|flow| Action::Trigger(Trigger { flow: flow.id.clone(), ..Trigger::default() }));
    let steps = deploys.chain(triggers).map(Step::from).collect();
    let plan = Plan { settings: settings.clone(), flows: flows.into(), steps, ..Plan::default() };

    let history = execute(&plan).history;

    let is_trigger =
        |it: &Event| matches!(&it.what, Observation::Asked { op, .. } if op == "flow.trigger");
    let is_write = |it: &Event| matches!(it.what, Observation::Received { .. });
    let is_sync = |it: &&Event| matches!(it.what, Observation::Disk { op: DiskOp::Sync, .. });
    assert_eq!(history.iter().filter(|it| is_write(it)).count() as u32, runs * STEPS);
    let first = history.iter().position(is_trigger).unwrap();
    let last = history.iter().rposition(is_write).unwrap();
    let syncs = history[first..last].iter().filter(is_sync).count() as u64;
    (syncs, history[last].at_ms - history[first].at_ms)
}

#[test]
fn among_sixty_four_runs_a_step_costs_under_a_tenth_of_the_syncs_and_the_time() {
    // A step that just misses a sync waits for the next, so the runs form a few groups.
    for host_ms in [0, 3] {
        let settings = Settings { sync_ms: SYNC_MS, host_ms, ..Settings::default() };

        let (alone, together) = (cost(1, &settings), cost(64, &settings));

        println!("hosts take {host_ms} ms: (syncs, ms) {alone:?} for 1 run, {together:?} for 64");
        assert!(alone.0 >= STEPS.into() && alone.1 >= u64::from(STEPS) * SYNC_MS);
        assert!(10 * together.0 < 64 * alone.0 && 10 * together.1 < 64 * alone.1);
    }
}

#[test]
fn a_sequential_step_costs_one_sync() {
    assert_eq!(cost(1, &Settings::default()).0, u64::from(STEPS) + 1, "one is for the trigger");
}
