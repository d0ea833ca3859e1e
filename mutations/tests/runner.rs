//! The runner, on a small workspace of its own, tells a proof from all that is not one.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

const LIBRARY: &str = "pub fn allows(age: u32) -> bool { age >= 18 && age < 200 }";

const TESTS: &str = "
    #[test] fn minors_are_refused() { assert!(!door::allows(17)); }
    #[test] fn adults_are_let_in() { assert!(door::allows(18)); }
    #[test] fn broken() { assert!(door::allows(0) && door::allows(500)); }";

#[test]
fn only_the_named_failure_is_a_proof_and_a_survivor_is_reported() {
    let root = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        fs::create_dir_all(root.path().join(name).parent().unwrap()).unwrap();
        fs::write(root.path().join(name), text).unwrap();
    };
    write(
        "Cargo.toml",
        "workspace.package.version = '1.0.0'\npackage = { name = 'door', edition = '2024' }",
    );
    write(".gitignore", "/target");
    write("src/lib.rs", LIBRARY);
    write("tests/guards.rs", TESTS);
    assert!(Command::new("git").arg("init").current_dir(&root).output().unwrap().status.success());

    let caught = json!({"outcome": "caught", "seeds": null});
    let survived = json!({"outcome": "survived"});
    let invalid = |why| json!({"outcome": "invalid", "why": why});
    let proofs = [
        ("age >= 18", "true", "minors_are_refused", caught),
        ("age < 200", "true", "minors_are_refused", survived.clone()),
        ("age >= 18", "age > 18", "minors_are_refused", survived),
        ("age >= 18", "age >=", "minors_are_refused", invalid("it does not build")),
        ("age >= 18", "(loop {})", "minors_are_refused", invalid("its check timed out")),
        (
            "age >= 21",
            "true",
            "minors_are_refused",
            invalid("its `old` text stands 0 times in src/lib.rs"),
        ),
        ("age >= 18", "true", "renamed", invalid("its test does not exist, or crashed")),
        ("age >= 18", "true", "broken", invalid("its check fails without the edit too")),
    ];
    let mut expected = Vec::new();
    for (number, (old, new, test, mut result)) in proofs.into_iter().enumerate() {
        let text = format!(
            "guard = 'g'\nfile = 'src/lib.rs'\nold = '{old}'\nnew = '{new}'\nfails.test = 'guards {test}'"
        );
        write(&format!("mutations/proofs/{number}.toml"), &text);
        result["name"] = number.to_string().into();
        expected.push(result);
    }

    let mut runner = Command::new(env!("CARGO_BIN_EXE_basal-mutations"));
    let output =
        runner.args(["--json", "--timeout=3", "--root"]).arg(root.path()).output().unwrap();
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    assert_eq!(report["results"], json!(expected));
    assert_eq!(json!([report["caught"], report["survived"], report["invalid"]]), json!([1, 2, 5]));
    assert_eq!(output.status.code(), Some(1));
    assert_eq!(fs::read_to_string(root.path().join("src/lib.rs")).unwrap(), LIBRARY);
}
