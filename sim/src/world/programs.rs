//! The agent that sends programs, and its config.

use std::collections::BTreeMap;

use basal_core::codemode;
use basal_runtime::ops::Caller;
use serde_json::{Value, json};

use super::operator::ask_as;
use super::{World, steering, with};
use crate::history::{Observation, Stop};
use crate::program::{CODER, Rules, Submit};

impl World {
    pub fn configure(&mut self, rules: Rules) {
        if self.life.is_some() {
            self.stop(Stop::Killed, 0);
        }
        self.rules = rules.clone();
        self.observe(Observation::Configured(rules));
    }

    pub fn rules_by_agent(&self) -> BTreeMap<String, codemode::Rules> {
        let Rules { allow, deny } = self.rules.clone();
        [(CODER.to_owned(), codemode::Rules { allow, deny, ..Default::default() })].into()
    }
}

pub async fn submit(submit: Submit, params: Value) -> Option<()> {
    let caller = if submit.as_operator { Caller::Operator } else { Caller::Agent(CODER.into()) };
    let ask = |op, params| ask_as(caller.clone(), op, params);
    let mut run = ask("codemode.run", params.clone()).await?;
    loop {
        match run["status"].as_str()? {
            "running" => {}
            "needs_approval" if submit.follow => steering::answer().await?,
            "needs_approval" => return Some(()),
            _ => break,
        }
        // A model may collect its run, or just send its program again.
        run = match with(|world| world.random.bool()) {
            true => ask("codemode.run", params.clone()).await?,
            false => {
                ask("codemode.result", json!({"run_id": run["run_id"], "ack": params["ack"]}))
                    .await?
            }
        };
    }
    if submit.acks {
        ask("codemode.ack", json!({ "run_id": run["run_id"] })).await?;
    }
    Some(())
}
