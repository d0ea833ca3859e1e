//! Which calls a manifest's grants allow, and which they refuse.

mod card;

use serde_json::{Value, json};

use super::*;

fn grants(fields: Value) -> Grants {
    let mut manifest = json!({"id": "a", "version": 1, "purpose": "p", "trigger": {"manual": {}}});
    manifest.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let manifest = Manifest::parse(&manifest.to_string()).unwrap();
    let resolve = |path: &str| Ok(path.replace("~/", "/home/me").replace("/w/link", "/real"));
    let ops = manifest.bind_ops(&catalog(), false).unwrap();
    Grants { binding: Binding { ops, ..manifest.bind(Some("/w"), resolve).unwrap() }, manifest }
}

fn catalog() -> Vec<crate::manifest::Tool> {
    let all = [
        ("m", "look", Class::Query),
        ("m", "pay", Class::Mutation),
        ("other", "pay", Class::Keyed),
    ];
    all.map(|(module, op, class)| crate::manifest::Tool {
        module: module.into(),
        op: op.into(),
        class,
    })
    .into()
}

fn wide() -> Grants {
    grants(json!({
        "sinks": [{"agent": "me", "digest_max": "piggyback"}, {"agent": "b", "digest_max": "wake"},
                  {"kind": "notice", "severity_max": "info"}, {"kind": "wait"},
                  {"kind": "room", "room_id": "r"}],
        "status": ["me"], "facts": {"targets": ["me"]}, "ask": true,
        "ops": [{"module": "m", "op": "look"}, {"module": "m", "op": "pay", "on_unknown": "reject"}],
        "llm": {"iq": 1, "token_cap": {"tokens": 9, "window": "1h"}, "max_output": 5, "tools": true},
        "waits": [{"module": "m", "name": "n"}],
        "fs": {"read": ["./", "./link", "~/notes"], "write": ["./out"]},
        "git": {"read": ["./link"]},
        "net": {"fetch": [
            {"host": "a.example"},
            {"host": "a.example", "methods": ["POST"], "on_unknown": "reconcile"},
            {"host": "b.example", "methods": ["GET", "PUT"], "idempotency_header": "Key"},
            {"origin": "http://127.0.0.1:81", "methods": ["delete"], "on_unknown": "reject"},
        ]},
    }))
}

fn call(op: &str, args: Value) -> Result<Action, Failure> {
    authorize(&wide(), op, &Json::of(&args))
}

fn local(op: &str, args: Value) -> Local {
    let Ok(Action::Local(local)) = call(op, args.clone()) else { panic!("{op} {args}") };
    local
}

fn remote(op: &str, args: Value) -> Remote {
    let Ok(Action::Remote(remote)) = call(op, args.clone()) else { panic!("{op} {args}") };
    remote
}

/// `allowed` passes, and each of `refused` fails with `code`.
#[track_caller]
fn guard<T>(op: &str, args: impl Fn(T) -> Value, allowed: T, refused: Vec<T>, code: &str) {
    assert_eq!(call(op, args(allowed)).err(), None);
    for args in refused.into_iter().map(args) {
        assert_eq!(call(op, args.clone()).unwrap_err().code, code, "{:.200}", args.to_string());
    }
}

#[track_caller]
fn limit(op: &str, args: impl Fn(usize) -> Value, most: usize, code: &str) {
    guard(op, args, most, vec![most + 1], code);
}

const INVALID: &str = "invalid_arguments";

