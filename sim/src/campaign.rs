//! Executing and judging many plans, on many cores.

use std::collections::BTreeMap;
use std::mem;
use std::ops::Range;
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use serde::{Serialize, Serializer};
use strum::VariantArray;

use crate::history::{Event, Observation};
use crate::marks::{self, MARKS};
use crate::oracle::facts::Facts;
use crate::oracle::{Violation, judge_facts};
use crate::plan::Action;
use crate::{Fault, Plan, execute};

/// QuickJS alone wants 2 MiB.
const STACK_BYTES: usize = 16 << 20;

/// A campaign of this many seeds must reach every mark and every fault.
pub const THOROUGH_SEEDS: u64 = 1_000;

#[derive(Debug, Clone, Default, Serialize)]
pub struct Summary {
    /// How many plans were executed.
    pub seeds: u64,
    /// How many of them broke an invariant.
    pub violations: usize,
    /// The times that a parent became ready after a kill or a power cut.
    pub recoveries: u64,
    /// The writes that hosts performed.
    pub effects: u64,
    pub runs_finished: u64,
    pub seconds: f64,
    /// The sum of a hash of each plan's number and history, so no order of execution changes it.
    #[serde(serialize_with = "hexadecimal")]
    pub digest: u128,
    /// The time that all threads worked, added up.
    pub core_seconds: f64,
    /// The plans with an injection that never struck.
    pub unstruck: u64,
    /// How often each fault struck.
    pub faults: BTreeMap<String, u64>,
    /// How many plans reached each mark.
    pub marks: BTreeMap<&'static str, u64>,
    /// The first violation of each plan that had one, by the plan's number.
    pub failures: BTreeMap<u64, Violation>,
}

fn hexadecimal<S: Serializer>(digest: &u128, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("{digest:032x}"))
}

pub struct Campaign {
    pub numbers: Range<u64>,
    pub threads: usize,
    /// With a limit, no plan starts after it, or after a violation.
    pub limit: Option<Duration>,
}

impl Campaign {
    /// Every number, on every core.
    pub fn of(numbers: Range<u64>) -> Campaign {
        Campaign {
            numbers,
            threads: thread::available_parallelism().map_or(1, Into::into),
            limit: None,
        }
    }

    /// `progress` is called after each plan.
    pub fn run(
        self,
        plan: impl Fn(u64) -> Plan + Sync,
        progress: impl Fn(&Summary) + Sync,
    ) -> Summary {
        let began = Instant::now();
        let summary = Summary {
            faults: Fault::VARIANTS.iter().map(|fault| (fault.to_string(), 0)).collect(),
            marks: marks::names().map(|name| (name, 0)).collect(),
            ..Summary::default()
        };
        let shared = Mutex::new((self.numbers, summary));
        let lock = || shared.lock().expect("no thread panics while it adds");
        let next = || {
            let (numbers, summary) = &mut *lock();
            let is_over = |limit| began.elapsed() >= limit || summary.violations > 0;
            numbers.next().filter(|_| !self.limit.is_some_and(is_over))
        };
        let work = || {
            while let Some(number) = next() {
                let one = Summary::of(number, &plan(number));
                let (_, summary) = &mut *lock();
                summary.add(one);
                progress(summary);
            }
        };
        thread::scope(|scope| {
            for _ in 0..self.threads.max(1) {
                let thread = thread::Builder::new().stack_size(STACK_BYTES);
                thread.spawn_scoped(scope, work).expect("a thread can be started");
            }
        });
        Summary { seconds: began.elapsed().as_secs_f64(), ..mem::take(&mut lock().1) }
    }
}

impl Summary {
    fn of(number: u64, plan: &Plan) -> Summary {
        let began = Instant::now();
        let history = execute(plan).history;
        let facts = Facts::of(&history);
        let failure = judge_facts(&facts).into_iter().next();
        let injections = plan.steps.iter().filter(|step| matches!(step.action, Action::Inject(_)));
        let mut summary = Summary {
            seeds: 1,
            violations: usize::from(failure.is_some()),
            effects: facts.all_receipts().filter(|it| !it.request.is_read()).count() as u64,
            runs_finished: facts.final_runs().filter(|(_, run)| run.has_ended()).count() as u64,
            digest: digest(number, &history),
            unstruck: u64::from(facts.faults.len() < injections.count()),
            marks: MARKS
                .iter()
                .filter(|(_, hit)| hit(&facts))
                .map(|(name, _)| (*name, 1))
                .collect(),
            failures: failure.into_iter().map(|violation| (number, violation)).collect(),
            ..Summary::default()
        };
        for fault in &facts.faults {
            *summary.faults.entry(fault.to_string()).or_default() += 1;
        }
        let mut has_crashed = false;
        for (_, what) in facts.events() {
            has_crashed |= marks::is_crash(what);
            summary.recoveries +=
                u64::from(*what == Observation::Ready && mem::take(&mut has_crashed));
        }
        Summary { core_seconds: began.elapsed().as_secs_f64(), ..summary }
    }

    fn add(&mut self, mut other: Summary) {
        self.seeds += other.seeds;
        self.violations += other.violations;
        self.recoveries += other.recoveries;
        self.effects += other.effects;
        self.runs_finished += other.runs_finished;
        self.digest = self.digest.wrapping_add(other.digest);
        self.core_seconds += other.core_seconds;
        self.unstruck += other.unstruck;
        for (fault, strikes) in other.faults {
            *self.faults.entry(fault).or_default() += strikes;
        }
        for (mark, hits) in other.marks {
            *self.marks.entry(mark).or_default() += hits;
        }
        self.failures.append(&mut other.failures);
    }

    /// Why a campaign of generated plans proves too little, however clean it is.
    pub fn shortfalls(&self) -> Vec<String> {
        if self.seeds < THOROUGH_SEEDS {
            return Vec::new();
        }
        let faults = self.faults.iter().map(|(name, count)| (name.as_str(), count));
        let counts = faults.chain(self.marks.iter().map(|(name, count)| (*name, count)));
        let unreached = counts.filter(|(_, count)| **count == 0);
        let work = [
            ("recoveries", self.recoveries),
            ("effects", self.effects),
            ("finished runs", self.runs_finished),
        ];
        let scarce = work.into_iter().filter(|(_, count)| *count < self.seeds);
        unreached
            .map(|(name, _)| format!("no seed reached {name}"))
            .chain(scarce.map(|(name, _)| format!("there were fewer {name} than seeds")))
            .collect()
    }
}

fn digest(number: u64, history: &[Event]) -> u128 {
    let hash =
        blake3::hash(&serde_json::to_vec(&(number, history)).expect("a history is plain data"));
    u128::from_le_bytes(*hash.as_bytes().first_chunk().expect("a hash has 32 bytes"))
}
