use super::Checked;
use super::facts::Facts;
use crate::Fault;
use crate::history::Observation;

pub const PROMISE: &str = "No crash damages the store, basal never panics, and nothing leaks.";

pub fn check(facts: &Facts) -> Checked {
    for (at, what) in facts.events() {
        match what {
            Observation::Damaged { message } => {
                require!(facts.faults.contains(&Fault::FlipByte), at, "{message}");
            }
            Observation::Panicked { message } => return Err((at, format!("a panic: {message}"))),
            &Observation::Holding { workers, tries, alarm } => {
                require!(workers <= 1, at, "{workers} workers are left, and one spare is enough");
                require!(tries == 0, at, "{tries} tries are still open with hosts");
                require!(!alarm, at, "an alarm is set, with nothing to wait for");
            }
            Observation::Finished(remains) => {
                let calls = remains.runs.iter().flat_map(|run| &run.calls);
                let unknown = calls.filter(|call| call.state == "unknown").count();
                let cards = remains.reconcile_cards;
                require!(cards == unknown, at, "{unknown} unknown outcomes have {cards} cards");
            }
            _ => {}
        }
    }
    Ok(())
}
