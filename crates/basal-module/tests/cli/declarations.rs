//! `docs/basal.d.ts` tells the truth.

use std::fs;

use basal_core::calls::declarations;
use serde_json::json;

use crate::support::Place;

#[test]
fn the_committed_file_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/basal.d.ts");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, declarations()).unwrap();
    }
    let fix = "run `UPDATE_DOCS=1 cargo test -p basal-module`";
    assert!(fs::read_to_string(path).unwrap() == declarations(), "{path} is stale; {fix}");
}

#[test]
fn every_declared_global_exists() {
    let text = declarations();
    let names: Vec<_> = text
        .lines()
        .filter_map(|line| line.strip_prefix("declare ")?.split([' ', ':', '(', '<']).nth(1))
        .collect();
    assert!(["kv", "sleep", "step", "URL"].iter().all(|name| names.contains(name)));
    let script = format!("return {}.filter((name) => !(name in globalThis));", json!(names));
    assert_eq!(Place::new().run(json!({}), &script).ok()["result"], json!([]));
}
