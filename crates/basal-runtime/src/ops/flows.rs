//! Looking at flows.

use basal_core::{Failure, Flow, RunId, RunState};
use basal_store::RunFilter;
use serde::{Deserialize, Serialize};

use super::Asker;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ListParams {
    pub flow_ids: Option<Vec<String>>,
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
    pub disabled: Option<()>,
    pub last_run: Option<LastRun>,
    pub needs_reconcile: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FlowState {
    Enabled,
    Unapproved,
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
                None => core.flows().collect(),
            };
            let mut flows = Vec::new();
            for flow in wanted.into_iter().filter(|flow| caller.sees(flow)) {
                let newest =
                    RunFilter { flow: Some(flow.row.number), limit: 1, ..Default::default() };
                let last_run = desk.store.runs(newest)?.pop().map(|run| LastRun {
                    run_id: run.row.id,
                    state: run.row.status.state,
                    ended_at: run.ended_at,
                });
                let [approved_version, pending_version] = [&flow.approved, &flow.pending]
                    .map(|install| install.as_ref().map(|it| it.grants.manifest.version));
                flows.push(FlowView {
                    flow_id: flow.row.id.clone(),
                    state: approved_version.map_or(FlowState::Unapproved, |_| FlowState::Enabled),
                    approved_version,
                    pending_version,
                    disabled: None,
                    last_run,
                    needs_reconcile: flow
                        .runs()
                        .any(|run| core.state(run) == Some(RunState::NeedsReconcile)),
                });
            }
            Ok(FlowList { as_of: desk.now.wall, flows })
        })
        .await
}
