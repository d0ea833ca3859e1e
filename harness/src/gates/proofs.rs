//! The mutation proofs.

use crate::contract::Envelope;
use crate::scope::{Scope, draw};
use crate::shell::{program, report, stdout};

/// Each proof costs a build, so a subset has at most this many that the change touches,
const MOST_CHANGED: usize = 4;
/// and at most this many that the commit's hash chooses.
const MOST_DRAWN: usize = 4;

pub fn list() -> anyhow::Result<String> {
    stdout(program("basal-mutations")?.arg("--list"))
}

pub fn measure(scope: &Scope) -> anyhow::Result<Envelope> {
    let mut runner = program("basal-mutations")?;
    let mut chosen = String::new();
    if let Some((k, n)) = scope.shard {
        runner.arg(format!("--share={k}/{n}"));
        chosen = format!("shard {k}/{n}");
    } else if !scope.whole {
        let (base, shares) = (scope.base()?, list()?.lines().count().div_ceil(MOST_DRAWN).max(1));
        let share = format!("{}/{shares}", draw()? % shares);
        runner.args(["--changed", &base, "--share", &share]);
        runner.arg(format!("--most-changed={MOST_CHANGED}"));
        chosen = format!(
            "up to {MOST_CHANGED} touched since {base:.8}, and share {share} by the commit's hash"
        );
    }
    let report = report(runner.arg("--json"), &["survived", "invalid"])?;

    let mut envelope = Envelope::new();
    envelope.copy(&report, &["proofs", "caught", "survived", "invalid"])?;
    envelope.incomplete_reason = report["subset"].as_str().map(|it| format!("{it}: {chosen}"));
    for result in report["results"].as_array().into_iter().flatten() {
        let text = |field: &str| result[field].as_str().unwrap_or_default();
        let line = match (result["seeds"].as_u64(), result["why"].as_str()) {
            (Some(seeds), _) => format!("{} (seeds: {seeds})", text("name")),
            (_, Some(why)) => format!("{}: {why}", text("name")),
            _ => text("name").into(),
        };
        envelope.groups.entry(text("outcome").into()).or_default().push(line);
    }
    Ok(envelope)
}
