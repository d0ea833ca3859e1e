use std::time::{Duration, Instant};

use crate::worker::{PATIENCE, Worker};

#[test]
fn a_script_over_its_budget_is_reported_and_its_worker_exits() {
    for (budget, source) in [
        ("CPU", "for (;;);"),
        ("CPU", "for (;;) new Promise(() => { for (;;); })"),
        ("CPU", "for (;;) try { await (async () => { for (;;); })() } catch {}"),
        ("CPU", "/(a+)+$/.test('a'.repeat(60) + 'b')"),
        ("memory", "const all = []; for (;;) try { all.push('x'.repeat(1e6)) } catch {}"),
        ("memory", "try { new ArrayBuffer(1e9) } catch {} return 'caught'"),
        ("stack", "const f = () => f() + 1; f()"),
    ] {
        let (_process, mut worker) = Worker::launch();
        worker.start(source, 20);
        let end = worker.end().unwrap_or_default();
        assert!(end.contains(&format!("over its {budget} budget")), "{source}: {end}");
        assert_eq!(worker.end(), None, "{source}");
    }
}

#[test]
fn the_parent_can_time_and_kill_work_that_never_ticks() {
    let (process, mut worker) = Worker::launch();
    worker.start("return 'a'.repeat(1e7).indexOf('a'.repeat(1e6) + 'b')", 600_000);
    let began = Instant::now();
    while process.cpu_time() < Duration::from_millis(100) {
        assert!(began.elapsed() < PATIENCE, "the worker's CPU clock stands still");
        std::thread::sleep(Duration::from_millis(10));
    }
    drop(process);
    assert_eq!(worker.end(), None);
}
