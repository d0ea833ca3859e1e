//! The programs that the tests use, under the real subc daemon and real `nats-server`s.

use crate::contract::Envelope;
use crate::scope::Scope;
use crate::shell::{build_for_tests, program, report, strings};

pub fn measure(_: &Scope) -> anyhow::Result<Envelope> {
    build_for_tests()?;
    let report = report(&mut program("basal-fleet-rig")?, &["failures"])?;
    let mut envelope = Envelope::new();
    // A part that fails gives no figures.
    for name in ["cuts", "styles", "programs", "conformance", "events"] {
        envelope.set(name, report[name].as_u64().unwrap_or(0));
    }
    envelope.list("failures", strings(&report["failures"]));
    Ok(envelope)
}
