//! A campaign in the simulator. The seeds are fixed, so one tree always gives the same counts.

use crate::contract::Envelope;
use crate::scope::Scope;
use crate::shell::{command, report, strings};

pub fn measure(_: &Scope) -> anyhow::Result<Envelope> {
    let mut sim = command("cargo sim --json --seeds 0..1000");
    let report = report(&mut sim, &["violations", "shortfalls"])?;
    let entries = |name: &str| report[name].as_object().into_iter().flatten();

    let mut envelope = Envelope::new();
    envelope.copy(&report, &["seeds", "violations", "recoveries", "seconds"])?;
    envelope.list("shortfalls", strings(&report["shortfalls"]));
    for kind in ["marks", "faults"] {
        envelope.set(kind, entries(kind).filter(|(_, times)| **times != 0).count());
    }
    let failures =
        entries("failures").map(|(seed, it)| format!("seed {seed}: {}", it["invariant"]));
    envelope.group("violations", failures.collect());
    Ok(envelope)
}
