//! Encoding a frame and decoding it again.

use std::hint::black_box;

use basal_proto::{Decoder, FromWorker, encode};
use criterion::{Criterion, Throughput};

pub fn bench(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("frame codec");
    for (name, size) in [("64 B", 64), ("1 MiB", 1 << 20)] {
        let args = "x".repeat(size);
        let frame = FromWorker::Call { activation: 1, op: "net.fetch", args: &args };
        let (mut bytes, mut decoder) = (Vec::new(), Decoder::default());
        group.throughput(Throughput::Bytes(size as u64));
        group.bench_function(name, |bencher| {
            bencher.iter(|| {
                bytes.clear();
                encode(black_box(&frame), &mut bytes);
                decoder.push(&bytes);
                black_box(decoder.next_frame::<FromWorker>().unwrap().expect("a whole frame"));
            });
        });
    }
    group.finish();
}
