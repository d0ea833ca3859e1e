//! Runs the simulator's scenarios on real confined workers, a real disk and a loopback witness, with
//! a SIGKILL at every seam operation in turn, and judges each history with the simulator's oracle.
//! An agent loop is cut in the same way, against a provider of each family.

mod agent;
mod module;
mod operator;
mod programs;
mod provider;
mod sweep;
mod witness;

use std::process::ExitCode;
use std::sync::Mutex;

use basal_sim::scenarios;
use clap::Parser;

use agent::Agent;
use programs::Programs;
use provider::Family;
use sweep::{Tally, Trial, Victim};

/// Cuts the real binaries at every seam operation of each scenario.
#[derive(Parser)]
struct Args {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Only this scenario
    #[arg(long)]
    scenario: Option<String>,
    /// Build the programs with the kill hook, and run nothing
    #[arg(long)]
    build_only: bool,
}

fn main() -> anyhow::Result<ExitCode> {
    let args = Args::parse();
    let (scenarios, agents) = (scenarios::all(), Family::ALL.map(Agent));
    let mut all = Vec::from_iter(scenarios.iter().map(|it| it as &dyn Trial));
    all.extend(agents.iter().map(|it| it as &dyn Trial));
    let first = all[0].name();
    all.retain(|scenario| args.scenario.as_ref().is_none_or(|name| *name == scenario.name()));
    anyhow::ensure!(!all.is_empty(), "there is no such scenario");
    let programs = Programs::build()?;
    if args.build_only {
        return Ok(ExitCode::SUCCESS);
    }

    // A deployment is the same in every scenario, so only the first is cut within it.
    let sweeps = all.iter().flat_map(|scenario| {
        [Victim::Parent, Victim::Worker].map(|victim| (*scenario, victim, scenario.name() == first))
    });
    let (sweeps, tally) = (Mutex::new(sweeps), Mutex::new(Tally::default()));
    let next = || sweeps.lock().expect("no sweep panicked").next();
    let work = || {
        while let Some((scenario, victim, cuts_deployment)) = next() {
            let swept = sweep::sweep(&programs, scenario, victim, cuts_deployment)?;
            eprintln!("{}: {} cuts of the {victim}", scenario.name(), swept.cuts);
            tally.lock().expect("no sweep panicked").add(swept);
        }
        anyhow::Ok(())
    };
    std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let threads: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("no sweep panicked"))
    })?;

    let tally = tally.into_inner()?;
    if args.json {
        println!("{}", serde_json::to_string(&tally)?);
    } else {
        tally.failures.iter().for_each(|failure| println!("{failure}"));
        let Tally { cuts, parent_cuts, worker_cuts, missed, violations, verdicts, .. } = tally;
        println!(
            "{cuts} cuts ({parent_cuts} of the parent, {worker_cuts} of a worker), {verdicts} \
             unknown outcomes settled, {missed} missed, {violations} violations"
        );
    }
    Ok(if tally.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
