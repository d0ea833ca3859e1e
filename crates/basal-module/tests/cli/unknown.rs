//! What does and does not leave a call unknown, and what the operator must say of one that is.

use std::fs;
use std::thread;
use std::time::Duration;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

const RUN: &[&str] = &["run", "test", "--yes"];

#[test]
fn a_pause_of_the_daemon_makes_no_answered_call_unknown() {
    let (place, server) = (Place::new(), Server::start());
    let script = "const options = { method: 'POST', timeout: 2000 };
        return (await Promise.all(Array.from({ length: 40 }, () => send('/', options)))).join('');";
    place.approved("test", server.grant(json!({})), &server.script(script));
    let daemon = place.serve();
    daemon.op("flow.trigger", json!({"flow_id": "test"}));
    let held: Vec<Request> = (0..40).map(|_| server.next()).collect();

    daemon.signal(Signal::STOP);
    // Past the timeout, and past the time at which the core gives up on a host.
    thread::sleep(Duration::from_millis(7_500));
    daemon.signal(Signal::CONT);
    held.into_iter().for_each(|request| request.answer("k"));

    assert_eq!(daemon.results("test"), [json!("k".repeat(40))]);
}

#[test]
fn a_fetch_that_was_applied_needs_a_result_of_its_shape() {
    let (place, server) = (Place::new(), Server::start());
    let script =
        "try { return JSON.parse(await post('/charge')).id; } catch { await post('/refund'); }";
    place.flow("test", server.grant(json!({})), &server.script(script));
    let running = place.start(RUN);
    drop(server.expect("/charge"));
    running.answer().exits(3);
    let card = place.call(&["cards"]).ok()[0]["card_id"].clone();
    let answer = |more: &[&str]| place.call(&[&["answer", text(&card), "applied"], more].concat());

    for result in
        ["null", r#"{"id": 1}"#, r#"{"status": 200}"#, r#"{"status": 200, "body": {"id": 1}}"#]
    {
        answer(&["--result", result]).fails(2, "invalid_arguments");
    }
    let message = answer(&[]).fails(2, "invalid_arguments");
    let example = message.split('\'').nth(1).unwrap();
    answer(&["--result", example]).ok();

    assert_eq!(place.call(RUN).ok()["result"], 7);
    assert!(server.settled().is_empty());
}

#[test]
fn a_write_whose_staged_file_is_gone_is_unknown_and_can_be_made_again() {
    let (place, server) = (Place::new(), Server::start());
    place.write("out/a", "old");
    let mut fields = server.grant(json!({}));
    fields["fs"] = json!({"write": ["./out"]});
    // The POST breaks at once and halts the run, so the large write stops between its two steps.
    let script =
        "const [wrote] = await Promise.all([fs.write('out/a', 'n'.repeat(7e6)), post('/')]);
                  return wrote;";
    let staged =
        || fs::read_dir(place.path("out")).unwrap().flatten().find(|it| it.file_name() != "a");
    place.flow("test", fields, &server.script(script));
    let reconcile = |run: &serde_json::Value, position, verdict: &[&str]| {
        place.call(&[&["reconcile", text(&run["run_id"]), position], verdict].concat()).ok()
    };
    let posted = ["--applied", "--result", r#"{"status": 200, "body": ""}"#];
    let run = eventually("a halt between staging and renaming", || {
        let running = place.start(RUN);
        drop(server.next());
        let run = running.answer().exits(3).json;
        if staged().is_none() {
            reconcile(&run, "1", &posted);
            place.call(RUN).ok();
            place.write("out/a", "old");
        }
        staged().map(|file| (fs::remove_file(file.path()).unwrap(), run).1)
    });
    reconcile(&run, "1", &posted);

    assert_eq!(calls(&place.call(RUN).exits(3).json, "state"), ["unknown", "ok"]);
    assert_eq!(fs::read_to_string(place.path("out/a")).unwrap(), "old");
    reconcile(&run, "0", &["--not-applied"]);
    assert_eq!(place.call(RUN).ok()["result"]["bytes"], 7_000_000);
    assert_eq!(fs::metadata(place.path("out/a")).unwrap().len(), 7_000_000);
}
