//! The built-in templates, and what holds of every instance.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Answer, Place, Server, eventually, text};

fn approve(place: &Place, name: &str) {
    let installed = place.call(&["install", name]).ok();
    place.call(&["approve", name, "--hash", text(&installed["code_hash"])]).ok();
}

/// Approves a built-in template as `watch`.
fn watching(from: &str, bounds: &[&str]) -> Place {
    let place = Place::new();
    place.write("in/file", "one");
    place.call(&[&["init", "watch", "--from", from], bounds].concat()).ok();
    approve(&place, "watch");
    place
}

fn instantiate(place: &Place, template: &str, params: Value, life: &str) -> Answer {
    place.call(&[
        "instantiate",
        template,
        "--agent",
        "ann",
        "--params",
        &params.to_string(),
        "--expires-in",
        life,
    ])
}

fn titles(place: &Place) -> Vec<Value> {
    let items = place.call(&["inbox", "ann"]).ok();
    items.as_array().unwrap().iter().map(|it| it["item"]["title"].clone()).collect()
}

fn look(place: &Place, instance: &Value) -> Answer {
    place.call(&["trigger", text(&instance["flow_id"]), "--wait"])
}

#[test]
fn an_agent_makes_a_watch_over_mcp_and_is_told_once_across_kills() {
    let place = watching("watch-file", &["--root", "in"]);
    let mut daemon = place.serve();
    let mut client = place.mcp("ann");
    let template = client.flow("flow.templates", json!({}))["result"][0].take();
    let path = format!("{}/file", text(&template["params"]["path"]["under"][0]));
    let request = json!({"template": template["template"], "params": {"path": path, "every": "1s"}, "expires_in": "1h"});
    let made = client.flow("flow.instantiate", request.clone())["result"].take();
    place.write("next", "three");
    fs::rename(place.path("next"), &path).unwrap();

    for _ in 0..3 {
        let runs = daemon.runs(text(&made["flow_id"])).len();
        drop(daemon);
        daemon = place.serve();
        eventually("another look", || {
            (daemon.runs(text(&made["flow_id"])).len() > runs).then_some(())
        });
    }
    daemon.results(text(&made["flow_id"]));
    let items = client.structure("inbox", json!({}))["items"].take();
    assert_eq!(json!([items[0]["item"]["title"], items[1]]), json!(["file has changed", null]));
    assert_eq!(place.call(&["cards"]).ok(), json!([]));

    let again = client.flow("flow.instantiate", request)["result"].take();
    assert_eq!((&again["flow_id"], &again["new"]), (&made["flow_id"], &json!(false)));
    let end = json!({"flow_id": made["flow_id"]});
    assert_eq!(place.mcp("bob").flow("flow.instance.end", end.clone())["result"]["ended"], false);
    assert_eq!(client.flow("flow.instance.end", end)["result"]["ended"], true);
}

#[test]
fn a_link_gives_nothing_whether_it_is_there_at_creation_or_swapped_in_after() {
    let place = Place::new();
    let fields = json!({
        "params": {"p": {"type": "path", "under": ["./in"]}}, "fs": {"read": ["$params.p"], "write": ["$params.p"]},
        "template": {"max_per_agent": 99, "max_lifetime": "1h"},
    });
    let script = "const tries = [fs.read(params.p), fs.write(params.p, 'mine')];
        return (await Promise.allSettled(tries)).map((it) => it.status);";
    place.write("out/b/c", "secret");
    place.write("in/beside/b/c", "secret");
    place.approved("t", fields, script);
    // Each part of the path in turn, led out of the bounds and to a place within them.
    let swaps =
        ["", "/b", "/b/c"].into_iter().flat_map(|part| ["out", "in/beside"].map(|to| (part, to)));
    for (index, (part, to)) in swaps.enumerate() {
        place.write(&format!("in/{index}/b/c"), "own");
        let values = json!({"p": place.path(format!("in/{index}/b/c"))});
        let made = instantiate(&place, "t", values.clone(), "1h").ok();
        assert_eq!(look(&place, &made).ok()["result"], json!(["fulfilled", "fulfilled"]));

        let link = place.path(format!("in/{index}{part}"));
        fs::rename(&link, place.path(format!("old{index}"))).unwrap();
        symlink(place.path(format!("{to}{part}")), link).unwrap();
        assert_eq!(
            look(&place, &made).ok()["result"],
            json!(["rejected", "rejected"]),
            "{part} {to}"
        );
        assert_eq!(fs::read_to_string(place.path(to).join("b/c")).unwrap(), "secret");
        if to == "out" {
            instantiate(&place, "t", values, "1h").fails(1, "param_out_of_bounds");
        }
    }
}