#[test]
fn every_call_has_its_class_and_is_denied_without_its_grant() {
    let nothing = grants(json!({}));
    let values = json!({
        "key": "k", "value": null, "dir": "/w", "text": "t", "repo": "/real", "ref": "a",
        "rev": "a", "from": "a", "to": "b", "url": "https://a.example", "agent": "me",
        "item": {"title": "t", "body": "b"}, "duration": 1, "path": "out/a",
        "question": {"title": "t", "options": ["a"]}, "module": "m", "op": "look",
        "outcome": "met", "room_id": "r",
    });
    for entry in TABLE {
        let mut args = values.as_object().unwrap().clone();
        args.retain(|name, _| entry.params.contains(&name.as_str()));
        args.extend(match entry.name {
            "waitForEvent" => Some(("options".into(), json!({"module": "m", "name": "n"}))),
            "llm" => Some(("request".into(), json!({"prompt": "p"}))),
            "classify" => Some(("labels".into(), json!(["a"]))),
            "runAgent" => Some(("request".into(), json!({"prompt": "p", "tools": []}))),
            "sink.notice.resolve" => Some(("notice".into(), json!({"key": "k"}))),
            "sink.notice.send" => {
                Some(("notice".into(), json!({"key": "k", "title": "t", "severity": "info"})))
            }
            _ => None,
        });
        // Under its own name it would pass by agents' rules, which are over `module/op`.
        let name = if entry.name == "ops.call" { "m/look" } else { entry.name };
        assert_eq!(call(entry.name, args.clone().into()).is_ok(), name == entry.name);
        let class = match call(name, args.clone().into()).unwrap() {
            Action::Local(_) => Class::Local,
            Action::Remote(remote) => remote.class,
        };
        assert_eq!(class, entry.classes[0], "{}", entry.name);
        if entry.classes[0] == Class::Local {
            let mut relayed = wide();
            relayed.binding.relayed = true;
            let class = match authorize(&relayed, name, &Json::of(&args)).unwrap() {
                Action::Local(_) => Class::Local,
                Action::Remote(remote) => remote.class,
            };
            assert_eq!(Some(&class), entry.classes.last(), "{}", entry.name);
        }
        let refusal = authorize(&nothing, name, &Json::of(&args)).err();
        assert_eq!(refusal.map(|failure| failure.code), entry.grant.map(|_| "denied".to_owned()));
    }
}

#[test]
fn questions_notices_and_waits_hold_to_their_limits() {
    let ask = |title: String, options: Vec<String>| json!({"question": {"title": title, "options": options}});
    let numbered = |count: usize| (0..count).map(|it| it.to_string()).collect();
    limit("ask", |n| ask("x".repeat(n), numbered(1)), 1_024, "too_large");
    limit("ask", |n| ask(String::new(), numbered(n)), 10, "too_large");
    limit("ask", |n| ask(String::new(), vec!["x".repeat(n)]), 80, "too_large");
    let options = |all: &[&str]| ask(String::new(), all.iter().map(|it| it.to_string()).collect());
    guard("ask", options, &["a", "b"], vec![&[], &[""], &["a", "a"]], INVALID);

    let notice = |key: &str, severity: &str, title: usize, body: usize| json!({"notice": {"key": key, "severity": severity, "title": "é".repeat(title), "body": "x".repeat(body)}});
    let send = "sink.notice.send";
    guard(send, |it| notice("k", it, 1, 1), "info", vec!["attention"], "denied");
    guard(send, |it| notice(it, "info", 1, 1), "aZ0._:-", vec!["", "a b"], INVALID);
    limit(send, |n| notice(&"k".repeat(n), "info", 1, 1), 128, INVALID);
    limit(send, |n| notice("k", "info", n, 1), 200, "too_large");
    limit(send, |n| notice("k", "info", 1, n), 4_096, "too_large");

    let wait = |module: &str, name: &str, patterns: Value| json!({"options": {"module": module, "name": name, "match": patterns}});
    guard(
        "waitForEvent",
        |(m, n)| wait(m, n, json!({})),
        ("m", "n"),
        vec![("m", "x"), ("x", "n")],
        "denied",
    );
    limit("waitForEvent", |n| wait("m", "n", json!({"h": "x".repeat(n)})), 1_024, INVALID);
    limit(
        "waitForEvent",
        |n| wait("m", "n", (0..n).map(|it| (it.to_string(), "")).collect()),
        16,
        INVALID,
    );
}

