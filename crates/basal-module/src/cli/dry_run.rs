//! `dry-run`, and the trace on an approval card.

use std::path::PathBuf;

use basal_core::text::{escape, excerpt};
use basal_core::{Failure, Json, RunState};
use basal_runtime::ops::dry_run::{DryMode, DryRunParams, DryRunView, Summary};
use basal_runtime::scratch::TracedRun;
use basal_runtime::views::CallView;

use super::{Exit, Report, args, flows, show};
use crate::client::Client;

const CALLS_ON_CARD: usize = 8;

#[derive(Debug, clap::Args)]
pub struct DryRun {
    /// The flow's folder
    dir: PathBuf,
    /// The run's input: JSON, or @FILE
    #[arg(long, value_name = "JSON", value_parser = args::json)]
    trigger: Option<Json>,
    /// Run each due time of the schedule in this duration up to now, such as 6h
    #[arg(long, value_name = "DURATION", conflicts_with = "trigger")]
    window: Option<String>,
    /// Send the reads that the manifest asks for, though nobody has approved it; never a secret
    #[arg(long)]
    live: bool,
    /// For a template, its values: JSON, or @FILE [default: some within its bounds]
    #[arg(long, value_name = "JSON", value_parser = args::object)]
    params: Option<args::Object>,
}

pub async fn dry_run(client: &Client, args: DryRun) -> Result<Report, Failure> {
    let DryRun { dir, trigger, window, live, params } = args;
    let flow_id = flows::install_in_scratch(client, &dir).await?.flow_id;
    let mode = if live { DryMode::Live } else { DryMode::Capture };
    let params = DryRunParams { flow_id, version: None, mode, trigger, window, params };
    let view: DryRunView = client.op("flow.dry_run", &params).await?;

    let mut lines = Vec::new();
    for run in &view.summary.runs {
        lines.push(format!("trigger {}", escape(run.trigger.text())));
        lines.extend(run.calls.iter().map(|it| format!("  {}", call(it))));
        lines.extend(run.logs.iter().map(|line| format!("  log: {}", escape(line))));
        lines.push(format!("  {}", ending(run)));
    }
    lines.extend(caveat(&view.summary));
    lines.push(format!(
        "Dry runs of {}: {}. Nothing was changed.",
        view.flow_id,
        view.summary.runs.len()
    ));
    // A failure that follows a captured call says nothing of the flow.
    let has_failed =
        view.summary.runs.iter().any(|run| run.state == RunState::Failed && !run.partial);
    Ok(Report::new(&view, lines.join("\n")).exit(if has_failed {
        Exit::Failed
    } else {
        Exit::Done
    }))
}

/// The rows that follow an approval card, each after a line break.
pub fn on_card(summary: Option<&Json>) -> String {
    let Some(summary) = summary.and_then(|it| it.read::<Summary>().ok()) else {
        return String::new();
    };
    let mut lines = Vec::new();
    for run in &summary.runs {
        lines.extend(run.calls.iter().take(CALLS_ON_CARD).map(call));
        if run.calls.len() > CALLS_ON_CARD {
            lines.push(format!("and {} more calls", run.calls.len() - CALLS_ON_CARD));
        }
        lines.push(ending(run));
    }
    lines.extend(caveat(&summary));
    format!("\n{:<10}{}", "Dry run", lines.join(&format!("\n{:10}", "")))
}

fn call(call: &CallView) -> String {
    let outcome = match (&call.result, &call.error) {
        (_, Some(error)) => excerpt(&error.code).into_owned(),
        (Some(result), _) => excerpt(result.text()).into_owned(),
        _ => show::word(&call.state),
    };
    format!("{} {} -> {outcome}", excerpt(&call.op), excerpt(call.args.text()))
}

fn ending(run: &TracedRun) -> String {
    match &run.error {
        Some(error) => format!("failed: {}: {}", excerpt(&error.code), excerpt(&error.message)),
        None if run.state.has_ended() => {
            format!("returned {}", excerpt(run.result.as_ref().map_or("null", Json::text)))
        }
        None => "did not end".into(),
    }
}

fn caveat(summary: &Summary) -> Option<String> {
    let why =
        summary.cut_short.as_deref().unwrap_or("a real run would get answers to captured calls");
    summary.partial.then(|| format!("partial: {}", excerpt(why)))
}
