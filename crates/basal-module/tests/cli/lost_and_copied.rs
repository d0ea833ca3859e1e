//! A home whose files are lost, damaged or copied. No effect is repeated, and there is a way on.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const SERVE: &[&str] = &["serve", "--listen", "127.0.0.1:0"];

/// With the flow `pay`, whose runs keep a value, wait for the event `go` and then send a POST.
fn place_with_flow(server: &Server) -> Place {
    let place = Place::new();
    let mut fields = server.grant(json!({}));
    fields["waits"] = json!([{"module": "ci", "name": "go"}]);
    fields["concurrency"] = 9.into();
    let script = "await kv.set('key'.toUpperCase(), 'value'.toUpperCase());
                  await waitForEvent({module: 'ci', name: 'go'});
                  await post('/pay', 'x');
                  return 'result'.toUpperCase();";
    place.approved("pay", fields, &server.script(script));
    place
}

impl Place {
    fn start_waiting_run(&self) -> Value {
        let _daemon = self.serve();
        self.call(&["trigger", "pay"]).ok();
        self.await_state("waiting")
    }

    /// Lets the waiting run pay, once, and kills the daemon when the run has ended.
    fn pay(&self, server: &Server) {
        let _daemon = self.serve();
        self.call(&["emit", "ci", "go", "--key", "k"]).ok();
        server.expect("/pay").answer("");
        self.await_state("succeeded");
        assert!(server.settled().is_empty());
    }

    /// For a command that would never end if it were not refused.
    fn refusal(&self, args: &[&str]) -> Answer {
        let mut running = self.start(args);
        eventually("a refusal", || running.child().try_wait().unwrap());
        running.answer()
    }

    fn shell(&self, script: &str) {
        Answer::from(self.prepare(Command::new("sh"), &["-ec", script]).output().unwrap()).exits(0);
    }

    /// Gives a place whose home the script has made from this one's, which it finds at `$FROM`.
    fn copied_by(&self, script: &str) -> Place {
        let copy = Place::new();
        copy.shell(&format!("FROM='{}'; {script}", self.path("home").display()));
        copy
    }

    fn store_files(&self) -> [Vec<u8>; 3] {
        let read = |name| fs::read(self.path("home").join(name)).unwrap_or_default();
        ["store.db", "store.db-wal", "store.position"].map(read)
    }

    fn doctor_of_store(&self) -> String {
        let report = self.call(&["doctor"]).exits(1).json;
        let check = report["checks"].as_array().unwrap().iter().find(|it| it["name"] == "store");
        text(&check.unwrap()["detail"]).to_owned()
    }

    /// No run is left that could pay, and no flow that could start one.
    fn assert_restored(&self, server: &Server) {
        let daemon = self.serve();
        self.call(&["emit", "ci", "go", "--key", "again"]).ok();
        for run in daemon.op("run.list", json!({})).as_array().unwrap() {
            assert!(run["state"] == "succeeded" || run["error"]["code"] == "restored", "{run}");
        }
        let flows = daemon.op("flow.list", json!({}));
        assert!(flows["flows"].as_array().unwrap().iter().all(|it| it["state"] == "disabled"));
        self.call(&["verify"]).ok();
        assert!(server.settled().is_empty());
    }
}

#[test]
fn a_store_that_has_lost_commits_is_refused_and_can_go_on_with_what_is_left() {
    let server = Server::start();
    let other = place_with_flow(&server);
    other.start_waiting_run();
    other.start_waiting_run();
    // Each loss, and how many runs it leaves.
    for (loss, left) in [
        ("rm store.db-wal", 1),
        ("dd if=/dev/null of=store.db-wal bs=1 seek=20000", 1),
        ("printf XYZ | dd of=store.db-wal bs=1 seek=5000 conv=notrunc", 1),
        ("cp \"$OTHER/store.db-wal\" .", 1),
        (": > store.db", 0),
        ("rm store.db", 0),
        ("cp ../older.db store.db", 0),
        ("cp ../older.db store.db; rm store.db-wal", 0),
        ("cp ../backup.db store.db", 1),
        ("cp \"$OTHER/store.db\" .", 1),
    ] {
        let place = place_with_flow(&server);
        place.shell("cp home/store.db older.db");
        place.start_waiting_run();
        place.call(&["backup", "backup.db"]).ok();
        place.pay(&server);
        place.shell(&format!("cd home; OTHER='{}'; {loss}", other.path("home").display()));
        let before = place.store_files();

        for verb in [SERVE, &["verify"], &["trigger", "pay"]] {
            let message = place.refusal(verb).fails(1, "storage_failed");
            assert!(message.contains("`ck-basal restore --in-place`"), "{loss}: {message}");
        }
        assert!(place.doctor_of_store().contains("lost commits"));
        assert!(place.store_files() == before, "{loss}");

        assert_eq!(place.call(&["restore", "--in-place"]).ok()["runs"], left, "{loss}");
        place.assert_restored(&server);
    }
}