#[test]
fn a_wait_takes_the_versions_that_were_granted() {
    let versions = |granted: Value| {
        let waits = granted
            .as_array()
            .unwrap()
            .iter()
            .map(|it| json!({"module": "m", "name": "n", "version": it}));
        let grants = grants(json!({"waits": waits.collect::<Vec<_>>()}));
        let args = Json::of(&json!({"options": {"module": "m", "name": "n"}}));
        let Ok(Action::Local(Local::Wait { filter, .. })) =
            authorize(&grants, "waitForEvent", &args)
        else {
            panic!()
        };
        filter.versions
    };
    assert_eq!([versions(json!([1, 3])), versions(json!([1, null]))], [vec![1, 3], vec![]]);
}

#[test]
fn an_audience_says_whom_the_script_may_name() {
    let allowed = |audience: Value, facts: &str| {
        let grants = grants(json!({
            "audience": audience, "status": ["$audience"], "facts": {"targets": [facts]},
            "sinks": [{"agent": "$audience", "digest_max": "wake"}],
        }));
        let calls = [
            ("sink.status", json!({"text": ""})),
            ("sink.digest", json!({"item": {"title": "", "body": ""}})),
            ("facts", json!({})),
        ];
        ["ann", "bob", "$audience"].map(|agent| {
            calls.clone().map(|(op, mut args)| {
                args["agent"] = agent.into();
                authorize(&grants, op, &Json::of(&args)).is_ok()
            })
        })
    };
    assert_eq!(allowed(json!({"kind": "global"}), "$audience"), [[true; 3], [true; 3], [false; 3]]);
    assert_eq!(
        allowed(json!({"kind": "agent", "id": "ann"}), "bob"),
        [[true, true, false], [false, false, true], [false; 3]]
    );
}

#[test]
fn an_op_is_called_only_as_it_was_granted_and_classed() {
    let policy = |op| Some(remote(op, json!({}))).map(|it| (it.class, it.reject_unknown));
    assert_eq!(
        ["m/look", "m/pay"].map(policy),
        [Some((Class::Query, false)), Some((Class::Mutation, true))]
    );
    for op in ["other/pay", "m/other", "other/look"] {
        assert_eq!(call(op, json!({})).unwrap_err().code, "denied");
    }
    guard("m/look", |args| args, json!({"a": 1}), vec![json!([]), json!(1)], INVALID);
}

#[test]
fn a_model_gets_only_the_output_and_tools_that_were_granted() {
    let output = |most: u32| json!({"request": {"prompt": "p", "max_output": most}});
    guard("llm", output, 5, vec![6], "denied");
    let tool =
        |(module, op)| json!({"request": {"prompt": "p", "tools": [{"module": module, "op": op}]}});
    guard("runAgent", tool, ("m", "pay"), vec![("other", "pay"), ("m", "x")], "denied");
    guard(
        "classify",
        |it| json!({"text": "t", "labels": it}),
        json!(["a"]),
        vec![json!([]), json!([1])],
        INVALID,
    );

    let llm = json!({"iq": 1, "token_cap": {"tokens": 9, "window": "1h"}, "max_output": 5});
    let args = Json::of(&json!({"request": {"prompt": "p", "tools": []}}));
    assert_eq!(
        authorize(&grants(json!({ "llm": llm })), "runAgent", &args).unwrap_err().code,
        "denied"
    );
}

#[test]
fn a_program_has_tools_and_timers_and_nothing_else() {
    let binding = Binding { ops: catalog(), codemode: true, ..Binding::default() };
    let grants = Grants { binding, ..grants(json!({})) };
    let refusal = |op, args| authorize(&grants, op, &Json::of(&args)).err();

    assert_eq!(refusal("other/pay", json!({})), None);
    assert_eq!(refusal("sleep", json!({"duration": 1})), None);
    assert_eq!(refusal("kv.get", json!({"key": "k"})).unwrap().code, "denied");
    assert_eq!(
        refusal("m/lok", json!({})).unwrap().message,
        "there is no tools.m.lok; the nearest are tools.m.look, tools.m.pay, tools.other.pay"
    );
}

