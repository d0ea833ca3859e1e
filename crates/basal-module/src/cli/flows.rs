//! The verbs that install, approve and list flows.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use basal_core::{Failure, InstallState};
use basal_runtime::ops::flows::{FlowList, ListParams};
use basal_runtime::ops::install::{ApproveParams, Decision, FlowParams, InstallView};

use super::{Exit, Report, args, dry_run, say, show};
use crate::client::Client;
use crate::config::Config;
use crate::folder::{Folder, MANIFEST};
use crate::io_failure;

pub const NO_DAEMON: &str = "No daemon is running, and only `ck-basal serve` fires a schedule.";

/// The flow in a folder or, if there is no such folder, in a pack.
fn source(client: &Client, dir: &Path) -> Result<Folder, Failure> {
    let Some(id) = dir.to_str().filter(|_| !dir.exists()) else { return Folder::read(dir) };
    match Config::load(client.home())?.packs.find(id) {
        Some(entry) if entry.needs_bounds => {
            let message = format!(
                "{id} needs your bounds; `ck-basal init DIR --from {id}` writes it with them"
            );
            Err(Failure::new("invalid_arguments", message))
        }
        Some(entry) => Ok(entry.folder.clone()),
        None => Folder::read(dir),
    }
}

/// Turns the client to a store that holds only this flow.
pub async fn install_in_scratch(client: &Client, dir: &Path) -> Result<InstallView, Failure> {
    let mut folder = source(client, dir)?;
    // A loop is for the operator to allow at install. Here it is a warning.
    folder.params.loop_override = true;
    folder.params.skip_dry_run = true;
    client.use_scratch()?;
    client.op("flow.install", &folder.params).await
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
        // An install never answers with one that is stale or revoked; it raises a new card.
        InstallState::Rejected | InstallState::Stale | InstallState::Revoked => {
            let message = format!("{flow_id}, version {version}, was rejected; --yes approves it");
            return Err(Failure::new("not_approved", message));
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
    let params = ApproveParams { flow_id, code_hash, card_id: None };
    let refusal = match client.op("flow.approve", &params).await {
        Ok(decision) => return decide(decision),
        Err(refusal) => refusal,
    };
    // `pack list` gives the hash of a version that nothing has installed yet.
    let packs = Config::load(client.home()).map(|config| config.packs).unwrap_or_default();
    let entry = packs
        .find(&params.flow_id)
        .filter(|it| !it.needs_bounds && it.folder.code_hash() == params.code_hash);
    client.op::<InstallView>("flow.install", &entry.ok_or(refusal)?.folder.params).await?;
    decide(client.op("flow.approve", &params).await?)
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
    let mut folder = source(client, &args.dir)?;
    if args.bump && !args.dir.exists() {
        return Err(Failure::new("invalid_arguments", "--bump would change a pack's file"));
    }
    folder.params.package = args.package;
    (folder.params.bump, folder.params.ask_again) = (args.bump, ask_again);
    folder.params.loop_override = args.loop_override;
    let installed: InstallView = client.op("flow.install", &folder.params).await?;
    if let Some(text) = &installed.manifest {
        let path = args.dir.join(MANIFEST);
        std::fs::write(&path, text)
            .map_err(io_failure(format!("write the new version into {}", path.display())))?;
        say(format!("manifest.json now has version {}", installed.version));
    }
    Ok(installed)
}

fn warn_of_schedule(decision: &Decision) {
    if decision.needs_daemon {
        say(NO_DAEMON);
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
