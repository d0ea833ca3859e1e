//! The verbs that install, approve and list flows.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use basal_core::{Failure, InstallState};
use basal_runtime::ops::flows::{FlowList, ListParams};
use basal_runtime::ops::install::{ApproveParams, Decision, FlowParams, InstallView};
use serde_json::json;

use super::folder::Folder;
use super::{Exit, Report, args, dry_run, say, show};
use crate::client::Client;

/// Turns the client to a store that holds only this flow.
pub async fn install_in_scratch(client: &Client, dir: &Path) -> Result<InstallView, Failure> {
    let mut folder = Folder::read(dir)?;
    // A loop is for the operator to allow at install. Here it is a warning.
    folder.params.loop_override = true;
    folder.params.skip_dry_run = true;
    client.use_scratch()?;
    client.op("flow.install", &folder.params).await
}

pub async fn check(client: &Client, dir: &Path) -> Result<Report, Failure> {
    let InstallView { flow_id, version, code_hash, warnings, .. } =
        install_in_scratch(client, dir).await?;
    let mut text = format!("{flow_id}, version {version}, is valid\nhash {code_hash}\n");
    text.extend(warnings.iter().map(|warning| format!("warning: {}\n", warning.detail)));
    let checked = json!({"flow_id": flow_id, "version": version, "code_hash": code_hash, "warnings": warnings});
    Ok(Report::new(&checked, text))
}

pub async fn install(client: &Client, args: &args::Install) -> Result<Report, Failure> {
    let installed = submit(client, args, false).await?;
    let text = match installed.state {
        InstallState::Pending => format!("{}\n\n{}", card(&installed), how_to_approve(&installed)),
        state => decided(&installed.flow_id, installed.version, state),
    };
    Ok(Report::new(&installed, text))
}

/// Installs a flow and gets it approved. Gives its id, or the report that ends the command.
pub async fn install_approved(
    client: &Client,
    args: &args::Install,
    yes: bool,
) -> Result<Result<String, Report>, Failure> {
    let can_ask = can_ask();
    let installed = submit(client, args, yes || can_ask).await?;
    let InstallView { flow_id, version, .. } = &installed;
    match installed.state {
        InstallState::Approved => return Ok(Ok(installed.flow_id)),
        InstallState::Pending => say(format!("{}\n", card(&installed))),
        InstallState::Rejected => {
            let message = format!("{flow_id}, version {version}, was rejected; --yes approves it");
            return Err(Failure::new("not_approved", message));
        }
        InstallState::Stale | InstallState::Revoked => {
            let message = format!(
                "a version of {flow_id} above {version} is approved; raise `version` in the \
                 manifest, or pass --bump"
            );
            return Err(Failure::new("version_conflict", message));
        }
    }
    let answer = match (yes, can_ask) {
        (true, _) => Some(true),
        (false, true) => confirm("Approve and run? [y/N] ").await,
        (false, false) => None,
    };
    if answer.is_none() {
        let text = format!("{}\nor run it again with --yes.", how_to_approve(&installed));
        return Ok(Err(Report::new(&installed, text).exit(Exit::WaitsOnOperator)));
    }
    if answer == Some(false) {
        return Ok(Err(reject(client, installed.flow_id).await?.exit(Exit::Failed)));
    }
    let InstallView { flow_id, code_hash, card_id, .. } = installed;
    let approval = ApproveParams { flow_id, code_hash, card_id: Some(card_id) };
    let decision: Decision = client.op("flow.approve", &approval).await?;
    warn_of_schedule(&decision);
    Ok(Ok(decision.flow_id))
}

pub async fn approve(
    client: &Client,
    flow_id: String,
    code_hash: String,
) -> Result<Report, Failure> {
    decide(client.op("flow.approve", &ApproveParams { flow_id, code_hash, card_id: None }).await?)
}

pub async fn reject(client: &Client, flow_id: String) -> Result<Report, Failure> {
    decide(client.op("flow.reject", &FlowParams { flow_id }).await?)
}

pub async fn list(client: &Client) -> Result<Report, Failure> {
    let list: FlowList = client.op("flow.list", &ListParams::default()).await?;
    Ok(Report::new(&list, show::flows(&list.flows)))
}

async fn submit(
    client: &Client,
    args: &args::Install,
    ask_again: bool,
) -> Result<InstallView, Failure> {
    let mut folder = Folder::read(&args.dir)?;
    (folder.params.bump, folder.params.ask_again) = (args.bump, ask_again);
    folder.params.loop_override = args.loop_override;
    let installed: InstallView = client.op("flow.install", &folder.params).await?;
    if let Some(text) = &installed.manifest {
        folder.write_manifest(text)?;
        say(format!("manifest.json now has version {}", installed.version));
    }
    Ok(installed)
}

fn warn_of_schedule(decision: &Decision) {
    if decision.needs_daemon {
        say("No daemon is running, and only `ck-basal serve` fires a schedule.");
    }
}

fn decide(decision: Decision) -> Result<Report, Failure> {
    warn_of_schedule(&decision);
    Ok(Report::new(&decision, decided(&decision.flow_id, decision.version, decision.state)))
}

fn decided(flow_id: &str, version: u32, state: InstallState) -> String {
    format!("{flow_id}, version {version}, is {}", show::word(&state))
}

fn card(installed: &InstallView) -> String {
    format!("{}{}", installed.card, dry_run::on_card(installed.dry_run.as_ref()))
}

fn how_to_approve(InstallView { flow_id, code_hash, .. }: &InstallView) -> String {
    format!("To approve it:\n  ck-basal approve {flow_id} --hash {code_hash}")
}

pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// The end of input is no answer.
pub async fn confirm(question: &'static str) -> Option<bool> {
    let ask = move || {
        let mut answer = String::new();
        write!(io::stderr(), "{question}")?;
        let answered = io::stdin().read_line(&mut answer)? > 0;
        io::Result::Ok(
            answered.then(|| matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")),
        )
    };
    tokio::task::spawn_blocking(ask).await.ok()?.ok()?
}
