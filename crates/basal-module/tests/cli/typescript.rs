//! Flows and programs in TypeScript, through the confined worker.

use std::fs;

use serde_json::json;

use crate::support::Place;

#[test]
fn the_same_bytes_as_typescript_need_their_own_approval() {
    let place = Place::new();
    let script = "const f = a => a, b = 1, c = 3; return f<b>(c);";
    assert_eq!(place.run(json!({}), script).ok()["result"], false);

    place.write("test/flow.ts", script);
    assert!(place.call(&["check", "test"]).fails(2, "invalid_flow").contains("both"));
    fs::remove_file(place.path("test/flow.js")).unwrap();
    assert!(place.call(&["run", "test"]).exits(3).stderr.contains("Script, in TypeScript"));
    assert_eq!(place.call(&["run", "test", "--yes"]).ok()["result"], 3);
}

#[test]
fn types_are_erased_and_errors_name_the_file() {
    let place = Place::new();
    place.flow("test", json!({}), "");
    fs::remove_file(place.path("test/flow.js")).unwrap();
    // Long enough for the parser to be given a stack of its own.
    let types = "interface A { a: number }\n".repeat(100);
    place.write("test/flow.ts", &format!("{types}const a: A = {{ a: 2 }};\nreturn a.a;"));
    assert_eq!(place.call(&["run", "test", "--yes"]).ok()["result"], 2);

    place.write("test/flow.ts", "\nnamespace A { export const a = 1 }");
    assert!(place.call(&["check", "test"]).fails(2, "syntax_error").contains("flow.ts:2:1"));
    place.write("test/flow.ts", &format!("return {}1", "!".repeat(200_000)));
    assert!(place.call(&["check", "test"]).fails(2, "syntax_error").contains("too deeply"));
}
