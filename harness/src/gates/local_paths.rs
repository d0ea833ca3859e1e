//! The part of `lint` that finds what would work only on its author's machine.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use regex_lite::Regex;
use serde_json::Value;

use crate::shell::{command, report, root, stdout};

pub fn in_dependencies() -> anyhow::Result<Vec<String>> {
    let mut cargo = command("cargo metadata --format-version=1 --all-features --locked");
    Ok(outside(&report(cargo.arg("--filter-platform=host-tuple"), &[])?, root()))
}

/// A `[patch]` shows only as a package, and another platform's dependency only as a dependency.
fn outside(metadata: &Value, root: &Path) -> Vec<String> {
    let mut paths = BTreeSet::new();
    let packages = metadata["packages"].as_array().into_iter().flatten();
    for package in packages.filter(|package| package["source"].is_null()) {
        paths.extend(package["manifest_path"].as_str().and_then(|it| Path::new(it).parent()));
        let dependencies = package["dependencies"].as_array().into_iter().flatten();
        paths.extend(dependencies.filter_map(|it| it["path"].as_str()).map(Path::new));
    }
    paths.iter().filter(|it| !it.starts_with(root)).map(|it| it.display().to_string()).collect()
}

pub fn in_files() -> anyhow::Result<Vec<String>> {
    let (pattern, mut found) = (pattern(root()), Vec::new());
    let files = stdout(&mut command("git ls-files -z --cached --others --exclude-standard"))?;
    for file in files.split_terminator('\0').filter(|file| root().join(file).is_file()) {
        let bytes = fs::read(root().join(file))?;
        for (number, line) in (1..).zip(String::from_utf8_lossy(&bytes).lines()) {
            found.extend(local_path(&pattern, line).map(|path| format!("{file}:{number}: {path}")));
        }
    }
    Ok(found)
}

/// Someone's home, or this checkout. A checkout with a name as short as `/src` is too like other text.
fn pattern(root: &Path) -> Regex {
    let mut paths = String::from(r"/(?:home|Users|root)/[\w.-]+|[A-Z]:\\+Users\\+\w+");
    if root.components().count() > 2 {
        paths += &format!(r"|{}\b", regex_lite::escape(&root.to_string_lossy()));
    }
    Regex::new(&format!(r"(?:^|[^\w.~}}])({paths})")).expect("the pattern is well formed")
}

/// Tests and docs that need a home use `/home/me`.
fn local_path<'a>(pattern: &Regex, line: &'a str) -> Option<&'a str> {
    let found = line.contains(['/', '\\']).then(|| pattern.captures_iter(line))?;
    found.filter_map(|it| Some(it.get(1)?.as_str())).find(|path| *path != "/home/me")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_home_or_the_checkout_is_a_local_path() {
        let pattern = pattern(Path::new("/build/basal"));
        // Written with `|`, so that this file passes.
        let is_local = |line: &str| local_path(&pattern, &line.replace('|', "/")).is_some();
        for line in ["|home|ann|x", "cd '|Users|bo'", "file:|||root|x", "at |build|basal|x"] {
            assert!(is_local(line), "{line}");
        }
        for line in ["|home|me|notes", "https:||a.b|home|page", "|dev|null", "src|root|x"] {
            assert!(!is_local(line), "{line}");
        }
    }

    #[test]
    fn a_dependency_or_a_patch_outside_the_workspace_is_found() {
        let dependencies = json!([{"path": "/w/b"}, {"path": "/w2/c"}, {"name": "serde"}]);
        let metadata = json!({"packages": [
            {"source": null, "manifest_path": "/w/a/Cargo.toml", "dependencies": dependencies},
            {"source": null, "manifest_path": "/patch/Cargo.toml"},
            {"source": "registry", "manifest_path": "/cache/serde/Cargo.toml"},
        ]});
        assert_eq!(outside(&metadata, Path::new("/w")), ["/patch", "/w2/c"]);
    }
}
