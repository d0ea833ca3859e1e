//! `init`, `check`, `types`, and the comforts of the command line.

use std::fs;
use std::io::{BufRead, BufReader};

use serde_json::{Value, json};

use crate::support::{Place, text};

fn warnings(place: &Place, fields: Value, script: &str) -> Vec<String> {
    place.flow("f", fields, script);
    let all = place.call(&["check", "f"]).ok()["warnings"].take();
    let read = all
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["code"] == "never_allowed" || it["code"] == "unused_grant");
    read.map(|it| text(&it["detail"]).to_owned()).collect()
}

#[test]
fn check_warns_of_each_call_that_is_sure_to_be_denied_and_of_no_other() {
    let place = Place::new();
    let grants = json!({
        "fs": {"read": ["/in"]}, "net": {"fetch": [{"host": "a.example", "methods": ["POST"]}]},
        "sinks": [{"agent": "me", "digest_max": "silent"}],
    });
    let allowed = "fs.read('/in/a'); fs.stat(trigger.path); net.fetch(`https://a.example/${trigger}`, { method: 'POST' });
        net.fetch('https://a.example/', trigger); net.fetch(`https://${trigger}/`); sink.digest('me', trigger, trigger);
        net.fetch('https://a.example/', { method: trigger }); net.fetch('https://a.example/', { ...trigger });
        const llm = () => {}; llm(); // git.log('/r')\n";
    assert_eq!(warnings(&place, grants.clone(), allowed), [""; 0]);
    for (call, cause) in [
        ("fs.read('/in/../out')", "outside every granted root"),
        ("fs.write(trigger.path, '')", "add one to `fs.write`"),
        ("net.fetch('https://a.example/')", "GET is not granted"),
        ("net.fetch(`https://b.example/${trigger}`, trigger)", "https://b.example is not granted"),
        ("net.fetch('https://a.example/', { method: 'POST', secret: 's' })", "the secret `s`"),
        ("sink.digest('me', trigger, 'wake')", "`digest_max`"),
        ("ops.call('m', 'op')", "m/op is not granted"),
        ("ask(trigger)", "\"ask\": true"),
    ] {
        let found =
            warnings(&place, grants.clone(), &format!("\u{feff}{allowed}/* é */ await {call};"));
        assert!(
            matches!(&found[..], [one] if one.starts_with("flow.js:5:15: ") && one.contains(cause)),
            "{call}: {found:?}"
        );
    }
}

#[test]
fn check_warns_of_a_grant_that_nothing_uses_and_quotes_its_line() {
    let (place, grants) =
        (Place::new(), json!({"fs": {"read": ["/in"], "write": ["/out"]}, "ask": true}));
    let found = warnings(&place, grants.clone(), "const { read } = fs;");
    assert!(matches!(&found[..], [one] if one.contains("never calls ask")), "{found:?}");
    assert_eq!(warnings(&place, grants.clone(), "globalThis[trigger]();"), [""; 0]);
    assert_eq!(warnings(&place, grants, "fs.list('/in'); [ask].map(String);").len(), 1);
    let shown = place.text(&["check", "f"]).exits(0).stdout;
    assert!(
        shown.contains("|     \"write\": [\n      |     ^\n") && !shown.contains('\u{1b}'),
        "{shown}"
    );
    place.write("f/flow.js", "let a = 1;\nlet b = ;");
    assert!(
        place.text(&["check", "f"]).exits(2).stderr.contains("2 | let b = ;\n      |         ^")
    );
}

