use serde_json::{Value, json};

use super::*;

const LEAST: &str = r#"{"id": "a", "version": 1, "purpose": "p", "trigger": {"manual": {}}}"#;

fn with(fields: Value) -> Result<Manifest, ManifestError> {
    let mut manifest: Value = serde_json::from_str(LEAST).unwrap();
    manifest.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    Manifest::parse(&manifest.to_string())
}

fn net(grants: Value) -> Value {
    json!({"net": {"fetch": grants}})
}

#[test]
fn absent_fields_grant_nothing_and_take_their_defaults() {
    let manifest = Manifest::parse(LEAST).unwrap();
    assert_eq!((manifest.concurrency, manifest.deadline_ms), (1, 600_000));
    assert_eq!(
        manifest.limits,
        Limits { runs_per_minute: 600, calls_per_run: 10_000, cpu_ms: 10_000, memory_mb: 64 }
    );
    assert!(manifest.net.is_empty() && manifest.digests.is_empty() && manifest.status.is_empty());
    assert_eq!(manifest.bind(None, |path| panic!("resolved {path}")), Ok(Binding::default()));
}

#[test]
fn each_limit_allows_its_last_value_and_refuses_the_next() {
    let text = |count: usize| "é".repeat(count);
    let header = |name: String| net(json!([{"host": "a.b", "idempotency_header": name}]));
    for (allowed, refused) in [
        (json!({"format": 1}), json!({"format": 2})),
        (json!({"id": "a".repeat(63)}), json!({"id": "a".repeat(64)})),
        (json!({"id": "a-z_09"}), json!({"id": "A"})),
        (json!({"id": "0123456789abcdef"}), json!({"id": ""})),
        (json!({"id": "a_0123456789abcde"}), json!({"id": "a_b_0123456789abcdef"})),
        (json!({"id": "a_0123456789abcdeg"}), json!({"id": "_0123456789abcdef"})),
        (json!({"version": u32::MAX}), json!({"version": 0})),
        (json!({"purpose": text(512)}), json!({"purpose": text(512) + "x"})),
        (json!({"title": null}), json!({"purpose": " "})),
        (json!({"title": text(80)}), json!({"title": text(81)})),
        (json!({"explanation": text(1500)}), json!({"explanation": text(1501)})),
        (json!({"changes": text(600)}), json!({"changes": text(601)})),
        (json!({"concurrency": 1024}), json!({"concurrency": 1025})),
        (json!({"deadline": "365d"}), json!({"deadline": "31536001s"})),
        (json!({"deadline": "1s"}), json!({"deadline": "0s"})),
        (json!({"limits": {"cpu": "10m"}}), json!({"limits": {"cpu": "601s"}})),
        (json!({"limits": {"memory_mb": 1024}}), json!({"limits": {"memory_mb": 1025}})),
        (
            json!({"limits": {"calls_per_run": 1_000_000}}),
            json!({"limits": {"calls_per_run": 1_000_001}}),
        ),
        (json!({"status": ["a".repeat(128)]}), json!({"status": ["a".repeat(129)]})),
        (json!({"status": ["Agent_4.b-c"]}), json!({"status": ["a b"]})),
        (header("k".repeat(256)), header("k".repeat(257))),
    ] {
        assert_eq!(with(allowed.clone()).err(), None, "{allowed}");
        assert!(with(refused.clone()).is_err(), "{refused}");
    }
    let padded = |bytes: usize| Manifest::parse(&(" ".repeat(bytes - LEAST.len()) + LEAST));
    assert!(padded(64 << 10).is_ok());
    assert!(padded((64 << 10) + 1).unwrap_err().message.contains("65537 bytes"));
}

