//! Running a flow's test case, from every crash cut.

use basal_core::schedule::parse_time;
use basal_core::{Failure, Json, Position, STOPPED_UNANSWERED};
use serde::{Deserialize, Serialize};

use super::{Asker, Caller, dry_run, invalid};
use crate::Handle;
use crate::desk::Desk;
use crate::scratch::case::Case;
use crate::scratch::{self, Bounds, Candidate, Plan, Rehearsal, Trace, Trial};

/// 2027-01-01T00:00:00Z, so that a case gives the same result on every day.
const DEFAULT_TIME: i64 = 1_798_761_600_000;

pub(super) const BOUNDS: Bounds = Bounds {
    within_ms: 60_000,
    calls_per_run: 1_000,
    store_mib: 512,
    value_bytes: usize::MAX,
    trace_bytes: usize::MAX,
};

/// Every cut of a longer run would take time in its cube, so it gets an even spread.
const MAX_CUTS: u32 = 200;

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TestParams {
    pub flow_id: String,
    pub case: Case,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Tested {
    pub passed: bool,
    pub failure: Option<String>,
    pub logs: Vec<String>,
    /// Those that were tried, and those that there are.
    pub cuts: u32,
    pub all_cuts: u32,
    /// Calls that a crash can leave unknown, and that then stop the run.
    pub needs_operator: Vec<Doubt>,
    /// Those that then reject with `outcome_unknown`. What the script does next is not judged.
    pub rejects_unknown: Vec<Doubt>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Doubt {
    pub position: Position,
    pub op: String,
    pub args: Json,
}

pub(super) async fn test(
    asker: Asker,
    TestParams { flow_id, case }: TestParams,
) -> Result<Tested, Failure> {
    let time = case
        .time
        .as_deref()
        .map(parse_time)
        .transpose()
        .map_err(|why| invalid(format!("`time`: {why}")))?;
    let (time, agent, values) =
        (time.unwrap_or(DEFAULT_TIME), case.agent.clone(), case.params.clone());
    let look = move |desk: &mut Desk, caller: &Caller| {
        let mut candidate = dry_run::find(desk, caller, &flow_id, None)?;
        candidate.owner = agent.clone().or(candidate.owner);
        dry_run::as_instance(candidate, agent.as_deref(), values, time, &mut |path| {
            desk.host.resolve_root(path)
        })
    };
    let candidate = asker.look(look).await?;
    let start = match &case.trigger {
        Some(trigger) => (time, trigger.clone()),
        None => dry_run::sample_trigger(&candidate.grants.manifest, time),
    };
    let rehearsal = Rehearsal::new(&case, start).map_err(invalid)?;

    let trace = rehearse(&asker.handle, &candidate, rehearsal.clone()).await?;
    let (calls, logs) = trace
        .runs
        .first()
        .map(|run| (run.calls.len() as u32, run.logs.clone()))
        .unwrap_or_default();
    let mut tested = Tested {
        failure: case.expect.objection(&trace),
        logs,
        all_cuts: 2 * calls + 1,
        ..Tested::default()
    };
    let count = tested.all_cuts.min(MAX_CUTS);
    while tested.failure.is_none() && tested.cuts < count {
        let cut = Some(tested.cuts * tested.all_cuts / count);
        let trace = rehearse(&asker.handle, &candidate, rehearsal.clone().cut_at(cut)).await?;
        tested.cuts += 1;
        if !tested.note_doubts(&trace) {
            tested.failure =
                case.expect.objection(&trace).map(|why| format!("after a crash, {why}"));
        }
    }
    Ok(Tested { passed: tested.failure.is_none(), ..tested })
}

pub(super) async fn rehearse(
    handle: &Handle,
    candidate: &Candidate,
    rehearsal: Rehearsal,
) -> Result<Trace, Failure> {
    let (candidate, plan) = (candidate.clone(), Plan::Rehearse(rehearsal.into()));
    handle.try_out(Trial { candidate, plan, host: Box::new(scratch::hold), bounds: BOUNDS }).await
}

impl Tested {
    /// Says whether the script itself heard of the crash.
    fn note_doubts(&mut self, trace: &Trace) -> bool {
        let mut has_heard = false;
        for call in trace.runs.iter().flat_map(|run| &run.calls) {
            let is_rejected =
                call.error.as_ref().is_some_and(|it| it.message.ends_with(STOPPED_UNANSWERED));
            has_heard |= is_rejected;
            let list =
                if is_rejected { &mut self.rejects_unknown } else { &mut self.needs_operator };
            if (is_rejected || call.attempt > 1)
                && list.iter().all(|it| it.position != call.position)
            {
                list.push(Doubt {
                    position: call.position,
                    op: call.op.clone(),
                    args: call.args.clone(),
                });
            }
        }
        has_heard
    }
}
