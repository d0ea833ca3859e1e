//! Running other programs at the workspace's root. Nothing they print reaches our stdout.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};
use serde_json::Value;

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the harness is in the workspace")
}

/// `line` is split at spaces.
pub fn command(line: &str) -> Command {
    let mut words = line.split(' ');
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words).current_dir(root());
    // Debian puts nats-server where only root looks.
    command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default()));
    // `cargo run` sets these. Some build scripts watch them, so an inner cargo would build again.
    for name in std::env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") {
            command.env_remove(name);
        }
    }
    command
}

pub fn succeeds(command: &mut Command) -> bool {
    command.output().is_ok_and(|output| output.status.success())
}

/// Whether it succeeded, and its stdout.
pub fn attempt(command: &mut Command) -> anyhow::Result<(bool, String)> {
    let output = command.stderr(Stdio::inherit()).output();
    let output = output.with_context(|| format!("cannot run {:?}", command.get_program()))?;
    Ok((output.status.success(), String::from_utf8_lossy(&output.stdout).into_owned()))
}

pub fn stdout(command: &mut Command) -> anyhow::Result<String> {
    let (is_ok, text) = attempt(command)?;
    ensure!(is_ok, "{command:?} failed\n{text}");
    Ok(text)
}

/// The JSON of a program that exits with 1 when it finds something, as `findings` must then show.
pub fn report(command: &mut Command, findings: &[&str]) -> anyhow::Result<Value> {
    let (is_ok, text) = attempt(command)?;
    let report: Value =
        serde_json::from_str(&text).with_context(|| format!("{command:?} gave no report"))?;
    let shows = |name: &&str| {
        report[name].as_u64() > Some(0) || report[name].as_array().is_some_and(|it| !it.is_empty())
    };
    ensure!(is_ok || findings.iter().any(shows), "{command:?} failed, yet reports nothing wrong");
    Ok(report)
}

pub fn npm_install(folder: &str) -> anyhow::Result<()> {
    let line = format!("npm --prefix {folder} ci --ignore-scripts --no-audit --no-fund");
    stdout(&mut command(&line)).map(drop)
}

/// Builds `ck-basal` and its worker as the tests do, so that nothing is built twice.
pub fn build_for_tests() -> anyhow::Result<()> {
    stdout(&mut command("cargo test --quiet --workspace --test cli --no-run")).map(drop)
}

/// The report of a folder's `main.js`, which is given the `ck-basal` that the tests use.
pub fn node_gate(folder: &str, args: &[PathBuf]) -> anyhow::Result<Value> {
    build_for_tests()?;
    npm_install(folder)?;
    let mut node = command(&format!("node {folder}/main.js"));
    report(node.arg(target_folder()?.join("debug/ck-basal")).args(args), &["failures"])
}

pub fn strings(array: &Value) -> Vec<String> {
    array.as_array().into_iter().flatten().filter_map(Value::as_str).map(Into::into).collect()
}

pub fn target_folder() -> anyhow::Result<PathBuf> {
    let metadata = report(&mut command("cargo metadata --format-version=1 --no-deps"), &[])?;
    Ok(metadata["target_directory"].as_str().context("cargo names no target folder")?.into())
}

/// Builds one of our programs. With `--workspace`, it shares the dependencies of the other builds.
pub fn program(name: &str) -> anyhow::Result<Command> {
    stdout(command("cargo build --quiet --workspace --bin").arg(name))?;
    let mut program = command("env");
    program.arg(target_folder()?.join("debug").join(name));
    Ok(program)
}
