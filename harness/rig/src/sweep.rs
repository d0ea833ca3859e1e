//! One scenario and one victim, cut at the first seam operation, then the second, and so on.

use std::{fmt, fs, mem};

use basal_sim::oracle::judge;
use basal_sim::scenarios::Scenario;
use serde::Serialize;

use crate::operator::Operator;
use crate::programs::Programs;
use crate::witness::{Seen, World};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Victim {
    Parent,
    Worker,
}

impl fmt::Display for Victim {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(if *self == Victim::Parent { "parent" } else { "worker" })
    }
}

#[derive(Debug, Default, Serialize)]
pub struct Tally {
    pub cuts: u32,
    pub parent_cuts: u32,
    pub worker_cuts: u32,
    /// Cuts whose operation was reached, and which did not kill what they should.
    pub missed: u32,
    pub violations: u32,
    pub verdicts: u32,
    pub failures: Vec<String>,
}

impl Tally {
    pub fn add(&mut self, other: Tally) {
        self.cuts += other.cuts;
        self.parent_cuts += other.parent_cuts;
        self.worker_cuts += other.worker_cuts;
        self.missed += other.missed;
        self.violations += other.violations;
        self.verdicts += other.verdicts;
        self.failures.extend(other.failures);
    }
}

/// Real timing moves the operations about, so the sweep ends with the first execution that has fewer
/// of them than the cut's number.
pub fn sweep(
    programs: &Programs,
    scenario: &Scenario,
    victim: Victim,
    cuts_deployment: bool,
) -> anyhow::Result<Tally> {
    let world = World::start()?;
    let folder = || tempfile::tempdir_in(programs.folder());
    let deployed = folder()?;
    if !cuts_deployment {
        operator(programs, deployed.path(), &world, None).deploy(scenario)?;
    }
    let deployment = mem::take(&mut world.seen().history);

    let mut tally = Tally::default();
    for at in 1.. {
        let home = folder()?;
        let record = home.path().join("operations");
        let cut = format!("{victim}:{at}:{}", record.display());
        let mut operator = operator(programs, home.path(), &world, Some(cut));
        *world.seen() = Seen { history: deployment.clone(), ..Seen::default() };
        let ready = match cuts_deployment {
            true => operator.deploy(scenario),
            false => Ok(fs::copy(deployed.path().join("store.db"), home.path().join("store.db"))
                .map(drop)?),
        };
        let ended = ready.and_then(|()| operator.see_through(scenario));

        let operations = fs::read_to_string(record)?;
        let point = operations.lines().find_map(|line| line.strip_prefix("cut "));
        let name = format!("{}, {victim} cut {at} ({})", scenario.flow.id, point.unwrap_or("none"));
        let broken = judge(&world.seen().history).into_iter();
        let broken = broken.map(|it| format!("{name}: {}: {}", it.invariant, it.message));
        let broken: Vec<_> =
            broken.chain(ended.err().map(|it| format!("{name}: {it:#}"))).collect();
        tally.violations += u32::from(!broken.is_empty());
        tally.failures.extend(broken);
        tally.verdicts += operator.verdicts;

        let is_last = point.is_none() && (1..at).contains(&operations.lines().count());
        if is_last {
            let unseen = ["write", "feed", "alarm"].into_iter().find(|it| !operations.contains(it));
            anyhow::ensure!(unseen.is_none(), "{name}: the hook saw no {unseen:?}");
            break;
        }
        if point.is_none() || operator.kills != u32::from(victim == Victim::Parent) {
            tally.missed += 1;
            tally.failures.push(format!("{name}: the cut did not land"));
            break;
        }
        tally.cuts += 1;
    }
    match victim {
        Victim::Parent => tally.parent_cuts = tally.cuts,
        Victim::Worker => tally.worker_cuts = tally.cuts,
    }
    Ok(tally)
}

fn operator<'a>(
    programs: &Programs,
    home: &'a std::path::Path,
    world: &'a World,
    cut: Option<String>,
) -> Operator<'a> {
    Operator { program: programs.parent(), home, world, cut, kills: 0, verdicts: 0 }
}
