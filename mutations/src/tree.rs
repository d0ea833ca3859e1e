//! The copy of the workspace in which edits are made.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::ensure;

pub struct Tree {
    pub original: PathBuf,
    pub copy: PathBuf,
    /// One run at a time may edit the copy.
    _lock: fs::File,
}

impl Tree {
    /// Brings the copy up to date. A file that is the same is left alone, so builds are incremental.
    pub fn copy(root: &Path) -> anyhow::Result<Tree> {
        let copy = root.join("target/proofs/tree");
        fs::create_dir_all(&copy)?;
        let lock = fs::File::create(root.join("target/proofs/lock"))?;
        lock.lock()?;
        let mut files =
            git_paths(root, &["ls-files", "-z", "--cached", "--others", "--exclude-standard"])?;
        // Cargo finds the original's config above the copy, and would add a second one's flags.
        files.retain(|file| !file.starts_with(".cargo") && root.join(file).is_file());
        let tree = Tree { original: root.to_owned(), copy, _lock: lock };
        files.iter().try_for_each(|it| tree.restore(it))?;
        tree.remove_all_but(&files, &tree.copy)?;
        Ok(tree)
    }

    pub fn write(&self, file: &Path, bytes: &[u8]) -> anyhow::Result<()> {
        let path = self.copy.join(file);
        if fs::read(&path).ok().as_deref() != Some(bytes) {
            fs::create_dir_all(path.parent().unwrap_or(&self.copy))?;
            fs::write(path, bytes)?;
        }
        Ok(())
    }

    pub fn restore(&self, file: &Path) -> anyhow::Result<()> {
        let mut bytes = fs::read(self.original.join(file))?;
        if file == Path::new("Cargo.toml") {
            // Another version gives the copy's crates other names in the shared build folder.
            let mut manifest: toml::Table = toml::from_slice(&bytes)?;
            manifest["workspace"]["package"]["version"] = "0.0.0-proof".into();
            bytes = toml::to_string(&manifest)?.into_bytes();
        }
        self.write(file, &bytes)
    }

    /// Cargo in the copy. It shares the original's dependencies, and none of its programs.
    pub fn cargo(&self) -> Command {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.current_dir(&self.copy).env("RUST_BACKTRACE", "0");
        // Some build scripts watch these, and would run again for those that `cargo run` has set.
        let of_package =
            |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
        for name in std::env::vars().map(|(name, _)| name).filter(of_package) {
            cargo.env_remove(name);
        }
        cargo.env("CARGO_BUILD_BUILD_DIR", self.original.join("target"));
        cargo.env("CARGO_TARGET_DIR", self.original.join("target/proofs/target"));
        cargo
    }

    fn remove_all_but(&self, kept: &BTreeSet<PathBuf>, folder: &Path) -> anyhow::Result<()> {
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let name = path.strip_prefix(&self.copy)?;
            if path.is_dir() {
                self.remove_all_but(kept, &path)?;
            } else if !kept.contains(name) {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }
}

pub fn git_paths(root: &Path, args: &[&str]) -> anyhow::Result<BTreeSet<PathBuf>> {
    let output = Command::new("git").args(args).current_dir(root).output()?;
    ensure!(output.status.success(), "git: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?.split_terminator('\0').map(PathBuf::from).collect())
}
