//! The verbs and their arguments.

use std::path::PathBuf;

use basal_core::{Json, RunState};
use clap::{ArgGroup, Parser, Subcommand};
use serde::de::DeserializeOwned;

/// Runs small JavaScript flows that a person has approved, confined by the operating system and
/// journaled so that a crash never repeats an effect.
#[derive(Debug, Parser)]
#[command(name = "ck-basal", version = crate::VERSION, after_help = EXIT_STATUS)]
#[command(arg_required_else_help = true)]
pub struct Args {
    /// The folder that holds basal's store [default: the platform's data folder]
    #[arg(long, global = true, env = "BASAL_HOME", value_name = "DIR")]
    pub home: Option<PathBuf>,
    /// Print one JSON value instead of text
    #[arg(long, global = true)]
    pub json: bool,
    /// Serve as a module of the subc daemon that wrote this connection file
    #[arg(long, value_name = "FILE")]
    pub subc: Option<PathBuf>,
    /// Print the module manifest that the subc daemon is given
    #[arg(long, conflicts_with = "subc")]
    pub manifest: bool,
    #[command(subcommand)]
    pub verb: Option<Verb>,
}

const EXIT_STATUS: &str =
    "Exit status: 0 done, 1 failed or refused, 2 bad usage or an invalid flow, 3 waiting on you.";

#[derive(Debug, Subcommand)]
pub enum Verb {
    /// Install a flow, ask for approval, and run it once to the end
    Run(Run),
    /// Write a new flow, or a template with your bounds
    Init(super::init::Init),
    /// Validate a flow without storing anything
    Check {
        /// The flow's folder
        dir: PathBuf,
    },
    /// Show what a flow would do, with no effect and with time skipped
    DryRun(super::dry_run::DryRun),
    /// Run a flow's test cases, each also from every crash cut
    Test {
        /// The flow's folder, with tests/*.json
        dir: PathBuf,
    },
    /// Write a flow's basal.d.ts, with its granted ops typed
    Types {
        /// The flow's folder
        dir: PathBuf,
    },
    /// Record a version of a flow and show its approval card
    Install(Install),
    /// Approve the version that waits, if it has this hash
    Approve {
        flow: String,
        /// The code hash on the card that you read
        #[arg(long)]
        hash: String,
    },
    /// Turn down the version that waits
    Reject { flow: String },
    /// Manage flows that are approved once and run for many agents
    #[command(subcommand)]
    Package(super::packages::Verb),
    /// Make an instance of an approved template for an agent
    Instantiate(super::packages::Instantiate),
    /// List the packs, or pin one's files
    #[command(subcommand)]
    Pack(super::packs::Verb),
    /// List the flows
    List,
    /// List runs, newest first
    Runs(Runs),
    /// Show a run's timeline
    Show { run: String },
    /// Execute a run again against its journal, sending nothing
    Replay { run: String },
    /// Print an ended run as a test case
    Export { run: String },
    /// Admit a run of an approved flow by hand
    Trigger(Trigger),
    /// Start a new run with an ended run's trigger, after showing the effects that it had
    Rerun {
        run: String,
        /// Do not ask
        #[arg(long, short)]
        yes: bool,
    },
    /// Stop a run; its effects in flight still settle
    Cancel { run: String },
    #[command(flatten)]
    Operate(super::operate::Verb),
    /// Settle a call whose outcome is unknown
    Reconcile(Reconcile),
    /// Show an agent's unread items, oldest first
    Inbox {
        agent: String,
        /// Mark them as read
        #[arg(long)]
        ack: bool,
        /// Wait until there is an item
        #[arg(long)]
        wait: bool,
    },
    /// Run a program over the tools of the modules, as the operator
    Codemode(super::codemode::Codemode),
    /// Run the daemon: schedules, events, the HTTP API and notifications
    Serve(super::serve::Serve),
    /// Print a one-time link that signs you in to the daemon's console
    Console,
    /// Serve MCP on stdin and stdout, as an agent
    Mcp {
        #[arg(long, value_name = "NAME", value_parser = super::tokens::name)]
        agent: String,
    },
    /// Manage the tokens of the HTTP API
    #[command(subcommand)]
    Token(super::tokens::Verb),
    /// Manage the secrets that basal adds to granted requests
    #[command(subcommand)]
    Secret(super::secrets::Verb),
    /// Check this machine, the home and its config
    Doctor,
    /// Read the whole store and check it for damage
    Verify,
    /// Copy the store to a new file, also while serving
    Backup { file: PathBuf },
    /// Put a backup in the store's place, with every flow disabled
    Restore {
        /// What `backup` wrote
        #[arg(required_unless_present = "in_place")]
        file: Option<PathBuf>,
        /// Use no backup, and go on with what is left of a store that has lost commits
        #[arg(long, conflicts_with = "file")]
        in_place: bool,
    },
    /// Say that this home was moved here, so that everything goes on
    Moved,
    /// Say that this home is a copy, which is then restored, with every flow disabled
    Copied,
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Call any op
    Op {
        name: String,
        /// JSON, or @FILE
        #[arg(value_parser = json)]
        params: Option<Json>,
    },
}

