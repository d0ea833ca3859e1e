//! Flows small enough to be cut at every point. They reach the world only through `net.fetch` and tools, so
//! real processes can run them against any origin.

use crate::Plan;
use crate::flow::Flow;
use crate::flow::Method::{Get, Patch, Post, Put};
use crate::flow::Statement::*;
use crate::plan::{Action, Step, Trigger};
use crate::program::Submit;

pub struct Scenario {
    /// Its id is the scenario's name.
    pub flow: Flow,
    /// How many runs are triggered at once.
    pub runs: usize,
    /// Small enough to cut at every pair of points.
    pub is_small: bool,
    /// The operator sends its script as a program, and deploys nothing.
    pub is_program: bool,
}

pub fn all() -> Vec<Scenario> {
    let small = |id, script| Scenario {
        flow: Flow::new(id, script),
        runs: 1,
        is_small: true,
        is_program: false,
    };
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
            is_program: false,
        },
        Scenario {
            is_program: true,
            ..small("program", vec![Tool(Get), Catch(vec![Tool(Post)]), Tool(Get), Tool(Patch)])
        },
    ]
}

/// A plan whose last step comes while a run sleeps between two effects.
pub fn around(action: Action) -> Plan {
    let flow = Flow::new("sleeper", vec![Fetch(Post), Count, Sleep(1_000), Fetch(Post), Count]);
    let mut plan = Scenario { flow, runs: 1, is_small: true, is_program: false }.plan();
    // A cut goes between these two, which have no time between them.
    plan.steps.extend([Step { after_ms: 100, action: Action::Answer }, action.into()]);
    plan
}

impl Scenario {
    pub fn submit(&self) -> Submit {
        Submit { flow: self.flow.name(), as_operator: true, acks: true, ..Submit::default() }
    }

    /// Deploys the flow and follows its runs, with no fault.
    pub fn plan(&self) -> Plan {
        let trigger = Trigger { flow: self.flow.id.clone(), follow: true, ..Trigger::default() };
        let mut actions = vec![Action::Deploy(self.flow.name())];
        actions.extend(vec![Action::Trigger(trigger); self.runs]);
        if self.is_program {
            actions = vec![Action::Configure(Default::default()), Action::Submit(self.submit())];
        }
        let steps = actions.into_iter().map(Step::from).collect();
        Plan { flows: vec![self.flow.clone()], steps, ..Plan::default() }
    }
}
