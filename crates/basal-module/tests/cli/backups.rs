//! `backup`, `verify`, `restore` and `doctor`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use serde_json::{Value, json};

use crate::support::*;

/// Changes the empty table of status lines: damage that only a reading of the whole store finds.
fn with_damaged_statuses(store: &[u8]) -> Vec<u8> {
    // In its row of the schema, a table's name is followed by its page's number and then its SQL.
    let sql = b"CREATE TABLE statuses";
    let page = store[store.windows(sql.len()).position(|it| it == sql).unwrap() - 1];
    let mut damaged = store.to_vec();
    damaged[usize::from(page) * 4096 - 100] ^= 1;
    damaged
}

#[test]
fn damage_that_is_found_while_serving_ends_the_daemon_with_a_failure() {
    let place = Place::new();
    place.run(json!({}), "return 1;").ok();
    let store = place.path("home/store.db");
    fs::write(&store, with_damaged_statuses(&fs::read(&store).unwrap())).unwrap();
    let daemon = place.serve();
    place.call(&["verify"]).exits(1);
    assert_eq!(daemon.exit_status(), Some(1));
    assert!(place.log().contains("damaged"), "{}", place.log());
}

#[test]
fn a_restore_assumes_that_the_world_has_moved_on() {
    let place = Place::new();
    let script = "if (trigger.nap) await sleep('5m'); return 1;";
    place.approved("test", json!({"concurrency": 2}), script);
    let daemon = place.serve();
    let old_tokens = [daemon.token.clone(), place.token("--agent", "ann")];
    let done = json!({"flow_id": "test", "wait": true});
    daemon.op("flow.trigger", done.clone());
    daemon.op("flow.trigger", json!({"flow_id": "test", "trigger": {"nap": true}}));
    place.await_state("waiting");
    place.call(&["backup", "copy.db"]).ok();
    place.call(&["backup", "copy.db"]).exits(1);
    assert_eq!(place.path("copy.db").metadata().unwrap().mode() & 0o077, 0);
    let later = daemon.op("flow.trigger", done.clone());
    assert_eq!(place.call(&["verify"]).ok()["runs"], 3);
    place.call(&["restore", "copy.db"]).fails(1, "store_in_use");

    // A kill leaves a log behind.
    drop(daemon);
    let backup = fs::read(place.path("copy.db")).unwrap();
    let restored = place.call(&["restore", "copy.db"]).ok();
    assert!(!place.path("home/store.db-wal").exists());
    assert_eq!(fs::read(place.path("copy.db")).unwrap(), backup);
    let daemon = place.serve();
    let runs = daemon.runs("test");
    assert_eq!((runs.len(), &runs[0]["error"]["code"]), (2, &json!("restored")));
    assert_eq!(daemon.op("flow.list", json!({}))["flows"][0]["state"], "disabled");
    for token in old_tokens {
        daemon.op_as(&token, "flow.list", json!({})).fails(401, "unauthorized");
    }
    place.call(&["enable", "test"]).ok();
    assert_ne!(daemon.op("flow.trigger", done)["run_id"], later["run_id"]);

    drop(daemon);
    place.call(&["restore", text(&restored["old_store"])]).ok();
    assert_eq!(place.show(&later)["result"], 1);
}

#[test]
fn a_bad_backup_changes_nothing() {
    let place = Place::new();
    place.run(json!({}), "return 'a result to damage';").ok();
    place.token("--agent", "ann");
    place.call(&["backup", "copy.db"]).ok();
    let sound = fs::read(place.path("copy.db")).unwrap();
    let mut flipped = sound.clone();
    for at in (0..sound.len()).filter(|at| sound[*at..].starts_with(b"a result to damage")) {
        flipped[at] = b'A';
    }
    let state = || {
        let mut names: Vec<_> =
            place.path("home").read_dir().unwrap().map(|it| it.unwrap().path()).collect();
        // Every command leaves a new stamp.
        names.retain(|path| !path.to_string_lossy().contains("store.opened-"));
        names.sort();
        (names, [&["runs"][..], &["list"], &["token", "list"]].map(|verb| place.text(verb).stdout))
    };
    let before = state();
    for bad in [
        &[][..],
        b"not a database",
        &sound[..sound.len() / 2],
        &flipped,
        &with_damaged_statuses(&sound),
    ] {
        fs::write(place.path("bad.db"), bad).unwrap();
        place.call(&["restore", "bad.db"]).exits(1);
    }
    place.call(&["restore", "absent.db"]).fails(1, "io_error");
    assert_eq!(state(), before);
}

#[test]
fn the_doctor_names_what_is_wrong() {
    let place = Place::new();
    let check = |report: &Value, name: &str| {
        let found = report["checks"].as_array().unwrap().iter().find(|it| it["name"] == name);
        found.map(|it| format!("{} {}", text(&it["status"]), text(&it["detail"]))).unwrap()
    };
    let report = place.call(&["doctor"]).ok();
    assert!(check(&report, "worker").contains("Landlock"), "{report}");
    assert!(check(&report, "daemon").starts_with("warning"));
    let daemon = place.serve();
    assert_eq!(check(&place.call(&["doctor"]).ok(), "daemon"), "ok serving");
    drop(daemon);

    place.configure(
        "[agents.a]\non_wake = ['no-such-program']\n\
         [hooks.h]\nverify = 'token'\nsecret = 'unset'\nname_header = 'n'\nkey_header = 'k'",
    );
    let report = place.call(&["doctor"]).exits(1).json;
    assert!(check(&report, "command").contains("no-such-program"));
    assert!(check(&report, "secret").contains("secret set unset"));
    place.write("home/config.toml", "nod = 1");
    assert!(check(&place.call(&["doctor"]).exits(1).json, "config").contains("line 1"));
}
