//! Records the commit that a release is built from. Other builds name none, since each commit would
//! have them rebuilt.

use std::process::Command;

fn git(arguments: &str) -> Option<String> {
    let output = Command::new("git").args(arguments.split(' ')).output().ok()?;
    output.status.success().then(|| String::from_utf8_lossy(&output.stdout).trim().to_owned())
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // A script may use all of the 1 MiB that Windows gives a program's first thread.
    if std::env::var("CARGO_CFG_TARGET_ENV").is_ok_and(|env| env == "msvc") {
        println!("cargo::rustc-link-arg-bins=/STACK:8388608");
    }
    let is_release = std::env::var("PROFILE").is_ok_and(|profile| profile == "release");
    // A copy of the source may lie inside some other project's repository.
    let is_ours = is_release && git("ls-files --error-unmatch build.rs").is_some();
    let commit = is_ours.then(|| git("rev-parse HEAD")).flatten();
    let named = commit.as_deref().map_or("no commit".to_owned(), |it| format!("commit {it}"));
    println!("cargo::rustc-env=BASAL_VERSION={} ({named})", env!("CARGO_PKG_VERSION"));
    if let Some(commit) = commit {
        println!("cargo::rustc-env=BASAL_COMMIT={commit}");
        for file in ["HEAD", "logs/HEAD"] {
            let path = git(&format!("rev-parse --git-path {file}"));
            let path = path.filter(|path| std::path::Path::new(path).exists());
            path.inspect(|path| println!("cargo::rerun-if-changed={path}"));
        }
    }
}
