//! The verbs that steer flows which are already installed: events, cards, state and health.

use basal_core::text::escape;
use basal_core::{Failure, Json, Published};
use basal_runtime::Mode;
use basal_runtime::ops::NoParams;
use basal_runtime::ops::cards::{AnswerParams, CardKind, CardView};
use basal_runtime::ops::events::EmitParams;
use basal_runtime::ops::flows::{
    FlowState, KeyParams, NextParams, PrefixParams, SwitchParams, Switched,
};
use basal_runtime::ops::upkeep::{Budgets, FlowHealth, Health};
use basal_store::StoreError;
use clap::{ArgGroup, Subcommand};

use super::args::json;
use super::{Report, say, show};
use crate::client::Client;
use crate::config::Config;

#[derive(Debug, Subcommand)]
pub enum Verb {
    /// Let a disabled flow start runs again
    Enable { flow: String },
    /// Start no more runs of a flow; those under way go on
    Disable {
        flow: String,
        #[arg(long)]
        reason: Option<String>,
    },
    /// Withdraw a flow's approval, and stop its runs
    Revoke { flow: String },
    /// Revoke a flow, drop its state and free its id
    Uninstall { flow: String },
    /// Look at a flow's keys and values
    #[command(subcommand)]
    Kv(Kv),
    /// List the questions that wait for you
    Cards,
    /// Answer a card with one of its options
    Answer {
        card: String,
        option: String,
        /// With `applied`, what the script gets for the call: JSON, or @FILE
        #[arg(long, value_name = "JSON", value_parser = json, allow_negative_numbers = true)]
        result: Option<Json>,
    },
    /// Publish an event
    Emit(Emit),
    /// Show coming due times
    Next(Next),
    /// Show each flow's failures and backlog, and the workers' confinement
    Health,
}

#[derive(Debug, Subcommand)]
pub enum Kv {
    /// The keys, in order
    List { flow: String, prefix: Option<String> },
    /// One value
    Get { flow: String, key: String },
    /// Remove one key
    Delete { flow: String, key: String },
}

#[derive(Debug, clap::Args)]
pub struct Emit {
    module: String,
    name: String,
    /// The same key starts no second run
    #[arg(long)]
    key: String,
    /// JSON, or @FILE
    #[arg(long, value_name = "JSON", value_parser = json, allow_negative_numbers = true)]
    body: Option<Json>,
    /// A header for `match`; may be repeated
    #[arg(long = "header", value_name = "K=V", value_parser = header)]
    headers: Vec<(String, String)>,
    #[arg(long, value_name = "N", default_value_t = 1)]
    event_version: u32,
}

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("of").required(true))]
pub struct Next {
    #[arg(group = "of")]
    flow: Option<String>,
    /// Five fields, such as "0 9 * * 1-5"
    #[arg(long, group = "of", value_name = "EXPR")]
    cron: Option<String>,
    /// An IANA zone [default: UTC]
    #[arg(long, value_name = "ZONE", conflicts_with = "flow")]
    tz: Option<String>,
    /// Such as 2027-01-01T09:00:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    after: Option<String>,
    /// How many [default: 5]
    #[arg(short = 'n', value_name = "N")]
    count: Option<usize>,
}

fn header(argument: &str) -> Result<(String, String), &'static str> {
    let (name, value) = argument.split_once('=').ok_or("a header is NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

pub async fn perform(client: &Client, verb: Verb) -> Result<Report, Failure> {
    match verb {
        Verb::Enable { flow } => switch(client, "flow.enable", flow, None).await,
        Verb::Disable { flow, reason } => switch(client, "flow.disable", flow, reason).await,
        Verb::Revoke { flow } => switch(client, "flow.revoke", flow, None).await,
        Verb::Uninstall { flow } => switch(client, "flow.uninstall", flow, None).await,
        Verb::Kv(verb) => kv(client, verb).await,
        Verb::Cards => {
            let cards: Vec<CardView> = client.op("card.list", &NoParams {}).await?;
            let text: Vec<String> = cards.iter().map(card).collect();
            Ok(Report::new(
                &cards,
                if cards.is_empty() { "No cards.".into() } else { text.join("\n") },
            ))
        }
        Verb::Answer { card, option, result } => {
            let answered: AnswerParams =
                client.op("card.answer", &AnswerParams { card_id: card, option, result }).await?;
            say_if_no_daemon(client);
            Ok(Report::new(&answered, format!("Answered: {}", escape(&answered.option))))
        }
        Verb::Emit(emit) => self::emit(client, emit).await,
        Verb::Next(Next { flow, cron, tz, after, count }) => {
            if flow.is_none() {
                client.use_scratch()?;
            }
            let times: Vec<String> = client
                .op("flow.next", &NextParams { flow_id: flow, cron, tz, after, count })
                .await?;
            Ok(Report::new(&times, times.join("\n")))
        }
        Verb::Health => {
            let health: Health = client.op("flow.health", &NoParams {}).await?;
            Ok(Report::new(&health, self::health(&health)))
        }
    }
}

/// Shows each question that a flow asks while its run is awaited. It never ends.
pub async fn show_questions(client: &Client, flow_id: &str) -> std::convert::Infallible {
    let mut shown = std::collections::BTreeSet::new();
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        let cards: Vec<CardView> = client.op("card.list", &NoParams {}).await.unwrap_or_default();
        let is_ours = |it: &&CardView| it.kind == CardKind::Ask && it.flow_id == flow_id;
        for question in cards.iter().filter(is_ours).filter(|it| shown.insert(it.card_id.clone())) {
            say(card(question));
        }
    }
}

