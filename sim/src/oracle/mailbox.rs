use std::collections::BTreeSet;

use super::Checked;
use super::facts::Facts;
use crate::history::{Frame, Observation};

pub const PROMISE: &str =
    "Nothing in a mailbox is lost, delivered twice or left without a wake-up.";

pub fn check(facts: &Facts) -> Checked {
    let mut delivered = BTreeSet::new();
    for (at, what) in facts.events() {
        match what {
            Observation::Started => delivered.clear(),
            Observation::Frame {
                activation,
                trigger,
                frame: Frame::Deliver { position, .. },
                ..
            } => {
                let is_first = delivered.insert((activation, position));
                require!(
                    is_first,
                    at,
                    "the run of {trigger} got the outcome of call {position} twice"
                );
            }
            Observation::Quiet { runs, endless } => {
                for run in runs.iter().filter(|run| !endless.contains(&run.flow_id)) {
                    require!(
                        run.state != "waiting",
                        at,
                        "{} waits, and nothing will wake it",
                        run.run_id
                    );
                }
            }
            _ => {}
        }
    }
    Ok(())
}
