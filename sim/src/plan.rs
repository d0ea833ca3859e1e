//! A plan: all that one execution depends on, as data that a person can read and edit.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::flow::Flow;
use crate::instance::Instantiate;
use crate::program::{Rules, Submit};
use crate::witness::Policy;
use crate::{Fault, Point};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Plan {
    /// What the plan shows, for one in the corpus.
    #[serde(skip_serializing_if = "is_default")]
    pub about: String,
    pub settings: Settings,
    pub flows: Vec<Flow>,
    pub steps: Vec<Step>,
}

/// Legal but awkward circumstances. Each default is the plainest choice.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Decides all that the plan leaves open: the order of tasks, delays and torn sectors.
    #[serde(skip_serializing_if = "is_default")]
    pub seed: u64,
    /// The parent runs as a command does, and not as `serve`.
    #[serde(skip_serializing_if = "is_default")]
    pub on_demand: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub sync_ms: u64,
    /// The longest that a worker takes over anything.
    #[serde(skip_serializing_if = "is_default")]
    pub worker_ms: u64,
    /// The longest that a healthy host takes.
    #[serde(skip_serializing_if = "is_default")]
    pub host_ms: u64,
    /// Bytes between parent and worker arrive in pieces.
    #[serde(skip_serializing_if = "is_default")]
    pub split_frames: bool,
    /// The dead host takes requests and never answers, instead of refusing them.
    #[serde(skip_serializing_if = "is_default")]
    pub dead_host_hangs: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub checkpoint_pages: Option<i32>,
    #[serde(skip_serializing_if = "is_default")]
    pub scan_rows: Option<u64>,
    #[serde(skip_serializing_if = "is_default")]
    pub verdicts: Policy,
    /// The day on which it begins, counted from 15 January 2027.
    #[serde(skip_serializing_if = "is_default")]
    pub first_day: u32,
    /// Ended runs are pruned after this many hours. Without it they stay.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_hours: Option<std::num::NonZeroU64>,
    /// A fleet's core takes the sinks, and vouches for each activation.
    #[serde(skip_serializing_if = "is_default")]
    pub relays: bool,
    /// Events go out to a bus, and start runs when they come back.
    #[serde(skip_serializing_if = "is_default")]
    pub shares_bus: bool,
    /// Of a hundred messages to or from that core or bus, so many are lost, late or repeated.
    #[serde(skip_serializing_if = "is_default")]
    pub mishaps: u8,
    /// Of a hundred calls, so many meet a receiver that misbehaves as real ones of its kind do.
    #[serde(skip_serializing_if = "is_default")]
    pub quirks: u8,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    #[serde(default, skip_serializing_if = "is_default")]
    pub after_ms: u64,
    #[serde(rename = "do")]
    pub action: Action,
}

/// The next step waits for those that steer a flow, and for `Restore`, `Move` and `Upgrade`. The rest go on beside it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Action {
    /// Installs and approves the flow that has this `ID@VERSION`.
    Deploy(String),
    /// Installs it, and leaves its card open.
    Install(String),
    Disable(String),
    Enable(String),
    Revoke(String),
    /// The fleet's core stops vouching for the flow, which is then triggered, and only later revoked.
    Withdraw(String),
    /// The bus is down for so many milliseconds.
    Outage(u64),
    /// The bus forgets what has been acknowledged, and delivers all its events again.
    Redeliver,
    Trigger(Trigger),
    Instantiate(Instantiate),
    /// Ends the first live instance.
    EndInstance,
    Submit(Submit),
    /// Gives the agent these rules, and restarts the parent if one is up.
    Configure(Rules),
    /// Publishes the event of this number. The same number is a redelivery.
    Emit(u32),
    /// Answers every open question, and every card on which a program is parked.
    Answer,
    /// Cancels one of the unfinished runs, counted from the newest.
    Cancel(usize),
    /// Copies the disk, as a kill would leave it. Only the first counts.
    Backup,
    /// Goes back to that copy, once.
    Restore,
    /// Copies the store to other files, and so many milliseconds later says that it was moved.
    Move(u64),
    /// Rewrites the store as a killed release 0.1.0 would have left it.
    Upgrade,
    /// Gives a verdict on every unknown outcome.
    Reconcile,
    Drain {
        within_ms: u64,
    },
    /// Any other op.
    Op {
        name: String,
        params: Value,
    },
    Inject(Injection),
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Trigger {
    pub flow: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
    /// Waits for the run, and gives verdicts as it needs them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub follow: bool,
    /// Asks again under the same request id, once answered.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeat: bool,
}

/// A fault that lies in wait from its step on.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Injection {
    pub fault: Fault,
    /// Without it, any of the fault's points will do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub at: Option<Point>,
    /// How many of those points pass before each strike.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip: u32,
    /// How many more times it strikes after the first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub again: u32,
    /// It starts to count only when the injection before it is spent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stacked: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ms: u64,
}

impl Injection {
    pub fn new(fault: Fault, skip: u32) -> Injection {
        Injection { fault, at: None, skip, again: 0, stacked: false, ms: 0 }
    }

    pub(crate) fn waits_at(&self, point: Point) -> bool {
        let wanted = match self.at {
            None => point != Point::Now,
            // With the parent down, its next operation is as soon as can be.
            Some(Point::Now) => true,
            Some(at) => at == point,
        };
        wanted && self.fault.points().contains(&point)
    }
}

impl From<Action> for Step {
    fn from(action: Action) -> Step {
        Step { after_ms: 0, action }
    }
}

impl Plan {
    pub fn flow(&self, name: &str) -> Option<&Flow> {
        self.flows.iter().find(|flow| flow.name() == name)
    }

    /// Whether it may leave a flow that fires for ever, or one that cannot finish its runs.
    pub fn needs_winding_down(&self) -> bool {
        let halts = |step: &Step| {
            use Action::{Disable, Restore, Revoke, Withdraw};
            matches!(step.action, Disable(_) | Revoke(_) | Withdraw(_) | Restore)
        };
        self.flows.iter().any(|flow| flow.on.is_some()) || self.steps.iter().any(halts)
    }

    /// JSON with a line for each flow and step.
    pub fn to_text(&self) -> String {
        fn line(value: &impl Serialize) -> String {
            serde_json::to_string(value).expect("a plan is plain data")
        }
        fn lines<T: Serialize>(items: &[T]) -> String {
            items.iter().map(|item| format!("\n    {}", line(item))).collect::<Vec<_>>().join(",")
        }
        let about = match self.about.is_empty() {
            true => String::new(),
            false => format!("  \"about\": {},\n", line(&self.about)),
        };
        let (settings, flows, steps) =
            (line(&self.settings), lines(&self.flows), lines(&self.steps));
        format!(
            "{{\n{about}  \"settings\": {settings},\n  \"flows\": [{flows}\n  ],\n  \"steps\": [{steps}\n  ]\n}}\n"
        )
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
