use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use super::*;

fn flow(root: &str) -> Flow {
    Flow::new(json!({"fs": {"read": [root], "write": [root]}}))
}

fn write(path: &str) -> Value {
    json!({"path": path, "text": "né"})
}

async fn finish(flow: &Flow, path: &str) -> Value {
    let dispatch = Dispatch { staged: true, ..flow.dispatch("fs.write", write(path)) };
    flow.perform(dispatch).await
}

#[tokio::test]
async fn files_are_read_listed_and_measured() {
    let flow = flow("./");
    flow.put("b", "four");
    flow.put("a/binary", [0xff]);
    symlink(flow.path("b"), flow.path("c")).unwrap();
    let read =
        |path, max| flow.call("fs.read", json!({"path": path, "options": {"maxBytes": max}}));
    assert_eq!(read("c", 4).await, json!({"text": "four"}));
    assert_eq!(read("c", 3).await, "too_large");
    assert_eq!(read("a/binary", 4).await, "not_utf8");
    assert_eq!(read("a/none/x", 4).await, "not_found");
    assert_eq!(read("a", 4).await, "io_error");
    assert!(!flow.path("a/none").exists());

    let entry = |name, kind| json!({"name": name, "kind": kind});
    let listed = json!([entry("a", "dir"), entry("b", "file"), entry("c", "symlink")]);
    assert_eq!(flow.call("fs.list", json!({"dir": "."})).await, listed);

    let modified = std::time::UNIX_EPOCH + std::time::Duration::from_millis(1_500);
    fs::File::open(flow.path("b")).unwrap().set_modified(modified).unwrap();
    let stat = |path| flow.call("fs.stat", json!({"path": path}));
    assert_eq!(
        stat("c").await,
        json!({"exists": true, "kind": "file", "size": 4, "mtime_ms": 1500})
    );
    assert_eq!(stat("b/x").await, json!({"exists": false}));
}

#[tokio::test]
async fn a_result_may_fill_one_value_and_no_more() {
    let flow = flow("./");
    let most = Json::MAX_BYTES - r#"{"text":""}"#.len();
    flow.put("a", "x".repeat(most));
    assert!(flow.call("fs.read", json!({"path": "a"})).await.is_object());
    flow.put("a", "x".repeat(most + 1));
    assert_eq!(flow.call("fs.read", json!({"path": "a"})).await, "too_large");
}

#[tokio::test]
async fn a_fifo_is_refused_without_waiting_for_its_other_end() {
    let flow = flow("./");
    assert!(std::process::Command::new("mkfifo").arg(flow.path("f")).status().unwrap().success());
    assert_eq!(flow.call("fs.read", json!({"path": "f"})).await, "io_error");
    assert_eq!(flow.call("fs.list", json!({"dir": "f"})).await, "io_error");
    assert_eq!(flow.call("fs.write", write("f")).await, "io_error");
    assert_eq!(flow.call("fs.stat", json!({"path": "f"})).await["kind"], "other");
}

#[tokio::test]
async fn no_link_leads_out_of_the_grant() {
    let flow = flow("./in");
    flow.put("in/a", "");
    flow.put("inn/a", "");
    symlink("../inn", flow.path("in/folder")).unwrap();
    symlink("../missing", flow.path("in/dangling")).unwrap();
    symlink("none/../loop", flow.path("in/loop")).unwrap();
    for path in ["in/folder/a", "in/folder/new/b", "in/dangling"] {
        assert_eq!(flow.call("fs.read", json!({"path": path})).await, "denied");
        assert_eq!(flow.call("fs.stat", json!({"path": path})).await, "denied");
        assert_eq!(flow.call("fs.write", write(path)).await, "denied");
    }
    assert_eq!(flow.call("fs.read", json!({"path": "in/loop"})).await, "io_error");
    assert_eq!(fs::read_dir(flow.path("")).unwrap().count(), 2);
    assert_eq!(fs::read_dir(flow.path("inn")).unwrap().count(), 1);

    fs::remove_dir_all(flow.path("in")).unwrap();
    symlink("inn", flow.path("in")).unwrap();
    assert_eq!(flow.call("fs.read", json!({"path": "in/a"})).await, "denied");
}