#[test]
fn types_gives_each_granted_op_its_schema_and_check_finds_the_one_that_is_not_called() {
    let (place, shop) = (Place::new(), crate::mcp::shop::Shop::start());
    place.configure(&shop.on_stdio());
    let ops =
        json!({"ops": [{"module": "shop", "op": "get-stock"}, {"module": "shop", "op": "delete"}]});
    let found = warnings(&place, ops, "await ops.call('shop', 'get-stock');");
    assert!(matches!(&found[..], [one] if one.contains("never calls this op")), "{found:?}");
    place.call(&["types", "f"]).ok();
    let types = fs::read_to_string(place.path("f/basal.d.ts")).unwrap();
    assert!(
        types.contains(r#"(module: "shop", op: "get-stock", args"#)
            && !types.contains("(module: string"),
        "{types}"
    );
    place.flow("f", json!({"ops": [{"module": "shop", "op": "absent"}]}), "");
    place.call(&["types", "f"]).fails(1, "not_found");
}

#[test]
fn the_schema_has_every_field_and_takes_every_manifest_in_the_tree() {
    let place = Place::new();
    assert_eq!(place.call(&["init", "Mon Café"]).ok()["flow_id"], "mon-caf");
    let read =
        |path: &std::path::Path| serde_json::from_slice::<Value>(&fs::read(path).unwrap()).unwrap();
    let schema = read(&place.path("Mon Café/manifest.schema.json"));
    let fields: std::collections::BTreeSet<_> =
        schema["properties"].as_object().unwrap().keys().map(String::as_str).collect();
    assert_eq!(fields, basal_core::manifest::FIELDS.iter().copied().collect());

    let validator = jsonschema::validator_for(&schema).unwrap();
    let folders = ["../../docs/examples", "pack/templates", "scaffold"]
        .map(|it| format!("{}/{it}", env!("CARGO_MANIFEST_DIR")));
    let paths = folders
        .iter()
        .flat_map(|it| fs::read_dir(it).unwrap())
        .map(|it| it.unwrap().path().join("manifest.json"));
    let manifests: Vec<_> = paths.filter(|it| it.exists()).map(|it| read(&it)).collect();
    assert!(manifests.len() > 10);
    for mut manifest in manifests {
        validator.validate(&manifest).unwrap();
        manifest["deadline"] = "soon".into();
        assert!(!validator.is_valid(&manifest));
    }
}

#[test]
fn files_as_windows_saves_them_behave_as_clean_ones() {
    let place = Place::new();
    place.call(&["init", "née flow"]).ok();
    for file in ["manifest.json", "flow.js", "tests/counts.json"].map(|it| format!("née flow/{it}"))
    {
        place.write(
            &file,
            &format!(
                "\u{feff}{}",
                fs::read_to_string(place.path(&file)).unwrap().replace('\n', "\r\n")
            ),
        );
    }
    place.configure("\u{feff}retention = '1d'\r\n");
    assert_eq!(place.call(&["test", "née flow"]).ok()["passed"], 1);
    assert_eq!(place.call(&["check", "née flow"]).ok()["warnings"], json!([]));
    for (case, cause) in [
        ("{\r\n // why\r\n}", "line 2, column 2: JSON has no comments"),
        (r#"{"kv": {},}"#, "no trailing comma"),
        (r#"{"expects": {}}"#, "unknown field `expects`"),
    ] {
        place.write("née flow/tests/ça va.json", case);
        let message = place.call(&["test", "née flow"]).fails(2, "invalid_flow");
        assert!(message.contains("ça va.json") && message.contains(cause), "{message}");
    }
}

#[test]
fn runs_follow_prints_each_run_as_it_comes_and_as_it_changes() {
    let place = Place::new();
    place.approved(
        "f",
        json!({"ask": true}),
        "return trigger.asks && await ask({ title: 'q', options: ['a'] });",
    );
    let _daemon = place.serve();
    let first = place.call(&["trigger", "f", "--wait"]).ok();
    let mut following = place.start(&["runs", "--follow"]);
    let lines = BufReader::new(following.child().stdout.take().unwrap()).lines();
    let mut runs = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(runs.next().unwrap()["run_id"], first["run_id"]);
    let second = place.call(&["trigger", "f", "--trigger", r#"{"asks": true}"#]).ok();
    assert_eq!(runs.find(|run| run["state"] != "running").unwrap()["state"], "waiting");
    place.call(&["cancel", text(&second["run_id"])]).ok();
    assert_eq!(runs.next().unwrap()["state"], "cancelled");
}

#[test]
fn completions_know_the_verbs_and_need_no_home() {
    let place = Place::new();
    for shell in ["bash", "zsh", "fish"] {
        assert!(place.text(&["completions", shell]).exits(0).stdout.contains("update-pins"));
    }
    assert!(!place.path("home").exists());
}
