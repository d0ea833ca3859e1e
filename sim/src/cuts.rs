//! Exhaustive cuts: a fault at every seam operation of a scenario in turn, and at every pair.
//!
//! The points come from executing the scenario, so new code is cut without anyone listing it.

use crate::plan::{Action, Injection};
use crate::scenarios::{self, Scenario};
use crate::{Fault, Plan, execute};

const SINGLE: &[Fault] = &[
    Fault::Kill,
    Fault::PowerCut,
    Fault::TornPowerCut,
    Fault::LogLost,
    Fault::DatabaseReplaced,
    Fault::SyncFails,
    Fault::SyncFailsAndForgets,
    Fault::SyncFailsYetLands,
    Fault::WriteFails,
    Fault::ReadFails,
    Fault::SpawnFails,
    Fault::CutFrame,
    Fault::StaleFrames,
    Fault::NeverSent,
    Fault::RequestLost,
    Fault::ReplyLost,
    Fault::Hang,
    Fault::GatewayTimeout,
];

const FIRST_OF_PAIR: &[Fault] = &[Fault::Kill, Fault::PowerCut, Fault::SyncFails, Fault::CutFrame];
const SECOND_OF_PAIR: &[Fault] = &[Fault::Kill, Fault::PowerCut, Fault::TornPowerCut];

/// A list of plans that differ only in their injections.
pub struct Cuts {
    bases: Vec<Plan>,
    cuts: Vec<Cut>,
}

#[derive(Clone)]
struct Cut {
    base: usize,
    /// Where the injections go among the steps.
    step: usize,
    injections: Vec<Injection>,
}

impl Cuts {
    /// Every scenario begins alike, so only the first is also cut while its store is made and its
    /// flow deployed.
    pub fn singles() -> Cuts {
        let mut cuts = Cuts::of(scenarios::all().iter());
        cuts.cuts[0].step = 0;
        cuts.add_last_step(scenarios::around(Action::Upgrade));
        cuts.add_last_step(scenarios::around(Action::Move(0)));
        cuts.extended(SINGLE)
    }

    /// The second cut falls anywhere after the first, recovery included.
    pub fn pairs() -> Cuts {
        let mut small = Cuts::of(scenarios::all().iter().filter(|scenario| scenario.is_small));
        small.add_last_step(scenarios::around(Action::Upgrade));
        small.extended(FIRST_OF_PAIR).extended(SECOND_OF_PAIR)
    }

    pub fn count(&self) -> u64 {
        self.cuts.len() as u64
    }

    pub fn plan(&self, index: u64) -> Plan {
        self.plan_of(&self.cuts[index as usize])
    }

    fn of<'a>(scenarios: impl Iterator<Item = &'a Scenario>) -> Cuts {
        let bases: Vec<Plan> = scenarios.map(Scenario::plan).collect();
        let cuts = (0..bases.len()).map(|base| Cut { base, step: 1, injections: Vec::new() });
        Cuts { cuts: cuts.collect(), bases }
    }

    /// Adds a plan that is cut from its last step on.
    fn add_last_step(&mut self, plan: Plan) {
        let (base, step) = (self.bases.len(), plan.steps.len() - 1);
        self.cuts.push(Cut { base, step, injections: Vec::new() });
        self.bases.push(plan);
    }

    fn plan_of(&self, cut: &Cut) -> Plan {
        let mut plan = self.bases[cut.base].clone();
        let steps = cut.injections.iter().map(|injection| Action::Inject(*injection).into());
        plan.steps.splice(cut.step..cut.step, steps);
        plan
    }

    /// Follows each cut with each of `faults`, at each point that is left.
    fn extended(self, faults: &[Fault]) -> Cuts {
        let mut cuts = Vec::new();
        for cut in &self.cuts {
            let with = |fault, skip| {
                let stacked = !cut.injections.is_empty();
                let mut cut = cut.clone();
                cut.injections.push(Injection { stacked, ..Injection::new(fault, skip) });
                cut
            };
            // An injection that never strikes sees all the points go by.
            let points = execute(&self.plan_of(&with(Fault::Kill, u32::MAX))).points;
            for &fault in faults {
                let injection = Injection::new(fault, 0);
                let count = points.iter().filter(|point| injection.waits_at(**point)).count();
                cuts.extend((0..count as u32).map(|skip| with(fault, skip)));
            }
        }
        Cuts { cuts, ..self }
    }
}
