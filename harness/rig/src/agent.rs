//! A `runAgent` loop over the scripted provider and the module, and what no cut may do to it.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use basal_core::journal::Record;
use basal_core::model::{Amount, Answer, Usage, nano_usd};
use basal_core::{Position, RunId};
use basal_sim::history::{Event, Observation};
use basal_store::{FileDisk, Store};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::operator::Operator;
use crate::provider::{Bill, Family, SCRIPT};
use crate::sweep::Trial;

const FLOW: &str = "agent";

pub struct Agent(pub Family);

impl Trial for Agent {
    fn name(&self) -> String {
        format!("{FLOW}-{}", self.0.api())
    }

    fn deploy(&self, operator: &mut Operator) -> anyhow::Result<()> {
        self.configure(operator)?;
        let tools = SCRIPT.concat().into_iter().map(|op| json!({"module": "tools", "op": op}));
        let tools = Value::from_iter(tools);
        let cap = json!({"tokens": 1_000_000, "window": "30d"});
        let manifest = json!({
            "id": FLOW, "version": 1, "purpose": "An agent.", "trigger": {"manual": {}},
            "llm": {"iq": 1, "token_cap": cap, "max_output": 100, "tools": true},
            "model_cost_usd": {"per_run": 1, "usd": 1, "window": "1d"}, "ops": tools,
        });
        let script = format!("return await runAgent({{ prompt: 'Go.', tools: {tools} }});");
        operator.install(
            json!({"script": script, "manifest": manifest.to_string(), "skip_dry_run": true}),
        )
    }

    fn see_through(&self, operator: &mut Operator) -> anyhow::Result<()> {
        self.configure(operator)?;
        let wreck = operator.home.join("wreck");
        operator.wreck = Some(wreck.clone());
        let params = json!({"flow_id": FLOW, "trigger": {}, "key": "t1", "wait": true});
        let id = json!({"run_id": operator.ask("flow.trigger", params)?["run_id"]});
        operator.finish(std::slice::from_ref(&id))?;

        let (run, health) =
            (operator.ask("run.show", id)?, operator.ask("flow.health", json!({}))?);
        ensure!(run["state"] == "succeeded", "the run did not succeed: {}", run["error"]);
        let run_id = RunId::deserialize(&run["run_id"])?;
        let tries = tries(operator.home, run_id)?;
        let at_kill = if operator.kills > 0 { self::tries(&wreck, run_id)? } else { Vec::new() };
        let seen = operator.world.seen();
        let kept = answers_are_kept(&seen.bills, &tries, &at_kill, operator.kills)?;
        tools_ran_once(&seen.history, &kept)?;
        ensure!(run["result"]["text"] == *kept[kept.len() - 1].text, "it gave {}", run["result"]);
        let shown = [("run", &run["spent"]), ("flow", &health["flows"][0]["budgets"]["spent"])];
        budget_is_exact(&seen.bills, &kept, &tries, shown)
    }
}

impl Agent {
    fn configure(&self, operator: &Operator) -> std::io::Result<()> {
        let (api, origin) = (self.0.api(), operator.world.origin());
        let config = format!(
            "[modules.tools]\nurl = \"{origin}/mcp\"\n[[models]]\napi = \"{api}\"\n\
             url = \"{origin}/v1\"\nmodel = \"m\"\niq = 1\n\
             usd_per_million = {{ input = 1.0, output = 3.0 }}\n"
        );
        fs::write(operator.home.join("config.toml"), config)
    }
}

/// At the prices of the config.
fn cost(Usage { input_tokens, output_tokens }: Usage) -> Amount {
    let nano_usd = 1_000 * input_tokens + 3_000 * output_tokens;
    Amount { tokens: input_tokens + output_tokens, nano_usd }
}

fn sum(amounts: impl Iterator<Item = Amount>) -> Amount {
    amounts.fold(Amount::default(), |sum, it| Amount {
        tokens: sum.tokens + it.tokens,
        nano_usd: sum.nano_usd + it.nano_usd,
    })
}

/// What a journal has of one turn.
#[derive(Default)]
struct Tries {
    reserved: Vec<Amount>,
    answer: Option<String>,
}

