//! cargo-mutants. Only a survivor in a file that has had a whole clean run can be laid to the change.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};

use super::mutant_names::{self, CONFIG, file};
use crate::contract::Envelope;
use crate::scope::{Scope, draw};
use crate::shell::{command, root, stdout, target_folder};

const CLEAN_FILES: &str = "mutations/clean-files.txt";

/// The packages whose mutants the same tests must catch.
struct Suite {
    name: &'static str,
    mutated: &'static [&'static str],
    /// The packages whose tests run beside the mutated one's own.
    also_tested: &'static [&'static str],
    /// The most mutants of a subset that are on changed lines,
    most_changed: usize,
    /// and that the commit's hash chooses.
    most_drawn: usize,
}

const SUITES: &[Suite] = &[
    Suite {
        name: "core",
        mutated: &["basal-core"],
        also_tested: &[],
        most_changed: 12,
        most_drawn: 8,
    },
    Suite {
        name: "runtime",
        mutated: &["basal-runtime", "basal-store"],
        also_tested: &["basal-store", "basal-sim", "basal-module"],
        most_changed: 2,
        most_drawn: 1,
    },
];

/// Mutants by cargo-mutants' word for what became of them.
type Results = BTreeMap<&'static str, Vec<String>>;

pub fn measure(scope: &Scope) -> anyhow::Result<Envelope> {
    let clean = fs::read_to_string(root().join(CLEAN_FILES)).context(CLEAN_FILES)?;
    let clean: Vec<_> = clean.lines().filter(|it| !it.is_empty() && !it.starts_with('#')).collect();
    for file in &clean {
        ensure!(root().join(file).is_file(), "{CLEAN_FILES} names {file}, which is gone");
    }
    let is_clean = |mutant: &String| clean.contains(&file(mutant));

    let target = target_folder()?;
    fs::create_dir_all(target.join("mutants"))?;
    // Two runs would build over each other.
    let lock = fs::File::create(target.join("mutants/lock"))?;
    lock.lock()?;
    let diff = target.join("mutants/change.diff");
    fs::write(&diff, if scope.whole { String::new() } else { scope.diff()? })?;

    let (mut results, mut total, mut touched) = (Results::new(), 0, 0);
    for suite in SUITES {
        let all = suite.list(&[])?;
        total += all.len();
        if let Some((k, n)) = scope.shard {
            let shard = format!("--shard={k}/{n}");
            suite.run(&[shard], &target, &mut results)?;
        } else if scope.whole {
            suite.run(&[], &target, &mut results)?;
        } else {
            let changed = suite.list(&[format!("--in-diff={}", diff.display())])?;
            touched += changed.len();
            let chosen = suite.choose(all, changed, is_clean, draw()?);
            if !chosen.is_empty() {
                let only = mutant_names::only(&chosen, &target.join("mutants/chosen.diff"))?;
                suite.run(&only, &target, &mut results)?;
            }
        }
    }

    let tried = format!("{} of {total} mutants", results.values().flatten().count());
    let mut take = |name| results.remove(name).unwrap_or_default();
    let missed = mutant_names::without_equivalents(take("missed"))?;
    let (survived, elsewhere) = missed.into_iter().partition(is_clean);
    let mut envelope = Envelope::new();
    envelope.list("survived", survived);
    envelope.list("survived_elsewhere", elsewhere);
    envelope.list("hung", take("timeout"));
    envelope.set("caught", take("caught").len());
    envelope.set("unviable", take("unviable").len());
    envelope.incomplete_reason = match scope.shard {
        Some((k, n)) => Some(format!("{tried}: shard {k}/{n}")),
        None if scope.whole => None,
        None => Some(format!(
            "{tried}: a capped part of the {touched} on lines changed since {:.8}, and a share of \
             the clean files by the commit's hash",
            scope.base()?
        )),
    };
    Ok(envelope)
}

