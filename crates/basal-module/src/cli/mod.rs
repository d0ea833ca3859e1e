//! The command line: each verb is a few ops and a way to show their answer.

mod args;
mod check;
mod codemode;
mod doctor;
mod dry_run;
mod flows;
mod follow;
mod help;
mod init;
mod operate;
mod packages;
mod packs;
mod runs;
mod secrets;
mod serve;
mod show;
mod store;
mod terminal;
mod testing;
mod tokens;
mod transcript;

use std::io::{self, Write};
use std::process::ExitCode;
use std::rc::Rc;

use basal_core::text::escape_lines;
use basal_core::{Failure, Json};
use basal_runtime::ops::runs::RunParams;
use basal_runtime::views::ErrorView;
use clap::FromArgMatches;
use clap::error::ErrorKind;
use serde::Serialize;
use tracing::Level;
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::client::Client;
use crate::home::Home;
use crate::io_failure;
use args::{Args, Verb};
use terminal::during;

/// Each call in flight has a timeout of its own, well within this.
const FINISH_WITHIN_MS: u64 = 3_600_000;

/// How long calls in flight get when the user wants the process gone.
const INTERRUPT_WITHIN_MS: u64 = 10_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Exit {
    Done = 0,
    Failed = 1,
    Invalid = 2,
    WaitsOnOperator = 3,
}

/// What a verb has to say, for a program and for a person.
struct Report {
    json: Json,
    text: String,
    exit: Exit,
    /// The program whose result this is.
    delivers: Option<RunParams>,
}

impl Report {
    fn new(value: &impl Serialize, text: String) -> Report {
        Report { json: Json::of(value), text, exit: Exit::Done, delivers: None }
    }

    fn exit(self, exit: Exit) -> Report {
        Report { exit, ..self }
    }

    fn of_failure(failure: Failure) -> Report {
        say(format!(
            "{} {}",
            terminal::err(terminal::BAD, "error:"),
            escape_lines(&failure.message)
        ));
        let exit = match failure.code.as_str() {
            "invalid_arguments"
            | "invalid_flow"
            | "invalid_manifest"
            | "invalid_script"
            | "syntax_error"
            | "template_placeholder_invalid"
            | "invalid_import" => Exit::Invalid,
            runs::NEEDS_CONFIRMATION | "moved_or_copied" => Exit::WaitsOnOperator,
            _ => Exit::Failed,
        };
        let error = serde_json::json!({ "error": ErrorView::from(failure) });
        Report::new(&error, String::new()).exit(exit)
    }
}

pub fn main() -> ExitCode {
    let args = help::command().try_get_matches().and_then(|it| Args::from_arg_matches(&it));
    let args = args.unwrap_or_else(|error| bad_usage(&error));
    if args.verb.is_some() == (args.subc.is_some() || args.manifest) {
        let message = "give one verb, or else `--subc` or `--manifest`";
        bad_usage(&help::command().error(ErrorKind::MissingSubcommand, message));
    }
    #[cfg(unix)]
    if args.subc.is_some()
        && let Err(failure) = basal_fleet::take_launch_nonce()
    {
        return ExitCode::from(Report::of_failure(failure).exit as u8);
    }
    if let Some(Verb::Completions { shell }) = args.verb {
        let mut script = Vec::new();
        clap_complete::generate(shell, &mut help::command(), "ck-basal", &mut script);
        return ExitCode::from(u8::from(io::stdout().write_all(&script).is_err()));
    }
    let level = std::env::var("BASAL_LOG").ok().and_then(|level| level.parse().ok());
    let level = level.unwrap_or(Level::INFO);
    let logs =
        tracing_subscriber::fmt().with_max_level(level).with_ansi(terminal::has_colour_on_stderr());
    // These libraries tell of every request and hang-up, and at their finest levels quote them.
    let library = if level > Level::INFO { LevelFilter::INFO } else { LevelFilter::OFF };
    let targets = Targets::new().with_default(level);
    let targets = targets.with_targets(["rmcp", "async_nats"].map(|name| (name, library)));
    // A log that nobody reads any more is no reason to stop.
    let logs = logs.with_writer(io::stderr).with_target(false).log_internal_errors(false);
    logs.finish().with(targets).init();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.expect("the system lets a process wait for I/O");
    let exit = tokio::task::LocalSet::new().block_on(&runtime, run(args));
    // A thread may still be waiting for the terminal.
    runtime.shutdown_background();
    ExitCode::from(exit as u8)
}

/// A program that asked for JSON gets it even when its arguments cannot be read.
fn bad_usage(error: &clap::Error) -> ! {
    if error.use_stderr() && std::env::args_os().any(|argument| argument == "--json") {
        let text = error.to_string();
        let message = text.trim_start_matches("error: ").trim_end();
        let view = ErrorView::from(Failure::new("invalid_arguments", message));
        let _ = writeln!(io::stdout().lock(), "{}", serde_json::json!({ "error": view }));
    }
    error.exit()
}

