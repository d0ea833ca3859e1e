//! Packs, and each way in which one can be wrong.

use std::fs;

use basal_core::pin;
use serde_json::json;

use crate::support::{Place, text};

const LIBRARY: &str = "exports.answer = 42;";

fn pack(place: &Place, name: &str, namespace: &str) -> String {
    let about = json!({"name": name, "version": "1.0", "namespace": namespace});
    place.write(&format!("{name}/pack.json"), &format!("\u{feff}{about:#}").replace('\n', "\r\n"));
    place.write(&format!("{name}/lib/sums.js"), LIBRARY);
    place.write(&format!("{name}/.git/HEAD"), "no part of it");
    let fields = json!({"id": "daily", "imports": {"sums": pin(LIBRARY.as_bytes())}, "fs": {"read": [place.path("")]}});
    let script = "return trigger.path ? await fs.read(trigger.path) : require('sums').answer;";
    place.flow(&format!("{name}/flows/daily"), fields, script);
    repin(place, name);
    format!("[[packs]]\nname = '{name}'\npath = '{}'\n", place.path(name).display())
}

fn repin(place: &Place, name: &str) {
    place.call(&["pack", "update-pins", name]).ok();
}

#[test]
fn the_built_in_pack_s_pins_are_current() {
    let dir = concat!(env!("CARGO_MANIFEST_DIR"), "/pack");
    Place::new().call(&["pack", "update-pins", dir, "--check"]).ok();
}

#[test]
fn a_listed_pack_raises_cards_approves_nothing_and_runs_the_bytes_that_were_checked() {
    let place = Place::new();
    place.configure(&pack(&place, "dreaming", "dream"));
    pack(&place, "unlisted", "other");
    let listed = place.call(&["pack", "list"]).ok();
    assert_eq!(
        json!([listed[0]["namespace"], listed[1]["flows"][0]["id"], listed[2]]),
        json!(["", "dream/daily", null])
    );

    let daemon = place.serve();
    place.write("dreaming/lib/sums.js", "exports.answer = 0;");
    place.call(&["trigger", "dream/daily"]).fails(1, "not_approved");
    let card = place.call(&["cards"]).ok()[0].clone();
    place.call(&["answer", text(&card["card_id"]), "approve"]).ok();
    assert_eq!(place.call(&["trigger", "dream/daily", "--wait"]).ok()["result"], 42);
    let reach = json!({"path": place.path("dreaming/pack.json")}).to_string();
    place.call(&["trigger", "dream/daily", "--wait", "--trigger", &reach]).fails(1, "denied");

    place.write("dreaming/lib/sums.js", LIBRARY);
    drop(daemon);
    let _daemon = place.serve();
    assert_eq!(place.call(&["cards"]).ok(), json!([]));
    assert_eq!(place.call(&["run", "dream/daily"]).ok()["result"], 42);
    let own =
        place.run(json!({"imports": {"any": pin(LIBRARY.as_bytes())}}), "return require('any');");
    assert_eq!(own.ok()["result"], json!({"answer": 42}));
}

