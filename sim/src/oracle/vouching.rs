use std::collections::{BTreeMap, BTreeSet};

use super::Checked;
use super::facts::Facts;
use crate::history::{Frame, Observation};

pub const PROMISE: &str = "Each activation of a relayed run has a yes of its own, to a question \
                           asked since the store was opened. No run is revoked without a cause.";

pub fn check(facts: &Facts) -> Checked {
    if !facts.relays {
        return Ok(());
    }
    let (mut questions, mut answered) = (BTreeMap::new(), BTreeSet::new());
    // By trigger. They are counted, since a worker may see an activation after the next is asked for.
    let mut unused: BTreeMap<&String, u32> = BTreeMap::new();
    for (at, what) in facts.events() {
        match what {
            Observation::Opening => (questions, answered, unused) = Default::default(),
            Observation::Questioned { question, serial, trigger } => {
                questions.insert(question, (trigger, serial));
            }
            Observation::Vouched { question, is_approved: true } => {
                let Some(&(trigger, serial)) = questions.get(question) else { continue };
                *unused.entry(trigger).or_default() += u32::from(answered.insert(serial));
            }
            Observation::Frame { trigger, frame: Frame::Start { .. }, .. } => {
                let left = unused.entry(trigger).or_default();
                require!(*left > 0, at, "the run of {trigger} was activated without a fresh yes");
                *left -= 1;
            }
            _ => {}
        }
    }
    for (at, run) in facts.final_runs().filter(|(_, run)| run.failed_with("revoked")) {
        let has_cause =
            facts.asks_of("flow.revoke").any(|ask| ask.params["flow_id"] == run.flow_id);
        require!(has_cause, at, "{} was revoked, and nobody withdrew its approval", run.run_id);
    }
    Ok(())
}
