//! The core alone: a step of a run, and flows that come due.

use std::collections::BTreeMap;
use std::hint::black_box;

use basal_core::calls::Grants;
use basal_core::journal::Call;
use basal_core::manifest::Manifest;
use basal_core::reply::Reply;
use basal_core::schedule::Calendar;
use basal_core::{
    ActivationId, Admission, Awake, Change, Code, Core, Effect, Json, Now, Order, Read, Report,
    Snapshot, Source, Submission, code_hash,
};
use criterion::{BatchSize, Criterion, Throughput};
use serde_json::{Value, json};

use crate::rig::ORIGIN;

pub const START: Now = Now { wall: 1_800_000_000_000, uptime: 1_000 };
const STEPS: u64 = 1_000;

/// A core with so many approved flows.
fn core_with(flows: u64, trigger: &Value) -> Core {
    let awake = Awake { all: true, ..Awake::default() };
    let mut core = Core::recover(START, Snapshot::default(), [1; 32], awake, BTreeMap::new());
    for number in 0..flows {
        let id = format!("f{number}");
        let fields = json!({
            "id": id, "version": 1, "purpose": "A benchmark.", "trigger": trigger,
            "net": {"fetch": [{"origin": ORIGIN, "methods": ["POST"]}]}, "concurrency": 64,
            "limits": {"runs_per_minute": 1_000},
        });
        let text = fields.to_string();
        let manifest = Manifest::parse(&text).unwrap();
        let binding = manifest.bind(None, |path| Ok(path.to_owned())).unwrap();
        let hash = code_hash("", &text);
        let submission = Submission {
            code: Code::new(String::new(), text, Default::default()),
            grants: Grants { manifest, binding },
            author: None,
            earlier: Vec::new(),
            ask_again: false,
            dry_run: None,
        };
        core.install(START, submission).unwrap();
        core.approve(START, &id, &hash, None).unwrap();
    }
    core
}

/// Answers the core's reads as a store with no receipts would, and gives the activations it began.
fn activate(core: &mut Core, now: Now) -> Vec<ActivationId> {
    while let Some(read) = core.out.reads.pop_front() {
        match read {
            Read::Receipt(admission) => drop(core.admit(now, admission).unwrap()),
            Read::Journal(run) => {
                let entries = core.out.changes.iter().filter_map(|change| match change {
                    Change::Journaled { run: of, entry } if *of == run => Some(entry.clone()),
                    _ => None,
                });
                core.journal_read(now, run, &entries.collect::<Vec<_>>()).unwrap();
            }
            other => panic!("no benchmark needs {other:?}"),
        }
    }
    let began = core.out.orders.drain(..).filter_map(|order| match order {
        Order::Activate(activation) => Some(activation.id),
        _ => None,
    });
    began.collect()
}

/// A core whose runs are on their first turn.
pub fn running(runs: usize) -> (Core, Vec<ActivationId>) {
    let mut core = core_with(1, &json!({"manual": {}}));
    for _ in 0..runs {
        let (trigger, source) = (Json::null(), Source::Hand);
        core.admit(START, Admission { flow: 1, trigger, key: None, known: None, source }).unwrap();
    }
    let activations = activate(&mut core, START);
    assert_eq!(activations.len(), runs);
    (core, activations)
}

pub fn write() -> Call {
    let args = json!({"url": format!("{ORIGIN}/"), "options": {"method": "POST"}});
    Call { op: "net.fetch".into(), args: Json::of(&args) }
}

/// The script makes `call`, and the host answers.
pub fn step(core: &mut Core, activation: ActivationId, call: Call) {
    core.report(START, activation, Report::Call(call));
    core.report(START, activation, Report::Idle);
    let Some(Effect::Dispatch(id, _)) = core.out.effects.pop() else { panic!("no dispatch") };
    core.replied(START, id, Reply::Done(Ok(Json::null())));
    assert!(matches!(core.out.orders.pop(), Some(Order::Deliver(..))));
}

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("core step");
    let call = write();
    group.throughput(Throughput::Elements(STEPS)).bench_function("1,000 writes", |bencher| {
        let steps = |(core, activations): &mut (Core, Vec<ActivationId>)| {
            (0..STEPS).for_each(|_| step(core, activations[0], call.clone()));
        };
        bencher.iter_batched_ref(|| running(1), steps, BatchSize::PerIteration);
    });
    group.finish();

    let mut group = criterion.benchmark_group("scheduling");
    let weekdays = Calendar::new("0 9 * * 1-5", Calendar::zone("Europe/Zurich").unwrap()).unwrap();
    group.bench_function("next due time", |bencher| {
        bencher.iter(|| weekdays.after(black_box(START.wall)).unwrap());
    });
    let each_minute = json!({"schedule": {"cron": "* * * * *"}});
    let due = Now { wall: START.wall + 60_000, uptime: START.uptime + 60_000 };
    for flows in [100, 1_000] {
        group.throughput(Throughput::Elements(flows));
        group.bench_function(format!("{flows} flows due at once"), |bencher| {
            let fire = |core: &mut Core| {
                core.tick(due);
                assert_eq!(activate(core, due).len() as u64, flows);
            };
            bencher.iter_batched_ref(
                || core_with(flows, &each_minute),
                fire,
                BatchSize::PerIteration,
            );
        });
    }
    group.finish();
}
