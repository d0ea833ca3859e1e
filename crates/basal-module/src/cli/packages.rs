//! The verbs for packages and templates.

use basal_core::Failure;
use basal_core::schedule::iso;
use basal_runtime::ops::packages::{InstanceView, InstantiateParams};

use super::{Report, args, flows, say};
use crate::client::Client;

#[derive(Debug, clap::Subcommand)]
pub enum Verb {
    /// Record a version of a package or a template, and show its approval card
    Register(args::Install),
}

#[derive(Debug, clap::Args)]
pub struct Instantiate {
    template: String,
    /// Whose instance it is
    #[arg(long, value_name = "NAME", value_parser = super::tokens::name)]
    agent: String,
    /// Its values: JSON, or @FILE
    #[arg(long, value_name = "JSON", value_parser = args::object, default_value = "{}")]
    params: args::Object,
    /// How long it lives, such as 2h or 30d
    #[arg(long, value_name = "DURATION")]
    expires_in: String,
}

pub async fn perform(client: &Client, Verb::Register(args): Verb) -> Result<Report, Failure> {
    flows::install(client, &args::Install { package: true, ..args }).await
}

pub async fn instantiate(client: &Client, args: Instantiate) -> Result<Report, Failure> {
    let Instantiate { template, agent, params, expires_in } = args;
    let params =
        InstantiateParams { template, version: None, params, expires_in, agent_id: Some(agent) };
    let view: InstanceView = client.op("flow.instantiate", &params).await?;
    if view.needs_daemon {
        say(flows::NO_DAEMON);
    }
    if let Some(error) = &view.first_error {
        say(format!("Its first run failed: {}", basal_core::text::escape_lines(&error.message)));
    }
    let made = if view.new == Some(true) { "is made" } else { "was there" };
    let until = iso(view.expires_at.unwrap_or_default());
    Ok(Report::new(&view, format!("{} {made}, and lives until {until}", view.flow_id)))
}