#[test]
fn a_refusal_names_the_field_and_the_cause() {
    let sink = json!({"agent": "a", "digest_max": "wake"});
    let host = |host: &str| net(json!([{"host": host}]));
    let origin = |origin: &str| net(json!([{"origin": origin}]));
    for (fields, field, cause) in [
        (json!({"fs": {"raed": []}}), "fs.raed", "nearest valid name is `read`"),
        (json!({"llm": {}}), "llm", "`token_cap` is missing"),
        (json!({"limits": {"runs_per_minute": 0}}), "limits.runs_per_minute", "from 1 to"),
        (json!({"trigger": {"schedule": {}}}), "trigger.schedule", "exactly one of `cron`"),
        (json!({"trigger": {}}), "trigger", "manual"),
        (json!({"trigger": {"manual": {"a": 1}}}), "trigger.manual.a", "takes none"),
        (json!({"sinks": [{"kind": "room", "room_id": "a b"}]}), "sinks[0].room_id", "no space"),
        (json!({"sinks": [{"kind": "x"}]}), "sinks[0].kind", "unknown kind"),
        (json!({"sinks": [{"agent": "a"}]}), "sinks[0]", "`digest_max` is missing"),
        (json!({"sinks": [sink, sink]}), "sinks[1]", "already has a sink"),
        (json!({"fs": {"read": ["$self"]}}), "fs.read[0]", "cannot stand here"),
        (json!({"imports": {"a.js": "sha256:0"}}), "imports.a.js", "without `.js`"),
        (json!({"imports": {"a": "0"}}), "imports.a", "`sha256:`"),
        (
            json!({"trigger": {"schedule": {"cron": "* * * * *", "immediate": true}}}),
            "trigger.schedule",
            "for an `interval`",
        ),
        (
            json!({"trigger": {"schedule": {"at": "2027-01-01T00:00:00Z"}}}),
            "trigger",
            "for a template",
        ),
        (json!({"status": ["$audience"]}), "status[0]", "needs the field `audience`"),
        (
            json!({"audience": {"kind": "global"}, "status": ["a"]}),
            "status[0]",
            "since the flow has an audience",
        ),
        (json!({"audience": {"kind": "team", "id": "w"}}), "audience.kind", "`workspace`"),
        (
            json!({"audience": {"kind": "global"}, "facts": {"targets": ["$audience"], "text": true}}),
            "facts.targets[0]",
            "no `text`",
        ),
        (json!({"placement": "studio"}), "placement", "`machine:`"),
        (json!({"trigger": {"events": []}}), "trigger.events", "at least one"),
        (
            json!({"trigger": {"events": [{"module": "m", "name": "n"}]}}),
            "trigger.events[0]",
            "`version` is missing",
        ),
        (json!({"trigger": {"manual": {}, "events": []}}), "trigger", "exactly one"),
        (
            json!({"trigger": {"schedule": {"cron": "0 0 30 2 *"}}}),
            "trigger.schedule.cron",
            "never fires",
        ),
        (
            json!({"trigger": {"schedule": {"cron": "* * * * * *"}}}),
            "trigger.schedule.cron",
            "five fields",
        ),
        (
            json!({"trigger": {"schedule": {"cron": "* * * * *", "tz": "Mars"}}}),
            "trigger.schedule.tz",
            "IANA",
        ),
        (
            json!({"trigger": {"schedule": {"interval": "0s"}}}),
            "trigger.schedule.interval",
            "from 1s",
        ),
        (
            json!({"trigger": {"schedule": {"interval": "1s", "each_cap": 11}}}),
            "trigger.schedule.each_cap",
            "1 to 10",
        ),
        (json!({"status": "a"}), "status", "an array"),
        (json!({"git": {"read": ["$params.repo"]}}), "git.read[0]", "names no parameter"),
        (json!({"fs": {"read": ["/", "notes"]}}), "fs.read[1]", "starts with"),
        (json!({"fs": {"read": ["~root/"]}}), "fs.read[0]", "starts with"),
        (json!({"fs": {"read": [""]}}), "fs.read[0]", "starts with"),
        (json!({"fs": {"read": ["/\0"]}}), "fs.read[0]", "starts with"),
        (json!({"fs": {"write": ["/a/*"]}}), "fs.write[0]", "wildcards"),
        (json!({"deadline": 10}), "deadline", "a duration is"),
        (host("*.example.com"), "net.fetch[0].host", "wildcards"),
        (host("example.com."), "net.fetch[0].host", "final dot"),
        (host("2130706433"), "net.fetch[0].host", "no IP address"),
        (host("[::1]"), "net.fetch[0].host", "no IP address"),
        (host("a.localhost"), "net.fetch[0].host", "only public"),
        (host("example.com:8443"), "net.fetch[0].host", "a bare name"),
        (origin("ftp://a.b"), "net.fetch[0].origin", "an origin such as"),
        (origin("http://*.b"), "net.fetch[0].origin", "wildcards"),
        (origin("http://a.b/c"), "net.fetch[0].origin", "write \"http://a.b\""),
        (net(json!([{"host": "a.b", "origin": "http://a.b"}])), "net.fetch[0]", "exactly one"),
        (net(json!([{"host": "a.b", "methods": []}])), "net.fetch[0].methods", "name a method"),
        (net(json!([{"host": "a.b", "methods": ["TRACE"]}])), "net.fetch[0].methods[0]", "one of"),
        (net(json!([{"host": "a.b"}, {"origin": "https://A.b:443"}])), "net.fetch[1]", "twice"),
    ] {
        let error = with(fields).unwrap_err();
        assert!(error.field == field && error.message.contains(cause), "{field}: {error}");
    }
}

