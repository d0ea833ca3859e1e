//! The operator steers: stops flows and runs, answers questions, and goes back to a backup.

use std::collections::BTreeSet;
use std::mem;

use serde_json::{Value, json};

use super::files::Files;
use super::operator::{MAX_RUNS, PLACES, ask, deploy, list};
use super::{World, bus, with};
use crate::Plan;
use crate::flow::Flow;
use crate::history::{Observation, Stop};

/// Higher than any that a plan has.
const LAST_VERSION: u32 = 99;

pub enum Backup {
    None,
    Taken(Files),
    /// Parents start as the `restore` command does.
    Restoring,
    Restored,
}

impl Backup {
    pub fn is_restored(&self) -> bool {
        matches!(self, Backup::Restoring | Backup::Restored)
    }
}

impl World {
    pub fn back_up(&mut self) {
        if matches!(self.backup, Backup::None) {
            self.backup = Backup::Taken(self.files.copy(false));
            self.observe(Observation::BackedUp);
        }
    }

    /// Gives the stage before. The next parent starts as the new one says.
    fn restart_at(&mut self, stage: Backup) -> Backup {
        if self.life.is_some() {
            self.stop(Stop::Killed, 0);
        }
        mem::replace(&mut self.backup, stage)
    }
}

pub async fn restore() -> Option<()> {
    with(|world| {
        matches!(world.backup, Backup::Taken(_)).then_some(())?;
        let Backup::Taken(mut copy) = world.restart_at(Backup::Restoring) else { return None };
        copy.revision = world.files.revision + 1;
        world.files = copy;
        world.observe(Observation::Restored);
        Some(())
    })?;
    ask("store.restored", json!({})).await;
    with(|world| world.restart_at(Backup::Restored));
    Some(())
}

pub async fn switch(op: &str, flow: &str) -> Option<Value> {
    ask(op, json!({ "flow_id": flow })).await
}

pub async fn cancel(index: usize) -> Option<Value> {
    let runs = list(json!({ "limit": MAX_RUNS })).await?;
    let run = runs.iter().filter(|run| !run.has_ended()).cycle().nth(index)?;
    ask("run.cancel", json!({ "run_id": run.run_id })).await
}

pub async fn end_instance() -> Option<Value> {
    let live = ask("flow.instance.live", json!({})).await?;
    switch("flow.instance.end", live["instances"][0]["flow_id"].as_str()?).await
}

pub async fn answer() -> Option<()> {
    let cards = ask("card.list", json!({})).await?;
    let is_question = |card: &&Value| card["kind"] == "ask" || card["kind"] == "permit";
    for card in cards.as_array()?.iter().filter(is_question) {
        let options = card["options"].as_array()?;
        let option = &options[with(|world| world.random.usize(..options.len()))];
        ask("card.answer", json!({ "card_id": card["card_id"], "option": option })).await;
    }
    Some(())
}

/// Leaves each flow approved, enabled and without a trigger, so that all can come to rest.
pub async fn wind_down(plan: &Plan) {
    // By its answer, every due time so far has been dealt with.
    ask("flow.list", json!({})).await;
    let ids: BTreeSet<&str> = plan.flows.iter().map(|flow| flow.id.as_str()).collect();
    for id in ids {
        let last = Flow { version: LAST_VERSION, ..Flow::new(id, Vec::new()) };
        let params = bus::placed(last.install_params(PLACES));
        // A worker's fault can make the check of a script fail.
        while deploy(Some(params.clone())).await.is_none() && !with(|it| it.halted) {}
        switch("flow.enable", id).await;
    }
}