#[derive(Debug, clap::Args)]
pub struct Install {
    /// The flow's folder, with flow.js or flow.ts, and manifest.json; or its id in a pack
    pub dir: PathBuf,
    /// If the version number is taken, write the next one into the manifest
    #[arg(long)]
    pub bump: bool,
    /// Allow an op that changes a module whose events start this flow
    #[arg(long)]
    pub loop_override: bool,
    #[arg(skip)]
    pub package: bool,
}

#[derive(Debug, clap::Args)]
pub struct Run {
    #[command(flatten)]
    pub install: Install,
    /// What the script gets as `trigger`: JSON, or @FILE
    #[arg(long, value_name = "JSON", value_parser = json, allow_negative_numbers = true)]
    pub trigger: Option<Json>,
    /// The same key is the same run
    #[arg(long)]
    pub key: Option<String>,
    /// Approve without asking
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Debug, clap::Args)]
pub struct Trigger {
    pub flow: String,
    /// What the script gets as `trigger`: JSON, or @FILE
    #[arg(long, value_name = "JSON", value_parser = json, allow_negative_numbers = true)]
    pub trigger: Option<Json>,
    /// Run it for this due time, unless that has had its run
    #[arg(long, value_name = "TIME", conflicts_with_all = ["trigger", "key"])]
    pub due: Option<String>,
    /// The same key is the same run
    #[arg(long)]
    pub key: Option<String>,
    /// Wait until it ends or needs you
    #[arg(long)]
    pub wait: bool,
}

#[derive(Debug, clap::Args)]
pub struct Runs {
    #[arg(long)]
    pub flow: Option<String>,
    /// queued, running, waiting, needs_reconcile, needs_approval, succeeded, failed or cancelled
    #[arg(long, value_parser = word::<RunState>)]
    pub state: Option<RunState>,
    /// [default: 50]
    #[arg(long, value_name = "N")]
    pub limit: Option<u32>,
    /// Go on, with a line for each run that is new or has changed state
    #[arg(long, short)]
    pub follow: bool,
}

#[derive(Debug, clap::Args)]
#[command(group = ArgGroup::new("verdict").required(true))]
pub struct Reconcile {
    pub run: String,
    pub position: u32,
    /// The attempt that you checked
    #[arg(long, value_name = "N", default_value_t = 1)]
    pub attempt: u32,
    /// It happened
    #[arg(long, group = "verdict")]
    pub applied: bool,
    /// What the script gets for it: JSON, or @FILE
    #[arg(long, value_name = "JSON", value_parser = json, allow_negative_numbers = true)]
    #[arg(conflicts_with_all = ["not_applied", "fail"])]
    pub result: Option<Json>,
    /// It never arrived: send it again
    #[arg(long, group = "verdict")]
    pub not_applied: bool,
    /// Reject it in the script
    #[arg(long, group = "verdict")]
    pub fail: bool,
}

pub fn no_params() -> Json {
    Json::of(&serde_json::Map::new())
}

pub(super) fn json(argument: &str) -> Result<Json, String> {
    let text = match argument.strip_prefix('@') {
        Some(path) => std::fs::read_to_string(path).map_err(|error| error.to_string())?,
        None => argument.to_owned(),
    };
    Json::parse(text.trim_start_matches('\u{feff}')).map_err(|error| error.to_string())
}

pub(super) type Object = serde_json::Map<String, serde_json::Value>;

pub(super) fn object(argument: &str) -> Result<Object, String> {
    json(argument)?.read().map_err(|_| "give a JSON object".to_owned())
}

/// One of the names that a type has in JSON.
fn word<T: DeserializeOwned>(argument: &str) -> Result<T, serde_json::Error> {
    serde_json::from_value(argument.into())
}