#[test]
fn a_refused_store_opens_when_its_log_is_put_back_and_takes_a_backup_when_it_is_not() {
    let server = Server::start();
    let place = place_with_flow(&server);
    let run = place.start_waiting_run();
    place.call(&["backup", "backup.db"]).ok();
    place.pay(&server);

    place.shell("mv home/store.db-wal log");
    place.refusal(SERVE).fails(1, "storage_failed");
    place.shell("mv log home/store.db-wal");
    assert_eq!(place.show(&run)["result"], "RESULT");
    place.call(&["restore", "--in-place"]).fails(1, "nothing_to_restore");

    place.start_waiting_run();
    place.shell("rm home/store.db-wal");
    place.call(&["restore", "backup.db"]).ok();
    assert_eq!(place.show(&run)["error"]["code"], "restored");
    place.assert_restored(&server);
}

#[test]
fn what_is_left_has_the_log_up_to_its_damage() {
    let server = Server::start();
    let place = place_with_flow(&server);
    let daemon = place.serve();
    let first = daemon.op("flow.trigger", json!({"flow_id": "pay"}));
    let log = fs::read(place.path("home/store.db-wal")).unwrap();
    daemon.op("flow.trigger", json!({"flow_id": "pay"}));
    drop(daemon);
    fs::write(place.path("home/store.db-wal"), log).unwrap();

    assert_eq!(place.call(&["restore", "--in-place"]).ok()["runs"], 1);

    assert_eq!(place.show(&first)["error"]["code"], "restored");
}

#[test]
fn a_restore_that_was_cut_after_any_rename_is_finished_by_the_next_command() {
    let server = Server::start();
    // The renames that are still to come, undone from the last one back.
    let undo = [
        "mkdir store-restored",
        "mv store.position store-restored",
        "mv store.db store-restored",
        "mv store-before-*.position store.position",
        "mv store-before-*.db-wal store.db-wal",
        "mv store-before-*.db store.db",
    ];
    for count in 1..=undo.len() {
        let place = place_with_flow(&server);
        let run = place.start_waiting_run();
        place.pay(&server);
        place.shell("cd home; printf XYZ | dd of=store.db-wal bs=1 seek=5000 conv=notrunc");
        place.call(&["restore", "--in-place"]).ok();
        place.shell(&format!("cd home; {}", undo[..count].join("; ")));

        assert_eq!(place.show(&run)["error"]["code"], "restored", "{count}");

        place.shell("cd home; test ! -e store-restored; test $(ls store-before-* | wc -l) = 3");
    }
}

