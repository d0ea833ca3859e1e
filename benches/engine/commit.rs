//! The store alone: one commit that holds a step of each run, on a real disk.

use basal_store::{Durability, FileDisk, Store};
use criterion::{BatchSize, Criterion, Throughput};

use crate::decisions::{START, running, step, write};

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("commit");
    for (name, runs, durability) in [
        ("1 run, written", 1, Durability::Written),
        ("1 run, synced", 1, Durability::Synced),
        ("64 runs, synced", 64, Durability::Synced),
    ] {
        let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let mut store = Store::open(&mut FileDisk(folder.path().join("store.db"))).unwrap();
        let (mut core, activations) = running(runs);
        store.stage(START.uptime, &mut core.out.changes);
        store.commit(Durability::Synced).unwrap();
        activations.into_iter().for_each(|activation| step(&mut core, activation, write()));

        group.throughput(Throughput::Elements(runs as u64)).bench_function(name, |bencher| {
            let commit = |mut changes| {
                store.stage(START.uptime, &mut changes);
                store.commit(durability).unwrap()
            };
            bencher.iter_batched(|| core.out.changes.clone(), commit, BatchSize::PerIteration);
        });
    }
    group.finish();
}
