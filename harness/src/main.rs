//! `cargo gate`.

mod contract;
mod dist;
mod gates;
mod judge;
mod licences;
mod outcome;
mod runner;
mod scope;
mod shell;
mod tools;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use contract::CANNOT_START;
use gates::{GATES, Gate};
use scope::Scope;

/// Runs the gates, and judges their numbers against their caps and harness/baseline.json.
///
/// Exits with 1 if a gate that blocks does not pass, and with 2 on any other error.
#[derive(Parser)]
#[command(name = "cargo gate", bin_name = "cargo gate")]
struct Args {
    /// The gates to run [default: all]
    #[arg(value_parser = PossibleValuesParser::new(GATES.iter().map(|gate| gate.name)))]
    names: Vec<String>,
    /// Describe every gate as JSON
    #[arg(long, exclusive = true)]
    manifest: bool,
    /// Build the release archive, as `cargo dist` does, and print its path
    #[arg(long, exclusive = true)]
    dist: bool,
    /// Measure one gate, and print its numbers as JSON without judging them
    #[arg(long, group = "action")]
    envelope: bool,
    /// Print what one gate checks, one a line; with no name, the gates
    #[arg(long, group = "action")]
    list: bool,
    /// If all pass, record the counts that improved
    #[arg(long, group = "action")]
    update_baseline: bool,
    #[command(flatten)]
    scope: Scope,
}

fn main() -> ExitCode {
    run(&Args::parse()).unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

fn run(args: &Args) -> anyhow::Result<ExitCode> {
    let is_named = |gate: &&Gate| args.names.iter().any(|name| name == gate.name);
    let chosen: Vec<_> = GATES.iter().filter(|it| args.names.is_empty() || is_named(it)).collect();
    let text = if args.manifest {
        serde_json::to_string_pretty(&gates::manifest())?
    } else if args.dist {
        dist::build()?.display().to_string()
    } else if args.list && args.names.is_empty() {
        GATES.iter().map(|gate| gate.name).collect::<Vec<_>>().join("\n")
    } else if args.list || args.envelope {
        let [gate] = chosen[..] else { bail!("name exactly one gate") };
        if let Err(error) = gate.needs.iter().try_for_each(|tool| tool.require()) {
            eprintln!("error: {error}");
            return Ok(CANNOT_START.into());
        }
        if args.list {
            gate.list.with_context(|| format!("`{}` has no list", gate.name))?()?
        } else {
            serde_json::to_string(&(gate.measure)(&args.scope)?)?
        }
    } else {
        let has_passed = runner::run(&chosen, &args.scope, args.update_baseline)?;
        return Ok(if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE });
    };
    // A reader such as `head` may leave early.
    let _ = writeln!(std::io::stdout(), "{}", text.trim_end());
    Ok(ExitCode::SUCCESS)
}
