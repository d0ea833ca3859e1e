//! Work that a script does not await, and calls that lose a race.

use crate::parent::*;

const WAIT: &str = "call waitForEvent {}";

/// Runs a script whose call 0 is `slow()` and whose call 1 is a sleep, and lets the sleep end.
fn after_the_sleep(slow: &str, script: &str) -> (Parent, Vec<String>) {
    let mut parent = Parent::load(&format!("const slow = () => {slow}; {script}"));
    assert_eq!(parent.start().len(), 3, "{script}");
    let lines = parent.deliver(1, Ok("null"));
    (parent, lines)
}

/// In each, `slow()` loses to a sleep.
const RACES: [&str; 13] = [
    "await Promise.race([slow(), sleep(1)])",
    "await Promise.any([slow(), sleep(1)])",
    "await Promise.race([slow().then((it) => it.body), sleep(1)])",
    "await Promise.race([slow().catch(() => 0).finally(() => {}), sleep(1)])",
    "await Promise.race([(async () => { const it = await slow(); return it; })(), sleep(1)])",
    "await Promise.race([(async () => slow())(), sleep(1)])",
    "await Promise.race([Promise.all([slow()]), sleep(1)])",
    "await Promise.race([Promise.allSettled([slow()]), sleep(1)])",
    "await Promise.race([Promise.race([slow()]), sleep(1)])",
    "const p = slow(); p.catch(() => {}); await Promise.race([p, sleep(1)])",
    "const p = slow(); p.finally(() => {}); await Promise.race([p, sleep(1)])",
    "await new Promise((yes, no) => { slow().then(yes, no); setTimeout(yes, 1); })",
    "await Promise.race([slow(), sleep(1).then(() => { throw 1; })]).catch(() => {})",
];

#[test]
fn a_wait_that_loses_a_race_is_suspended_however_it_is_wrapped() {
    for race in RACES {
        let (_, lines) = after_the_sleep("waitForEvent()", &format!("{race}; await kv.get();"));
        assert_eq!(lines, ["call kv.get {}", "suspend 0", "idle"], "{race}");
    }
}

#[test]
fn a_run_does_not_wait_for_a_call_that_lost_a_race() {
    for race in RACES {
        let (_, mut lines) = after_the_sleep("kv.get()", &format!("{race}; return 1;"));
        lines.retain(|line| !line.starts_with("Warn a call lost a race"));
        assert_eq!(lines, ["1"], "{race}");
    }
}

#[test]
fn a_wait_that_something_else_needs_is_not_suspended() {
    for race in [
        "const p = slow(); p.then((it) => {}); await Promise.race([p, sleep(1)])",
        "const p = slow(); (async () => { await p; })(); await Promise.race([p, sleep(1)])",
        "const p = slow(); await Promise.race([p, sleep(1)]); p.then(() => {})",
        "const p = slow(); await sleep(1)",
        "await Promise.all([slow(), sleep(1).then(() => { throw 1; })]).catch(() => {})",
    ] {
        let (_, lines) = after_the_sleep("waitForEvent()", &format!("{race}; await kv.get();"));
        assert_eq!(lines, ["call kv.get {}", "idle"], "{race}");
    }
}

#[test]
fn a_kept_wait_is_resumed_each_time_that_it_is_raced_or_awaited_again() {
    for slow in ["waitForEvent()", "(async () => (await waitForEvent()))()"] {
        let script = "const p = slow();
            for (let i = 0; i < 2; i++) { await Promise.race([p, sleep(1)]); await kv.get(); }
            return p.constructor === Promise && await p;";
        let (mut parent, lines) = after_the_sleep(slow, script);
        assert_eq!(lines, ["call kv.get {}", "suspend 0", "idle"]);
        assert_eq!(parent.deliver(2, Ok("null"))[1..], ["resume 0", "idle"]);
        assert_eq!(parent.deliver(3, Ok("null"))[1..], ["suspend 0", "idle"]);
        assert_eq!(parent.deliver(4, Ok("null")), ["resume 0", "idle"]);
        assert_eq!(parent.deliver(0, Ok("7")), ["7"]);
    }
}

