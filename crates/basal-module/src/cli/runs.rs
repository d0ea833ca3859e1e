//! The verbs that start runs, look at them and settle them.

use basal_core::{Failure, InboxItem, RunState};
use basal_runtime::ops::inbox::{AgentParams, ReadParams};
use basal_runtime::ops::runs::{ListParams, ReconcileParams, RunParams, Settlement, TriggerParams};
use basal_runtime::views::RunView;

use super::{Exit, Report, args, flows, say, show};
use crate::client::Client;

pub async fn run(client: &Client, args: args::Run) -> Result<Report, Failure> {
    let flow_id = match flows::install_approved(client, &args.install, args.yes).await? {
        Ok(flow_id) => flow_id,
        Err(report) => return Ok(report),
    };
    let (trigger, key) = (args.trigger, args.key);
    let params = TriggerParams { flow_id, trigger, key, join: true, wait: true };
    let run: RunView = client.op("flow.trigger", &params).await?;
    let run = whole(client, run.run_id.to_string()).await?;
    let mut text = show::outcome(&run);
    if run.state == RunState::Queued {
        let (flow_id, state) = (Some(params.flow_id), Some(RunState::NeedsReconcile));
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

pub async fn inbox(client: &Client, agent: String, ack: bool) -> Result<Report, Failure> {
    let agent = Some(agent);
    let statuses: Vec<_> = client.op("inbox.status", &AgentParams { agent: agent.clone() }).await?;
    let items: Vec<InboxItem> = client.op("inbox.read", &ReadParams { agent, ack }).await?;
    Ok(Report::new(&items, show::inbox(&statuses, &items)))
}

async fn whole(client: &Client, run_id: String) -> Result<RunView, Failure> {
    client.op("run.show", &RunParams { run_id }).await
}
