//! Starting runs, looking at them, and settling their unknown outcomes.

use basal_core::codemode::is_codemode;
use basal_core::journal::Record;
use basal_core::schedule::{self, parse_time};
use basal_core::{
    Admission, CallId, Failure, FlowNumber, Json, Position, RunId, RunNumber, RunRow, RunState,
    Source, Verdict, due_key,
};
use basal_store::{RunFilter, StoredRun};
use serde::{Deserialize, Serialize};

use super::{Asker, Caller, NoParams, invalid, present};
use crate::desk::Desk;
use crate::views::{RunView, no_such_run};
use crate::waiters::Patience;

const MAX_KEY_BYTES: usize = 256;
const DEFAULT_LIMIT: u32 = 50;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TriggerParams {
    pub flow_id: String,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub trigger: Option<Json>,
    /// In place of `trigger`: a due time, which starts at most one run however it comes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub due: Option<String>,
    /// The same key is the same run.
    pub key: Option<String>,
    /// Without a key, an unfinished run with the same trigger is this run.
    #[serde(default)]
    pub join: bool,
    #[serde(default)]
    pub wait: bool,
}

/// Keys that people choose have their own prefix, apart from those that basal makes.
pub(super) fn receipt(key: String) -> Result<String, Failure> {
    if !(1..=MAX_KEY_BYTES).contains(&key.len()) {
        return Err(invalid(format!("a key has 1 to {MAX_KEY_BYTES} bytes")));
    }
    Ok(format!(":{key}"))
}

pub(super) fn pruned(run: RunId) -> Failure {
    Failure::new(
        "pruned",
        format!("that key or request had its run, {run}, which ended and is no longer kept"),
    )
}

