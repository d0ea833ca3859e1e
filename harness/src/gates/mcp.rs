//! The official TypeScript client, the reference servers and the conformance suite, around the
//! programs that the tests use.

use crate::contract::Envelope;
use crate::scope::Scope;
use crate::shell::{command, npm_install, report, stdout, strings, target_folder};

pub fn measure(_: &Scope) -> anyhow::Result<Envelope> {
    stdout(&mut command("cargo test --quiet --workspace --test cli --no-run"))?;
    npm_install("harness/mcp")?;
    let basal = target_folder()?.join("debug/ck-basal");
    let report = report(command("node harness/mcp/main.js").arg(basal), &["failures"])?;
    let mut envelope = Envelope::new();
    envelope.copy(&report, &["checks", "scenarios"])?;
    envelope.list("failures", strings(&report["failures"]));
    Ok(envelope)
}
