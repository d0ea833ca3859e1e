use super::Checked;
use super::facts::Facts;
use crate::Fault::{CutFrame, OversizedFrame, StaleFrames, WorkerDies, WorkerSpins, WorkerStalls};
use crate::history::{Observation, Run};

pub const PROMISE: &str = "Once faults stop, every run ends or waits for the operator, every \
                           request is answered, and no run is failed without a cause.";

pub fn check(facts: &Facts) -> Checked {
    for (at, what) in facts.events() {
        match what {
            Observation::Restless => return Err((at, "basal never comes to rest".to_owned())),
            Observation::Quiet { runs, endless } => quiet(facts, at, runs, endless)?,
            _ => {}
        }
    }
    let harms_worker =
        [CutFrame, OversizedFrame, StaleFrames, WorkerDies, WorkerSpins, WorkerStalls];
    let deaths = facts.faults.iter().filter(|fault| harms_worker.contains(fault)).count();
    for (at, run) in facts.final_runs() {
        let id = &run.run_id;
        require!(
            !run.failed_with("worker_crashed") || deaths >= 3,
            at,
            "{id} failed after only {deaths} worker faults"
        );
        let deadline =
            facts.manifest(&run.flow_id, run.version).and_then(|it| it["deadline"].as_str());
        let is_far = deadline.is_some_and(|deadline| deadline.ends_with('d'));
        require!(!run.failed_with("deadline") || !is_far, at, "{id} failed before its deadline");
    }
    Ok(())
}

fn quiet(facts: &Facts, at: usize, runs: &[Run], endless: &[String]) -> Checked {
    let (exempt, others): (Vec<&Run>, Vec<&Run>) =
        runs.iter().partition(|run| endless.contains(&run.flow_id));
    for run in &others {
        let id = &run.run_id;
        require!(run.state != "running", at, "{id} is running, and nothing is happening");
        let halted =
            others.iter().filter(|it| it.flow_id == run.flow_id && it.state == "needs_reconcile");
        let slots = facts.concurrencies(&run.flow_id).min().unwrap_or(1);
        require!(
            run.state != "queued" || halted.count() as u64 >= slots,
            at,
            "{id} is queued for a slot that is free"
        );
    }
    for ask in facts.asks.values().filter(|ask| ask.at < at && ask.refusal.is_none()) {
        let is_answered = ask.results.first().is_some_and(|(told, _)| *told < at);
        let is_exempt = Some(ask.at) < facts.restored
            || exempt.iter().any(|run| {
                ask.params["run_id"] == run.run_id || ask.params["flow_id"] == run.flow_id
            });
        require!(is_answered || is_exempt, at, "{} {} was never answered", ask.op, ask.params);
    }
    Ok(())
}
