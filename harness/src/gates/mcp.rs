//! The official TypeScript client and servers, the reference servers and the conformance suite, around the
//! programs that the tests use.

use crate::contract::Envelope;
use crate::scope::Scope;
use crate::shell::{node_gate, strings};

pub fn measure(_: &Scope) -> anyhow::Result<Envelope> {
    let report = node_gate("harness/mcp", &[])?;
    let mut envelope = Envelope::new();
    envelope.copy(&report, &["checks", "scenarios"])?;
    envelope.list("failures", strings(&report["failures"]));
    Ok(envelope)
}
