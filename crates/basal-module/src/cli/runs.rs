//! The verbs that start runs, look at them and settle them.

use basal_core::{Failure, InboxItem, RunState};
use basal_runtime::ops::inbox::{AgentParams, ReadParams};
use basal_runtime::ops::runs::{
    ListParams, ReconcileParams, RerunParams, RunParams, Settlement, TriggerParams,
};
use basal_runtime::views::RunView;

use super::terminal::during;
use super::{Exit, Report, args, flows, operate, say, show};
use crate::client::Client;

pub const NEEDS_CONFIRMATION: &str = "needs_confirmation";

pub async fn run(client: &Client, args: args::Run) -> Result<Report, Failure> {
    let flow_id = match flows::install_approved(client, &args.install, args.yes).await? {
        Ok(flow_id) => flow_id,
        Err(report) => return Ok(report),
    };
    let (trigger, key) = (args.trigger, args.key);
    let params = TriggerParams { flow_id, trigger, due: None, key, join: true, wait: true };
    rested(client, start(client, &params).await?).await
}

pub async fn trigger(client: &Client, args: args::Trigger) -> Result<Report, Failure> {
    let args::Trigger { flow: flow_id, trigger, due, key, wait } = args;
    let params = TriggerParams { flow_id, trigger, due, key, join: false, wait };
    let run = start(client, &params).await?;
    if wait {
        return rested(client, run).await;
    }
    if !run.state.has_ended() {
        operate::say_if_no_daemon(client);
    }
    Ok(Report::new(&whole(client, run.run_id.to_string()).await?, show::outcome(&run)))
}

async fn start(client: &Client, params: &TriggerParams) -> Result<RunView, Failure> {
    tokio::select! {
        run = during("Running", client.op("flow.trigger", params)) => run,
        never = operate::show_questions(client, &params.flow_id) => match never {},
    }
}

pub async fn rerun(client: &Client, run_id: String, yes: bool) -> Result<Report, Failure> {
    let effects = show::effects(&whole(client, run_id.clone()).await?);
    if !effects.is_empty() {
        say(format!(
            "Run {run_id} had these effects, and a new run may have them again:\n{effects}"
        ));
        if !yes && !flows::can_ask() {
            let message = "there is no terminal to ask on; pass --yes to repeat those effects";
            return Err(Failure::new(NEEDS_CONFIRMATION, message));
        }
        if !yes && flows::confirm("Run it again? [y/N] ").await != Some(true) {
            return Err(Failure::new("cancelled", "no new run was started"));
        }
    }
    rested(client, client.op("run.rerun", &RerunParams { run_id, wait: true }).await?).await
}

pub async fn cancel(client: &Client, run_id: String) -> Result<Report, Failure> {
    let run: RunView = client.op("run.cancel", &RunParams { run_id }).await?;
    let note = match run.state {
        RunState::Cancelled => "",
        state if state.has_ended() => "It had already ended, so nothing was cancelled.\n",
        _ => "It ends once its effects have settled.\n",
    };
    Ok(Report::new(&run, format!("{}{note}", show::ending(&run))))
}

/// Reports a run that has ended or needs the operator.
async fn rested(client: &Client, run: RunView) -> Result<Report, Failure> {
    let run = whole(client, run.run_id.to_string()).await?;
    let mut text = show::outcome(&run);
    if run.state == RunState::Queued {
        let (flow_id, state) = (Some(run.flow_id.clone()), Some(RunState::NeedsReconcile));
        let filter = ListParams { flow_id, state, ..Default::default() };
        for ahead in client.op::<Vec<RunView>>("run.list", &filter).await? {
            say(format!("Run {} is ahead of this one and needs you.", ahead.run_id));
            text += &show::unknown_calls(&whole(client, ahead.run_id.to_string()).await?);
        }
    }
    Ok(Report::new(&run, text).exit(match run.state {
        RunState::Succeeded => Exit::Done,
        RunState::Failed | RunState::Cancelled => Exit::Failed,
        _ => Exit::WaitsOnOperator,
    }))
}

pub async fn list(client: &Client, args: args::Runs) -> Result<Report, Failure> {
    let params =
        ListParams { flow_id: args.flow, state: args.state, limit: args.limit, before: None };
    let runs: Vec<RunView> = client.op("run.list", &params).await?;
    Ok(Report::new(&runs, show::runs(&runs)))
}

pub async fn show(client: &Client, run_id: String) -> Result<Report, Failure> {
    let run = whole(client, run_id).await?;
    Ok(Report::new(&run, show::timeline(&run)))
}

pub async fn reconcile(client: &Client, args: args::Reconcile) -> Result<Report, Failure> {
    let outcome = match args {
        args::Reconcile { applied: true, .. } => Settlement::Applied,
        args::Reconcile { not_applied: true, .. } => Settlement::NotApplied,
        _ => Settlement::Fail,
    };
    let args::Reconcile { run: run_id, position, attempt, result, .. } = args;
    let params = ReconcileParams { run_id, position, attempt: Some(attempt), outcome, result };
    let run: RunView = client.op("flow.reconcile", &params).await?;
    let next = match run.state {
        RunState::NeedsReconcile => show::unknown_calls(&run),
        state if state.has_ended() => show::outcome(&run),
        _ => "`ck-basal serve`, or the next `ck-basal run` of its flow, goes on from here.".into(),
    };
    Ok(Report::new(&run, format!("Call {position} is settled.\n{next}")))
}

pub async fn inbox(
    client: &Client,
    agent: String,
    ack: bool,
    wait: bool,
) -> Result<Report, Failure> {
    let agent = Some(agent);
    let statuses: Vec<_> = client.op("inbox.status", &AgentParams { agent: agent.clone() }).await?;
    let items: Vec<InboxItem> =
        client.op("inbox.read", &ReadParams { agent, ack, wait, ..Default::default() }).await?;
    Ok(Report::new(&items, show::inbox(&statuses, &items)))
}

async fn whole(client: &Client, run_id: String) -> Result<RunView, Failure> {
    client.op("run.show", &RunParams { run_id }).await
}
