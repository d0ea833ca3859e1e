use std::collections::BTreeSet;

use super::Checked;
use super::facts::Facts;
use crate::history::{Frame, Observation};

pub const PROMISE: &str = "Nothing in a mailbox is lost, delivered twice or left without a wake-up. \
    A run that succeeds has seen the outcome of every call but a timer, a wait or the loser of a race.";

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
    for (at, run) in facts.final_runs().filter(|(_, run)| run.state == "succeeded") {
        let may_be_left = ["sleep", "setTimeout", "waitForEvent", "ask"];
        let left = run.calls.iter().find(|it| it.outlived && !may_be_left.contains(&&*it.op));
        if let Some(call) = left.filter(|_| !facts.has_races(run)) {
            let (id, position) = (&run.run_id, call.position);
            return Err((at, format!("{id} succeeded without the outcome of call {position}")));
        }
    }
    Ok(())
}
