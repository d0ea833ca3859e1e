//! One trial and one victim, cut at the first seam operation, then the second, and so on.

use std::{fmt, fs, mem};

use basal_sim::history::Event;
use basal_sim::oracle::judge;
use basal_sim::scenarios::Scenario;
use serde::Serialize;

use crate::operator::Operator;
use crate::programs::Programs;
use crate::witness::{Seen, World};

/// What is done under each cut, and judged.
pub trait Trial: Sync {
    fn name(&self) -> String;
    fn deploy(&self, operator: &mut Operator) -> anyhow::Result<()>;
    fn see_through(&self, operator: &mut Operator) -> anyhow::Result<()>;

    /// What a history breaks, besides whatever `see_through` has found.
    fn broken(&self, _: &[Event]) -> Vec<String> {
        Vec::new()
    }
}

impl Trial for Scenario {
    fn name(&self) -> String {
        self.flow.id.clone()
    }

    fn deploy(&self, operator: &mut Operator) -> anyhow::Result<()> {
        operator.deploy(self)
    }

    fn see_through(&self, operator: &mut Operator) -> anyhow::Result<()> {
        operator.see_through(self)
    }

    fn broken(&self, history: &[Event]) -> Vec<String> {
        judge(history).iter().map(|it| format!("{}: {}", it.invariant, it.message)).collect()
    }
}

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
    trial: &dyn Trial,
    victim: Victim,
    cuts_deployment: bool,
) -> anyhow::Result<Tally> {
    let world = World::start()?;
    let folder = || tempfile::tempdir_in(programs.folder());
    let deployed = folder()?;
    if !cuts_deployment {
        trial.deploy(&mut operator(programs, deployed.path(), &world, None))?;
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
            true => trial.deploy(&mut operator),
            false => Ok(fs::copy(deployed.path().join("store.db"), home.path().join("store.db"))
                .map(drop)?),
        };
        let ended = ready.and_then(|()| trial.see_through(&mut operator));

        let operations = fs::read_to_string(record)?;
        let point = operations.lines().find_map(|line| line.strip_prefix("cut "));
        let name = format!("{}, {victim} cut {at} ({})", trial.name(), point.unwrap_or("none"));
        let broken = trial.broken(&world.seen().history).into_iter();
        let broken = broken.map(|it| format!("{name}: {it}"));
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
    Operator { program: programs.parent(), home, world, cut, wreck: None, kills: 0, verdicts: 0 }
}
