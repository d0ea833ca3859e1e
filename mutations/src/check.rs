//! Running a proof's check with its edit and without.

use std::collections::BTreeSet;
use std::io::{Read, Seek};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use serde::Serialize;
use serde_json::Value;
use wait_timeout::ChildExt;

use crate::proof::{Check, Proof};
use crate::tree::Tree;

/// The simulator must notice within this many seeds.
const SEEDS: u64 = 200;

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "outcome", rename_all = "snake_case")]
pub enum Verdict {
    /// `seeds` is how many the simulator needed.
    Caught {
        seeds: Option<u64>,
    },
    Survived,
    /// It shows nothing either way.
    Invalid {
        why: String,
    },
}

pub struct Checker {
    tree: Tree,
    timeout: Duration,
}

impl Checker {
    pub fn new(tree: Tree, timeout: Duration) -> Checker {
        Checker { tree, timeout }
    }

    pub fn try_all(&mut self, proofs: &[&Proof]) -> anyhow::Result<Vec<Verdict>> {
        let mut verdicts = Vec::new();
        for proof in proofs {
            let verdict = self.try_edit(proof)?;
            match &verdict {
                Verdict::Caught { seeds: None } => eprintln!("caught    {}", proof.name),
                Verdict::Caught { seeds: Some(seeds) } => {
                    eprintln!("caught    {} (seeds: {seeds})", proof.name);
                }
                Verdict::Survived => eprintln!("SURVIVED  {}: {}", proof.name, proof.guard),
                Verdict::Invalid { why } => eprintln!("NO PROOF  {}: {why}", proof.name),
            }
            verdicts.push(verdict);
        }

        // A check that fails anyway proves nothing. These come last, so the tree is built clean once.
        let mut passed = BTreeSet::new();
        for (proof, verdict) in proofs.iter().zip(&mut verdicts) {
            let Verdict::Caught { seeds } = *verdict else { continue };
            let seeds = seeds.map_or(0..0, |seeds| seeds - 1..seeds);
            let key = (&proof.fails, seeds.end);
            if passed.contains(&key) || self.check(&proof.fails, seeds)? == Verdict::Survived {
                passed.insert(key);
            } else {
                eprintln!("NO PROOF  {}: its check fails without the edit too", proof.name);
                *verdict = invalid("its check fails without the edit too");
            }
        }
        Ok(verdicts)
    }

    fn try_edit(&self, proof: &Proof) -> anyhow::Result<Verdict> {
        let edited = match proof.edited(&self.tree.original) {
            Ok(edited) => edited,
            Err(why) => return Ok(Verdict::Invalid { why }),
        };
        self.tree.write(&proof.file, edited.as_bytes())?;
        let verdict = self.check(&proof.fails, 0..SEEDS);
        self.tree.restore(&proof.file)?;
        verdict
    }

    fn check(&self, check: &Check, seeds: std::ops::Range<u64>) -> anyhow::Result<Verdict> {
        let range = format!("{}..{}", seeds.start, seeds.end);
        // With `--workspace`, dependencies have the features of the original's builds.
        let (build, args): (&[&str], &[&str]) = match check {
            Check::Test(test) => match test.split_once(' ').unwrap_or_default() {
                // It has few dependencies, and much depends on it.
                (package @ "basal-core", name) => {
                    (&["test", "--no-run", "--lib", "--package", package], &["--exact", name])
                }
                (package, name) if package.starts_with("basal-") => {
                    (&["test", "--no-run", "--workspace", "--lib"], &["--exact", name])
                }
                (target, name) => {
                    (&["test", "--no-run", "--workspace", "--test", target], &["--exact", name])
                }
            },
            Check::Invariant(_) => (
                &["build", "--workspace", "--bin", "basal-sim"],
                &["--seeds", &range, "--for", "1d", "--no-shrink", "--json"],
            ),
            Check::Rig(scenario) => (
                &["build", "--workspace", "--bin", "basal-rig"],
                &["--scenario", scenario, "--json"],
            ),
        };
        let built = self.tree.cargo().args(build).arg("--message-format=json").output()?;
        if !built.status.success() {
            return Ok(invalid("it does not build"));
        }
        let is_test = matches!(check, Check::Test(_));
        let mut output = String::new();
        for line in String::from_utf8(built.stdout)?.lines() {
            let artifact: Value = serde_json::from_str(line)?;
            let program = artifact["executable"].as_str();
            if let Some(program) = program.filter(|_| artifact["profile"]["test"] == is_test) {
                // The rig builds programs of its own, which is no part of the check's time.
                if matches!(check, Check::Rig(_))
                    && !self.in_tree(program).arg("--build-only").output()?.status.success()
                {
                    return Ok(invalid("it does not build"));
                }
                let Some(printed) = self.run(self.in_tree(program).args(args))? else {
                    return Ok(invalid("its check timed out"));
                };
                output += &printed;
            }
        }
        let verdict = judge(check, &output);
        // One edit can break several invariants, and which comes first changes with the generator.
        match (&verdict, first_failure(&output)) {
            (Verdict::Invalid { .. }, Some((seed, _))) if seed + 1 < seeds.end => {
                let later = self.check(check, seed + 1..seeds.end)?;
                Ok(if let Verdict::Caught { .. } = later { later } else { verdict })
            }
            _ => Ok(verdict),
        }
    }

    fn in_tree(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.envs(self.tree.cargo().get_envs().filter_map(|(name, value)| Some((name, value?))));
        command.current_dir(&self.tree.copy).process_group(0);
        command
    }

    /// Gives what it printed, unless it took too long.
    fn run(&self, command: &mut Command) -> anyhow::Result<Option<String>> {
        let mut printed = tempfile::tempfile()?;
        let mut child = command.stdout(printed.try_clone()?).stderr(Stdio::null()).spawn()?;
        if child.wait_timeout(self.timeout)?.is_none() {
            kill_process_group(Pid::from_child(&child), Signal::KILL)?;
            child.wait()?;
            return Ok(None);
        }
        let mut text = String::new();
        printed.rewind()?;
        printed.read_to_string(&mut text)?;
        Ok(Some(text))
    }
}

fn judge(check: &Check, output: &str) -> Verdict {
    let report = serde_json::from_str::<Value>(output).unwrap_or_default();
    match check {
        Check::Test(_) if output.contains(" ... FAILED") => Verdict::Caught { seeds: None },
        Check::Test(_) if output.contains(" ... ok") => Verdict::Survived,
        Check::Test(_) => invalid("its test does not exist, or crashed"),
        _ if report["violations"] == 0 => Verdict::Survived,
        Check::Rig(_) if report["violations"].is_u64() => Verdict::Caught { seeds: None },
        Check::Rig(_) => invalid("the rig did not finish"),
        Check::Invariant(expected) => match first_failure(output) {
            Some((seed, broken)) if broken == *expected => {
                Verdict::Caught { seeds: Some(seed + 1) }
            }
            Some((seed, broken)) => invalid(format!("seed {seed} broke `{broken}` instead")),
            None => invalid("the simulator did not finish"),
        },
    }
}

/// The lowest seed that failed in a report of the simulator's, and the invariant that it broke.
fn first_failure(output: &str) -> Option<(u64, String)> {
    let report: Value = serde_json::from_str(output).ok()?;
    let failures = report["failures"].as_object()?.iter();
    failures
        .filter_map(|(seed, it)| Some((seed.parse().ok()?, it["invariant"].as_str()?.to_owned())))
        .min()
}

fn invalid(why: impl Into<String>) -> Verdict {
    Verdict::Invalid { why: why.into() }
}
