use super::Checked;
use super::facts::Facts;
use crate::history::Observation;

pub const PROMISE: &str = "No crash damages the store or has it refused, a flipped byte in a page \
                           stops whoever reads it, basal never panics, and nothing leaks.";

/// Damage that basal does not refuse must be harmless, which the other invariants judge.
fn damage(facts: &Facts) -> Checked {
    // Whether there is a cause for a refusal, and whether the parent must stop.
    let (mut is_replaced, mut has_read_flip, mut has_read_page) = (false, false, false);
    for (at, what) in facts.events() {
        match what {
            Observation::Replaced(_) => is_replaced = true,
            Observation::FlipRead { is_page, .. } => {
                (has_read_flip, has_read_page) = (true, has_read_page || *is_page);
            }
            Observation::Damaged { message } => {
                require!(is_replaced || has_read_flip, at, "{message}");
                (is_replaced, has_read_flip) = (false, false);
            }
            Observation::Stopped(_) => (has_read_flip, has_read_page) = (false, false),
            Observation::Disk { .. }
            | Observation::Ready
            | Observation::Sent { .. }
            | Observation::Finished(_) => {
                require!(!has_read_page, at, "basal went on after it had read a damaged page");
                // A refusal comes before any write, so that the damage can still be undone.
                (is_replaced, has_read_flip) = (false, false);
            }
            _ => {}
        }
    }
    Ok(())
}

pub fn check(facts: &Facts) -> Checked {
    damage(facts)?;
    for (at, what) in facts.events() {
        match what {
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
