//! How much the slow gates measure: by default the change, and a share chosen by the commit.

use anyhow::Context;

use crate::shell::{attempt, command, stdout, succeeds};

#[derive(clap::Args)]
pub struct Scope {
    /// The change is all that differs from this commit [default: HEAD~1]
    #[arg(long, value_name = "COMMIT", conflicts_with = "whole")]
    base: Option<String>,
    /// Try every proof and mutant, and not a subset
    #[arg(long)]
    pub whole: bool,
    /// With --whole, only the Kth of N shards, counted from 0
    #[arg(long, value_name = "K/N", requires = "whole", value_parser = shard)]
    pub shard: Option<(usize, usize)>,
}

fn shard(text: &str) -> Result<(usize, usize), &'static str> {
    let parts = text.split_once('/').and_then(|(k, n)| Some((k.parse().ok()?, n.parse().ok()?)));
    parts.filter(|(k, n)| k < n).ok_or("write K/N with K below N, such as 0/4")
}

impl Scope {
    /// The same scope, for a gate's command.
    pub fn args(&self) -> Vec<String> {
        let base = self.base.as_ref().map(|base| format!("--base={base}"));
        let shard = self.shard.map(|(k, n)| format!("--shard={k}/{n}"));
        [base, self.whole.then(|| "--whole".into()), shard].into_iter().flatten().collect()
    }

    pub fn base(&self) -> anyhow::Result<String> {
        match &self.base {
            Some(base) => commit(base),
            None if succeeds(&mut command("git rev-parse --verify HEAD~1")) => commit("HEAD~1"),
            None => {
                eprintln!("HEAD has no parent here, so the change is the working tree alone.");
                commit("HEAD")
            }
        }
    }

    /// The change to Rust sources, with files that git does not track yet.
    pub fn diff(&self) -> anyhow::Result<String> {
        const DIFF: &str = "git diff --no-ext-diff --no-color --src-prefix=a/ --dst-prefix=b/";
        let mut diff = stdout(command(DIFF).args([&self.base()?, "--", "*.rs"]))?;
        let new = stdout(&mut command("git ls-files -z --others --exclude-standard *.rs"))?;
        for file in new.split_terminator('\0') {
            diff += &attempt(command(DIFF).args(["--no-index", "--", "/dev/null", file]))?.1;
        }
        Ok(diff)
    }
}

/// A number from HEAD's hash: one commit always draws the same share, and the next another.
pub fn draw() -> anyhow::Result<usize> {
    Ok(usize::from_str_radix(&commit("HEAD")?[..8], 16)?)
}

fn commit(name: &str) -> anyhow::Result<String> {
    let mut git = command("git rev-parse --quiet --verify --end-of-options");
    let hash = stdout(git.arg(format!("{name}^{{commit}}"))).ok();
    Ok(hash.with_context(|| format!("`{name}` is not a commit"))?.trim().into())
}