#[test]
fn an_error_points_at_its_line_and_column() {
    for (text, start) in [
        ("\u{feff}{\r\n  \"é\": 1}", "2:3: `é`: unknown field"),
        ("{\"id\": \"é\", \"\\u0069d\": 2}", "1:13: `\\u0069d`: duplicate key"),
        ("{\"fs\": {\"read\": [],\n\"read\": []}}", "2:1: `fs.read`: duplicate key"),
        ("{\n\n \"id\": 7}", "3:8: `id`: expected a string, found 7"),
        ("{\n  // why\n}", "2:3: JSON has no comments"),
        ("{\"id\": 1 /* why */}", "1:10: JSON has no comments"),
        ("{\"id\": 1,\n}", "1:9: JSON allows no trailing comma"),
        ("{\"id\": [1, ]}", "1:10: JSON allows no trailing comma"),
        ("{\"id\": ]}", "1:8: not valid JSON: expected value"),
        ("{\"id\": 1, é}", "1:11: not valid JSON: key must be a string"),
        ("{'id': 1}", "1:2: JSON has no single quotes"),
        ("{\"id\": [", "1:8: the file ends too soon"),
        ("", "1:1: the file is empty"),
        (" []", "1:2: expected an object"),
    ] {
        let error = Manifest::parse(text).unwrap_err().to_string();
        assert!(error.starts_with(&format!("manifest.json:{start}")), "{start} != {error}");
    }
}

#[test]
fn a_bump_changes_only_the_number() {
    let text = "\u{feff} {\"a\": {\"version\": 9},\r\n \"version\" :  9 , \"b\": \"version\"}\n";
    assert_eq!(Manifest::with_version(text, 10), text.replace(":  9 ", ":  10 "));
}

#[test]
fn a_binding_depends_on_the_directory_only_through_a_relative_grant() {
    let resolve = |path: &str| Ok(path.replace("~/", "/home/me").replace("/link", "/real"));
    let fixed = with(json!({"fs": {"read": ["~/link/"]}})).unwrap();
    let binding = fixed.bind(Some("/a"), resolve).unwrap();
    assert_eq!(fixed.bind(None, resolve).unwrap(), binding);
    let root = Root { named: "/home/me/link".into(), real: "/home/me/real".into() };
    assert_eq!(binding.fs_read, [root]);

    let relative = with(json!({"git": {"read": ["./"]}})).unwrap();
    let binding = relative.bind(Some("/link"), resolve).unwrap();
    assert_eq!((binding.start.as_deref(), binding.home), (Some("/real"), None));
    assert_eq!(binding.git_read[0].real, "/real");
    assert_eq!(relative.bind(None, resolve).unwrap_err().code, "invalid_manifest");
}

#[test]
fn the_manifests_in_the_manual_are_valid() {
    let page = include_str!("../../../../docs/manifest.md");
    let shown = page.split("```json").nth(1).unwrap().split("```").next().unwrap();
    for text in [shown, include_str!("../../../../docs/examples/repo-digest/manifest.json")] {
        assert_eq!(Manifest::parse(text).err(), None);
    }
}