#[test]
fn an_install_refuses_an_unknown_op_a_shell_and_a_loop() {
    let bound = |module: &str, op: &str, allows_loop| {
        let manifest = json!({
            "id": "a", "version": 1, "purpose": "p", "ops": [{"module": module, "op": op}],
            "trigger": {"events": [{"module": "m", "name": "n", "version": 1}]},
        });
        let manifest = Manifest::parse(&manifest.to_string()).map_err(|it| it.to_string())?;
        manifest.bind_ops(&catalog(), allows_loop).map(|ops| ops[0].class).map_err(|it| it.message)
    };
    assert_eq!(
        [bound("m", "look", false), bound("other", "pay", false), bound("m", "pay", true)],
        [Class::Query, Class::Keyed, Class::Mutation].map(Ok)
    );
    for (op, cause) in [
        ("pay", "--loop-override"),
        ("lok", "nearest is `look`"),
        ("bash", "a shell"),
        ("os.Run-Command", "a shell"),
    ] {
        assert!(bound("m", op, false).unwrap_err().contains(cause), "{op}");
    }
}

#[test]
fn a_refusal_names_the_fix() {
    let fetch = |url: &str| json!({"url": url});
    for (op, args, fix) in [
        ("kv.gte", json!({}), "the nearest is `kv.get`"),
        ("kv.set", json!({"key": "k"}), "kv.set: `value` is missing"),
        ("kv.get", json!({"key": 1}), "kv.get: `key`: expected a string, found 1"),
        ("git.log", json!({"repo": "link", "options": {"max_count": 1}}), "is `maxCount`"),
        ("fs.write", json!({"path": "a", "text": ""}), "to `fs.write` in the manifest"),
        ("sink.status", json!({"agent": "b", "text": ""}), "add \"b\" to `status`"),
        ("net.fetch", fetch("https://c.example/"), r#"{"host": "c.example", "methods": ["GET"]}"#),
        ("net.fetch", fetch("https://localhost/"), r#"{"origin": "https://localhost","#),
        ("net.fetch", fetch("http://a.example/"), r#"{"origin": "http://a.example","#),
        ("net.fetch", fetch("http://127.0.0.1:81"), "add it to that grant's `methods`"),
        ("net.fetch", json!({"url": "https://a.example", "options": {"secret": "s"}}), "`secrets`"),
    ] {
        let message = call(op, args).unwrap_err().message;
        assert!(message.contains(fix), "{message}");
    }
}

#[test]
fn values_keep_their_bytes() {
    let value = r#"{"z":9007199254740993000001,"a":1.0,"__proto__":"\u00e9"}"#;
    let args = format!(r#"{{"key":"k","value":{value},"options":{{"ifAbsent":true,"ttl":"1m"}}}}"#);
    let value = Json::parse(value).unwrap();
    let set = Kv::Set { key: "k".into(), value, if_absent: true, ttl_ms: Some(60_000) };
    let action = authorize(&wide(), "kv.set", &Json::parse(&args).unwrap());
    assert_eq!(action, Ok(Action::Local(Local::Kv(set))));
}

#[test]
fn local_calls_hold_to_their_limits() {
    let x = |count: usize| "x".repeat(count);
    limit("kv.get", |n| json!({"key": x(n)}), 256, "kv_limit");
    limit("kv.list", |n| json!({"prefix": x(n)}), 256, "kv_limit");
    limit("kv.set", |n| json!({"key": "k", "value": x(n - 2)}), 1 << 20, "kv_limit");
    let ttl = |ttl| json!({"key": "k", "value": 1, "options": {"ttl": ttl}});
    guard("kv.set", ttl, 1, vec![0, -1], INVALID);
    limit("sink.status", |n| json!({"agent": "me", "text": x(n)}), 1024, "too_large");

    let item = |field: &str, value: Value| {
        let mut args = json!({"agent": "me", "item": {"title": "", "body": ""}});
        args["item"][field] = value;
        args
    };
    let links =
        |url: &str, count| item("links", vec![json!({"kind": "url", "url": url}); count].into());
    limit("sink.digest", |n| item("title", "é".repeat(n).into()), 200, "too_large");
    limit("sink.digest", |n| item("body", x(n).into()), 4096, "too_large");
    limit("sink.digest", |n| item("data", x(n - 2).into()), 8192, "too_large");
    limit("sink.digest", |n| links("https://a.b", n), 8, "too_large");
    limit("sink.digest", |n| links(&format!("http://a/{}", x(n - 9)), 1), 2048, "too_large");
    guard("sink.digest", |url| links(url, 1), "http://a.b", vec!["javascript:1", "a.b"], INVALID);
}

#[test]
fn a_digest_defaults_to_and_may_not_pass_its_grant() {
    let args = |agent, action: Option<&str>| json!({"agent": agent, "item": {"title": "", "body": ""}, "action": action});
    let action = |agent, action| match local("sink.digest", args(agent, action)) {
        Local::Digest(digest) => digest.action.name(),
        other => panic!("{other:?}"),
    };
    let actions = [action("me", None), action("b", None), action("me", Some("silent"))];
    assert_eq!(actions, ["piggyback", "wake", "silent"]);
    guard("sink.digest", |to| args("me", Some(to)), "piggyback", vec!["wake"], "denied");
    guard("sink.digest", |agent| args(agent, None), "me", vec!["Me", "you"], "denied");
}

#[test]
fn a_wait_is_milliseconds_or_a_duration() {
    for (duration, ms) in
        [(json!("2s"), 2000), (json!(1.2), 2), (json!(-5), 0), (json!(1e300), 1 << 53)]
    {
        assert_eq!(local("sleep", json!({"duration": duration})), Local::Sleep { ms });
    }
    assert_eq!(local("setTimeout", json!({})), Local::Timer { ms: 0 });
    assert!(call("sleep", json!({"duration": null})).unwrap_err().message.contains("milliseconds"));
}

#[test]
fn a_path_must_lie_within_a_root_by_whole_names() {
    for (asked, path) in [
        (".", "/w"),
        ("a/../b//c/", "/w/b/c"),
        ("/w/link/a", "/real/a"),
        ("/real", "/real"),
        ("~/notes/a", "/home/me/notes/a"),
    ] {
        let Request::Fs(fs) = remote("fs.stat", json!({"path": asked})).request else { panic!() };
        assert_eq!(fs.path, path);
        assert_eq!(fs.roots, ["/w", "/real", "/home/me/notes"]);
    }
    let read = |path: &str| json!({"path": path});
    guard("fs.read", read, "/w/a", vec!["/work", "..", "/w/../etc", "~/notes2", "/"], "denied");
    guard("fs.read", read, "a", vec!["", "a\0"], INVALID);
    limit("fs.read", |n| read(&"x".repeat(n)), 4096, INVALID);
    let write = |path| json!({"path": path, "text": ""});
    guard("fs.write", write, "out/a", vec!["a", "out2", "out/../a"], "denied");
    assert!(!remote("fs.write", write("out/a")).key_expires);

    let everything = grants(json!({"fs": {"read": ["/"]}}));
    let allowed = |path| authorize(&everything, "fs.read", &Json::of(&read(path))).is_ok();
    assert_eq!(["/", "/a", "a", "~/a"].map(allowed), [true, true, false, false]);
}

#[test]
fn git_takes_only_granted_repositories_and_arguments_that_stay_text() {
    guard("git.log", |repo| json!({"repo": repo}), "link/", vec![".", "link/a", "/rea"], "denied");
    let show = |rev: &str, path: &str| json!({"repo": "link", "rev": rev, "path": path});
    guard("git.show", |rev| show(rev, "a"), "a-b", vec!["--output=x", "HEAD:a", ""], INVALID);
    guard("git.show", |path| show("a", path), "-a..b", vec!["/a", "a/../b"], INVALID);

    let options = json!({"path": "./a//b/", "sinceMs": 1.5});
    let op = GitOp::Log { rev: None, path: "a/b".into(), since_ms: Some(2), max_count: 1_000_000 };
    let request =
        Request::Git(Arc::new(Git { repo: "/real".into(), granted: vec!["/real".into()], op }));
    assert_eq!(remote("git.log", json!({"repo": "link", "options": options})).request, request);
}

#[test]
fn the_grant_and_the_method_decide_a_fetch_s_class() {
    for (method, url, class, reject_unknown, header) in [
        ("head", "https://A.example:443/", Class::Query, false, None),
        ("POST", "https://a.example/", Class::Mutation, false, None),
        ("GET", "https://b.example/", Class::Query, false, None),
        ("PUT", "https://b.example/", Class::Keyed, false, Some("key")),
        ("DELETE", "http://2130706433:81/", Class::Mutation, true, None),
    ] {
        let remote = remote("net.fetch", json!({"url": url, "options": {"method": method}}));
        assert_eq!((remote.class, remote.reject_unknown), (class, reject_unknown));
        assert_eq!((remote.retries, remote.timeout_ms, remote.key_expires), (3, 30_000, true));
        let Request::Fetch(fetch) = remote.request else { panic!() };
        assert_eq!(fetch.idempotency_header.as_deref(), header);
    }
    let refused = vec![
        "http://a.example",
        "https://a.example:444",
        "https://x.a.example",
        "https://a.example.net",
        "https://me@a.example",
        "https://:pw@a.example",
        "blob:https://a.example/",
    ];
    guard("net.fetch", |url| json!({"url": url}), "https://a.example/a?b#c", refused, "denied");
}

#[test]
fn fetch_options_are_checked() {
    let put = |name: &str, value: Value| json!({"url": "https://b.example", "options": {"method": "PUT", name: value}});
    limit("net.fetch", |n| put("timeout", n.into()), 600_000, INVALID);
    guard("net.fetch", |n| put("timeout", n.into()), 1, vec![0], INVALID);
    limit("net.fetch", |n| put("retry", n.into()), 10, INVALID);
    let retries = |retry| remote("net.fetch", put("retry", retry)).retries;
    assert_eq!([json!(true), json!(false), json!(7)].map(retries), [3, 0, 7]);
    assert_eq!(remote("net.fetch", put("timeout", "2s".into())).timeout_ms, 2000);
    let long = |n: usize| json!({"url": format!("https://a.example/{}", "x".repeat(n - 18))});
    limit("net.fetch", long, 16_384, INVALID);

    let many = |n| put("headers", (0..n).map(|n: usize| (n.to_string(), n)).collect());
    limit("net.fetch", many, 100, INVALID);
    let names = vec!["Host", "Content-Length", "X-HTTP-Method-Override", "KEY", "a b", ""];
    guard("net.fetch", |name: &str| put("headers", json!({name: ""})), "X-A", names, INVALID);
    let value = |value| put("headers", json!({"a": value}));
    guard("net.fetch", value, "é\t", vec!["a\r\nb: c", "\0"], INVALID);
    let get = json!({"url": "https://a.example", "options": {"body": ""}});
    assert_eq!(call("net.fetch", get).unwrap_err().code, INVALID);
}

#[test]
fn a_body_that_is_not_a_string_is_sent_as_json() {
    for (body, headers, sent, content_type) in [
        (json!({"z": 1, "a": 2}), json!({"a": "b"}), r#"{"z":1,"a":2}"#, "application/json"),
        (json!("\"a"), json!({}), "\"a", "text/plain;charset=UTF-8"),
        (json!([]), json!({"Content-Type": "a/b"}), "[]", "a/b"),
    ] {
        let options = json!({"method": "POST", "body": body, "headers": headers});
        let args = json!({"url": "https://a.example", "options": options});
        let Request::Fetch(fetch) = remote("net.fetch", args).request else { panic!() };
        assert_eq!(fetch.body.as_deref(), Some(sent.as_bytes()));
        assert_eq!(fetch.headers.last(), Some(&("content-type".into(), content_type.into())));
    }
}

#[test]
fn a_post_needs_its_room_and_a_grant_for_mentions() {
    let post = |room_id, mentions: &[&str]| {
        let args = json!({"room_id": room_id, "text": "t", "options": {"mentions": mentions}});
        call("sink.room.post", args).map(drop).map_err(|failure| failure.code)
    };
    assert_eq!(post("r", &[]), Ok(()));
    assert_eq!([post("other", &[]), post("r", &["me"])], [0; 2].map(|_| Err("denied".into())));
}