/// At most `most` items, evenly spaced, from a start that `draw` chooses.
fn spread(items: Vec<String>, most: usize, draw: usize) -> impl Iterator<Item = String> {
    let (count, most) = (items.len(), most.min(items.len()));
    (0..most).map(move |index| items[(draw + index * count / most) % count].clone())
}

impl Suite {
    fn command(&self, args: &[String]) -> std::process::Command {
        let mut mutants = command("cargo mutants --colors=never --config");
        mutants.arg(CONFIG);
        mutants.args(self.mutated.iter().map(|name| format!("--package={name}"))).args(args);
        mutants
    }

    fn list(&self, args: &[String]) -> anyhow::Result<Vec<String>> {
        Ok(stdout(self.command(args).arg("--list"))?.lines().map(Into::into).collect())
    }

    /// Changed mutants that can block come before those that cannot.
    fn choose(
        &self,
        mut all: Vec<String>,
        changed: Vec<String>,
        is_clean: impl Fn(&String) -> bool,
        draw: usize,
    ) -> Vec<String> {
        let (blocking, others) = changed.into_iter().partition(&is_clean);
        let mut chosen: Vec<_> = spread(blocking, self.most_changed, draw).collect();
        chosen.extend(spread(others, self.most_changed - chosen.len(), draw));
        all.retain(|mutant| is_clean(mutant) && !chosen.contains(mutant));
        chosen.extend(spread(all, self.most_drawn, draw));
        chosen
    }

    fn run(&self, args: &[String], target: &Path, results: &mut Results) -> anyhow::Result<()> {
        if self.list(args)?.is_empty() {
            return Ok(());
        }
        let output = target.join("mutants").join(self.name);
        let mut mutants = self.command(args);
        mutants.arg("--output").arg(&output).arg("--jobs=1").stdout(std::io::stderr());
        // Unlike `--test-package`, this holds for the unmutated run too, which sets the time-out.
        mutants.args(self.also_tested.iter().map(|name| format!("--cargo-arg=--package={name}")));
        // The copy shares our built dependencies. A wrapper, even one that does nothing, gives the
        // workspace's crates other file names, so no mutant is ever taken for a build of ours.
        mutants.env("CARGO_BUILD_BUILD_DIR", target).env("RUSTC_WORKSPACE_WRAPPER", "env");
        let status = mutants.env("CARGO_TARGET_DIR", target.join("mutants/target")).status()?;
        // 2 and 3 say that a mutant survived or hung.
        ensure!(matches!(status.code(), Some(0 | 2 | 3)), "cargo-mutants failed ({status})");
        for word in ["caught", "missed", "timeout", "unviable"] {
            let names = fs::read_to_string(output.join(format!("mutants.out/{word}.txt")))?;
            results.entry(word).or_default().extend(names.lines().map(Into::into));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    fn mutants(file: &str, count: usize) -> Vec<String> {
        (0..count).map(|line| format!("{file}:{line}:1: delete !")).collect()
    }

    fn choose(changed: Vec<String>, draw: usize) -> Vec<String> {
        let all = [mutants("clean", 50), mutants("other", 50)].concat();
        SUITES[0].choose(all, changed, |mutant| file(mutant) == "clean", draw)
    }

    #[test]
    fn draws_reach_every_mutant_of_the_clean_files_and_no_other() {
        let drawn: BTreeSet<_> = (0..50).flat_map(|draw| choose(vec![], draw)).collect();
        assert_eq!(drawn, mutants("clean", 50).into_iter().collect());
    }

    #[test]
    fn a_large_change_is_capped_and_keeps_the_mutants_that_can_block() {
        let chosen = choose([mutants("other", 50), mutants("clean", 3)].concat(), 7);
        assert_eq!(
            BTreeSet::from_iter(&chosen).len(),
            SUITES[0].most_changed + SUITES[0].most_drawn
        );
        assert!(mutants("clean", 3).iter().all(|mutant| chosen.contains(mutant)));
        assert!(chosen.iter().any(|mutant| file(mutant) == "other"));
    }
}