/// For a verb that leaves work which only `serve` takes up.
pub fn say_if_no_daemon(client: &Client) {
    if client.holds_store() {
        say("No daemon is running, so nothing goes on until `ck-basal serve` does.");
    }
}

async fn switch(
    client: &Client,
    op: &str,
    flow_id: String,
    reason: Option<String>,
) -> Result<Report, Failure> {
    let switched: Switched = client.op(op, &SwitchParams { flow_id, reason }).await?;
    if op == "flow.enable" && switched.state == FlowState::Unapproved {
        say("It starts no run until you `ck-basal install` and approve a version.");
    } else if op == "flow.enable" {
        say_if_no_daemon(client);
    }
    let verb = if switched.changed { "is now" } else { "was already" };
    Ok(Report::new(
        &switched,
        format!("{} {verb} {}", switched.flow_id, show::word(&switched.state)),
    ))
}

async fn kv(client: &Client, verb: Kv) -> Result<Report, Failure> {
    Ok(match verb {
        Kv::List { flow, prefix } => {
            let params = PrefixParams { flow_id: flow, prefix: prefix.unwrap_or_default() };
            let keys: Vec<String> = client.op("kv.list", &params).await?;
            Report::new(&keys, keys.iter().map(|key| escape(key) + "\n").collect())
        }
        Kv::Get { flow, key } => {
            let value: Json = client.op("kv.get", &KeyParams { flow_id: flow, key }).await?;
            Report::new(&value, show::value(&value))
        }
        Kv::Delete { flow, key } => {
            let existed: bool = client.op("kv.delete", &KeyParams { flow_id: flow, key }).await?;
            Report::new(
                &existed,
                if existed { "Deleted." } else { "There was no such key." }.into(),
            )
        }
    })
}

async fn emit(client: &Client, emit: Emit) -> Result<Report, Failure> {
    let Emit { module, name, key, body, headers, event_version } = emit;
    let (version, headers) = (Some(event_version), headers.into_iter().collect());
    let params = EmitParams { module, name, version, key, headers, body, published_at: None };
    let published: Published = client.op("event.emit", &params).await?;
    let runs: Vec<String> = published.runs.iter().map(ToString::to_string).collect();
    let shares_bus = Config::load(client.home()).is_ok_and(|config| config.events.is_some());
    let text = match (published.duplicate, runs.is_empty()) {
        (true, _) => "basal has had this event before.".to_owned(),
        (false, true) if shares_bus => "Kept for the bus. Its runs start when it is heard.".into(),
        (false, true) => "Published. It starts no run.".to_owned(),
        (false, false) => format!("Published. It starts {}.", runs.join(", ")),
    };
    say_if_no_daemon(client);
    Ok(Report::new(&published, text))
}

fn card(card: &CardView) -> String {
    let trace = super::dry_run::on_card(card.dry_run.as_ref());
    let shown =
        card.approval.as_ref().map(|approval| format!("{approval}{trace}\n")).unwrap_or_default();
    let options: Vec<_> = card.options.iter().map(|option| escape(option)).collect();
    format!(
        "{} {}: {}\n{shown}  ck-basal answer {} OPTION, with one of: {}\n",
        show::time(card.raised_at),
        card.flow_id,
        escape(&card.title),
        card.card_id,
        options.join(" | "),
    )
}

fn health(health: &Health) -> String {
    let Health { mode, flows, cards, workers, failing_channels, moved_or_copied } = health;
    let row = |flow: &FlowHealth| {
        let counts = [flow.running, flow.waiting, flow.backlog, flow.needs_reconcile];
        let [running, waiting, backlog, halted] = counts.map(|count| count.to_string());
        let (failures, refused) = (flow.failures_in_a_row.to_string(), flow.refused.to_string());
        [
            flow.flow_id.clone(),
            show::word(&flow.state),
            running,
            waiting,
            backlog,
            halted,
            failures,
            refused,
        ]
    };
    let head =
        ["FLOW", "STATE", "RUNNING", "WAITING", "BACKLOG", "NEEDS YOU", "FAILURES", "REFUSED"];
    let throttled = flows.iter().filter(|flow| flow.throttled).map(|flow| {
        format!("{} is at its `limits.runs_per_minute`, and its runs queue", flow.flow_id)
    });
    let troubles = workers.trouble.iter().cloned().chain(throttled);
    let troubles = troubles.chain(failing_channels.iter().map(show::failing_channel));
    let troubles = troubles.chain(moved_or_copied.then(|| StoreError::MovedOrCopied.to_string()));
    let layers: Vec<String> = workers.confinement.iter().map(show::word).collect();
    let budgets = flows.iter().filter_map(|flow| {
        let Budgets { spent, tokens, usd } = flow.budgets.as_ref()?;
        let dollars = usd.map(|usd| format!(", and ${} of ${usd}", spent.usd)).unwrap_or_default();
        Some(format!("Budget   {}: {} of {tokens} tokens{dollars}\n", flow.flow_id, spent.tokens))
    });
    format!(
        "Daemon   {}\nCards    {cards}\nWorkers  {}, confined by {}\n{}{}\n{}",
        if *mode == Mode::Serve { "running" } else { "not running" },
        workers.count,
        layers.join(", "),
        budgets.collect::<String>(),
        troubles.map(|trouble| format!("Trouble  {trouble}\n")).collect::<String>(),
        show::table(head, flows.iter().map(row).collect(), "No flows."),
    )
}
