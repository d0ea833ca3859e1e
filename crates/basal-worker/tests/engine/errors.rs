use basal_proto::{Rejection, ToWorker};

use crate::parent::{Parent, assert_ends, run};

const DENIED: Rejection = Rejection { code: "denied", message: "not granted", data: None };

#[test]
fn an_uncaught_error_gives_its_place_in_the_file() {
    assert_ends(&[
        ("nope()", "script_error: ReferenceError: nope is not defined (at flow.js:1:1)"),
        ("\u{feff}  nope()", "script_error: ReferenceError: nope is not defined (at flow.js:1:3)"),
        (
            "1;\r\n\r\n  nope()",
            "script_error: ReferenceError: nope is not defined (at flow.js:3:3)",
        ),
        (
            "#!/bin/basal\nnope()",
            "script_error: ReferenceError: nope is not defined (at flow.js:2:1)",
        ),
        (
            "function f() {\n  throw new Error('x')\n}\nf()",
            "script_error: Error: x (at flow.js:2:13)",
        ),
        ("throw {status: 4}", r#"script_error: {"status":4}"#),
        ("throw 'plain'", "script_error: plain"),
        ("throw {get name() { throw 1 }}", r#"script_error: {"name":[unreadable]"#),
        ("return 2 // the end", "2"),
        ("", "null"),
    ]);
    let end = run("\nJSON.parse('{')").remove(0);
    assert!(end.starts_with("script_error: SyntaxError") && end.contains("flow.js:2:"), "{end}");
}

#[test]
fn an_uncaught_host_error_gives_its_code_and_the_place_of_the_call() {
    for source in ["\n\nawait kv.get('a')", "\n\nsetTimeout(() => {}, 1); await kv.get('a')"] {
        let mut parent = Parent::load(source);
        parent.start();
        let end = parent.deliver(0, Err(DENIED)).remove(0);
        assert!(end.starts_with("denied: not granted (at flow.js:3:"), "{end}");
    }
}

#[test]
fn a_throw_in_a_callback_fails_the_run() {
    let expected = ["script_error: ReferenceError: nope is not defined (at flow.js:2:1)"];
    assert_eq!(run("queueMicrotask(() => {\nnope() }); return 1"), expected);
    for kind in ["", "async"] {
        let mut parent =
            Parent::load(&format!("setTimeout({kind} () => {{\nnope() }}); await kv.get()"));
        parent.start();
        assert_eq!(parent.deliver(0, Ok("null")), expected);
    }
}

#[test]
fn a_syntax_error_is_the_same_from_a_check_and_a_start() {
    let source = "let a = 1;\nlet b = ;";
    let checked = Parent::load("").send(ToWorker::Check { activation: 1, name: "flow.js", source });
    assert_eq!(checked, run(source));
    let expected =
        "syntax_error: SyntaxError: unexpected token in expression: ';' (at flow.js:2:9)";
    assert_eq!(checked, [expected]);
}

#[test]
fn a_check_runs_nothing() {
    let check =
        ToWorker::Check { activation: 1, name: "flow.js", source: "kv.get('a'); for (;;);" };
    assert_eq!(Parent::load("").send(check), ["null"]);
}

#[test]
fn an_open_bracket_is_reported_at_the_end_of_the_file() {
    let expected = "syntax_error: SyntaxError: unexpected end of the script; \
                    check that its brackets pair up (at flow.js:2:5)";
    assert_eq!(run("if (1) {\n  1;\n"), [expected]);
}

#[test]
fn a_script_cannot_close_its_own_function() {
    for source in [
        "}",
        "}); kv.get('a'); (async function () {",
        "}, other: kv.get('a'), async flow() {",
        "} }).flow, ({ async flow() {",
        "} kv.get('a'); async function other() {",
        "return 1 /*",
        "return `",
    ] {
        let lines = run(source);
        assert!(lines[0].starts_with("syntax_error: "), "{source}: {lines:?}");
    }
}

#[test]
fn a_script_nested_too_deeply_is_a_syntax_error() {
    let end = run(&"[".repeat(100_000)).remove(0);
    assert!(end.starts_with("syntax_error: SyntaxError: the script is nested too deeply"), "{end}");
}
