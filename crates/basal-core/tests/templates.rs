//! No value that a template accepts widens its grants.

use basal_core::calls::{Action, Grants, Request, authorize};
use basal_core::manifest::{Manifest, instance_id};
use basal_core::{Failure, Json};
use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Map, Value, json};

fn template(fields: Value) -> Result<Grants, Failure> {
    let mut manifest = json!({
        "id": "watch", "version": 1, "purpose": "p", "trigger": {"manual": {}},
        "template": {"max_per_agent": 1, "max_lifetime": "1d"},
    });
    manifest.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    let manifest = Manifest::parse(&manifest.to_string())?;
    manifest.check_package()?;
    Ok(Grants { binding: manifest.bind(None, resolve)?, manifest })
}

/// `/in/out` is a link to `/out`, and `/alias` one to `/in`.
fn resolve(path: &str) -> Result<String, Failure> {
    if !path.starts_with('/') {
        return Err(Failure::new("invalid_arguments", "it is not absolute"));
    }
    let mut real: Vec<&str> = Vec::new();
    for name in path.split('/') {
        match (&real[..], name) {
            (_, "" | ".") => {}
            (_, "..") => drop(real.pop()),
            (["in"], "out") => real = vec!["out"],
            ([], "alias") => real = vec!["in"],
            _ => real.push(name),
        }
    }
    Ok(format!("/{}", real.join("/")))
}

fn narrow(template: &Grants, values: Value) -> Result<Grants, Failure> {
    let values: &Map<_, _> = values.as_object().unwrap();
    template.narrow("ann", values, 1_000, &mut resolve)
}

fn text(pieces: &'static [&str]) -> impl Strategy<Value = String> {
    proptest::collection::vec(select(pieces), 0..6).prop_map(|pieces| pieces.concat())
}

fn path() -> impl Strategy<Value = String> {
    const PIECES: &[&str] =
        &["/in", "/alias", "/out", "/a", "/..", "/.", "side", "/", "\",\"/", "/own"];
    (select(&["/in", "/alias", ""][..]), text(PIECES))
        .prop_map(|(start, rest)| start.to_owned() + &rest)
}

fn url() -> impl Strategy<Value = String> {
    const PIECES: &[&str] =
        &["a.example", "b.example", "evil.example", ".", "@", ":8", "/", "\\", "#", "?"];
    let start =
        select(&["https://a.example", "https://B.example", "https://", "http://a.example"][..]);
    (start, text(PIECES)).prop_map(|(start, rest)| start.to_owned() + &rest)
}