pub(super) async fn trigger(asker: Asker, params: TriggerParams) -> Result<RunView, Failure> {
    let TriggerParams { flow_id, trigger, due, key, join, wait } = params;
    if is_codemode(&flow_id) {
        return Err(invalid("that flow runs programs; `codemode.run` starts one"));
    }
    let key = key.map(receipt).transpose()?;
    let (trigger, key) = match (due, trigger, key) {
        (Some(due), None, None) => {
            let due = parse_time(&due).map_err(invalid)?;
            (schedule::trigger(due), Some(due_key(due)))
        }
        (Some(_), ..) => return Err(invalid("a due time is its own trigger and key")),
        (None, trigger, key) => (trigger.unwrap_or_else(|| Json::of(&NoParams {})), key),
    };
    admit(asker, wait, move |desk| {
        let flow = desk.core.flow(&flow_id)?.row.number;
        let known = match &key {
            Some(key) => desk.store.receipt(flow, key)?,
            None if join => unfinished_like(desk, flow, &trigger)?,
            None => None,
        };
        Ok(Admission { flow, trigger, key, known, source: Source::Hand })
    })
    .await
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RerunParams {
    pub run_id: String,
    #[serde(default)]
    pub wait: bool,
}

/// A new run of the approved version, with an ended run's trigger.
pub(super) async fn rerun(asker: Asker, params: RerunParams) -> Result<RunView, Failure> {
    admit(asker, params.wait, move |desk| {
        let RunRow { id, flow, status, .. } = find(desk, &Caller::Operator, &params.run_id)?.row;
        if !status.state.has_ended() {
            return Err(Failure::new("unsettled", format!("run {id} has not ended")));
        }
        let trigger = trigger_of(desk, id.number)?;
        Ok(Admission { flow, trigger, key: None, known: None, source: Source::Hand })
    })
    .await
}

async fn admit(
    asker: Asker,
    wait: bool,
    admission: impl FnOnce(&mut Desk) -> Result<Admission, Failure> + Send + 'static,
) -> Result<RunView, Failure> {
    let admit = move |desk: &mut Desk| {
        desk.may_wake()?;
        let mut is_new = false;
        let work = |desk: &mut Desk| {
            let admission = admission(desk)?;
            let (flow, is_known) = (admission.flow, admission.known.is_some());
            is_new = !is_known;
            // Stores hold earlier answers in this shape.
            Ok((flow, desk.core.admit(desk.now, admission)?, is_known))
        };
        let (flow, run, _) =
            desk.once_awaiting(asker.request_id, work, |(_, run, _)| wait.then_some(run.number))?;
        // A key and a request id are both remembered for longer than their run may be kept.
        if !is_new && desk.store.run(run)?.is_none() {
            return Err(pruned(run));
        }
        desk.wake(flow)?;
        desk.settle()?;
        Ok(run)
    };
    if wait {
        return asker.handle.wait(Patience::default(), admit).await;
    }
    asker.handle.ask(|desk| admit(desk).and_then(|run| RunView::brief(desk, run))).await
}

pub(super) async fn cancel(asker: Asker, params: RunParams) -> Result<RunView, Failure> {
    asker
        .look(move |desk, caller| {
            let run = find(desk, caller, &params.run_id)?.row.id;
            desk.core.cancel(desk.now, run.number);
            desk.settle()?;
            RunView::whole(desk, run)
        })
        .await
}

pub(super) fn trigger_of(desk: &mut Desk, run: RunNumber) -> Result<Json, Failure> {
    match desk.store.journal(run)?.into_iter().next().map(|entry| entry.record) {
        Some(Record::Admitted { trigger, .. }) => Ok(trigger),
        _ => Err(desk.store.condemn(format!("run {run} has no admission")).into()),
    }
}

fn unfinished_like(
    desk: &mut Desk,
    flow: FlowNumber,
    wanted: &Json,
) -> Result<Option<RunId>, Failure> {
    let runs: Vec<RunNumber> =
        desk.core.flow_by_number(flow).iter().flat_map(|it| it.runs()).collect();
    for run in runs {
        if trigger_of(desk, run)?.is_like(wanted) {
            return Ok(desk.core.run_id(run));
        }
    }
    Ok(None)
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RunParams {
    pub run_id: String,
}

/// Another's run is as good as absent.
pub(super) fn find(desk: &mut Desk, caller: &Caller, run_id: &str) -> Result<StoredRun, Failure> {
    let id = run_id.parse()?;
    let seen =
        |run: &StoredRun| desk.core.flow_by_number(run.row.flow).is_some_and(|it| caller.sees(it));
    desk.store.run(id)?.filter(seen).ok_or_else(|| no_such_run(id))
}

pub(super) async fn wait(asker: Asker, params: RunParams) -> Result<RunView, Failure> {
    let resume = move |desk: &mut Desk| {
        let run = find(desk, &asker.caller, &params.run_id)?.row;
        desk.wake(run.flow)?;
        Ok(run.id)
    };
    asker.handle.wait(Patience::default(), resume).await
}

pub(super) async fn show(asker: Asker, params: RunParams) -> Result<RunView, Failure> {
    asker
        .look(move |desk, caller| {
            let id = find(desk, caller, &params.run_id)?.row.id;
            RunView::whole(desk, id)
        })
        .await
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListParams {
    pub flow_id: Option<String>,
    pub state: Option<RunState>,
    /// Only runs admitted before this one.
    pub before: Option<RunId>,
    pub limit: Option<u32>,
}

pub(super) async fn list(asker: Asker, params: ListParams) -> Result<Vec<RunView>, Failure> {
    asker
        .look(move |desk, caller| {
            let flows: Vec<Option<FlowNumber>> = match (&params.flow_id, caller) {
                (Some(id), _) => vec![Some(caller.flow(desk, id)?.row.number)],
                (None, Caller::Operator) => vec![None],
                (None, _) => {
                    let own = desk.core.flows().filter(|flow| caller.sees(flow));
                    own.map(|flow| Some(flow.row.number)).collect()
                }
            };
            let limit = params.limit.unwrap_or(DEFAULT_LIMIT);
            let before = params.before.map(|run| run.number);
            let mut runs = Vec::new();
            for flow in flows {
                runs.extend(desk.store.runs(RunFilter {
                    flow,
                    state: params.state,
                    before,
                    limit,
                })?);
            }
            runs.sort_by_key(|run| std::cmp::Reverse(run.row.id));
            runs.truncate(limit as usize);
            Ok(runs.into_iter().map(|run| RunView::of(desk, run)).collect())
        })
        .await
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReconcileParams {
    pub run_id: String,
    pub position: Position,
    pub attempt: Option<u32>,
    pub outcome: Settlement,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub result: Option<Json>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Settlement {
    Applied,
    NotApplied,
    Fail,
}

pub(super) const ONLY_APPLIED: &str = "only a call that was applied has a result";

pub(super) async fn reconcile(asker: Asker, params: ReconcileParams) -> Result<RunView, Failure> {
    let verdict = match (params.outcome, params.result) {
        (Settlement::Applied, result) => Verdict::Applied(result),
        (_, Some(_)) => return Err(invalid(ONLY_APPLIED)),
        (Settlement::NotApplied, None) => Verdict::NotApplied,
        (Settlement::Fail, None) => Verdict::Fail,
    };
    let (position, attempt) = (params.position, params.attempt.unwrap_or(1));
    let request_id = asker.request_id.clone();
    asker
        .look(move |desk, caller| {
            let run = find(desk, caller, &params.run_id)?.row.id;
            let call = CallId { run, position, attempt };
            desk.once(request_id, |desk| desk.core.reconcile(desk.now, call, verdict))?;
            desk.settle()?;
            RunView::whole(desk, run)
        })
        .await
}
