//! Nothing runs but the exact bytes, with the exact roots, that the operator approved.

use std::fs;

use serde_json::json;

use crate::support::{Answer, Place, text};

#[test]
fn without_a_terminal_a_flow_waits_for_its_own_hash() {
    let place = Place::new();
    place.flow("test", json!({"purpose": "Hides \u{202e} things."}), "return 1;");
    let asked = place.call(&["run", "test"]).exits(3);
    assert!(asked.stderr.contains(r"Hides \u{202e} things."), "{}", asked.stderr);
    assert_eq!(place.call(&["list"]).ok()["flows"][0]["state"], "unapproved");
    place.call(&["op", "flow.trigger", r#"{"flow_id":"test"}"#]).fails(1, "not_approved");
    assert_eq!(place.call(&["runs"]).ok(), json!([]));

    let hash = text(&asked.json["code_hash"]);
    assert_eq!(place.call(&["check", "test"]).ok()["code_hash"], hash);
    place.call(&["approve", "test", "--hash", &"0".repeat(64)]).fails(1, "hash_mismatch");
    assert_eq!(place.call(&["approve", "test", "--hash", hash]).ok()["state"], "approved");
    assert_eq!(place.call(&["run", "test"]).ok()["result"], 1);
}

#[test]
fn changed_bytes_need_a_new_version_and_a_new_approval() {
    let place = Place::new();
    place.run(json!({}), "return 1;").ok();
    place.write("test/flow.js", "return 2;");
    assert!(place.call(&["run", "test", "--yes"]).fails(1, "version_conflict").contains("--bump"));

    let second = place.call(&["install", "test", "--bump"]).ok();
    assert!(
        fs::read_to_string(place.path("test/manifest.json")).unwrap().contains("\"version\": 2")
    );
    assert_eq!(
        place.call(&["op", "flow.trigger", r#"{"flow_id":"test","wait":true}"#]).ok()["result"],
        1
    );

    place.write("test/flow.js", "return 3;");
    place.call(&["install", "test", "--bump"]).ok();
    place
        .call(&["approve", "test", "--hash", text(&second["code_hash"])])
        .fails(1, "hash_mismatch");
    assert_eq!(place.call(&["reject", "test"]).ok()["version"], 3);
    place.call(&["run", "test"]).fails(1, "not_approved");
    assert_eq!(place.call(&["run", "test", "--yes", "--bump"]).ok()["version"], 3);

    place.flow("test", json!({}), "return 1;");
    place.call(&["run", "test", "--yes"]).fails(1, "version_conflict");
}

#[test]
fn the_same_bytes_with_another_root_raise_a_new_card() {
    let place = Place::new();
    place.write("a/name", "a");
    place.write("b/name", "b");
    place.flow("test", json!({"fs": {"read": ["./"]}}), "return (await fs.read('name')).text;");
    let run_in = |dir: &str, args: &[&str]| {
        let mut command = place.command(&["run", "../test", "--json"]);
        Answer::from(command.args(args).current_dir(place.path(dir)).output().unwrap())
    };
    assert_eq!(run_in("a", &["--yes"]).ok()["result"], "a");
    let asked = run_in("b", &[]).exits(3);
    assert!(asked.stderr.contains(place.path("b").canonicalize().unwrap().to_str().unwrap()));
    assert_eq!(run_in("a", &[]).ok()["result"], "a");
    assert_eq!(run_in("b", &["--yes"]).ok()["result"], "b");
}

#[test]
fn the_same_key_is_the_same_run() {
    let place = Place::new();
    place.flow(
        "test",
        json!({}),
        "await kv.set('n', (await kv.get('n')) + 1); return kv.get('n');",
    );
    let results = ["a", "a", "b", "a"]
        .map(|key| place.call(&["run", "test", "--yes", "--key", key]).ok()["result"].clone());
    assert_eq!(results, [1, 1, 2, 1]);
}
