//! The two programs, built with the kill hook.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, ensure};
use tempfile::TempDir;

pub struct Programs(TempDir);

impl Programs {
    /// They are copied out of the build folder, which the next build overwrites.
    pub fn build() -> anyhow::Result<Programs> {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--workspace", "--bin=ck-basal", "--bin=ck-basal-worker"]);
        cargo.arg("--features=basal-module/rig-kill-hook").current_dir(env!("CARGO_MANIFEST_DIR"));
        if !cfg!(debug_assertions) {
            cargo.arg("--release");
        }
        ensure!(cargo.status()?.success(), "the programs did not build");

        // Beside this program, since the system's temporary folder is often in memory.
        let own = std::env::current_exe()?;
        let folder = tempfile::tempdir_in(own.parent().context("a program is in a folder")?)?;
        for name in ["ck-basal", "ck-basal-worker"] {
            std::fs::copy(own.with_file_name(name), folder.path().join(name))?;
        }
        Ok(Programs(folder))
    }

    pub fn parent(&self) -> PathBuf {
        self.folder().join("ck-basal")
    }

    pub fn folder(&self) -> &Path {
        self.0.path()
    }
}