#[test]
fn a_reminder_fires_once_and_each_change_of_an_instance_is_an_event() {
    let place = Place::new();
    let at = |ms: i64| json!({"at": jiff::Timestamp::now().as_millisecond() + ms, "text": "é".repeat(2_000)});
    instantiate(&place, "remind-at", at(9_000), "1h").fails(1, "package_unknown");
    let listed = place.call(&["pack", "list"]).ok();
    place
        .call(&["approve", "remind-at", "--hash", text(&listed[0]["templates"][0]["code_hash"])])
        .ok();
    let names = ["created", "extended", "ended", "expired"].map(|it| format!("flow_instance_{it}"));
    let events = names.clone().map(|name| json!({"module": "basal", "name": name, "version": 1}));
    place.approved(
        "log",
        json!({"trigger": {"events": events}}),
        "return [trigger.event.body.seq, trigger.event.name];",
    );

    instantiate(&place, "remind-at", at(-1), "1h").fails(1, "param_out_of_bounds");
    instantiate(&place, "remind-at", at(99_000), "1m").fails(1, "param_out_of_bounds");
    instantiate(&place, "remind-at", at(9_000), "367d").fails(1, "lifetime_too_long");
    let values = at(4_000);
    let lives = ["1h", "2h", "1m"].map(|life| {
        instantiate(&place, "remind-at", values.clone(), life).ok()["expires_at"].clone()
    });
    assert!(lives[0].as_i64() < lives[1].as_i64() && lives[1] == lives[2]);
    let daemon = place.serve();
    eventually("its end", || {
        (daemon.op("flow.instance.live", json!({}))["instances"] == json!([])).then_some(())
    });
    assert_eq!(titles(&place), ["Reminder"]);

    place.approved("brief", json!({"template": {"max_per_agent": 1, "max_lifetime": "1h"}}), "");
    instantiate(&place, "brief", json!({}), "1s").ok();
    let told = eventually("five events", || Some(daemon.results("log")).filter(|it| it.len() == 5));
    let expected =
        [0, 1, 2, 0, 3].into_iter().zip(1..).map(|(name, seq)| json!([seq, names[name]]));
    assert_eq!(told, Vec::from_iter(expected));
}

#[test]
fn watch_git_names_the_new_commits() {
    let place = watching("watch-git", &["--root", "in"]);
    let git = |args: &[&str]| {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=n", "-c", "user.email=e", "-c", "commit.gpgsign=false"]);
        assert!(git.args(args).current_dir(place.path("in")).output().unwrap().status.success());
    };
    git(&["init"]);
    git(&["commit", "--allow-empty", "-m", "Old"]);
    let made = instantiate(
        &place,
        "watch",
        json!({"repo": place.path("in"), "ref": "HEAD", "every": "1h"}),
        "1d",
    )
    .ok();
    git(&["commit", "--allow-empty", "-m", "New"]);
    look(&place, &made).ok();
    look(&place, &made).ok();
    let items = place.call(&["inbox", "ann"]).ok();
    assert!(text(&items[0]["item"]["body"]).ends_with(" New") && items[1].is_null(), "{items}");
}

#[test]
fn watch_event_tells_of_what_its_pattern_matches() {
    let place = watching("watch-event", &["--event", "ci/done", "--header", "repo"]);
    let made = instantiate(&place, "watch", json!({"repo": "acme/*"}), "1d").ok();
    let daemon = place.serve();
    let body = json!("😀".repeat(2_000)).to_string();
    for (key, header) in [("1", "repo=other/a"), ("2", "repo=acme/a")] {
        place.call(&["emit", "ci", "done", "--key", key, "--header", header, "--body", &body]).ok();
    }
    daemon.results(text(&made["flow_id"]));
    assert_eq!(titles(&place), ["ci/done: 2"]);
}

/// No test reaches a public host, so the script runs here as a flow with a loopback origin.
#[test]
fn watch_url_tells_of_a_new_body_and_not_of_an_outage() {
    let (place, server) = (watching("watch-url", &["--host", "docs.example"]), Server::start());
    let values = |url: &str| json!({"url": url, "every": "1m"}).to_string();
    let traced =
        place.call(&["dry-run", "watch", "--params", &values("https://docs.example/a")]).ok();
    assert_eq!(traced["summary"]["runs"][0]["calls"][0]["args"]["url"], "https://docs.example/a");
    place
        .call(&["dry-run", "watch", "--params", &values("https://other.example/")])
        .fails(1, "param_out_of_bounds");

    let read = |file: &str| fs::read_to_string(place.path("watch").join(file)).unwrap();
    let mut fields = server.grant(json!({}));
    fields["imports"] =
        serde_json::from_str::<Value>(&read("manifest.json")).unwrap()["imports"].take();
    fields["sinks"] = json!([{"agent": "ann", "digest_max": "wake"}]);
    let inputs = format!("self.agent_id = 'ann'; params.url = '{}/';", server.origin);
    place.approved("plain", fields, &(inputs + &read("flow.js")));
    for (status, body, told) in
        [("200 OK", "a", 0), ("501 No", "b", 0), ("200 OK", "a", 0), ("200 OK", "b", 1)]
    {
        let mut running = place.start(&["trigger", "plain", "--wait"]);
        eventually("the run's end", || {
            let request = server.next_within(std::time::Duration::ZERO);
            request
                .into_iter()
                .for_each(|it| it.answer_with(&format!("{status}\r\nretry-after: 0"), body));
            running.child().try_wait().unwrap()
        });
        assert_eq!(titles(&place).len(), told);
    }
}

#[test]
fn a_watch_needs_its_bounds_and_init_replaces_nothing() {
    let place = watching("watch-file", &["--root", "in"]);
    let card = place.text(&["install", "watch", "--bump"]).exits(0).stdout;
    assert!(card.contains("is approved"), "{card}");
    place.call(&["init", "watch", "--from", "remind-at"]).fails(1, "exists");
    assert!(
        place
            .call(&["install", "watch-file"])
            .fails(2, "invalid_arguments")
            .contains("init DIR --from")
    );
    for (bounds, cause) in [
        (&[][..], "needs --host"),
        (&["--host", "*.a"], "wildcards"),
        (&["--root", "."], "takes no --root"),
    ] {
        let refused = place.call(&[&["init", "new", "--from", "watch-url"], bounds].concat());
        assert!(refused.fails(2, "invalid_arguments").contains(cause));
    }
    place.call(&["init", "new", "--from", "watch-file", "--root", "/srv"]).ok();
    let card = place.text(&["install", "new"]).exits(0).stdout;
    assert!(card.contains("- path: a path under /srv, which narrows fs.read\n"), "{card}");
}
