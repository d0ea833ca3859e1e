//! The manual's examples, with each of their hosts replaced by a loopback server.

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::{Place, Server, eventually, text};

fn read(example: &str, file: &str) -> String {
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/examples");
    fs::read_to_string(examples.join(example).join(file)).unwrap()
}

fn approve(place: &Place, example: &str, hosts: &[(&str, &Server)], edit: fn(String) -> String) {
    let (mut manifest, mut script) =
        (read(example, "manifest.json"), edit(read(example, "flow.js")));
    for (name, Server { origin, .. }) in hosts {
        let (host, port) =
            (format!(r#""host": "{name}.example.com""#), origin.rsplit(':').next().unwrap());
        let target = format!(r#""scheme": "http", "host": "127.0.0.1", "port": {port}"#);
        manifest = manifest.replace(&format!(r#""scheme": "https", {host}"#), &target);
        manifest = manifest.replace(&host, &format!(r#""origin": "{origin}""#));
        script = script.replace(&format!("https://{name}.example.com"), origin);
    }
    assert!(!manifest.contains("example.com") && !script.contains("example.com"));
    place.approved(example, serde_json::from_str(&manifest).unwrap(), &script);
}

#[test]
fn repo_digest_reports_each_commit_once() {
    let place = Place::new();
    let git = |args: &[&str]| {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=n", "-c", "user.email=e", "-c", "commit.gpgsign=false"]);
        assert!(git.args(args).current_dir(place.path("")).output().unwrap().status.success());
    };
    git(&["init"]);
    approve(&place, "repo-digest", &[], |script| script);
    for subject in ["First", "Second"] {
        git(&["commit", "--allow-empty", "-m", subject]);
        assert_eq!(place.call(&["run", "repo-digest"]).ok()["result"], "Reported 1 new commit.");
        assert!(
            text(&place.call(&["inbox", "me", "--ack"]).ok()[0]["item"]["body"]).ends_with(subject)
        );
    }
    assert_eq!(place.call(&["run", "repo-digest"]).ok()["result"], "No new commits.");
}

#[test]
fn weekday_report_pages_with_its_token_and_posts_to_the_secret_url() {
    let (place, tracker, chat) = (Place::new(), Server::start(), Server::start());
    approve(&place, "weekday-report", &[("tracker", &tracker), ("chat", &chat)], |script| script);
    place.set_secret("tracker", "bearer", "t0ken").ok();
    place.set_secret("chat", "url", &format!("{}/hooks/s3cret", chat.origin)).ok();
    let coming =
        place.call(&["next", "weekday-report", "--after", "2100-01-01T12:00:00Z", "-n", "1"]).ok();
    assert_eq!(coming, json!(["2100-01-04T08:00:00Z"]));

    let running =
        place.start(&["trigger", "weekday-report", "--due", "2027-01-04T08:00:00Z", "--wait"]);
    let first = tracker.expect("/api/issues?state=open");
    assert_eq!(first.header("authorization"), Some("Bearer t0ken"));
    first.answer_with(
        "200 OK\r\nlink: <?page=2>; rel=\"next\"",
        r#"[{"owner":null},{"owner":"ann"}]"#,
    );
    tracker.expect("/api/issues?page=2").answer(r#"[{"owner":"ann"}]"#);
    let posted = chat.expect("/hooks/s3cret");
    assert_eq!(posted.body, r#"{"text":"Open issues on Monday 2027-01-04\nann: 2\nnobody: 1"}"#);
    posted.answer("");
    running.answer().ok();
}

#[test]
fn ci_ticket_waits_for_green_across_a_kill_and_otherwise_opens_one_ticket() {
    for is_fixed in [true, false] {
        let (place, tracker) = (Place::new(), Server::start());
        let edit =
            if is_fixed { |script| script } else { |it: String| it.replace("\"2h\"", "\"1s\"") };
        approve(&place, "ci-ticket", &[("tracker", &tracker)], edit);
        // The signature has tests of its own.
        place.configure(&read("ci-ticket", "config.toml").replace("hmac-sha256", "token"));
        for name in ["tracker", "github-hook"] {
            place.set_secret(name, "bearer", "s3cret").ok();
        }
        let deliver = |daemon: &crate::daemon::Daemon, key: &str, id: u32, conclusion: &str| {
            let body = json!({"workflow_run": {"id": id, "name": "build", "html_url": "u", "conclusion": conclusion}});
            let headers = [
                "authorization: Bearer s3cret",
                "x-github-event: workflow_run",
                &format!("x-github-delivery: {key}"),
            ];
            assert_eq!(daemon.post("/v1/hooks/github", &headers, &body.to_string()).status, 200);
        };

        let mut daemon = place.serve();
        ["a", "a", "b"].into_iter().for_each(|key| deliver(&daemon, key, 7, "failure"));
        deliver(&daemon, "c", 8, "success");
        if is_fixed {
            drop(daemon);
            daemon = place.serve();
            deliver(&daemon, "d", 7, "success");
        } else {
            tracker.expect("/api/issues").answer("");
        }
        let mut results = daemon.results("ci-ticket");
        results.sort_by_key(Value::to_string);
        assert_eq!(
            results,
            ["already seen", if is_fixed { "green again" } else { "ticket opened" }]
        );
        assert!(tracker.settled().is_empty());
    }
}

#[test]
fn release_gate_deploys_only_what_the_operator_chose() {
    let (place, deployer) = (Place::new(), Server::start());
    approve(&place, "release-gate", &[("deploy", &deployer)], |script| script);
    let daemon = place.serve();
    for (tag, option) in [("v1", "hold"), ("v2", "deploy")] {
        place.call(&["emit", "release", "candidate", "--key", tag]).ok();
        let card = eventually("the question", || place.call(&["cards"]).ok().get(0).cloned());
        assert_eq!(
            json!([card["kind"], card["title"], card["options"]]),
            json!(["ask", format!("Deploy {tag}?"), ["deploy", "hold"]])
        );
        place.call(&["answer", text(&card["card_id"]), "maybe"]).fails(2, "invalid_arguments");
        place.call(&["answer", text(&card["card_id"]), option]).ok();
    }
    let request = deployer.expect("/releases");
    assert_eq!(request.body, r#"{"tag":"v2"}"#);
    request.answer("");
    assert_eq!(daemon.results("release-gate"), ["held", "deployed"]);
}

#[test]
fn issue_triage_labels_each_new_issue_and_reports_an_urgent_bug() {
    let (place, github, model) = (Place::new(), Server::start(), Server::start());
    let config = read("issue-triage", "config.toml")
        .replace("hmac-sha256", "token")
        .replace("http://127.0.0.1:11434", &model.origin)
        .replace("input = 0.0", "input = 10.0");
    assert!(config.contains(&model.origin));
    place.configure(&config);
    approve(&place, "issue-triage", &[("github", &github)], |script| script);
    for name in ["github", "github-hook"] {
        place.set_secret(name, "bearer", "s3cret").ok();
    }
    let daemon = place.serve();
    let deliver = |number: u32, action: &str| {
        let issue = json!({"number": number, "title": "It\u{1b}[2K broke", "body": null, "html_url": "https://example.com/1"});
        let body =
            json!({"action": action, "issue": issue, "repository": {"full_name": "acme/widgets"}});
        let key = format!("x-github-delivery: {number}");
        let headers = ["authorization: Bearer s3cret", "x-github-event: issues", &key];
        assert_eq!(daemon.post("/v1/hooks/github", &headers, &body.to_string()).status, 200);
    };
    let say = |content: &str| {
        let choice = json!({"index": 0, "message": {"role": "assistant", "content": content}, "finish_reason": "stop"});
        let usage = json!({"prompt_tokens": 100, "completion_tokens": 5, "total_tokens": 105});
        let answer = json!({"choices": [choice], "usage": usage});
        model.expect("/v1/chat/completions").answer(&answer.to_string());
    };
    let expect_label = |number: u32, label: &str| {
        let request = github.expect(&format!("/repos/acme/widgets/issues/{number}/labels"));
        assert_eq!(request.body, json!({"labels": [label]}).to_string());
        request.answer("[]");
    };

    deliver(1, "closed");
    deliver(2, "opened");
    say(r#"{"label": "wontfix"}"#);
    say(r#"{"label": "question"}"#);
    expect_label(2, "question");
    deliver(3, "opened");
    say(r#"{"label": "bug"}"#);
    expect_label(3, "bug");
    say(r#"{"summary": "Saving loses the file.", "urgent": true}"#);

    assert_eq!(daemon.results("issue-triage"), ["question", "urgent bug"]);
    assert_eq!(place.call(&["inbox", "me"]).ok()[0]["item"]["body"], "Saving loses the file.");
    let shown = place.text(&["show", text(&daemon.runs("issue-triage")[0]["run_id"])]).stdout;
    let lines = [
        r"  prompt: It\u{1b}[2K broke",
        r#"  #0 answer (100 tokens in, 5 out, $0.001): {"label": "bug"}"#,
        "Spent 210 tokens and $0.002.",
    ];
    assert!(lines.iter().all(|line| shown.lines().any(|it| it == *line)), "{shown}");
    let health = place.text(&["health"]).stdout;
    assert!(health.contains("issue-triage: 420 of 500000 tokens, and $0.004 of $2"), "{health}");
}