async fn run(Args { home, json, subc, verb, .. }: Args) -> Exit {
    let verb = match (verb, subc) {
        (Some(verb), _) => verb,
        #[cfg(windows)]
        (None, _) => {
            let message = "basal joins a fleet only on Linux and macOS";
            return Report::of_failure(basal_core::Failure::new("invalid_arguments", message)).exit;
        }
        #[cfg(unix)]
        (None, Some(file)) => {
            let served = crate::member::serve(&file, home, interrupted()).await;
            return served.map_or_else(|failure| Report::of_failure(failure).exit, |()| Exit::Done);
        }
        #[cfg(unix)]
        (None, None) => {
            let manifest = basal_fleet::manifest(crate::member::BUILD);
            return print(Report::new(&manifest, String::new()), true).await;
        }
    };
    // There, stdout is the protocol's.
    let json = json && !matches!(verb, Verb::Mcp { .. });
    let client = match Home::open(home) {
        Ok(home) => Rc::new(Client::new(home)),
        Err(failure) => return print(Report::of_failure(failure), json).await,
    };
    if let Verb::Serve(args) = &verb {
        return serve::serve(client.home(), args, json).await;
    }
    let (report, within_ms) = tokio::select! {
        report = perform(&client, verb, json) => (report, FINISH_WITHIN_MS),
        failure = interrupted() => (Err(failure), INTERRUPT_WITHIN_MS),
    };
    let mut report = report.unwrap_or_else(Report::of_failure);
    let delivers = report.delivers.take();
    // Before the answer is out, so that nothing new is sent once the user has read it.
    if delivers.is_none() {
        client.drain(within_ms);
    }
    let mut exit = print(report, json).await;
    // Until now, the same command would have given the same run.
    if let Some(run) = delivers
        && let Err(failure) = client.op::<Json>("codemode.ack", &run).await
    {
        exit = Report::of_failure(failure).exit;
    }
    let closed = tokio::select! {
        closed = client.close(within_ms) => closed,
        failure = interrupted() => Err(failure),
    };
    closed.map_or_else(|failure| Report::of_failure(failure).exit, |()| exit)
}

async fn perform(client: &Rc<Client>, verb: Verb, json: bool) -> Result<Report, Failure> {
    match verb {
        Verb::Run(args) => runs::run(client, args).await,
        Verb::Check { dir } => check::check(client, &dir).await,
        Verb::Types { dir } => check::types(client, &dir).await,
        Verb::Test { dir } => testing::test(client, &dir).await,
        Verb::Replay { run } => testing::replay(client, run).await,
        Verb::Export { run } => testing::export(client, run).await,
        Verb::DryRun(args) => during("Running dry", dry_run::dry_run(client, args)).await,
        Verb::Install(args) => flows::install(client, &args).await,
        Verb::Approve { flow, hash } => flows::approve(client, flow, hash).await,
        Verb::Reject { flow } => flows::reject(client, flow).await,
        Verb::Init(args) => init::init(client.home(), args),
        Verb::Package(verb) => packages::perform(client, verb).await,
        Verb::Instantiate(args) => packages::instantiate(client, args).await,
        Verb::Pack(verb) => packs::perform(client.home(), verb),
        Verb::List => flows::list(client).await,
        Verb::Runs(args) if args.follow => follow::follow(client, args, json).await,
        Verb::Runs(args) => runs::list(client, args).await,
        Verb::Show { run } => runs::show(client, run).await,
        Verb::Reconcile(args) => runs::reconcile(client, args).await,
        Verb::Trigger(args) => runs::trigger(client, args).await,
        Verb::Rerun { run, yes } => runs::rerun(client, run, yes).await,
        Verb::Cancel { run } => runs::cancel(client, run).await,
        Verb::Operate(verb) => operate::perform(client, verb).await,
        Verb::Inbox { agent, ack, wait } => runs::inbox(client, agent, ack, wait).await,
        Verb::Serve(_) | Verb::Completions { .. } => {
            unreachable!("these are no clients of the store")
        }
        Verb::Console => {
            let url = crate::console::sign_in_link(client.home())?;
            say("Open this within five minutes. It works once.");
            Ok(Report::new(&serde_json::json!({ "url": url }), url))
        }
        Verb::Mcp { agent } => {
            crate::mcp::stdio::serve(client.clone(), agent).await?;
            Ok(Report::new(&(), String::new()))
        }
        Verb::Token(verb) => tokens::perform(client.home(), verb),
        Verb::Secret(verb) => secrets::perform(client.home(), verb).await,
        Verb::Codemode(args) => codemode::run(client, args).await,
        Verb::Doctor => doctor::doctor(client).await,
        Verb::Verify => during("Verifying", store::verify(client)).await,
        Verb::Backup { file } => during("Copying", store::backup(client, &file)).await,
        Verb::Restore { file, .. } => {
            during("Restoring", store::restore(client.home(), file.as_deref())).await
        }
        Verb::Moved => store::moved(client).await,
        Verb::Copied => during("Restoring", store::restore(client.home(), None)).await,
        Verb::Op { name, params } => {
            let result: Json = client.op(&name, &params.unwrap_or_else(args::no_params)).await?;
            Ok(Report::new(&result, show::value(&result)))
        }
    }
}

async fn interrupted() -> Failure {
    match crate::os::Signals::listen() {
        Ok(mut signals) => signals.next().await,
        Err(error) => return io_failure("listen for signals")(error),
    }
    Failure::new("interrupted", "interrupted; the same command goes on from here")
}

/// On another thread, since a slow reader must not hold up the commands that this one serves.
async fn print(report: Report, json: bool) -> Exit {
    let text = if json { report.json.text().replace('\n', " ") } else { report.text };
    if text.is_empty() {
        return report.exit;
    }
    let write = move || writeln!(io::stdout().lock(), "{}", text.trim_end());
    match tokio::task::spawn_blocking(write).await {
        Ok(Err(error)) if error.kind() != io::ErrorKind::BrokenPipe => {
            Report::of_failure(io_failure("write the answer")(error)).exit
        }
        _ => report.exit,
    }
}

/// A message for the person, beside the answer.
fn say(message: impl std::fmt::Display) {
    let _ = writeln!(io::stderr().lock(), "{message}");
}
