//! The console in a real browser.

use crate::contract::Envelope;
use crate::scope::Scope;
use crate::shell::{node_gate, strings, target_folder};

pub fn measure(_: &Scope) -> anyhow::Result<Envelope> {
    let report = node_gate("harness/console", &[target_folder()?.join("console")])?;
    let mut envelope = Envelope::new();
    envelope.copy(&report, &["checks"])?;
    envelope.list("failures", strings(&report["failures"]));
    Ok(envelope)
}
