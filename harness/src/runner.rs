//! Drives the gates through their public contract, as any other orchestrator would.

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::contract::target;
use crate::gates::Gate;
use crate::judge::{self, BASELINE, Baseline, Best};
use crate::outcome::{self, Outcome};
use crate::scope::Scope;
use crate::shell::{command, root};

/// Whether every gate that blocks has passed.
pub fn run(gates: &[&Gate], scope: &Scope, updates_baseline: bool) -> anyhow::Result<bool> {
    let path = root().join(BASELINE);
    let read = || anyhow::Ok(serde_json::from_slice::<Baseline>(&fs::read(&path)?)?);
    let mut baseline = read().with_context(|| format!("cannot read {BASELINE}"))?;
    let bests = baseline.entry(target()).or_default();
    let stop = Arc::default();
    for signal in [SIGHUP, SIGINT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::clone(&stop))?;
    }

    let (mut has_passed, mut has_gained, mut summary) = (true, false, Vec::new());
    for gate in gates {
        eprintln!("── {}", gate.name);
        // A whole run takes hours, and someone asked for it.
        let timeout = Duration::from_secs(if scope.whole { u64::MAX } else { gate.timeout });
        let mut command = command(&gate.command().join(" "));
        command.arg("--envelope").args(scope.args());
        let began = Instant::now();
        let outcome = outcome::run(&mut command, timeout, gate.metrics, &stop)?;

        let best = bests.get(gate.name).cloned().unwrap_or_default();
        let (word, details) = describe(gate, &outcome, &best);
        has_passed &= word == PASSED || !gate.blocks;
        let seconds = began.elapsed().as_secs();
        let note = if gate.blocks { "" } else { ", does not block" };
        summary.push(format!("{:8} {word} ({seconds} s{note})", gate.name));
        summary.extend(details.iter().map(|line| format!("{:8}   {line}", "")));
        if let Outcome::Measured(envelope) = &outcome {
            for (name, value) in judge::gains(gate.metrics, envelope, &best) {
                bests.entry(gate.name.into()).or_default().insert(name, value);
                has_gained = true;
            }
        }
    }

    println!("{}", summary.join("\n"));
    if has_passed && has_gained && updates_baseline {
        fs::write(&path, serde_json::to_string_pretty(&baseline)? + "\n")?;
        println!("Moved {BASELINE}.");
    } else if has_passed && has_gained {
        println!("Some counts improved. --update-baseline records them.");
    }
    Ok(has_passed)
}

const PASSED: &str = "passed";

fn describe(gate: &Gate, outcome: &Outcome, best: &Best) -> (&'static str, Vec<String>) {
    let envelope = match outcome {
        Outcome::Measured(envelope) => envelope,
        Outcome::TimedOut => return ("TIMED OUT", vec![]),
        Outcome::CouldNotStart(why) => return ("COULD NOT START", vec![why.clone()]),
        Outcome::Died(status) => return ("DIED", vec![status.to_string()]),
        Outcome::BrokeContract(why) => return ("BROKE THE CONTRACT", vec![why.clone()]),
    };
    let numbers =
        gate.metrics.iter().map(|it| format!("{} {}", it.name, envelope.metrics[it.name]));
    let mut lines = vec![numbers.collect::<Vec<_>>().join(", ")];
    lines.extend(envelope.incomplete_reason.iter().map(|why| format!("incomplete: {why}")));
    for (name, items) in &envelope.groups {
        lines.extend(items.iter().map(|item| format!("{name}: {item}")));
    }
    let failures = judge::failures(gate.metrics, envelope, best);
    let word = if failures.is_empty() { PASSED } else { "FAILED" };
    (word, [failures, lines].concat())
}
