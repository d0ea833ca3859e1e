//! Looking at flows, and switching them on and off.

use basal_core::calls::Kv;
use basal_core::codemode::is_codemode;
use basal_core::schedule::{Calendar, Timing, iso, parse_time};
use basal_core::{Change, Disabled, Disabler, Failure, Flow, Json, KvSpace, RunId, RunState};
use basal_store::{Page, RunFilter};
use serde::{Deserialize, Serialize};

use super::upkeep::Budgets;
use super::{Asker, Caller, invalid};
use crate::desk::Desk;

const MAX_REASON_BYTES: usize = 1_024;
const RECENT_RUNS: u32 = 8;
const MAX_DUE_TIMES: usize = 1_000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListParams {
    pub flow_ids: Option<Vec<String>>,
    /// Only flows whose ids contain this.
    #[serde(default)]
    pub query: String,
    #[serde(default)]
    pub page: Page,
    /// Give each flow's `details`.
    #[serde(default)]
    pub details: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FlowList {
    pub as_of: i64,
    pub flows: Vec<FlowView>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FlowView {
    pub flow_id: String,
    pub state: FlowState,
    pub approved_version: Option<u32>,
    pub pending_version: Option<u32>,
    pub disabled: Option<Disabled>,
    pub last_run: Option<LastRun>,
    pub needs_reconcile: bool,
    pub next_due: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Details>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Details {
    pub purpose: String,
    /// Newest first.
    pub recent: Vec<LastRun>,
    pub budgets: Option<Budgets>,
    /// For an instance of a template.
    pub expires_at: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FlowState {
    Enabled,
    Disabled,
    Unapproved,
    Uninstalled,
}

impl FlowState {
    pub(super) fn of(flow: &Flow) -> FlowState {
        match (&flow.approved, &flow.row.disabled) {
            _ if flow.row.uninstalled => FlowState::Uninstalled,
            (None, _) => FlowState::Unapproved,
            (_, Some(_)) => FlowState::Disabled,
            (_, None) => FlowState::Enabled,
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LastRun {
    pub run_id: RunId,
    pub state: RunState,
    pub ended_at: Option<i64>,
}

pub(super) async fn list(asker: Asker, params: ListParams) -> Result<FlowList, Failure> {
    asker
        .look(move |desk, caller| {
            let core = &*desk.core;
            let wanted: Vec<&Flow> = match &params.flow_ids {
                Some(ids) => ids.iter().filter_map(|id| core.flow(id).ok()).collect(),
                // The flows behind codemode are of interest only when they are switched off.
                None => core
                    .flows()
                    .filter(|it| !is_codemode(&it.row.id) || it.row.disabled.is_some())
                    .collect(),
            };
            let mut flows = Vec::new();
            let is_wanted = |flow: &&Flow| caller.sees(flow) && flow.row.id.contains(&params.query);
            for flow in params.page.of(wanted.into_iter().filter(is_wanted)) {
                let limit = if params.details { RECENT_RUNS } else { 1 };
                let newest = RunFilter { flow: Some(flow.row.number), limit, ..Default::default() };
                let recent = desk.store.runs(newest)?.into_iter().map(|run| LastRun {
                    run_id: run.row.id,
                    state: run.row.status.state,
                    ended_at: run.ended_at,
                });
                let recent: Vec<_> = recent.collect();
                let last_run = recent.first().cloned();
                let shown = flow.approved.as_ref().or(flow.pending.as_ref());
                let details = params.details.then(|| Details {
                    purpose: shown.map(|it| it.grants.manifest.purpose.clone()).unwrap_or_default(),
                    recent,
                    budgets: Budgets::of(flow, desk.now.wall),
                    expires_at: flow.row.expires_at(),
                });
                let [approved_version, pending_version] = [&flow.approved, &flow.pending]
                    .map(|install| install.as_ref().map(|it| it.grants.manifest.version));
                flows.push(FlowView {
                    flow_id: flow.row.id.clone(),
                    state: FlowState::of(flow),
                    approved_version,
                    pending_version,
                    disabled: flow.row.disabled.clone(),
                    last_run,
                    needs_reconcile: flow
                        .runs()
                        .any(|run| core.state(run) == Some(RunState::NeedsReconcile)),
                    next_due: flow.next_due(),
                    details,
                });
            }
            Ok(FlowList { as_of: desk.now.wall, flows })
        })
        .await
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SwitchParams {
    pub flow_id: String,
    pub reason: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Switched {
    pub flow_id: String,
    pub state: FlowState,
    pub changed: bool,
}

pub(super) async fn enable(asker: Asker, params: SwitchParams) -> Result<Switched, Failure> {
    switch(asker, params, |desk, flow, by, _| desk.core.enable(desk.now, flow, by)).await
}

pub(super) async fn disable(asker: Asker, params: SwitchParams) -> Result<Switched, Failure> {
    switch(asker, params, |desk, flow, by, reason| {
        Ok(desk.core.disable(desk.now, flow, by, reason))
    })
    .await
}

pub(super) async fn revoke(asker: Asker, params: SwitchParams) -> Result<Switched, Failure> {
    switch(asker, params, |desk, flow, _, _| Ok(desk.core.revoke(desk.now, flow))).await
}

pub(super) async fn uninstall(asker: Asker, params: SwitchParams) -> Result<Switched, Failure> {
    switch(asker, params, |desk, flow, _, _| {
        desk.core.revoke(desk.now, flow);
        desk.settle()?;
        desk.core.uninstall(flow).map(|()| true)
    })
    .await
}

async fn switch(
    asker: Asker,
    SwitchParams { flow_id, reason }: SwitchParams,
    change: fn(&mut Desk, u64, Disabler, Option<String>) -> Result<bool, Failure>,
) -> Result<Switched, Failure> {
    if reason.as_ref().is_some_and(|reason| reason.len() > MAX_REASON_BYTES) {
        return Err(invalid(format!("a reason has at most {MAX_REASON_BYTES} bytes")));
    }
    asker
        .change(move |desk, caller| {
            let number = caller.flow(desk, &flow_id)?.row.number;
            let by = if *caller == Caller::Operator { Disabler::Operator } else { Disabler::Owner };
            let changed = change(desk, number, by, reason)?;
            let state =
                desk.core.flow_by_number(number).map_or(FlowState::Uninstalled, FlowState::of);
            Ok(Switched { flow_id, state, changed })
        })
        .await
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NextParams {
    pub flow_id: Option<String>,
    pub cron: Option<String>,
    pub tz: Option<String>,
    pub after: Option<String>,
    pub count: Option<usize>,
}

pub(super) async fn next(asker: Asker, params: NextParams) -> Result<Vec<String>, Failure> {
    let NextParams { flow_id, cron, tz, after, count } = params;
    let after = after.as_deref().map(parse_time).transpose().map_err(invalid)?;
    let count = count.unwrap_or(5);
    if count > MAX_DUE_TIMES {
        return Err(invalid(format!("at most {MAX_DUE_TIMES} due times can be shown")));
    }
    asker
        .look(move |desk, caller| {
            let after = after.unwrap_or(desk.now.wall);
            let (timing, position) = match (flow_id, cron, tz) {
                (None, Some(cron), tz) => {
                    let zone = Calendar::zone(tz.as_deref().unwrap_or("UTC")).map_err(invalid)?;
                    (Timing::Cron(Box::new(Calendar::new(&cron, zone).map_err(invalid)?)), after)
                }
                (Some(id), None, None) => {
                    let flow = caller.flow(desk, &id)?;
                    let Some(schedule) = flow.schedule() else {
                        return Err(Failure::new(
                            "not_found",
                            format!("{id} has no approved schedule"),
                        ));
                    };
                    (schedule.timing.clone(), schedule.owed(flow.row.position, after).position)
                }
                _ => return Err(invalid("give either `flow_id`, or `cron` with its `tz`")),
            };
            let due_times = std::iter::successors(timing.after(position), |due| timing.after(*due));
            Ok(due_times.take(count).map(iso).collect())
        })
        .await
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyParams {
    pub flow_id: String,
    pub key: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PrefixParams {
    pub flow_id: String,
    #[serde(default)]
    pub prefix: String,
}

pub(super) async fn kv_list(asker: Asker, params: PrefixParams) -> Result<Vec<String>, Failure> {
    let PrefixParams { flow_id, prefix } = params;
    asker
        .look(move |desk, caller| {
            let space = space(desk, caller, &flow_id)?;
            Ok(desk.store.kv(space, &Kv::List { prefix }, desk.now.wall)?.keys)
        })
        .await
}

pub(super) async fn kv_get(
    asker: Asker,
    KeyParams { flow_id, key }: KeyParams,
) -> Result<Option<Json>, Failure> {
    asker
        .look(move |desk, caller| {
            let space = space(desk, caller, &flow_id)?;
            Ok(desk.store.kv(space, &Kv::Get { key }, desk.now.wall)?.value)
        })
        .await
}

pub(super) async fn kv_delete(
    asker: Asker,
    KeyParams { flow_id, key }: KeyParams,
) -> Result<bool, Failure> {
    asker
        .change(move |desk, caller| {
            let space = space(desk, caller, &flow_id)?;
            let found = desk.store.kv(space, &Kv::Get { key: key.clone() }, desk.now.wall)?;
            desk.change(Change::KvDeleted { space, key });
            Ok(found.value.is_some())
        })
        .await
}

/// That of the approved version; for a flow without one, the highest that has values.
fn space(desk: &Desk, caller: &Caller, flow_id: &str) -> Result<KvSpace, Failure> {
    let Flow { approved, row, .. } = caller.flow(desk, flow_id)?;
    let left = KvSpace { flow: row.number, epoch: row.epochs.last().copied().unwrap_or(1) };
    Ok(approved.as_ref().map_or(left, |install| install.kv()))
}