fn tries(home: &Path, run: RunId) -> anyhow::Result<Vec<Tries>> {
    let mut store = Store::open(&mut FileDisk(home.join("store.db")))?;
    // The kill may have come before the run was admitted.
    let journal = store.run(run)?.map(|_| store.journal(run.number)).transpose()?;
    let mut turns = BTreeMap::<Position, Tries>::new();
    for entry in journal.into_iter().flatten() {
        match entry.record {
            Record::Reserved { position, hold } => {
                turns.entry(position).or_default().reserved.push(hold.amount);
            }
            Record::Outcome { position, outcome: Ok(answer) } => {
                if let Some(turn) = turns.get_mut(&position) {
                    turn.answer = answer.read::<Answer>().ok().map(|answer| answer.text);
                }
            }
            _ => {}
        }
    }
    Ok(turns.into_values().collect())
}

/// Gives the bill of each turn's recorded answer.
fn answers_are_kept<'a>(
    bills: &'a [Bill],
    tries: &[Tries],
    at_kill: &[Tries],
    kills: u32,
) -> anyhow::Result<Vec<&'a Bill>> {
    ensure!(tries.len() == SCRIPT.len(), "the journal has {} turns", tries.len());
    let lost = tries.iter().map(|turn| turn.reserved.len() - 1).sum::<usize>();
    ensure!(lost <= kills as usize, "{lost} tries were lost to {kills} kills");
    let kept = |(turn, Tries { reserved, answer }): (usize, &Tries)| {
        let made = Vec::from_iter(bills.iter().filter(|bill| bill.turn == turn));
        ensure!(made.len() <= reserved.len(), "turn {turn} was asked for without a reservation");
        let last = *made.last().with_context(|| format!("turn {turn} was never asked for"))?;
        let earlier = at_kill.get(turn).and_then(|it| it.answer.as_ref());
        ensure!(
            answer.as_ref() == Some(&last.text) && earlier.is_none_or(|it| *it == last.text),
            "turn {turn} was asked for again after its answer was recorded"
        );
        Ok(last)
    };
    tries.iter().enumerate().map(kept).collect()
}

/// Each mutation took effect once, and the model was told of each call what the module last said.
fn tools_ran_once(history: &[Event], kept: &[&Bill]) -> anyhow::Result<()> {
    let (told, tools) = (&kept[kept.len() - 1].results, SCRIPT.concat());
    ensure!(told.len() == tools.len(), "the model was told {told:?}");
    for (tool, (id, content)) in tools.into_iter().zip(told) {
        let answers = Vec::from_iter(history.iter().filter_map(|event| match &event.what {
            Observation::Received { request, answer } if request.method == tool => Some(answer),
            _ => None,
        }));
        ensure!(tool == "GET" || answers.len() == 1, "{tool} ran {} times", answers.len());
        let body = serde_json::from_str::<Value>(content).unwrap_or_default()["body"].take();
        let is_true = id == tool && answers.last().is_some_and(|answer| body == **answer);
        ensure!(is_true, "{tool} gave {answers:?}, and the model was told {content} of {id}");
    }
    Ok(())
}

fn budget_is_exact(
    bills: &[Bill],
    kept: &[&Bill],
    tries: &[Tries],
    shown: [(&str, &Value); 2],
) -> anyhow::Result<()> {
    let unanswered = tries.iter().flat_map(|turn| turn.reserved.iter().rev().skip(1).copied());
    let due = sum(kept.iter().map(|bill| cost(bill.usage)).chain(unanswered));
    let billed = sum(bills.iter().map(|bill| cost(bill.usage)));
    for (whose, spent) in shown {
        let spent = Amount {
            tokens: spent["tokens"].as_u64().context("no tokens are shown")?,
            nano_usd: nano_usd(spent["usd"].as_f64().context("no dollars are shown")?),
        };
        ensure!(spent == due, "the {whose} shows {spent:?}, and should show {due:?}");
        let covers = spent.tokens >= billed.tokens && spent.nano_usd >= billed.nano_usd;
        ensure!(covers, "the {whose} shows {spent:?}, and the provider billed {billed:?}");
    }
    Ok(())
}
