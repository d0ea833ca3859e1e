//! The core as a whole: every flow and unfinished run of one store.

mod admission;
mod alarms;
mod approval;
mod instances;
mod lifecycle;
mod programs;
mod rate;
mod runs;
mod triggers;
mod upgrades;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use admission::{Admission, MAX_BACKLOG, Source};
pub use approval::{Installed, Submission};
pub use instances::{Instantiated, Instantiation};
pub use triggers::{Publication, Published, Seen, due_key};

use crate::calls::Grants;
use crate::codemode::Rules;
use crate::model::Route;
use crate::run::{Fate, Pace};
use crate::{
    CallId, Disabler, Failure, FlowNumber, FlowRow, InstallNumber, InstallRow, InstallState,
    KvSpace, Now, Output, RunNumber, RunRow,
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
        KvSpace { flow: self.flow, epoch: self.grants.manifest.state_epoch }
    }

    /// Whether its runs are an agent's programs.
    pub fn is_codemode(&self) -> bool {
        self.grants.binding.codemode
    }

    pub fn is_package(&self) -> bool {
        self.grants.binding.package
    }

    pub fn is_relayed(&self) -> bool {
        self.grants.binding.relayed
    }

    fn pending_row(&self) -> InstallRow {
        InstallRow {
            number: self.number,
            flow: self.flow,
            version: self.grants.manifest.version,
            code_hash: self.code_hash.clone(),
            binding: self.grants.binding.clone(),
            card_id: self.card_id.clone(),
            state: InstallState::Pending,
        }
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
    rate: rate::Rate,
    /// Its entry among the core's due times.
    due: Option<i64>,
}

impl Flow {
    fn new(row: FlowRow) -> Flow {
        let (queued, started, rate) = Default::default();
        Flow { row, approved: None, pending: None, queued, started, rate, due: None }
    }

    /// Whether it takes events. Nobody chose to stop a flow that was too busy, so its events wait.
    fn listens(&self) -> bool {
        self.row.disabled.as_ref().is_none_or(|disabled| disabled.by == Disabler::RateLimit)
    }

    /// The version that its triggers start. A package's start nothing.
    fn runnable(&self) -> Option<&Arc<Install>> {
        self.approved.as_ref().filter(|install| !install.is_package())
    }

    fn give_slot(&mut self, run: RunNumber) {
        self.queued.remove(&run);
        self.started.insert(run);
    }

    fn runs_per_minute(&self) -> u32 {
        self.approved.as_ref().map_or(0, |it| it.grants.manifest.limits.runs_per_minute)
    }

    /// Whether it has runs queued that only its rate limit holds back.
    pub fn is_throttled(&self, now: Now) -> bool {
        !self.queued.is_empty() && self.rate.is_spent(now.uptime, self.runs_per_minute())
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
    pub event: u64,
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
    /// By agent. They come from the config, and may change between inputs.
    pub rules: BTreeMap<String, Rules>,
    /// From the config too, in its order.
    pub models: Vec<Route>,
    /// For a test: the source of each new run's randomness.
    pub fixed_seed: Option<[u8; 16]>,
    flows: BTreeMap<FlowNumber, Flow>,
    flow_numbers: BTreeMap<String, FlowNumber>,
    runs: BTreeMap<RunNumber, Run>,
    alarms: Alarms,
    /// Each schedule's next due time.
    due: BTreeSet<(i64, FlowNumber)>,
    /// The uptimes at which flows at their rate limit may start runs again.
    throttled: BTreeSet<(u64, FlowNumber)>,
    /// By module and name: the flows that have had a trigger for it.
    subscribers: BTreeMap<(String, String), BTreeSet<FlowNumber>>,
    /// By module and name: how many of each flow's unfinished runs may wait for it.
    awaited: BTreeMap<(String, String), BTreeMap<FlowNumber, usize>>,
    /// By package.
    rolls: BTreeMap<FlowNumber, instances::Roll>,
    expiries: BTreeSet<(i64, FlowNumber)>,
    /// Of the last event of an instance.
    last_seq: u64,
    awake: Awake,
    /// Emptied as the runs that they belong to are loaded.
    fates: BTreeMap<CallId, Fate>,
    last: Numbers,
    /// Counts on from `tag`, since a host may still answer the core from before the store reopened.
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
        let tag = u64::from_be_bytes([0, 0, a, b, c, d, e, f]);
        let mut core = Core {
            out: Output::default(),
            rules: BTreeMap::new(),
            models: Vec::new(),
            fixed_seed: None,
            flows: BTreeMap::new(),
            flow_numbers: BTreeMap::new(),
            runs: BTreeMap::new(),
            alarms: Alarms::default(),
            due: BTreeSet::new(),
            throttled: BTreeSet::new(),
            subscribers: BTreeMap::new(),
            awaited: BTreeMap::new(),
            rolls: BTreeMap::new(),
            expiries: BTreeSet::new(),
            last_seq: 0,
            awake,
            fates,
            last: snapshot.last,
            activations: tag,
            entropy,
            tag,
        };
        let install = |number: InstallNumber| snapshot.installs[&number].clone();
        for row in snapshot.flows {
            let (approved, pending) = (row.approved.map(install), row.pending.map(install));
            core.flow_numbers.extend((!row.uninstalled).then(|| (row.id.clone(), row.number)));
            let number = row.number;
            core.flows.insert(number, Flow { approved, pending, ..Flow::new(row) });
            core.enter_instance(number);
        }
        for row in snapshot.unfinished {
            core.enrol(Run::new(row, install(row.install)));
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
        self.index(flow);
    }
}

pub fn no_such_flow(id: &str) -> Failure {
    Failure::new("not_found", format!("there is no flow {id:?}; `ck-basal list` shows the flows"))
}
