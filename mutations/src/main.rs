//! Removes one guard at a time in a copy of the tree, and checks that what should notice does.

mod check;
mod proof;
mod tree;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use clap::Parser;
use serde::Serialize;
use serde_json::json;

use check::{Checker, Verdict};
use proof::Proof;
use tree::Tree;

/// Runs the mutation proofs.
#[derive(Parser)]
struct Args {
    /// Only the proofs whose names contain one of these
    names: Vec<String>,
    /// Print the proofs' names, one a line
    #[arg(long)]
    list: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Only the proofs whose own file or edited file differs from this commit, and the share
    #[arg(long, value_name = "BASE")]
    changed: Option<String>,
    /// Only every Mth proof from the Nth on, and those that changed
    #[arg(long, value_name = "N/M", value_parser = share)]
    share: Option<(usize, usize)>,
    /// The most proofs that `--changed` may add
    #[arg(long, value_name = "N", default_value_t = 8)]
    most_changed: usize,
    /// How long one check may run, its build apart
    #[arg(long, value_name = "SECONDS", default_value_t = 300)]
    timeout: u64,
    /// The workspace
    #[arg(long, default_value = concat!(env!("CARGO_MANIFEST_DIR"), "/.."), hide_default_value = true)]
    root: PathBuf,
}

#[derive(Serialize)]
struct Tried<'a> {
    name: &'a str,
    #[serde(flatten)]
    verdict: Verdict,
}

fn share(text: &str) -> anyhow::Result<(usize, usize)> {
    let (first, step) = text.split_once('/').unwrap_or_default();
    let (first, step) = (first.parse::<usize>()?, step.parse()?);
    ensure!(step > 0, "M is at least 1");
    Ok((first % step, step))
}

fn main() -> anyhow::Result<ExitCode> {
    let args = Args::parse();
    let root = args.root.canonicalize()?;
    let all = proof::load(&root)?;
    let chosen = choose(&args, &root, &all)?;
    if args.list {
        chosen.iter().for_each(|proof| println!("{}", proof.name));
        return Ok(ExitCode::SUCCESS);
    }

    let mut checker = Checker::new(Tree::copy(&root)?, Duration::from_secs(args.timeout));
    let mut results = Vec::new();
    for (proof, verdict) in chosen.iter().zip(checker.try_all(&chosen)?) {
        results.push(Tried { name: &proof.name, verdict });
    }
    // An edit that no longer applies is cheap to find, so no subset hides one.
    for proof in all.iter().filter(|proof| !chosen.iter().any(|it| it.name == proof.name)) {
        if let Err(why) = proof.edited(&root) {
            eprintln!("{}: {why}", proof.name);
            results.push(Tried { name: &proof.name, verdict: Verdict::Invalid { why } });
        }
    }

    let count = |is: fn(&Verdict) -> bool| results.iter().filter(|it| is(&it.verdict)).count();
    let caught = count(|verdict| matches!(verdict, Verdict::Caught { .. }));
    let survived = count(|verdict| matches!(verdict, Verdict::Survived));
    let (run, invalid) = (results.len(), results.len() - caught - survived);
    if args.json {
        let subset = (chosen.len() < all.len()).then(|| format!("{run} of {} proofs", all.len()));
        let report = json!({
            "proofs": all.len(), "run": run, "caught": caught, "survived": survived,
            "invalid": invalid, "subset": subset, "results": results,
        });
        println!("{report}");
    } else {
        println!("{caught} caught, {survived} survived, {invalid} not proofs");
    }
    Ok(if caught == run { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn choose<'a>(
    args: &Args,
    root: &std::path::Path,
    all: &'a [Proof],
) -> anyhow::Result<Vec<&'a Proof>> {
    let named = |proof: &&Proof| args.names.iter().any(|name| proof.name.contains(name));
    if !args.names.is_empty() {
        let chosen: Vec<_> = all.iter().filter(named).collect();
        ensure!(!chosen.is_empty(), "no proof has such a name; --list shows them");
        return Ok(chosen);
    }
    let mut changed = Vec::new();
    if let Some(base) = &args.changed {
        let files = tree::git_paths(root, &["diff", "--name-only", "-z", base, "--"])?;
        changed
            .extend(all.iter().filter(|it| files.contains(&it.file) || files.contains(&it.path())));
        changed.truncate(args.most_changed);
    }
    let in_share = |index| match args.share {
        Some((first, step)) => index % step == first,
        None => args.changed.is_none(),
    };
    let is_changed = |proof: &Proof| changed.iter().any(|it| it.name == proof.name);
    Ok(all
        .iter()
        .enumerate()
        .filter(|(at, it)| in_share(*at) || is_changed(it))
        .map(|it| it.1)
        .collect())
}
