//! Programs, in the shapes that models write them.

use crate::parent::{Parent, assert_programs};

#[test]
fn every_shape_of_program_gives_its_value() {
    let shapes = [
        "return 2",
        "return await Promise.resolve(2) // done",
        "1 + 1 // done",
        "const a = 1;\na + 1;\n",
        "\u{feff}#!/usr/bin/env node\n2",
        "```js\nreturn 2\n```",
        "```\r\n1 + 1\r\n```\r\n",
        "```js return 2```",
        "```return 2```",
        "```ts\nreturn 2",
        "Here:\n```TypeScript\nconst a: number = 2\na\n```\nIt’s done:\n```json\n3\n```",
        "/*\n```js\nreturn 3\n```\n*/\nreturn 2",
        "return '```'.length - 1",
        "async () => { return 2 }",
        "async () => 2; // done",
        "async () => 2 as number",
        "(function () { return 2 })",
        "async function () { return 2 }",
        "function () { return 2 }",
        "(async () => { await null; return 2 })();",
        "export default async function () { return 2 }",
        "export default function go() { return two }\nconst two = 2",
        "export default async () => 2",
        "export default 2 // done",
        "const go = () => 2; export default go;",
        "const go = () => 2; export { go as default }",
        "export async function go() { return 2 }",
        "function go() { return 2 }\nexport { go }",
        "async function go(n = 0) { return n < 2 ? go(n + 1) : n }",
        "const go = async () => 2",
        "const one = () => 1\nfunction spare() {}\nasync function main() { return one() + 1 }",
        "let n = 1; function main() { return ++n }\nmain()",
        "let n = 1; main(); function main() { return ++n }",
        "function go() { return 2 }\ngo",
        "try { null.a } catch { 2 }",
        "if (false) 1; else { 2 }",
        "async (tools) => Object.keys(tools).length",
        "async function main({ tools }) { return Object.keys(tools).length }",
    ];
    assert_programs(&shapes.map(|source| (source, "2")));
    assert_programs(&[
        ("'two'", r#""two""#),
        ("", "null"),
        ("const undo = () => console.log(1); const done = await 2", "null"),
        ("const drop = (id) => console.log(1); const n = 1", "null"),
        ("[new Map([[1, 2]]), new Set([3])]", "[[[1,2]],[3]]"),
        ("return { a: new RangeError('far') }", r#"{"a":{"name":"RangeError","message":"far"}}"#),
        ("let n = 0; function up() { console.log(++n) }\nconst a = up()", "Info 1|null"),
    ]);
}

#[test]
fn an_error_has_its_place_in_the_source_as_sent_and_a_hint() {
    let cases = [
        ("1;\n import fs from 'fs'", "imports are not available (at program.js:2:2); hint: a prog"),
        ("await import('fs')", "imports are not available (at program.js:1:7)"),
        ("export * from 'fs'", "imports are not available (at program.js:1:1)"),
        ("\nconst fs = require('fs')", "program.js:2:12); hint: imports are not available"),
        ("await fetch('x')", "hint: a program reaches the outside only through `tools"),
        ("process.env", "(at program.js:1:1); hint: a program reaches the outside"),
        ("Look:\n```js\nlet a = ;\n```", "(at program.js:3:9); hint: nothing ran"),
        ("let a = 1; [a, missing]", "missing is not defined (at program.js:1:16); hint: declare"),
        ("let a;\nlet a; 1", "(at program.js:2:"),
        ("}, b() {", "syntax_error: "),
        ("```js\n1\n```\n```js\n2\n```", "send one block of code"),
        ("```python\n1\n```", "no fenced block is JavaScript"),
        ("function a() {}\nfunction b() {}", "name it `main` (at program.js:2:1)"),
        ("[1, 2].map(async n => n)", "invalid_result: the script's result: `0` is a promise"),
        ("return { a: { b: Promise.resolve(1) } }", "hint: use `await`"),
    ];
    for (source, part) in cases {
        let end = Parent::toolbox().program(source).concat();
        assert!(end.contains(part), "{source}\n  gave {end}");
    }
    assert_programs(&[("[{}, '{}']", r#"[{},"{}"]"#)]);
}

#[test]
fn deep_nesting_of_any_kind_is_refused() {
    let nests = [
        ("(", ")"),
        ("[", "]"),
        ("{", "}"),
        ("({a:", "})"),
        ("`${", "}`"),
        ("[']',", "]"),
        ("!", ""),
        ("a=", ""),
        ("a=>", ""),
        ("new ", ""),
        ("if(a)", ""),
        ("a?a:", ""),
        ("(class{a=", "})"),
    ];
    let mut parent = Parent::toolbox();
    for (open, close) in nests {
        let depth = if close.is_empty() { 50_000 } else { 4_900 };
        let source = &format!("{}1{}", open.repeat(depth), close.repeat(depth));
        let end = parent.program(source).concat();
        assert!(end.starts_with("syntax_error") && end.contains("too deeply"), "{open}: {end}");
    }
    assert!(parent.program(&"(".repeat(1 << 20)).concat().contains("too deeply"));
    for depth in [63, 4_000] {
        assert!(parent.program(&"(".repeat(depth)).concat().starts_with("syntax_error"));
        let source = format!("let a: {}", "[".repeat(depth));
        assert!(parent.program(&source).concat().starts_with("syntax_error"));
    }
    assert_eq!(parent.program(&format!("0{}", "+1".repeat(20_000))), ["20000"]);
    assert_eq!(parent.program(&format!("{}2{}", "(".repeat(100), ")".repeat(100))), ["2"]);
}

#[test]
fn a_program_has_the_web_and_timers_and_nothing_of_flows() {
    let kinds =
        |names: &str| format!("[...new Set([{names}].map(name => typeof globalThis[name]))]");
    let present =
        "'sleep', 'setTimeout', 'clearTimeout', 'waitFor', 'URL', 'atob', 'structuredClone'";
    let absent =
        "'kv', 'ops', 'sink', 'trigger', 'params', 'self', 'step', 'now', 'random', 'eval'";
    assert_programs(&[(&kinds(present), r#"["function"]"#), (&kinds(absent), r#"["undefined"]"#)]);
}

#[test]
fn a_program_sees_nothing_of_the_one_before() {
    assert_programs(&[
        (
            "var a = 1; b = 2; Object.prototype.c = 3; tools.shop.delete.d = 4; /(e)/.exec('e'); 0",
            "0",
        ),
        (
            "[typeof a, typeof b, ({}).c, tools.shop.delete.d]",
            r#"["undefined","undefined",null,null]"#,
        ),
    ]);
}
