//! The real binaries, killed at every seam operation.

use crate::contract::Envelope;
use crate::scope::Scope;
use crate::shell::{program, report, strings};

pub fn measure(_: &Scope) -> anyhow::Result<Envelope> {
    let report = report(program("basal-rig")?.arg("--json"), &["failures"])?;
    let mut envelope = Envelope::new();
    envelope.copy(&report, &["cuts", "parent_cuts", "worker_cuts", "missed", "violations"])?;
    envelope.list("failures", strings(&report["failures"]));
    Ok(envelope)
}
