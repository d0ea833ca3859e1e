//! The core as a whole: every flow and unfinished run of one store.

mod admission;
mod alarms;
mod approval;
mod runs;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use admission::Admission;
pub use approval::{Installed, Submission};

use crate::calls::Grants;
use crate::run::{Fate, Pace};
use crate::{
    CallId, Failure, FlowNumber, FlowRow, InstallNumber, KvSpace, Now, Output, RunNumber, RunRow,
    RunState,
};
use alarms::Alarms;
use runs::Run;

/// One version with one binding, decoded.
#[derive(Debug)]
pub struct Install {
    pub number: InstallNumber,
    pub flow: FlowNumber,
    pub code_hash: String,
    pub card_id: String,
    pub grants: Grants,
}

impl Install {
    pub fn kv(&self) -> KvSpace {
        KvSpace { flow: self.flow, epoch: 1 }
    }
}

impl PartialEq for Install {
    fn eq(&self, other: &Install) -> bool {
        self.number == other.number
    }
}

#[derive(Debug)]
pub struct Flow {
    pub row: FlowRow,
    pub approved: Option<Arc<Install>>,
    pub pending: Option<Arc<Install>>,
    queued: BTreeSet<RunNumber>,
    /// The runs that hold a concurrency slot.
    started: BTreeSet<RunNumber>,
}

impl Flow {
    fn new(row: FlowRow) -> Flow {
        let (queued, started) = Default::default();
        Flow { row, approved: None, pending: None, queued, started }
    }

    /// Its unfinished runs, those that have started first.
    pub fn runs(&self) -> impl Iterator<Item = RunNumber> {
        self.started.iter().chain(&self.queued).copied()
    }
}

/// What a store holds that the core keeps in memory.
#[derive(Debug, Default)]
pub struct Snapshot {
    pub flows: Vec<FlowRow>,
    /// Each one that a flow or an unfinished run names.
    pub installs: BTreeMap<InstallNumber, Arc<Install>>,
    pub unfinished: Vec<RunRow>,
    pub last: Numbers,
}

/// The highest numbers that have been given out.
#[derive(Debug, Default, Clone, Copy)]
pub struct Numbers {
    pub flow: FlowNumber,
    pub install: InstallNumber,
    pub run: RunNumber,
}

/// Whose runs go on. A command that only looks must not start or resume any.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Awake {
    pub all: bool,
    pub flows: BTreeSet<FlowNumber>,
    pub draining: bool,
}

impl Awake {
    fn pace(&self, flow: FlowNumber) -> Pace {
        match (self.all || self.flows.contains(&flow), self.draining) {
            (false, _) => Pace::Asleep,
            (true, true) => Pace::Draining,
            (true, false) => Pace::Going,
        }
    }
}

#[derive(Debug)]
pub struct Core {
    /// The driver empties it after each input.
    pub out: Output,
    flows: BTreeMap<FlowNumber, Flow>,
    flow_numbers: BTreeMap<String, FlowNumber>,
    runs: BTreeMap<RunNumber, Run>,
    alarms: Alarms,
    awake: Awake,
    /// Emptied as the runs that they belong to are loaded.
    fates: BTreeMap<CallId, Fate>,
    last: Numbers,
    activations: u64,
    entropy: [u8; 32],
    tag: u64,
}

impl Core {
    /// Takes up a store. There is no other way to start: every start is a recovery.
    ///
    /// # Panics
    /// If the snapshot lacks an install or a flow that it names.
    pub fn recover(
        now: Now,
        snapshot: Snapshot,
        entropy: [u8; 32],
        awake: Awake,
        fates: BTreeMap<CallId, Fate>,
    ) -> Core {
        let [a, b, c, d, e, f, ..] = blake3::derive_key("basal id tag", &entropy);
        let mut core = Core {
            out: Output::default(),
            flows: BTreeMap::new(),
            flow_numbers: BTreeMap::new(),
            runs: BTreeMap::new(),
            alarms: Alarms::default(),
            awake,
            fates,
            last: snapshot.last,
            activations: 0,
            entropy,
            tag: u64::from_be_bytes([0, 0, a, b, c, d, e, f]),
        };
        let install = |number: InstallNumber| snapshot.installs[&number].clone();
        for row in snapshot.flows {
            let (approved, pending) = (row.approved.map(install), row.pending.map(install));
            core.flow_numbers.insert(row.id.clone(), row.number);
            core.flows.insert(row.number, Flow { approved, pending, ..Flow::new(row) });
        }
        for row in snapshot.unfinished {
            let flow = core.flow_mut(row.flow);
            match row.status.state {
                RunState::Queued => flow.queued.insert(row.id.number),
                _ => flow.started.insert(row.id.number),
            };
            core.runs.insert(row.id.number, Run::new(row, install(row.install)));
        }
        core.review_all(now);
        core
    }

    pub fn awake(&self) -> &Awake {
        &self.awake
    }

    /// Lets one flow's runs go on.
    pub fn wake(&mut self, now: Now, flow: FlowNumber) {
        if !self.awake.all && self.awake.flows.insert(flow) {
            self.review(now, flow);
        }
    }

    /// From now on nothing new begins, and replies are still recorded.
    pub fn drain(&mut self, now: Now) {
        self.awake.draining = true;
        self.review_all(now);
    }

    pub fn flows(&self) -> impl Iterator<Item = &Flow> {
        self.flow_numbers.values().map(|number| &self.flows[number])
    }

    pub fn flow(&self, id: &str) -> Result<&Flow, Failure> {
        let number = self.flow_numbers.get(id).ok_or_else(|| no_such_flow(id))?;
        Ok(&self.flows[number])
    }

    pub fn flow_by_number(&self, number: FlowNumber) -> Option<&Flow> {
        self.flows.get(&number)
    }

    fn flow_mut(&mut self, number: FlowNumber) -> &mut Flow {
        self.flows.get_mut(&number).expect("a flow outlives its runs and installs")
    }

    fn review_all(&mut self, now: Now) {
        let flows: Vec<FlowNumber> = self.flows.keys().copied().collect();
        flows.into_iter().for_each(|flow| self.review(now, flow));
    }

    fn review(&mut self, now: Now, flow: FlowNumber) {
        let started: Vec<RunNumber> = self.flows[&flow].started.iter().copied().collect();
        started.into_iter().for_each(|run| self.touch(now, run));
        self.fill_slots(now, flow);
    }
}

pub fn no_such_flow(id: &str) -> Failure {
    Failure::new("not_found", format!("there is no flow {id:?}; `ck-basal list` shows the flows"))
}
