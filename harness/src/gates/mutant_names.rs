//! Picking mutants by name. cargo-mutants 27 applies neither `--re` nor `exclude_re` to a mutant that
//! deletes a struct's field, so both need help.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use anyhow::Context;
use regex_lite::Regex;
use serde::Deserialize;

use crate::shell::root;

pub const CONFIG: &str = "mutations/mutants.toml";

/// A name is `file:line:column: change`.
pub fn file(mutant: &str) -> &str {
    mutant.split_once(':').map_or(mutant, |(file, _)| file)
}

/// Arguments that select `mutants`. A diff of just their lines keeps other lines' fields out.
pub fn only(mutants: &[String], diff_path: &Path) -> anyhow::Result<Vec<String>> {
    let mut lines = BTreeMap::<_, BTreeSet<usize>>::new();
    for mutant in mutants {
        let line = mutant.split(':').nth(1).context("a mutant has no line")?;
        lines.entry(file(mutant)).or_default().insert(line.parse()?);
    }
    let mut diff = String::new();
    for (file, numbers) in lines {
        diff += &format!("diff --git a/{file} b/{file}\n--- a/{file}\n+++ b/{file}\n");
        let source = fs::read_to_string(root().join(file))?;
        for (number, text) in (1..).zip(source.lines()).filter(|(at, _)| numbers.contains(at)) {
            diff += &format!("@@ -{number},1 +{number},1 @@\n-{text}\n+{text}\n");
        }
    }
    fs::write(diff_path, diff)?;
    let names = mutants.iter().map(|name| format!("--re=^{}$", regex_lite::escape(name)));
    Ok(names.chain([format!("--in-diff={}", diff_path.display())]).collect())
}

pub fn without_equivalents(mut mutants: Vec<String>) -> anyhow::Result<Vec<String>> {
    #[derive(Deserialize)]
    struct Config {
        exclude_re: Vec<String>,
    }
    let config: Config = toml::from_slice(&fs::read(root().join(CONFIG))?).context(CONFIG)?;
    for pattern in config.exclude_re {
        let equivalent = Regex::new(&pattern).context(CONFIG)?;
        mutants.retain(|mutant| !equivalent.is_match(mutant));
    }
    Ok(mutants)
}
