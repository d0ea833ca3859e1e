//! Running an agent's program, and handing over its result exactly once.

mod view;

use std::sync::Arc;

use basal_core::codemode::{Limits, Program, Rule, is_codemode};
use basal_core::manifest::{ToolInfo, Toolbox};
use basal_core::{Change, Failure, RunId, RunRow};
use serde::{Deserialize, Serialize};

pub use view::{CardRef, ProgramView, Status, ToolCall};

use super::runs::{self, RunParams};
use super::{Asker, Caller, NoParams};
use crate::desk::Desk;
use crate::views::{RunView, no_such_run};
use crate::waiters::Patience;

/// Within the time that MCP clients give a call.
const MAX_WAIT_MS: u64 = 25_000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ProgramParams {
    pub code: String,
    pub description: Option<String>,
    /// The same key is the same run. Without one, the same code joins a run whose result was never
    /// delivered.
    pub key: Option<String>,
    pub limits: Option<Limits>,
    pub wait_ms: Option<u64>,
    /// False if the caller has yet to pass the result on, and will call `codemode.ack` when it has.
    pub ack: Option<bool>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ResultParams {
    pub run_id: String,
    pub wait_ms: Option<u64>,
    pub ack: Option<bool>,
}

fn patience(wait_ms: Option<u64>, knows_card: bool) -> Patience {
    let within_ms = Some(wait_ms.unwrap_or(MAX_WAIT_MS).min(MAX_WAIT_MS));
    Patience { within_ms, knows_card, whole: true }
}

pub(super) async fn run(asker: Asker, params: ProgramParams) -> Result<ProgramView, Failure> {
    let ProgramParams { code, description, key, limits, wait_ms, ack } = params;
    let limits = limits.unwrap_or_default();
    let mut program = Program { code, description, limits, ..Program::default() };
    program.check()?;
    let is_keyed = key.is_some();
    let key = key.map_or_else(|| Ok(program.receipt()), runs::receipt)?;
    let Toolbox { tools, warnings } = asker.handle.host(|host| host.toolbox()).await?.await;
    program.warnings = warnings;

    let (caller, (tell, told)) = (asker.caller.clone(), tokio::sync::oneshot::channel());
    let admit = move |desk: &mut Desk| {
        let flow = desk.core.equip(caller.agent(), tools.iter().map(|it| &it.tool), false);
        desk.wake(flow)?;
        desk.settle()?;
        if let Some(known) = desk.store.receipt(flow, &key)? {
            match desk.store.run(known)? {
                Some(run) => {
                    let _ = tell.send(run.ended_at);
                    return Ok(known);
                }
                None if is_keyed => return Err(runs::pruned(known)),
                None => desk.change(Change::KeyDropped { flow, key: key.clone() }),
            }
        }
        desk.core.admit_program(desk.now, flow, &program, key)
    };
    let run = asker.handle.wait(patience(wait_ms, false), admit).await?;
    let mut view = hand_over(&asker, run, ack);
    if let Ok(Some(ended_at)) = told.await {
        let ended_at = basal_core::schedule::iso(ended_at);
        let again = if is_keyed { "another `key`" } else { "from now on, the same code" };
        view.warnings.push(format!(
            "nothing ran now: this is the result of the earlier run, which ended at {ended_at}; \
             {again} starts a new run"
        ));
    }
    Ok(view)
}

pub(super) async fn result(asker: Asker, params: ResultParams) -> Result<ProgramView, Failure> {
    let caller = asker.caller.clone();
    let resume = move |desk: &mut Desk| {
        let run = find(desk, &caller, &params.run_id)?;
        desk.wake(run.flow)?;
        desk.settle()?;
        Ok(run.id)
    };
    let run = asker.handle.wait(patience(params.wait_ms, true), resume).await?;
    Ok(hand_over(&asker, run, params.ack))
}

/// A door writes its answer before the driver next has the thread, so a crash can lose the mark of
/// a delivery, which costs a retry, and cannot keep the mark of one that did not happen.
fn hand_over(asker: &Asker, mut run: RunView, ack: Option<bool>) -> ProgramView {
    let program = run.trigger.take().map(|trigger| Program::of(&trigger)).unwrap_or_default();
    if ack.unwrap_or(true) && run.state.has_ended() {
        let (caller, id, key) = (asker.caller.clone(), run.run_id, program.receipt());
        asker.handle.chore(move |desk| drop(delivered(desk, &caller, id, key)));
    }
    ProgramView::of(run, program)
}

/// From now on the same code is a new run. The operator's look at an agent's run delivers nothing.
fn delivered(desk: &mut Desk, caller: &Caller, run: RunId, key: String) -> Result<(), Failure> {
    let flow = desk.core.flow(&basal_core::codemode::flow_id(caller.agent()));
    if let Ok(flow) = flow.map(|flow| flow.row.number)
        && desk.store.receipt(flow, &key)? == Some(run)
    {
        desk.change(Change::KeyDropped { flow, key });
    }
    Ok(())
}

pub(super) async fn ack(asker: Asker, params: RunParams) -> Result<NoParams, Failure> {
    asker
        .look(move |desk, caller| {
            let run = find(desk, caller, &params.run_id)?;
            if run.status.state.has_ended() {
                let key = Program::of(&runs::trigger_of(desk, run.id.number)?).receipt();
                delivered(desk, caller, run.id, key)?;
            }
            Ok(NoParams {})
        })
        .await
}

pub(super) async fn cancel(asker: Asker, params: RunParams) -> Result<ProgramView, Failure> {
    let run = asker
        .look(move |desk, caller| {
            let run = find(desk, caller, &params.run_id)?.id;
            desk.core.cancel(desk.now, run.number);
            desk.settle()?;
            RunView::whole(desk, run)
        })
        .await?;
    Ok(hand_over(&asker, run, Some(false)))
}

/// A flow's run is no program.
fn find(desk: &mut Desk, caller: &Caller, run_id: &str) -> Result<RunRow, Failure> {
    let run = runs::find(desk, caller, run_id)?.row;
    let is_program = desk.core.flow_by_number(run.flow).is_some_and(|it| is_codemode(&it.row.id));
    if is_program { Ok(run) } else { Err(no_such_run(run.id)) }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Tools {
    pub tools: Vec<ToolView>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ToolView {
    #[serde(flatten)]
    pub info: Arc<ToolInfo>,
    /// A call of it parks the program on a card.
    pub asks: bool,
}

pub(super) async fn tools(asker: Asker, _: NoParams) -> Result<Tools, Failure> {
    let Toolbox { tools, warnings } = asker.handle.host(|host| host.toolbox()).await?.await;
    asker
        .look(move |desk, caller| {
            let view = |info: Arc<ToolInfo>| match desk.core.rule(caller.agent(), &info.tool) {
                Rule::Deny => None,
                rule => Some(ToolView { info, asks: rule == Rule::Ask }),
            };
            Ok(Tools { tools: tools.into_iter().filter_map(view).collect(), warnings })
        })
        .await
}
