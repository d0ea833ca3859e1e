//! Packages, their instances, and the libraries that a flow imports.

use basal_core::pin;
use serde_json::{Value, json};

use crate::support::{Place, eventually, text};

fn register(place: &Place, version: u32, script: &str) {
    let fields = json!({
        "version": version, "status": ["$self"], "ask": true, "concurrency": 2,
        "trigger": {"schedule": {"interval": "1d"}},
    });
    place.flow("dark-wake", fields, script);
    let registered = place.call(&["package", "register", "dark-wake"]).ok();
    place.call(&["approve", "dark-wake", "--hash", text(&registered["code_hash"])]).ok();
}

#[test]
fn an_upgrade_keeps_state_and_position_and_a_run_finishes_on_its_version() {
    const ID: &str = "dark-wake_d87dc8558dc3b3cf";
    let place = Place::new();
    register(
        &place,
        1,
        "await kv.set('k', self.agent_id); await ask({ title: 'q', options: ['a'] }); return 1;",
    );
    let daemon = place.serve();
    let ensure = |generation: u32| {
        daemon.op(
            "flow.instance.ensure",
            json!({"package": "dark-wake", "agent_id": "ALF", "generation": generation}),
        )
    };
    assert_eq!(ensure(1), json!({"flow_id": ID, "new": true, "previous_version": null}));
    place.call(&["trigger", "dark-wake"]).fails(1, "not_approved");
    place.call(&["trigger", ID]).ok();
    let card = eventually("the question", || place.call(&["cards"]).ok().get(0).cloned());
    let due = place.call(&["next", ID]).ok();

    register(&place, 2, "return [2, await kv.get('k')];");
    assert_eq!(ensure(2), json!({"flow_id": ID, "new": false, "previous_version": 1}));
    assert_eq!(place.call(&["next", ID]).ok(), due);
    place.call(&["trigger", ID]).ok();
    place.call(&["answer", text(&card["card_id"]), "a"]).ok();
    assert_eq!(daemon.results(ID), [json!(1), json!([2, "ALF"])]);
    let first = daemon.op("package.get", json!({"package": "dark-wake", "version": 1}));
    assert!(text(&first["script"]).ends_with("return 1;"));

    let remove = |generation: u32| {
        let params = json!({"package": "dark-wake", "agent_id": "ALF", "generation": generation});
        daemon.op("flow.instance.remove", params)["removed"].clone()
    };
    assert_eq!([remove(1), remove(3), remove(3)], [false, true, false]);
    assert_eq!(ensure(2)["new"], false, "a request from before the removal");
    place.call(&["trigger", ID]).fails(1, "not_approved");
}

#[test]
fn a_package_names_no_agent_and_keeps_each_version_s_bytes() {
    let place = Place::new();
    place.flow("named", json!({"status": ["bob"]}), "");
    assert!(
        place
            .call(&["package", "register", "named"])
            .fails(2, "invalid_manifest")
            .contains("$self")
    );
    register(&place, 1, "return 1;");
    let manifest = std::fs::read_to_string(place.path("dark-wake/manifest.json")).unwrap();
    let other = json!({"script": "return 2;", "manifest": manifest}).to_string();
    place.call(&["op", "package.register", &other]).fails(1, "package_version_conflict");
    place.call(&["op", "package.get", r#"{"package": "other"}"#]).fails(1, "package_unknown");
}

fn importing(place: &Place, libraries: &[(&str, &str)]) -> Value {
    let pins = libraries.iter().map(|(name, source)| {
        place.write(&format!("test/lib/{name}.js"), source);
        ((*name).to_owned(), json!(pin(source.as_bytes())))
    });
    json!({ "imports": Value::Object(pins.collect()) })
}

#[test]
fn a_library_is_shown_on_the_card_stored_with_the_version_and_loaded_once() {
    let place = Place::new();
    let a = "\u{feff}let count = 0;\r\nexports.next = () => ++count + require('b').ten;";
    let fields =
        importing(&place, &[("a", a), ("b", "require('a'); module.exports = { ten: 10 };")]);
    place.flow("test", fields, "return [require('a').next(), require('a').next()];");
    let card = place.text(&["install", "test"]).exits(0).stdout;
    assert!(card.contains("Library a\n   1 | let count = 0;\n"), "{card}");
    place.call(&["run", "test", "--yes"]).ok();
    std::fs::remove_dir_all(place.path("test")).unwrap();
    assert_eq!(place.call(&["trigger", "test", "--wait"]).ok()["result"], json!([11, 12]));
}

#[test]
fn a_library_that_is_changed_missing_or_broken_is_refused_by_name() {
    let place = Place::new();
    let fields = importing(&place, &[("a", "\nnull.field;")]);
    assert!(
        place.run(fields.clone(), "require('a');").fails(1, "script_error").contains("lib/a.js:2:")
    );
    assert!(
        place.run(fields.clone(), "require('fs');").fails(1, "not_found").contains("`imports`")
    );
    place.write("test/lib/a.js", "1");
    assert!(place.run(fields.clone(), "").fails(2, "invalid_import").contains(&pin(b"1")));
    std::fs::remove_file(place.path("test/lib/a.js")).unwrap();
    assert!(place.run(fields, "").fails(2, "invalid_import").contains("no lib/a.js"));
    for broken in ["await 1;", "}, x() {"] {
        let fields = importing(&place, &[("a", broken)]);
        assert!(place.run(fields, "").fails(2, "syntax_error").contains("lib/a.js:1:"));
    }
}

#[test]
fn an_instance_that_was_disabled_itself_stays_so_when_its_package_is_enabled() {
    let place = Place::new();
    register(&place, 1, "return 1;");
    let daemon = place.serve();
    let [by_owner, by_operator, untouched] = ["ada", "bo", "cy"].map(|agent| {
        let params = json!({"package": "dark-wake", "agent_id": agent, "generation": 1});
        json!({"flow_id": daemon.op("flow.instance.ensure", params)["flow_id"]})
    });
    let (owner, package) = (place.token("--agent", "ada"), json!({"flow_id": "dark-wake"}));

    daemon.op_as(&owner, "flow.disable", by_owner.clone()).ok();
    daemon.op("flow.disable", package.clone());
    daemon.op("flow.disable", by_operator.clone());
    daemon.op("flow.enable", package);

    let trigger = |flow: &Value| daemon.op_as(&daemon.token, "flow.trigger", flow.clone());
    [&by_owner, &by_operator]
        .map(trigger)
        .into_iter()
        .for_each(|it| it.fails(409, "flow_disabled"));
    trigger(&untouched).ok();
    daemon.op_as(&owner, "flow.enable", by_owner.clone()).ok();
    trigger(&by_owner).ok();
}
