//! Running basal: its health, its outbox, and copies of its store.

use basal_core::manifest::{Agents, Claim};
use basal_core::model::usd;
use basal_core::{Announcement, Change, Failure, RunState, Topic};
use serde::{Deserialize, Serialize};

use super::flows::FlowState;
use super::{Asker, NoParams};
use crate::Mode;
use crate::channels::FailingChannel;
use crate::views::SpentView;
use crate::workers::WorkersHealth;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Health {
    pub mode: Mode,
    pub flows: Vec<FlowHealth>,
    pub cards: usize,
    pub workers: WorkersHealth,
    pub failing_channels: Vec<FailingChannel>,
    /// Nothing runs until the operator has said which.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub moved_or_copied: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct FlowHealth {
    pub flow_id: String,
    pub state: FlowState,
    pub failures_in_a_row: u32,
    pub backlog: usize,
    /// Triggers that its rate limit or backlog has refused, ever.
    pub refused: u64,
    /// Its backlog waits for its rate limit.
    pub throttled: bool,
    pub running: usize,
    pub waiting: usize,
    pub needs_reconcile: usize,
    pub needs_approval: usize,
    /// For a flow that may ask a model: what counts against its budgets now, and those budgets.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub budgets: Option<Budgets>,
    /// The tools that this agent's programs may always call.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub allowed: Vec<String>,
    /// The notifications that it has taken over from a fleet, which takes them back if it is unwell.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub claims: Vec<ClaimView>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ClaimView {
    pub agent: String,
    pub source_kind: String,
}

fn claims(flow: &basal_core::Flow) -> Vec<ClaimView> {
    let claims = flow.approved.iter().flat_map(|it| &it.grants.manifest.claims);
    let view = |Claim { agents, source_kind }: &Claim| match agents {
        Agents::Named(agent) => {
            Some(ClaimView { agent: agent.clone(), source_kind: source_kind.clone() })
        }
        _ => None,
    };
    claims.filter_map(view).collect()
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Budgets {
    pub spent: SpentView,
    pub tokens: u64,
    pub usd: Option<f64>,
}

impl Budgets {
    pub(super) fn of(flow: &basal_core::Flow, now: i64) -> Option<Budgets> {
        let grant = flow.approved.as_ref()?.grants.manifest.llm?;
        let (spent, usd) =
            (flow.row.spent.at(now).into(), grant.cost.map(|cost| usd(cost.nano_usd)));
        Some(Budgets { spent, tokens: grant.tokens, usd })
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PulseParams {
    /// Answer only once the pulse is no longer this.
    pub since: Option<u64>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Pulse {
    pub pulse: u64,
    pub cards: usize,
}

/// Lets a watcher sleep until the store changes.
pub(super) async fn pulse(
    asker: Asker,
    PulseParams { since }: PulseParams,
) -> Result<Pulse, Failure> {
    let mut pulse = asker.handle.pulse.clone();
    // If the driver has ended, the look says so.
    let pulse = pulse.wait_for(|it| Some(*it) != since).await.map_or(0, |it| *it);
    asker.look(move |desk, _| Ok(Pulse { pulse, cards: desk.store.count_cards()? })).await
}

pub(super) async fn health(asker: Asker, _: NoParams) -> Result<Health, Failure> {
    let workers = asker.handle.workers().await?;
    let failing_channels = asker.handle.channels.failing();
    asker
        .look(|desk, _| {
            let core = &*desk.core;
            let flows = core.flows().map(|flow| {
                let count =
                    |state| flow.runs().filter(|run| core.state(*run) == Some(state)).count();
                FlowHealth {
                    budgets: Budgets::of(flow, desk.now.wall),
                    flow_id: flow.row.id.clone(),
                    state: FlowState::of(flow),
                    failures_in_a_row: flow.row.failures,
                    backlog: count(RunState::Queued),
                    refused: flow.row.refused,
                    throttled: flow.is_throttled(desk.now),
                    running: count(RunState::Running),
                    waiting: count(RunState::Waiting),
                    needs_reconcile: count(RunState::NeedsReconcile),
                    needs_approval: count(RunState::NeedsApproval),
                    allowed: flow.row.allowed.iter().map(|tool| tool.name()).collect(),
                    claims: claims(flow),
                }
            });
            let (mode, cards) = (desk.settings.mode, desk.store.count_cards()?);
            let (flows, moved_or_copied) = (flows.collect(), desk.store.is_copy());
            Ok(Health { mode, flows, cards, workers, failing_channels, moved_or_copied })
        })
        .await
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NextParams {
    pub channel: String,
    pub kinds: Vec<Topic>,
    /// Whose `wake` items.
    pub agent: Option<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Numbered {
    pub number: u64,
    #[serde(flatten)]
    pub announcement: Announcement,
}

pub(super) async fn next(asker: Asker, params: NextParams) -> Result<Numbered, Failure> {
    asker
        .await_news(move |desk| {
            let next = desk.store.next_announcement(
                &params.channel,
                &params.kinds,
                params.agent.as_deref(),
            )?;
            Ok(next.map(|(number, announcement)| Numbered { number, announcement }))
        })
        .await
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AckParams {
    pub channel: String,
    pub number: u64,
}

pub(super) async fn ack(asker: Asker, params: AckParams) -> Result<NoParams, Failure> {
    let through = params.number.min(i64::MAX.unsigned_abs());
    asker
        .look(move |desk, _| {
            desk.change(Change::Delivered { channel: params.channel, through });
            Ok(NoParams {})
        })
        .await
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Verified {
    pub runs: u64,
}

pub(super) async fn verify(asker: Asker, _: NoParams) -> Result<Verified, Failure> {
    asker.look(|desk, _| Ok(Verified { runs: desk.store.verify()? })).await
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BackupParams {
    pub path: String,
}

pub(super) async fn backup(asker: Asker, params: BackupParams) -> Result<BackupParams, Failure> {
    if !std::path::Path::new(&params.path).is_absolute() {
        return Err(super::invalid("a backup's path must be absolute"));
    }
    asker
        .change(|desk, _| {
            let failed =
                |error| Failure::new("io_error", format!("cannot write {}: {error}", params.path));
            desk.store.backup(desk.disk, &params.path)?.map_err(failed)?;
            Ok(params)
        })
        .await
}

/// The operator's word that this store's original will never run again.
pub(super) async fn moved(asker: Asker, _: NoParams) -> Result<NoParams, Failure> {
    asker.look(|desk, _| Ok(desk.store.mark_moved().map(|()| NoParams {})?)).await
}

/// The driver marks the copy as it opens it. This answer says that the marks are durable.
pub(super) async fn restored(asker: Asker, _: NoParams) -> Result<NoParams, Failure> {
    asker
        .look(|desk, _| {
            if desk.settings.mode != Mode::Restore {
                return Err(super::not_permitted(
                    "this store is in use; `ck-basal restore` calls this on a copy",
                ));
            }
            Ok(NoParams {})
        })
        .await
}