#[test]
fn a_changed_key_value_or_result_is_never_served_and_is_found_in_the_store_and_in_a_backup() {
    let server = Server::start();
    let place = place_with_flow(&server);
    let run = place.start_waiting_run();
    place.pay(&server);
    place.call(&["backup", "backup.db"]).ok();
    let get = ["kv", "get", "pay", "KEY"];
    for (word, look) in
        [("KEY", &get[..]), ("VALUE", &get), ("RESULT", &["show", text(&run["run_id"])])]
    {
        // The journal has these words too, in quotes within a longer text, and its own checksums.
        let damaged = |name| {
            let mut bytes = fs::read(place.path(name)).unwrap();
            let pages =
                bytes.chunks_mut(4096).filter(|it| !it.windows(6).any(|it| it == b"kv.set"));
            for page in pages {
                let found = page.windows(word.len()).position(|it| it == word.as_bytes());
                found.into_iter().for_each(|at| page[at] = b'X');
            }
            bytes
        };
        let copy = place.copied_by("cp -a \"$FROM\" home");
        fs::write(copy.path("home/store.db"), damaged("home/store.db")).unwrap();
        fs::write(place.path("bad.db"), damaged("backup.db")).unwrap();

        for verb in [look, &["verify"], &["backup", "new.db"]] {
            assert!(copy.call(verb).fails(1, "storage_failed").contains("damaged"), "{word}");
        }
        assert!(place.call(&["restore", "bad.db"]).fails(1, "storage_failed").contains("damaged"));
    }
    assert_eq!(place.call(&get).ok(), "VALUE");
}

#[test]
fn a_copy_resumes_no_run_until_it_is_told_whether_it_was_moved_or_copied() {
    let server = Server::start();
    let place = place_with_flow(&server);
    let run = place.start_waiting_run();
    let killed = place.copied_by("cp -a \"$FROM\" home");
    place.call(&["backup", "backup.db"]).ok();
    let copies = [
        place.copied_by("mkdir home; tar -C \"$FROM\" -cf - . | tar -C home -xf -"),
        place.copied_by("mkdir home; cp \"$FROM/store.db\" home"),
        place.copied_by("mkdir home; cp \"$FROM/../backup.db\" home/store.db"),
    ];
    let wait = json!({"run_id": run["run_id"]}).to_string();
    for copy in copies.iter().chain([&killed]) {
        copy.write("one.js", "return 1;");
        for verb in
            [SERVE, &["trigger", "pay"], &["op", "run.wait", &wait], &["codemode", "one.js"]]
        {
            let message = copy.refusal(verb).fails(3, "moved_or_copied");
            assert!(message.contains("`ck-basal moved`") && message.contains("`ck-basal copied`"));
        }
        assert!(copy.doctor_of_store().contains("moved or copied"));
        assert_eq!(copy.show(&run)["state"], "waiting");
        assert_eq!(copy.call(&["verify"]).ok()["runs"], 1);
    }

    for copy in &copies {
        copy.call(&["copied"]).ok();
        copy.assert_restored(&server);
    }
    place.call(&["copied"]).fails(1, "nothing_to_restore");
    killed.call(&["moved"]).ok();
    killed.pay(&server);
}

#[test]
fn a_renamed_home_does_not_ask_and_nor_does_a_copy_that_has_nothing_to_repeat() {
    let server = Server::start();
    let idle = place_with_flow(&server).copied_by("cp -a \"$FROM\" home");
    idle.start_waiting_run();

    idle.copied_by("mv \"$FROM\" home").pay(&server);
}

#[test]
fn a_copy_asks_for_a_schedule_or_a_notification_and_once_restored_repeats_neither() {
    let server = Server::start();
    let scheduled = Place::new();
    scheduled.approved("tick", json!({"trigger": {"schedule": {"interval": "1h"}}}), "return 1;");
    let notifying = Place::new();
    notifying.configure(&format!("[[notify]]\nurl = '{}/told'\non = ['failed']", server.origin));
    notifying.run(json!({}), "throw new Error('before the copy');").exits(1);

    let [_, copy] = [scheduled, notifying].map(|place| {
        let copy = place.copied_by("cp -a \"$FROM\" home");
        copy.refusal(SERVE).fails(3, "moved_or_copied");
        copy.call(&["copied"]).ok();
        copy
    });

    let _daemon = copy.serve();
    copy.flow("later", json!({}), "throw new Error('after the copy');");
    copy.call(&["run", "later", "--yes"]).exits(1);
    assert!(server.expect("/told").body.contains("after the copy"));
}

#[test]
fn a_backup_of_format_1_is_restored() {
    let place = Place::new();
    place.run(json!({}), "return 1;").ok();
    let backup = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/stores/0.1.0.db");

    assert_eq!(place.call(&["restore", backup]).ok()["runs"], 9);

    assert_eq!(place.call(&["kv", "get", "done", "n"]).ok(), 1_u64 << 60);
}
