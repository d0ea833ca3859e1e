use basal_proto::{Rejection, Start, ToWorker};

use crate::parent::{Parent, START, run, start};

#[test]
fn arguments_cross_by_name_and_undefined_ones_are_left_out() {
    let source = "kv.set('a', undefined, {ttl: '1h'}); sink.notice.send({title: 't'}); kv.get();
                  ops.call('files', 'read', [1]); ops.call('files', 'list');";
    let expected = [
        r#"call kv.set {"key":"a","options":{"ttl":"1h"}}"#,
        r#"call sink.notice.send {"notice":{"title":"t"}}"#,
        "call kv.get {}",
        "call files/read [1]",
        "call files/list {}",
        "idle",
    ];
    assert_eq!(run(source), expected);
    assert_eq!(
        run("return [trigger, params, self]"),
        [r#"[{"kind":"test"},{},{"agent_id":"ada"}]"#]
    );
}

#[test]
fn branches_go_on_in_the_order_of_delivery() {
    let mut parent = Parent::load(
        "const branch = async key => kv.get(await kv.get(key));
         return Promise.all([branch('a'), branch('b')])",
    );
    assert_eq!(parent.start().len(), 3);
    assert_eq!(parent.deliver(1, Ok(r#""B""#)), [r#"call kv.get {"key":"B"}"#, "idle"]);
    assert_eq!(parent.deliver(0, Ok(r#""A""#)), [r#"call kv.get {"key":"A"}"#, "idle"]);
    assert_eq!(parent.deliver(2, Ok("2")), ["idle"]);
    assert_eq!(parent.deliver(3, Ok("3")), ["[3,2]"]);
    assert!(parent.deliver(3, Ok("3")).is_empty());
}

#[test]
fn a_rejection_is_a_host_error_with_its_data() {
    let mut parent = Parent::load(
        "try { await kv.get('a') } catch (e) { return [e instanceof Error, e.name, e.message, e.data] }",
    );
    parent.start();
    let rejection = Rejection { code: "denied", message: "no", data: Some(r#"{"why":1}"#) };
    let expected = r#"[true,"HostError","no",{"why":1,"code":"denied"}]"#;
    assert_eq!(parent.deliver(0, Err(rejection)), [expected]);
}

#[test]
fn a_tool_keeps_its_own_code_beside_ours() {
    let mut parent = Parent::load("return ops.call('m', 't').catch(error => error.data)");
    parent.start();
    let rejection = Rejection { code: "tool_error", message: "", data: Some(r#"{"code":7}"#) };
    assert_eq!(parent.deliver(0, Err(rejection)), [r#"{"code":"tool_error","tool_code":7}"#]);
}

#[test]
fn a_rejection_with_no_handler_at_the_return_fails_the_run() {
    let end = |source: &str, code| {
        let mut parent = Parent::load(source);
        parent.start();
        parent.deliver(0, Err(Rejection { code, message: "no", data: None }));
        parent.deliver(1, Ok("null")).concat()
    };
    let dropped = "['a'].forEach(async key => await kv.get(key)); await sleep(1); return 1";
    assert!(end(dropped, "io_error").starts_with("io_error: no (at flow.js:1:"));
    assert_eq!(end(dropped, "captured"), "1");
    let late = "const got = kv.get('a'); await sleep(1); try { await got } catch { return 2 }";
    assert_eq!(end(late, "io_error"), "2");
    assert_eq!(end("return Promise.any([kv.get('a'), kv.get('b')])", "io_error"), "null");
    let thrown = run("for (let n = 0; n < 99; n++) Promise.reject(n); return 1").concat();
    assert_eq!(thrown, "script_error: 0");
}

#[test]
fn a_timer_runs_its_callback_unless_it_was_cleared() {
    let mut parent = Parent::load(
        "const id = setTimeout(() => console.log('never'), -5);
         clearTimeout(id); clearTimeout(id); clearTimeout(undefined);
         return [id, await new Promise(done => setTimeout((a, b) => done(a + b), '20.9', 1, 2))]",
    );
    let calls = [r#"call setTimeout {"ms":0}"#, "clear 0", r#"call setTimeout {"ms":20}"#, "idle"];
    assert_eq!(parent.start(), calls);
    assert_eq!(parent.deliver(0, Ok("null")), ["idle"]);
    assert_eq!(parent.deliver(1, Ok("null")), ["[1,3]"]);
}

#[test]
fn a_script_that_nothing_can_wake_fails_at_once() {
    for before in ["", "clearTimeout(setTimeout(() => {}, 1));"] {
        let end = run(&format!("{before} await new Promise(() => {{}})")).pop().unwrap();
        assert!(end.starts_with("stuck: ") && end.contains("nothing can wake it"), "{end}");
    }
}

#[test]
fn microtasks_are_drained_before_the_end() {
    let source = "Promise.resolve().then(() => 0).then(() => kv.get('late')); return 1";
    assert_eq!(run(source), [r#"call kv.get {"key":"late"}"#, "idle"]);
}

#[test]
fn an_outcome_for_a_call_that_is_not_open_is_a_mismatch() {
    for (position, cause) in [(0, "already has one"), (5, "was never made")] {
        let mut parent = Parent::load("await kv.get('a'); await kv.get('b')");
        parent.start();
        parent.deliver(0, Ok("null"));
        let end = format!(
            "replay_mismatch: the journal has an outcome for call {position}, which {cause}"
        );
        assert_eq!(parent.deliver(position, Ok("null")), [end]);
    }
}

#[test]
fn ten_thousand_calls_can_be_open_at_once() {
    let mut parent = Parent::load(
        "const all = await Promise.all(Array.from({length: 10000}, (_, i) => kv.get(i)));
         return all.reduce((a, b) => a + b)",
    );
    assert_eq!(parent.start().len(), 10_001);
    let last = (0..10_000).rev().map(|position| parent.deliver(position, Ok("2"))).last();
    assert_eq!(last.unwrap(), ["20000"]);
}

#[test]
fn activations_share_nothing_and_a_dropped_one_is_silent() {
    let mut parent = Parent::load(
        "Object.prototype.seen = ({}.seen ?? 0) + 1; await kv.get('a'); return [trigger, ({}).seen]",
    );
    for (activation, trigger) in [(1, "1"), (2, "2"), (3, "3")] {
        parent.send(ToWorker::Start(Start { trigger, ..start(activation) }));
        parent.engine.prepare();
    }
    parent.send(ToWorker::Drop { activation: 2 });
    let ends = [3, 2, 1].map(|activation| {
        parent.send(ToWorker::Deliver { activation, position: 0, at: START, outcome: Ok("0") })
    });
    assert_eq!(ends.concat(), ["[3,1]", "[1,1]"]);
}

#[test]
fn answers_are_batched_except_after_slow_work() {
    let mut parent = Parent::load(
        "for (let i = 0; i < 3; i++) for (let n = await kv.get(i); n > 0; n--); return 0",
    );
    let mut bytes = Vec::new();
    basal_proto::encode(&ToWorker::Start(start(1)), &mut bytes);
    for (position, turns) in [(0, "0"), (1, "50000"), (2, "0")] {
        let frame = ToWorker::Deliver { activation: 1, position, at: START, outcome: Ok(turns) };
        basal_proto::encode(&frame, &mut bytes);
    }
    let lines_per_write: Vec<usize> = parent.feed(&bytes).iter().map(Vec::len).collect();
    assert_eq!(lines_per_write, [6, 1]);
}

#[test]
fn bytes_that_are_not_a_frame_end_the_worker() {
    let mut parent = Parent::load("return 1");
    assert_eq!(parent.feed(&[1, 0, 0, 0, 99]), [["exit"]]);
    assert!(parent.start().is_empty());
}
