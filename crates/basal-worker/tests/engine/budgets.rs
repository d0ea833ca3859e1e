use basal_proto::{Start, ToWorker};

use crate::parent::{Parent, run, start};

fn run_on_a_small_budget(parent: &mut Parent, cpu_ms: u64) -> Vec<String> {
    parent.send(ToWorker::Start(Start { cpu_ms, memory_bytes: 8 << 20, ..start(1) }))
}

#[test]
fn a_runaway_is_reported_once_and_the_engine_then_stays_silent() {
    for (budget, source) in [
        ("CPU", "for (;;);"),
        ("CPU", "for (;;) try { for (;;); } catch {} finally { continue }"),
        ("CPU", "for (;;) new Promise(() => { for (;;); })"),
        ("CPU", "for (;;) (async () => { for (;;); })()"),
        ("CPU", "for (;;) await 0"),
        ("CPU", "const again = () => queueMicrotask(again); again()"),
        ("CPU", "/(a+)+$/.test('a'.repeat(60) + 'b')"),
        ("CPU", "return { toJSON() { for (;;); } }"),
        ("CPU", "throw { get message() { for (;;); } }"),
        ("CPU", "for (;;) console.log({ get a() { for (;;); } })"),
        ("memory", "const all = []; for (;;) try { all.push('x'.repeat(1e5)) } catch {}"),
        ("memory", "for (let list = null; ; ) list = { list, a: [1, 2, 3, 4, 5, 6, 7, 8] }"),
        ("memory", "try { new ArrayBuffer(1e9) } catch {} kv.get('after'); return 1"),
        ("stack", "const f = () => f() + 1; f()"),
        ("stack", "const f = () => step('s', f); f()"),
    ] {
        let mut parent = Parent::load(source);
        let mut lines = run_on_a_small_budget(&mut parent, if budget == "CPU" { 5 } else { 1000 });
        lines.retain(|line| !line.starts_with("Step"));
        let report = format!("exhausted: the script went over its {budget} budget");
        assert!(lines[0].starts_with(&report), "{source}: {lines:?}");
        assert_eq!(lines[1..], ["exit"], "{source}");
        assert!(parent.start().is_empty());
    }
}

#[test]
fn the_cpu_budget_runs_out_at_the_same_point_every_time() {
    let source = "for (let i = 0; ; i++) if (i % 100 === 0) console.log(i)";
    let mut prepared = Parent::load(source);
    prepared.engine.prepare();
    let lines = run_on_a_small_budget(&mut prepared, 5);
    assert!(lines.len() > 100);
    assert_eq!(lines, run_on_a_small_budget(&mut Parent::load(source), 5));
}

#[test]
fn garbage_does_not_count_against_the_memory_budget() {
    let source =
        "for (let i = 0; i < 2000; i++) { const a = ['x'.repeat(1e5)]; a.push(a) } return 1";
    assert_eq!(run_on_a_small_budget(&mut Parent::load(source), 1000), ["1"]);
}

#[test]
fn a_script_may_recurse_a_thousand_deep() {
    assert_eq!(run("const f = n => n && f(n - 1) + 1; return f(1000)"), ["1000"]);
}
