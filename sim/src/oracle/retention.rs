use super::Checked;
use super::facts::Facts;
use crate::history::Observation;

pub const PROMISE: &str = "A run is pruned only once it has been settled for as long as runs are \
                           kept.";

/// A run that goes before it has ended is never seen whole, and `admission` misses it.
pub fn check(facts: &Facts) -> Checked {
    for (at, what) in facts.events() {
        let Observation::Pruned { run, keep_ms } = what else { continue };
        let is_due = run.ended_at.is_some_and(|it| it + keep_ms.cast_signed() <= facts.wall(at));
        require!(is_due, at, "{} was pruned before its time", run.run_id);
    }
    Ok(())
}
