//! Clippy for the other systems, on the oldest Rust that basal claims to build with.

use std::path::PathBuf;

use super::lint::findings;
use crate::contract::Envelope;
use crate::scope::Scope;
use crate::shell::{command, root, stdout, succeeds, target_folder};

const OLDEST_RUST: &str = concat!(env!("CARGO_PKG_RUST_VERSION"), ".0");
const TARGETS: [&str; 3] =
    ["aarch64-apple-darwin", "x86_64-pc-windows-msvc", "aarch64-unknown-linux-gnu"];
/// The simulator and the harness are for Linux alone.
const NOT_SHIPPED: [&str; 6] = [
    "basal-benches",
    "basal-fleet-rig",
    "basal-harness",
    "basal-mutations",
    "basal-rig",
    "basal-sim",
];

pub fn measure(_: &Scope) -> anyhow::Result<Envelope> {
    let (programs, stub) = (toolchain()?.join("bin"), root().join("harness/stub-cc.sh"));
    let (mut envelope, mut found) = (Envelope::new(), Vec::new());
    for target in TARGETS {
        let mut clippy =
            command("env -u CARGO -u RUSTC cargo clippy --workspace --all-targets --locked");
        clippy.args(["--target", target]).args(NOT_SHIPPED.map(|it| format!("--exclude={it}")));
        clippy.env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH")?));
        // Without the simulator's flags, as `cargo install` builds.
        clippy.env("RUSTFLAGS", "").env("CARGO_TARGET_DIR", target_folder()?.join("targets"));
        clippy.envs(["CC", "AR", "CC_MASM_ASM"].map(|tool| (format!("{tool}_{target}"), &stub)));
        found.extend(findings(clippy)?.iter().map(|it| format!("{target}: {it}")));
    }
    envelope.set("targets", TARGETS.len());
    envelope.list("clippy", found);
    Ok(envelope)
}

/// From conda-forge where there is micromamba, and otherwise from rustup.
fn toolchain() -> anyhow::Result<PathBuf> {
    if !succeeds(&mut command("micromamba --version")) {
        let install = format!("rustup toolchain install {OLDEST_RUST} --profile minimal -c clippy");
        stdout(command(&install).arg("--target").arg(TARGETS.join(",")))?;
        let sysroot = format!("rustup run {OLDEST_RUST} rustc --print sysroot");
        return Ok(stdout(&mut command(&sysroot))?.trim().into());
    }
    let folder = target_folder()?.join(format!("rust-{OLDEST_RUST}"));
    let all = || TARGETS.into_iter().chain(["x86_64-unknown-linux-gnu"]);
    if !all().all(|target| folder.join("lib/rustlib").join(target).exists()) {
        let mut create =
            command("micromamba create -qy --no-deps --override-channels -c conda-forge -p");
        create.arg(&folder).arg(format!("rust={OLDEST_RUST}"));
        create.args(all().map(|target| format!("rust-std-{target}={OLDEST_RUST}")));
        stdout(create.envs([("CONDA_OVERRIDE_WIN", "10"), ("CONDA_OVERRIDE_OSX", "11")]))?;
    }
    Ok(folder)
}
