//! The operator steers: stops flows and runs, answers questions, goes back to a backup, moves the
//! store and upgrades it.

use std::collections::BTreeSet;
use std::mem;

use serde_json::{Value, json};

use super::files::Files;
use super::operator::{MAX_RUNS, PLACES, ask, deploy, list, parent};
use super::{World, bus, delay, format_1, probe, with};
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
            self.backup = Backup::Taken(self.sound_copy(false));
            self.observe(Observation::BackedUp);
        }
    }

    /// Gives the stage before. The next parent starts as the new one says.
    fn restart_at(&mut self, stage: Backup) -> Backup {
        self.restart();
        mem::replace(&mut self.backup, stage)
    }

    fn restart(&mut self) {
        if self.life.is_some() {
            self.stop(Stop::Killed, 0);
        }
    }
}

pub async fn restore() -> Option<()> {
    with(|world| {
        matches!(world.backup, Backup::Taken(_)).then_some(())?;
        let Backup::Taken(copy) = world.restart_at(Backup::Restoring) else { return None };
        world.replace_files(copy);
        world.observe(Observation::Restored);
        Some(())
    })?;
    ask("store.restored", json!({})).await;
    with(|world| world.restart_at(Backup::Restored));
    Some(())
}

/// The original is never started again, so the answer is that it was moved.
pub async fn move_store(answer_ms: u64) -> Option<()> {
    let unfinished = probe::read(false, |store| Ok(store.snapshot()?.unfinished.len()))?;
    with(|world| {
        world.restart();
        world.replace_files(world.sound_copy(false));
        world.observe(Observation::Copied { unfinished });
    });
    delay(answer_ms).await;
    with(|world| world.is_moving = true);
    ask("store.moved", json!({})).await?;
    with(|world| {
        world.is_moving = false;
        world.restart();
    });
    Some(())
}

/// Ends once a parent has migrated the store.
pub async fn upgrade() -> Option<()> {
    parent().await?;
    let old = format_1::rewrite(with(|world| world.sound_copy(false)));
    with(|world| {
        world.restart();
        world.replace_files(old.expect("a sound store can be copied"));
        world.observe(Observation::Downgraded);
    });
    parent().await.map(drop)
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
