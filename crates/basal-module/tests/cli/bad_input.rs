//! Bad input gets one message with the cause and the fix, and changes nothing stored.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::Place;

#[track_caller]
fn refused(place: &Place, args: &[&str], status: i32, expected: &[&str]) {
    let answer = place.text(args).exits(status);
    assert_eq!(answer.stderr.lines().filter(|line| line.starts_with("error:")).count(), 1);
    for part in expected {
        assert!(answer.stderr.contains(part), "no {part:?} in {}", answer.stderr);
    }
    assert_eq!(place.call(&["list"]).ok()["flows"], json!([]));
}

#[test]
fn a_broken_flow_is_refused_with_its_line() {
    let place = Place::new();
    let run = &["run", "test", "--yes"];
    refused(&place, run, 2, &["manifest.json", "a flow is a folder"]);
    place.flow("test", json!({"dedline": "1m"}), "return 1;");
    refused(&place, run, 2, &["manifest.json:8:", "dedline", "deadline"]);
    place.flow("test", json!({}), "const a = 1;\nreturn a +* 2;");
    refused(&place, run, 2, &["flow.js:2:"]);
    place.flow("test", json!({}), &" ".repeat((1 << 20) + 1));
    refused(&place, run, 2, &["flow.js", "1 MiB"]);
    fs::write(place.path("test/flow.js"), b"return '\xe9';").unwrap();
    refused(&place, run, 2, &["flow.js", "UTF-8"]);
}

#[test]
fn a_bad_trigger_is_refused_before_anything_is_installed() {
    let place = Place::new();
    place.flow("test", json!({}), "return 1;");
    place.write("large.json", &format!("\"{}\"", "x".repeat(8 << 20)));
    refused(&place, &["run", "test", "--yes", "--trigger", "@large.json"], 2, &["8 MiB"]);
    refused(&place, &["run", "test", "--yes", "--trigger", "{a: 1}"], 2, &["not valid JSON"]);
}

#[test]
fn a_missing_or_foreign_worker_is_named() {
    let mut place = Place::new();
    place.flow("test", json!({}), "return 1;");
    // Through `cp`, since a file that this process had open for writing could not be run at once.
    let copied = std::process::Command::new("cp").arg(&place.program).arg(place.path("")).status();
    assert!(copied.unwrap().success());
    place.program = place.path("ck-basal");
    refused(&place, &["run", "test", "--yes"], 1, &["ck-basal-worker must be installed beside"]);
    std::os::unix::fs::symlink("/bin/true", place.path("ck-basal-worker")).unwrap();
    refused(&place, &["run", "test", "--yes"], 1, &["install both programs together"]);

    // The real worker, but for one letter in the name of its build.
    let mut worker = fs::read(env!("CARGO_BIN_EXE_ck-basal-worker")).unwrap();
    let build = env!("BASAL_VERSION").as_bytes();
    let at = worker.windows(build.len()).position(|it| it == build).unwrap();
    worker[at + build.len() - 2] = b'?';
    fs::write(place.path("other"), worker).unwrap();
    let mut install = std::process::Command::new("install");
    assert!(
        install
            .args(["other", "ck-basal-worker"])
            .current_dir(place.path(""))
            .status()
            .unwrap()
            .success()
    );
    refused(&place, &["run", "test", "--yes"], 1, &["from another build"]);
}

#[test]
fn a_store_from_a_newer_build_is_refused_untouched() {
    let place = Place::new();
    place.run(json!({}), "return 1;").ok();
    let mut bytes = fs::read(place.path("home/store.db")).unwrap();
    // SQLite keeps `user_version` at this offset, big-endian.
    bytes[60..64].copy_from_slice(&99_u32.to_be_bytes());
    fs::write(place.path("home/store.db"), &bytes).unwrap();
    assert!(place.call(&["runs"]).fails(1, "storage_failed").contains("format 99"));
    assert!(fs::read(place.path("home/store.db")).unwrap() == bytes);
}

#[test]
fn a_changed_journal_byte_stops_the_store() {
    let place = Place::new();
    let run = place.run(json!({}), "await kv.get('needle'.toUpperCase());").ok();
    let mut bytes = fs::read(place.path("home/store.db")).unwrap();
    while let Some(at) = bytes.windows(6).position(|window| window == b"NEEDLE") {
        bytes[at] = b'W';
    }
    fs::write(place.path("home/store.db"), &bytes).unwrap();
    let message =
        place.call(&["show", crate::support::text(&run["run_id"])]).fails(1, "storage_failed");
    assert!(message.contains("checksum"), "{message}");
}

#[test]
fn the_home_is_private() {
    let place = Place::new();
    let mode = |name| fs::metadata(place.path(name)).unwrap().permissions().mode() & 0o777;
    fs::create_dir(place.path("home")).unwrap();
    place.call(&["list"]).ok();
    assert_eq!([mode("home"), mode("home/store.db")], [0o700, 0o600]);
    fs::set_permissions(place.path("home"), fs::Permissions::from_mode(0o777)).unwrap();
    assert!(place.call(&["list"]).fails(1, "io_error").contains("chmod 700"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_kernel_without_landlock_runs_nothing_and_stores_nothing() {
    let place = Place::new();
    place.flow("test", json!({}), "return 1;");
    let run = &["run", "test", "--yes"];
    let expected = ["this kernel offers no Landlock; use Linux 5.13 or later"];
    crate::old_kernel::without_landlock(|| refused(&place, run, 1, &expected));
    assert_eq!(place.call(&["runs"]).ok(), json!([]));
    assert_eq!(place.call(run).ok()["result"], 1);
}

#[test]
fn bad_usage_is_one_json_value_too() {
    let place = Place::new();
    let message = place.call(&["runs", "--state", "asleep"]).fails(2, "invalid_arguments");
    assert!(message.starts_with("invalid value 'asleep'"), "{message}");
    assert_eq!(place.text(&["runs", "--state", "asleep"]).exits(2).stdout, "");
    assert!(place.call(&["--help"]).exits(0).stdout.contains("Usage:"));
}

#[test]
fn the_binaries_that_users_build_hold_no_trace_of_the_kill_hook() {
    for program in [env!("CARGO_BIN_EXE_ck-basal"), env!("CARGO_BIN_EXE_ck-basal-worker")] {
        let holds = |text| {
            let found = std::process::Command::new("grep").args(["-qF", text, program]).status();
            found.unwrap().success()
        };
        assert_eq!(
            ["ck-basal-worker", "BASAL_RIG_CUT", "kill_hook"].map(holds),
            [true, false, false]
        );
    }
}