#[test]
fn each_mistake_stops_start_up_and_names_the_pack_the_file_and_the_fix() {
    fn edit(place: &Place, fields: serde_json::Value, script: &str) {
        let mut fields = fields;
        fields["id"] = "daily".into();
        place.flow("p/flows/daily", fields, script);
        repin(place, "p");
    }
    type Mistake = fn(&Place, &mut String);
    #[rustfmt::skip]
    let mistakes: &[(Mistake, &str, &str)] = &[
        (|_, config| *config = "[[packs]]\nname = 'p'\npath = 'p'".into(), "config.toml, line 1", "give an absolute"),
        (|_, config| *config = config.repeat(2), "config.toml, line 4", "keep one"),
        (|it, _| fs::remove_dir_all(it.path("p")).unwrap(), "/p", "a pack is a folder"),
        (|it, _| it.write("p/lib/new.js", ""), "p/lib/new.js: it is not pinned", "update-pins"),
        (|it, _| it.write("p/flows/daily/flow.js", "1"), "daily/flow.js: it has changed", "update-pins"),
        (|it, _| fs::remove_file(it.path("p/lib/sums.js")).unwrap(), "sums.js: it is pinned, and missing", "restore"),
        (|it, _| fs::remove_file(it.path("p/pins.json")).unwrap(), "pins.json: it is missing", "update-pins"),
        (|it, _| it.write("p/pins.json", r#"{"a": "b",}"#), "pins.json: line 1", "trailing comma"),
        (|it, _| it.write("p/pack.json", "// mine\n{}"), "pack.json: line 1", "no comments"),
        (|it, _| std::os::unix::fs::symlink("sums.js", it.path("p/lib/l.js")).unwrap(), "l.js", "the file itself"),
        (|it, _| drop(pack(it, "p", "")), "pack.json", "set `namespace`"),
        (|it, config| *config = pack(it, "q", "ns") + config, "pack.json: it clashes with pack q", "list only one"),
        (|it, config| *config = pack(it, "q", "ns").replace("'q'", "'p'"), "q/pack.json", "the same one in config.toml"),
        (|it, _| { it.flow("p/flows/twin", json!({"id": "daily"}), ""); repin(it, "p") }, "flows/twin", "change one"),
        (|it, _| { it.flow("p/templates/t", json!({"id": "t"}), ""); repin(it, "p") }, "templates/t", "move it"),
        (|it, _| edit(it, json!({"fs": {"write": ["/w"]}}), ""), "flows/daily: manifest.json", "remove `fs.write`"),
        (|it, _| edit(it, json!({"net": {"fetch": [{"host": "a.example", "methods": ["PUT"]}]}}), ""), "manifest.json", "but GET and HEAD"),
        (|it, _| edit(it, json!({"imports": {"x": "sha256:0"}}), ""), "flows/daily", "no lib/x.js"),
        (|it, _| edit(it, json!({"versoin": 1}), ""), "flows/daily: manifest.json:", "`version`"),
        (|it, _| edit(it, json!({}), "if ("), "flows/daily", "flow.js:1:"),
    ];
    for (mistake, file, fix) in mistakes {
        let place = Place::new();
        let mut config = pack(&place, "p", "ns");
        mistake(&place, &mut config);
        place.configure(&config);
        let refused = place.call(&["serve", "--listen", "127.0.0.1:0"]).exits(1).json;
        let message = text(&refused["error"]["message"]);
        assert!(["pack p:", file, fix].iter().all(|it| message.contains(it)), "{file}: {message}");
    }
}

#[test]
fn pinning_touches_only_the_pack_named_and_a_check_touches_nothing() {
    let place = Place::new();
    place.configure(&(pack(&place, "a", "a") + &pack(&place, "b", "b")));
    ["a", "b"].iter().for_each(|name| place.write(&format!("{name}/lib/sums.js"), "1"));
    let pins = |name: &str| fs::read_to_string(place.path(name).join("pins.json")).unwrap();
    let before = [pins("a"), pins("b")];
    place.call(&["pack", "update-pins", "a", "--check"]).fails(1, "invalid_pack");
    assert_eq!(pins("a"), before[0]);
    assert_eq!(place.call(&["pack", "update-pins", "a"]).ok()["changed"], json!(["lib/sums.js"]));
    assert!(pins("a").contains(&pin(b"1")) && pins("b") == before[1]);
    place.call(&["pack", "update-pins", "a/lib"]).fails(1, "invalid_pack");
}

#[test]
fn a_listed_pack_s_flow_may_not_write() {
    let (place, shop) = (Place::new(), crate::mcp::shop::Shop::start());
    place.configure(&shop.on_stdio());
    let install = |grants: serde_json::Value| {
        place.flow("f", grants, "");
        let manifest = fs::read_to_string(place.path("f/manifest.json")).unwrap();
        place.call(&[
            "op",
            "flow.install",
            &json!({"script": "", "manifest": manifest, "namespace": "n"}).to_string(),
        ])
    };
    install(json!({"fs": {"write": ["/w"]}})).fails(1, "pack_read_only");
    install(json!({"ops": [{"module": "shop", "op": "delete"}]})).fails(1, "pack_read_only");
    assert_eq!(install(json!({"fs": {"read": ["/w"]}})).ok()["flow_id"], "n/f");
}
