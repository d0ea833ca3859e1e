//! Formatting, clippy, dependencies, the scripts' checks, and anything that ties the tree to one machine.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::ensure;
use serde_json::Value;

use super::local_paths;
use crate::contract::Envelope;
use crate::scope::Scope;
use crate::shell::{attempt, command, npm_install, root, stdout, target_folder};

pub fn measure(_: &Scope) -> anyhow::Result<Envelope> {
    let mut envelope = Envelope::new();
    envelope.list("outside_dependencies", local_paths::in_dependencies()?);
    envelope.list("local_paths", local_paths::in_files()?);
    envelope.list("unformatted", unformatted()?);
    envelope.list("examples", javascript("docs/examples")?);
    envelope.list("mcp_scripts", javascript("harness/mcp")?);
    envelope.list("console_scripts", javascript("harness/console")?);
    envelope.list("bench_scripts", javascript("benches")?);
    envelope.list("bench_python", python("benches")?);
    envelope
        .list("shell_scripts", complaints(command("shellcheck").args(shell_scripts()?.lines()))?);
    envelope.list("licences", crate::licences::refused()?);
    envelope.list("unused_dependencies", complaints(&mut command("cargo machete"))?);
    let clippy = command("cargo clippy --workspace --all-targets --all-features --locked");
    envelope.list("clippy", findings(clippy)?);
    Ok(envelope)
}

fn unformatted() -> anyhow::Result<Vec<String>> {
    let (is_ok, files) = attempt(&mut command("cargo fmt --all --check -- --files-with-diff"))?;
    ensure!(is_ok || !files.is_empty(), "rustfmt failed");
    let prefix = format!("{}/", root().display());
    Ok(files.lines().map(|file| file.trim_start_matches(&prefix).into()).collect())
}

fn shell_scripts() -> anyhow::Result<String> {
    stdout(&mut command("git ls-files .ci/run *.sh"))
}

/// What a checker prints, if it fails.
fn complaints(checker: &mut Command) -> anyhow::Result<Vec<String>> {
    let (is_ok, printed) = attempt(checker)?;
    Ok(Vec::from_iter((!is_ok).then_some(printed)))
}

/// Runs a `cargo clippy` with warnings denied.
pub(super) fn findings(mut clippy: Command) -> anyhow::Result<Vec<String>> {
    clippy.args(["--quiet", "--keep-going", "--message-format=json", "--", "--deny=warnings"]);
    let (is_ok, lines) = attempt(&mut clippy)?;
    // A file is checked once for each target that it is in.
    let mut found = BTreeSet::new();
    for line in lines.lines() {
        let message = &serde_json::from_str::<Value>(line)?["message"];
        let text = |pointer| message.pointer(pointer).and_then(Value::as_str);
        if let (Some(file), Some(what)) = (text("/spans/0/file_name"), text("/message"))
            && found.insert(format!("{file}:{}: {what}", message["spans"][0]["line_start"]))
        {
            eprint!("{}", text("/rendered").unwrap_or(what));
        }
    }
    ensure!(is_ok || !found.is_empty(), "clippy failed");
    Ok(found.into_iter().collect())
}

/// Runs the folder's linter and type checker.
fn javascript(folder: &str) -> anyhow::Result<Vec<String>> {
    npm_install(folder)?;
    let check = format!("npm --prefix {folder} run --silent check");
    let (is_ok, printed) = attempt(&mut command(&check))?;
    eprint!("{printed}");
    Ok(Vec::from_iter((!is_ok).then(|| format!("`npm run check` fails in {folder}"))))
}

/// Runs ruff and mypy in the folder, at the versions that it pins.
fn python(folder: &str) -> anyhow::Result<Vec<String>> {
    let tools = target_folder()?.join("python-lint");
    stdout(command("python3 -m venv").arg(&tools))?;
    let module = |line: &str| {
        let mut python = command("env");
        python.arg(tools.join("bin/python")).arg("-m").args(line.split(' '));
        python.current_dir(root().join(folder)).env("MYPY_CACHE_DIR", tools.join("cache"));
        python
    };
    stdout(&mut module("pip install -q --disable-pip-version-check -r lint-requirements.txt"))?;
    let mut failed = Vec::new();
    for check in ["ruff check --no-cache", "ruff format --no-cache --check", "mypy"] {
        let (is_ok, printed) = attempt(&mut module(check))?;
        if !is_ok {
            eprint!("{printed}");
            failed.push(format!("`{check}` fails in {folder}"));
        }
    }
    Ok(failed)
}
