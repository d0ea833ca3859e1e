//! A kill at any write of a checkpoint, and then the loss of the log.

use basal_sim::campaign::Campaign;
use basal_sim::flow::{Flow, Method, Statement};
use basal_sim::history::{DiskOp, File, Observation};
use basal_sim::plan::{Action, Injection, Settings, Trigger};
use basal_sim::{Fault, Plan, Point, execute};

/// Its journal outgrows the pages that a new store has, so a checkpoint's last pages matter.
fn plan(seed: u64, skip: u32) -> Plan {
    let script = vec![Statement::Loop(40, vec![Statement::Fetch(Method::Post)])];
    let actions = [
        Action::Deploy("a@1".into()),
        Action::Inject(Injection {
            at: Some(Point::Write),
            ..Injection::new(Fault::LogLost, skip)
        }),
        Action::Trigger(Trigger { flow: "a".into(), follow: true, ..Trigger::default() }),
    ];
    Plan {
        settings: Settings { seed, checkpoint_pages: Some(6), ..Settings::default() },
        flows: vec![Flow::new("a", script)],
        steps: actions.map(Into::into).into(),
        ..Plan::default()
    }
}

#[test]
fn a_database_that_has_only_a_part_of_a_checkpoint_is_not_taken_for_whole() {
    let history = execute(&plan(0, u32::MAX)).history;
    let is_trigger =
        |it: &Observation| matches!(it, Observation::Asked { op, .. } if op == "flow.trigger");
    let writes = history.iter().map(|it| &it.what).skip_while(|it| !is_trigger(it)).filter_map(
        |it| match it {
            Observation::Disk { op, file } if *op != DiskOp::Sync => Some(*file),
            _ => None,
        },
    );
    let skips: Vec<u32> =
        (0..).zip(writes).filter(|it| it.1 == File::Database).map(|it| it.0).collect();
    let skips = &skips[skips.len() - 30..];

    // The seed decides whether the log is deleted or cut short.
    let cut = |number: u64| plan(number, skips[number as usize / 4]);
    let summary = Campaign::of(0..4 * skips.len() as u64).run(cut, |_| {});

    assert!(summary.failures.is_empty(), "{:?}", summary.failures);
    assert!(summary.marks["lost_log_refused"] > 2 * skips.len() as u64, "{summary}");
}
