//! Flows small enough to be cut at every point. They reach the world only through `net.fetch`, so
//! real processes can run them against any origin.

use crate::Plan;
use crate::flow::Flow;
use crate::flow::Method::{Get, Patch, Post, Put};
use crate::flow::Statement::*;
use crate::plan::{Action, Step, Trigger};

pub struct Scenario {
    /// Its id is the scenario's name.
    pub flow: Flow,
    /// How many runs are triggered at once.
    pub runs: usize,
    /// Small enough to cut at every pair of points.
    pub is_small: bool,
}

pub fn all() -> Vec<Scenario> {
    let small = |id, script| Scenario { flow: Flow::new(id, script), runs: 1, is_small: true };
    let branches =
        vec![vec![Fetch(Post), Count], vec![Fetch(Get), Fetch(Put)], vec![Sleep(5), Digest]];
    let race = Race(vec![vec![Fetch(Get)], vec![Sleep(1)]]);
    vec![
        small("mutation", vec![Fetch(Post), Count]),
        small("keyed", vec![Fetch(Get), Fetch(Put)]),
        small("local", vec![Claim, Log, Sleep(20), Digest]),
        Scenario { is_small: false, ..small("branches", vec![All(branches), Fetch(Post)]) },
        Scenario {
            flow: Flow {
                concurrency: Some(2),
                ..Flow::new(
                    "crowd",
                    vec![race, Catch(vec![Fetch(Patch)]), Detach(vec![Fetch(Post)])],
                )
            },
            runs: 3,
            is_small: false,
        },
    ]
}

impl Scenario {
    /// Deploys the flow and follows its runs, with no fault.
    pub fn plan(&self) -> Plan {
        let trigger = Trigger { flow: self.flow.id.clone(), follow: true, ..Trigger::default() };
        let mut actions = vec![Action::Deploy(self.flow.name())];
        actions.extend(vec![Action::Trigger(trigger); self.runs]);
        let steps = actions.into_iter().map(Step::from).collect();
        Plan { flows: vec![self.flow.clone()], steps, ..Plan::default() }
    }
}
