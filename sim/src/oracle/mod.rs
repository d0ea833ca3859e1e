//! Judges a history. It believes what the outside world saw, and uses nothing of basal's.

/// Ends a check unless the condition holds, blaming the event at this index.
macro_rules! require {
    ($holds:expr, $at:expr, $($message:tt)+) => {{
        let holds: bool = $holds;
        if !holds {
            return Err(($at, format!($($message)+)));
        }
    }};
}

mod activation;
mod admission;
mod budgets;
mod bus;
mod copies;
mod dry_runs;
mod durability;
mod events;
pub(crate) mod facts;
mod grants;
mod instances;
mod integrity;
mod liveness;
mod local;
mod mailbox;
mod once;
mod outcomes;
mod programs;
mod replay;
mod restore;
mod retention;
mod schedules;
mod sinks;
pub(crate) mod standing;
mod stops;
mod vouching;
mod waits;

use serde::Serialize;
use strum::{Display, VariantArray};

use crate::history::Event;
use facts::Facts;

type Checked = Result<(), (usize, String)>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Display, VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Invariant {
    Durability,
    Once,
    Outcomes,
    Grants,
    Replay,
    Admission,
    Activation,
    Mailbox,
    Local,
    Integrity,
    Liveness,
    Events,
    Schedules,
    Waits,
    Stops,
    Retention,
    Restore,
    Programs,
    DryRuns,
    Budgets,
    Instances,
    Vouching,
    Sinks,
    Bus,
    Copies,
}

impl Invariant {
    pub fn number(self) -> usize {
        self as usize + 1
    }

    pub fn promise(self) -> &'static str {
        self.checker().0
    }

    fn checker(self) -> (&'static str, fn(&Facts) -> Checked) {
        match self {
            Invariant::Durability => (durability::PROMISE, durability::check),
            Invariant::Once => (once::PROMISE, once::check),
            Invariant::Outcomes => (outcomes::PROMISE, outcomes::check),
            Invariant::Grants => (grants::PROMISE, grants::check),
            Invariant::Replay => (replay::PROMISE, replay::check),
            Invariant::Admission => (admission::PROMISE, admission::check),
            Invariant::Activation => (activation::PROMISE, activation::check),
            Invariant::Mailbox => (mailbox::PROMISE, mailbox::check),
            Invariant::Local => (local::PROMISE, local::check),
            Invariant::Integrity => (integrity::PROMISE, integrity::check),
            Invariant::Liveness => (liveness::PROMISE, liveness::check),
            Invariant::Events => (events::PROMISE, events::check),
            Invariant::Schedules => (schedules::PROMISE, schedules::check),
            Invariant::Waits => (waits::PROMISE, waits::check),
            Invariant::Stops => (stops::PROMISE, stops::check),
            Invariant::Retention => (retention::PROMISE, retention::check),
            Invariant::Restore => (restore::PROMISE, restore::check),
            Invariant::Programs => (programs::PROMISE, programs::check),
            Invariant::DryRuns => (dry_runs::PROMISE, dry_runs::check),
            Invariant::Budgets => (budgets::PROMISE, budgets::check),
            Invariant::Instances => (instances::PROMISE, instances::check),
            Invariant::Vouching => (vouching::PROMISE, vouching::check),
            Invariant::Sinks => (sinks::PROMISE, sinks::check),
            Invariant::Bus => (bus::PROMISE, bus::check),
            Invariant::Copies => (copies::PROMISE, copies::check),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Violation {
    pub invariant: Invariant,
    /// The index of the event that shows it.
    pub event: usize,
    pub message: String,
}

/// One violation of each invariant that the history breaks, earliest first.
pub fn judge(history: &[Event]) -> Vec<Violation> {
    judge_facts(&Facts::of(history))
}

pub(crate) fn judge_facts(facts: &Facts) -> Vec<Violation> {
    let branches = restore::branches(facts.history);
    let branches: Vec<Facts> = branches.iter().map(|branch| Facts::of(branch)).collect();
    let broken = Invariant::VARIANTS.iter().filter_map(|&invariant| {
        let check = invariant.checker().1;
        let checked = match branches.is_empty() || invariant == Invariant::Restore {
            true => check(facts),
            false => branches.iter().try_for_each(check),
        };
        let (event, message) = checked.err()?;
        Some(Violation { invariant, event, message })
    });
    let mut violations: Vec<Violation> = broken.collect();
    violations.sort_by_key(|violation| violation.event);
    violations
}
