//! A proof, as its file gives it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::Deserialize;

const FOLDER: &str = "mutations/proofs";

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Proof {
    #[serde(skip)]
    pub name: String,
    /// What the edit removes.
    pub guard: String,
    pub file: PathBuf,
    /// Text that stands exactly once in the file.
    pub old: String,
    pub new: String,
    pub fails: Check,
}

/// What must fail once the edit is made.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Check {
    /// `TARGET PATH`: an integration test's target or a package for its unit tests, and the test.
    Test(String),
    /// One of the simulator's.
    Invariant(String),
    /// A scenario on real processes.
    Rig(String),
}

pub fn load(root: &Path) -> anyhow::Result<Vec<Proof>> {
    let mut proofs = Vec::new();
    for entry in fs::read_dir(root.join(FOLDER))? {
        let path = entry?.path();
        let proof = toml::from_str(&fs::read_to_string(&path)?);
        let proof: Proof = proof.with_context(|| format!("{} is not a proof", path.display()))?;
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        proofs.push(Proof { name, ..proof });
    }
    proofs.sort_by(|one, other| one.name.cmp(&other.name));
    Ok(proofs)
}

impl Proof {
    pub fn path(&self) -> PathBuf {
        format!("{FOLDER}/{}.toml", self.name).into()
    }

    /// Its file's text without the guard.
    pub fn edited(&self, root: &Path) -> Result<String, String> {
        let text = fs::read_to_string(root.join(&self.file)).unwrap_or_default();
        match text.matches(&self.old).count() {
            1 => Ok(text.replace(&self.old, &self.new)),
            count => Err(format!("its `old` text stands {count} times in {}", self.file.display())),
        }
    }
}