#[test]
fn a_wait_is_not_suspended_if_nothing_else_could_wake_the_script() {
    let script = "let done; const later = new Promise((it) => (done = it));
        await Promise.race([slow().then((it) => done(it)), sleep(1)]); return later;";
    let (mut parent, lines) = after_the_sleep("waitForEvent()", script);
    assert_eq!(lines, ["idle"]);
    assert_eq!(parent.deliver(0, Ok("7")), ["7"]);
}

#[test]
fn a_wait_inside_a_step_can_lose_too() {
    let mut parent =
        Parent::load("await Promise.race([step('s', waitForEvent), sleep(1)]); await kv.get();");
    assert_eq!(parent.start()[1], WAIT);
    assert_eq!(parent.deliver(1, Ok("null")), ["call kv.get {}", "suspend 0", "idle"]);
}

#[test]
fn work_that_was_not_awaited_is_finished_before_the_run_ends() {
    let mut parent = Parent::load(
        "const seen = []; [1].forEach(async () => { seen.push(await kv.get()); await kv.set(); });
         return seen;",
    );
    assert_eq!(parent.start(), ["call kv.get {}", "idle"]);
    assert_eq!(parent.deliver(0, Ok("1")), ["call kv.set {}", "idle"]);
    assert_eq!(parent.deliver(1, Ok("true")), ["[]"]);
}

#[test]
fn a_call_that_was_not_awaited_fails_the_run_unless_it_has_a_handler() {
    let refused = || Err(basal_proto::Rejection { code: "net_failed", message: "no", data: None });
    for (script, end) in [
        ("kv.get(); return 1;", "net_failed: no (at flow.js:1:4)"),
        ("kv.get().catch(() => {}); return 1;", "1"),
    ] {
        let mut parent = Parent::load(script);
        assert_eq!(parent.start(), ["call kv.get {}", "idle"]);
        assert_eq!(parent.deliver(0, refused()), [end]);
    }
}

#[test]
fn timers_and_waits_are_left_behind_with_a_warning_if_code_was_to_follow() {
    assert_eq!(run("sleep(); waitForEvent(); return 1;")[2..], ["1"]);
    let lines = run("[1].forEach(async () => { await sleep(); }); return 1;");
    assert!(lines[1].ends_with("that function never ran (at flow.js:1:33)"), "{lines:?}");
    assert_eq!(lines[2], "1");
}

#[test]
fn code_that_is_dropped_gets_a_warning_and_a_timeout_that_lost_gets_none() {
    for (left, words) in [
        ("setTimeout(() => {})", Some("a timer was set")),
        ("new Promise((wake) => setTimeout(wake)).then(() => {})", Some("did not await")),
        ("await Promise.race([waitForEvent().then(() => {}), 1])", Some("lost a race")),
        ("await Promise.race([(async () => { await kv.get(); })(), 1])", Some("lost a race")),
        ("await Promise.race([kv.get(), 1])", None),
        ("await Promise.race([sleep().then(() => { throw 1; }), 1])", None),
        ("await Promise.race([new Promise((wake) => setTimeout(wake)), 1])", None),
    ] {
        let lines = run(&format!("{left}; return 1;"));
        let warning = lines.iter().find(|line| line.starts_with("Warn"));
        assert_eq!(warning.is_some(), words.is_some(), "{left}");
        assert!(warning.zip(words).is_none_or(|(it, words)| it.contains(words)), "{warning:?}");
    }
}

#[test]
fn an_equal_request_is_a_retry_only_of_one_that_has_lost_a_race() {
    let mut parent = Parent::load(
        "const post = (url) => net.fetch(url);
         await Promise.race([post('a'), sleep()]);
         await Promise.race([post('a'), sleep()]);
         await sleep();
         await Promise.all([post('b'), post('a'), post('a')]);
         await post('a');",
    );
    let mut lines = parent.start();
    for position in [1, 3, 2, 4, 5, 6, 7] {
        lines.extend(parent.deliver(position, Ok("null")));
    }
    let told =
        lines.iter().filter_map(|line| match line.strip_prefix("call net.fetch {\"url\":\"") {
            Some(url) => Some(&url[..1]),
            None => line.strip_prefix("retry "),
        });
    assert_eq!(Vec::from_iter(told), ["a", "0", "a", "b", "2", "a", "a", "a"]);
}