fn allowed(grants: &Grants, op: &str, args: Value) -> Option<Request> {
    match authorize(grants, op, &Json::of(&args)) {
        Ok(Action::Remote(remote)) => Some(remote.request),
        _ => None,
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2_000, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_path_gives_only_real_roots_within_its_bounds(value in path(), asked in path()) {
        let template = template(json!({
            "params": {"p": {"type": "path", "under": ["/alias"]}},
            "fs": {"read": ["/own"], "write": ["$params.p"]},
        })).unwrap();
        let Ok(instance) = narrow(&template, json!({"p": value})) else { return Ok(()) };

        let real = resolve(&value).unwrap();
        prop_assert!(real == "/in" || real.starts_with("/in/"), "{real}");
        // The host follows links at each use, and stays within these roots.
        let write = allowed(&instance, "fs.write", json!({"path": asked, "text": ""}));
        if let Some(Request::Fs(write)) = write {
            prop_assert_eq!(&write.roots, &[real]);
        }
        prop_assert_eq!(&instance.binding.fs_read, &template.binding.fs_read);
    }

    #[test]
    fn a_url_gives_only_its_own_host_and_the_same_methods(value in url(), asked in url()) {
        let template = template(json!({
            "params": {"u": {"type": "url", "hosts": ["a.example", "b.example"]}},
            "net": {"fetch": [{"host": "$params.u"}]},
        })).unwrap();
        let Ok(instance) = narrow(&template, json!({"u": value})) else { return Ok(()) };

        let [grant] = &instance.manifest.net[..] else { panic!("there is one grant") };
        prop_assert!(template.manifest.net.contains(grant));
        let allows = |grants, url: &str| allowed(grants, "net.fetch", json!({"url": url})).is_some();
        prop_assert!(allows(&instance, &value));
        prop_assert!(!allows(&instance, &asked) || allows(&template, &asked));
    }

    #[test]
    fn text_stays_one_pattern(value in text(&["\"", "}", ",", "\\", "*", "$self", "$params.s", "\n"])) {
        let template = template(json!({
            "params": {"s": {"type": "string", "max_bytes": 99}},
            "trigger": {"events": [{"module": "m", "name": "n", "version": 1, "match": {"a": "$params.s", "b": "x"}}]},
        })).unwrap();
        let Ok(instance) = narrow(&template, json!({"s": value})) else { return Ok(()) };

        let [subscription] = instance.manifest.trigger.subscriptions() else { panic!("there is one") };
        prop_assert_eq!(json!(subscription.filter.patterns), json!({"a": value, "b": "x"}));
    }
}

#[test]
fn ids_match_those_the_fleet_computes() {
    assert_eq!(instance_id("dark-wake", "ALF", None), "dark-wake_d87dc8558dc3b3cf");
    let instance =
        template(json!({})).unwrap().narrow("agent_47120287c700722b", &Map::new(), 0, &mut resolve);
    assert_eq!(instance.unwrap().manifest.id, "watch_78b36aaf3802c776");
}

#[test]
fn each_type_takes_its_bounds_and_nothing_past_them() {
    for (bounds, good, bad) in [
        (
            json!({"type": "path", "under": ["/in"]}),
            json!("/alias/new"),
            json!(["/inside", "/in/out/a", "in", 1]),
        ),
        (json!({"type": "repo", "under": ["/in"]}), json!("/in"), json!(["/in/.."])),
        (
            json!({"type": "url", "hosts": ["a.example"]}),
            json!("https://a.example/x"),
            json!(["https://a.example:8/", "https://u@a.example/"]),
        ),
        (
            json!({"type": "duration", "min": "1m", "max": "1h"}),
            json!("60s"),
            json!(["59s", "61m", 60_000]),
        ),
        (json!({"type": "timestamp", "max_ahead": "1s"}), json!(2_000), json!([2_001, "soon"])),
        (json!({"type": "string", "max_bytes": 2}), json!("é"), json!(["éa", 1])),
        (json!({"type": "enum", "values": ["a"]}), json!("a"), json!(["A"])),
        (json!({"type": "integer", "min": -1, "max": 1}), json!(-1), json!([-2, 2, 0.5, "1"])),
    ] {
        let template = template(json!({"params": {"p": bounds}})).unwrap();
        let code = |values| narrow(&template, values).err().map(|failure| failure.code);
        assert_eq!(code(json!({"p": good})), None, "{bounds}");
        assert_eq!(code(json!({})).unwrap(), "param_missing");
        assert_eq!(code(json!({"p": good, "q": 1})).unwrap(), "param_unknown");
        for value in bad.as_array().unwrap() {
            assert_eq!(code(json!({"p": value})).unwrap(), "param_out_of_bounds", "{value}");
        }
    }
}

#[test]
fn a_placeholder_stands_whole_and_only_where_its_type_narrows() {
    for fields in [
        json!({"git": {"read": ["$params.p"]}}),
        json!({"fs": {"read": ["$params.p/below"]}}),
        json!({"fs": {"read": ["/in/$params.p"]}}),
        json!({"fs": {"read": ["$params.q"]}}),
        json!({"net": {"fetch": [{"origin": "$params.p"}]}}),
        json!({"status": ["$params.p"]}),
    ] {
        let mut fields = fields;
        fields["params"] = json!({"p": {"type": "path", "under": ["/in"]}});
        assert_eq!(template(fields).unwrap_err().code, "template_placeholder_invalid");
    }
    assert_eq!(template(json!({"status": ["bob"]})).unwrap_err().code, "invalid_manifest");
}
