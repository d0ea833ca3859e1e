//! A durable step beside the sync under it, and a replayed step.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Instant;

use criterion::{Criterion, Throughput};
use serde_json::json;
use tokio::task::LocalSet;

use crate::rig::{ORIGIN, Rig};

const REPLAYED: u64 = 100_000;

pub fn bench(criterion: &mut Criterion) {
    // Not the system's temporary folder, which is often in memory.
    let folder = || tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let tasks = LocalSet::new();

    criterion.bench_function("one sync", |bencher| {
        let folder = folder();
        let file = File::create(folder.path().join("page")).unwrap();
        bencher.iter(|| file.write_all_at(&[1; 4096], 0).and_then(|()| file.sync_all()).unwrap());
    });

    let stepping = folder();
    let rig = tasks.block_on(&runtime, async { Rig::start(stepping.path()) });
    let script = format!(
        "let sum = 0;
         while (sum < trigger) sum += await net.fetch('{ORIGIN}/', {{ method: 'POST' }});
         return sum;"
    );
    tasks.block_on(&runtime, rig.approve(&script));
    criterion.bench_function("durable step", |bencher| {
        bencher.iter_custom(|steps| {
            let began = Instant::now();
            let trigger = json!({"flow_id": "bench", "trigger": steps, "wait": true});
            assert_eq!(tasks.block_on(&runtime, rig.op("flow.trigger", trigger))["result"], steps);
            began.elapsed()
        });
    });
    tasks.block_on(&runtime, rig.stop());

    // From opening the store until the script makes a call that it had not made before.
    let mut group = criterion.benchmark_group("replay");
    group.throughput(Throughput::Elements(REPLAYED)).sample_size(10);
    let (folder, mut recorded) = (folder(), false);
    group.bench_function("100,000 steps", |bencher| {
        let mut resume = async || {
            let mut rig = Rig::start(folder.path());
            if !std::mem::replace(&mut recorded, true) {
                let script = format!(
                    "for (let i = 0; i < {REPLAYED}; i++) await kv.get(`key ${{i}}`);
                     for (;;) await sleep(1).then(() => net.fetch('{ORIGIN}/', {{ method: 'POST' }}));"
                );
                rig.approve(&script).await;
                rig.op("flow.trigger", json!({"flow_id": "bench"})).await;
            }
            rig.sent.recv().await;
            rig.stop().await;
        };
        tasks.block_on(&runtime, resume());
        bencher.iter(|| tasks.block_on(&runtime, resume()));
    });
    group.finish();
}
