//! Building a realm, running the least script in it, and freeing it.

use std::cell::Cell;
use std::rc::Rc;

use basal_core::calls::TABLE;
use basal_proto::{Function, Start, ToWorker, encode};
use basal_worker::{Engine, Output};
use criterion::Criterion;

struct Answers(Rc<Cell<u64>>);

impl Output for Answers {
    fn write(&mut self, bytes: &[u8]) {
        assert!(bytes.ends_with(b"42"), "the script did not return");
        self.0.set(self.0.get() + 1);
    }

    fn exit(&mut self) {
        panic!("the worker gave up");
    }
}

pub fn bench(criterion: &mut Criterion) {
    let answers = Rc::new(Cell::new(0));
    let mut engine = Engine::new(Answers(answers.clone()));
    let functions = TABLE.iter().map(|call| Function {
        path: call.name.into(),
        params: call.params.iter().map(|param| (*param).into()).collect(),
    });
    let mut bytes = Vec::new();
    encode(&ToWorker::Api { functions: functions.collect() }, &mut bytes);
    encode(&ToWorker::Load { code: 1, name: "flow.js", source: "return 42;" }, &mut bytes);
    engine.feed(&bytes);

    criterion.bench_function("fresh realm", |bencher| {
        bencher.iter(|| {
            let activation = answers.get();
            let start = Start {
                activation,
                code: 1,
                program: None,
                trigger: "{}",
                params: "{}",
                owner: "{}",
                seed: [0; 16],
                at: 0,
                cpu_ms: 10_000,
                memory_bytes: 64 << 20,
                unchecked_calls: 0,
            };
            bytes.clear();
            encode(&ToWorker::Start(start), &mut bytes);
            while engine.can_prepare() {
                engine.prepare();
            }
            engine.feed(&bytes);
            assert_eq!(answers.get(), activation + 1);
        });
    });
}