#[tokio::test]
async fn no_grant_reaches_what_is_protected() {
    let flow = Flow::new(json!({"fs": {"read": ["./", "/"], "write": ["./"]}}));
    assert_eq!(flow.call("fs.write", write("home/config.toml")).await, "denied");
    flow.put("home/token", "");
    flow.put("homely", "");
    symlink("home", flow.path("link")).unwrap();
    for path in ["home", "home/token", "link/token", ".basal-staged-0", "/proc/self/status"] {
        assert_eq!(flow.call("fs.stat", json!({"path": path})).await, "denied", "{path}");
    }
    for path in ["homely", "/"] {
        assert_eq!(flow.call("fs.stat", json!({"path": path})).await["exists"], true);
    }
}

#[tokio::test]
async fn a_write_is_unseen_until_it_is_finished_and_never_made_twice() {
    let flow = flow("./");
    flow.put("a", "old");
    fs::set_permissions(flow.path("a"), fs::Permissions::from_mode(0o750)).unwrap();
    for _ in 0..2 {
        assert_eq!(flow.call("fs.write", write("a")).await, "staged");
    }
    assert_eq!(fs::read_to_string(flow.path("a")).unwrap(), "old");
    let listed = flow.call("fs.list", json!({"dir": "."})).await;
    assert_eq!(listed, json!([{"name": "a", "kind": "file"}]));

    assert_eq!(finish(&flow, "a").await, json!({"bytes": 3}));
    assert_eq!(fs::read_to_string(flow.path("a")).unwrap(), "né");
    assert_eq!(fs::metadata(flow.path("a")).unwrap().permissions().mode() & 0o777, 0o750);

    assert_eq!(finish(&flow, "a").await, json!({"bytes": 3}));
    flow.put("a", "edited by a person");
    assert_eq!(finish(&flow, "a").await, "unknown: io_error");
    assert_eq!(fs::read_to_string(flow.path("a")).unwrap(), "edited by a person");
    assert_eq!(fs::read_dir(flow.path("")).unwrap().count(), 1);
}

#[tokio::test]
async fn a_write_makes_its_folders_and_a_failed_rename_is_never_taken_for_a_success() {
    let flow = flow("./out");
    assert_eq!(flow.call("fs.write", write("out/x/a")).await, "staged");
    flow.put("out/x/a/in-the-way", "");
    assert_eq!(finish(&flow, "out/x/a").await, "io_error");
    fs::remove_dir_all(flow.path("out/x/a")).unwrap();
    assert_eq!(fs::read_dir(flow.path("out/x")).unwrap().count(), 0, "nothing is left behind");
    assert_eq!(finish(&flow, "out/x/a").await, "unknown: io_error");
    assert!(!flow.path("out/x/a").exists());
}

#[tokio::test]
async fn a_write_whose_staged_file_was_removed_or_changed_is_unknown() {
    let harms: [fn(&std::path::Path); 3] = [
        |staged| fs::remove_file(staged).unwrap(),
        |staged| fs::write(staged, "n").unwrap(),
        |staged| fs::remove_dir_all(staged.parent().unwrap()).unwrap(),
    ];
    for harm in harms {
        let flow = flow("./out");
        assert_eq!(flow.call("fs.write", write("out/a")).await, "staged");
        harm(&fs::read_dir(flow.path("out")).unwrap().next().unwrap().unwrap().path());
        assert_eq!(finish(&flow, "out/a").await, "unknown: io_error");
        assert_eq!(fs::read_dir(flow.path("out")).map_or(0, Iterator::count), 0);
    }
}
