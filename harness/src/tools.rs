//! The programs that gates need.

use anyhow::{bail, ensure};

use crate::shell::{command, succeeds};

pub struct Tool {
    /// Succeeds if the tool is there.
    probe: &'static str,
    install: &'static str,
    /// Only Rust's own tools are installed unasked.
    is_automatic: bool,
}

impl Tool {
    const fn rust(probe: &'static str, install: &'static str) -> Tool {
        Tool { probe, install, is_automatic: true }
    }

    const fn system(probe: &'static str, install: &'static str) -> Tool {
        Tool { probe, install, is_automatic: false }
    }

    pub fn require(&self) -> anyhow::Result<()> {
        let Tool { probe, install, is_automatic } = self;
        let is_there = || succeeds(&mut command(probe));
        if is_there() {
            return Ok(());
        }
        if !is_automatic {
            bail!("`{probe}` does not run. Install it with: {install}");
        }
        eprintln!("Installing: {install}");
        let _ = command(install).stdout(std::io::stderr()).status();
        ensure!(is_there(), "`{probe}` does not run, and `{install}` did not mend that");
        Ok(())
    }
}

pub const CC: Tool = Tool::system("cc --version", "sudo apt-get install build-essential");
pub const CHROMIUM: Tool = Tool::system("chromium --version", "sudo apt-get install chromium");
pub const GIT: Tool = Tool::system("git --version", "sudo apt-get install git");
pub const NATS: Tool = Tool::system("nats-server --version", "sudo apt-get install nats-server");
pub const NPM: Tool = Tool::system("npm --version", "sudo apt-get install nodejs npm");
pub const SHELLCHECK: Tool =
    Tool::system("shellcheck --version", "sudo apt-get install shellcheck");
pub const MACHETE: Tool =
    Tool::rust("cargo machete --version", "cargo install --locked --debug cargo-machete@0.9.1");
pub const CLIPPY: Tool = Tool::rust("cargo clippy --version", "rustup component add clippy");
pub const RUSTFMT: Tool = Tool::rust("cargo fmt --version", "rustup component add rustfmt");
/// Unoptimised, since it builds sooner and only ever waits for cargo.
pub const MUTANTS: Tool =
    Tool::rust("cargo mutants --version", "cargo install --locked --debug cargo-mutants@27.1.0");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_program_is_named_with_its_install_line() {
        assert!(Tool::system("true", "unused").require().is_ok());
        let error = Tool::system("./absent -V", "get absent").require().unwrap_err();
        assert_eq!(error.to_string(), "`./absent -V` does not run. Install it with: get absent");
    }

    #[test]
    fn a_rust_tool_is_installed_and_then_looked_for_again() {
        let folder = tempfile::tempdir().unwrap();
        let line = |verb| &*format!("{verb} {}/tool", folder.path().display()).leak();
        assert!(Tool::rust(line("test -e"), "true").require().is_err());
        assert!(Tool::rust(line("test -e"), line("touch")).require().is_ok());
    }
}
