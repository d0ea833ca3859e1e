//! The operator: takes a scenario to its end through the command line, typing a killed command again.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, bail, ensure};
use basal_sim::flow::Places;
use basal_sim::history::{Observation, Refusal, Run, Stop};
use basal_sim::scenarios::Scenario;
use basal_sim::witness::{Policy, remains};
use basal_store::{FileDisk, Store};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::witness::World;

const SIGKILL: i32 = 9;

/// One cut costs a command at most one more try, and a run at most one round of verdicts.
const MAX_TRIES: u32 = 2;

pub struct Operator<'a> {
    pub program: PathBuf,
    pub home: &'a Path,
    pub world: &'a World,
    /// The kill hook's order.
    pub cut: Option<String>,
    /// A folder for a copy of the store, as a kill leaves it.
    pub wreck: Option<PathBuf>,
    pub kills: u32,
    pub verdicts: u32,
}

impl Operator<'_> {
    pub fn deploy(&mut self, scenario: &Scenario) -> anyhow::Result<()> {
        if scenario.is_program {
            return self.ask("flow.list", json!({})).map(drop);
        }
        self.install(scenario.flow.install_params(Places::at(&self.world.origin())))
    }

    pub fn install(&mut self, params: Value) -> anyhow::Result<()> {
        let installed = self.ask("flow.install", params)?;
        let params = json!({"flow_id": installed["flow_id"], "code_hash": installed["code_hash"]});
        self.ask("flow.approve", params).map(drop)
    }

    pub fn see_through(&mut self, scenario: &Scenario) -> anyhow::Result<()> {
        let mut run_ids = Vec::new();
        if scenario.is_program {
            run_ids.push(json!({"run_id": self.submit(scenario)?["run_id"]}));
        }
        for number in (1..=scenario.runs).filter(|_| !scenario.is_program) {
            let (id, wait) = (format!("t{number}"), number == scenario.runs);
            let params = json!({"flow_id": scenario.flow.id, "trigger": {"id": id}, "key": id, "wait": wait});
            let run = self.ask("flow.trigger", params)?;
            run_ids.push(json!({"run_id": run["run_id"]}));
        }
        self.finish(&run_ids)
    }

    pub fn finish(&mut self, run_ids: &[Value]) -> anyhow::Result<()> {
        // What is left is recovery and looking, and a first cut has nothing new to find there.
        self.cut = None;

        for _ in 0..=MAX_TRIES {
            let mut runs = Vec::new();
            for params in run_ids {
                let mut run = Run::deserialize(self.ask("run.show", params.clone())?)?;
                if !run.has_ended() {
                    self.ask("run.wait", params.clone())?;
                    run = Run::deserialize(self.ask("run.show", params.clone())?)?;
                }
                self.settle(&run)?;
                runs.push(run.named());
            }
            if runs.iter().all(Run::has_ended) {
                let mut store = Store::open(&mut FileDisk(self.home.join("store.db")))?;
                self.world.observe(Observation::Finished(remains(&mut store, runs)?));
                return Ok(());
            }
        }
        bail!("the runs do not end")
    }

    fn submit(&mut self, scenario: &Scenario) -> anyhow::Result<Value> {
        let module = format!("[modules.tools]\nurl = \"{}/mcp\"", self.world.origin());
        std::fs::write(self.home.join("config.toml"), module)?;
        let (params, file) = (scenario.submit().params(&scenario.flow, "t1"), self.home.join("t1"));
        std::fs::write(&file, params["code"].as_str().context("a program has code")?)?;
        self.type_in("codemode.run", params, &["codemode", &file.to_string_lossy()])
    }

    fn settle(&mut self, run: &Run) -> anyhow::Result<()> {
        for call in run.calls.iter().filter(|call| call.state == "unknown") {
            let verdict = self.world.seen().witness.verdict(Policy::Truthful, run, call);
            self.ask("flow.reconcile", verdict)?;
            self.verdicts += 1;
        }
        Ok(())
    }

    fn keep_wreck(&self) -> std::io::Result<()> {
        let Some(wreck) = &self.wreck else { return Ok(()) };
        std::fs::create_dir_all(wreck)?;
        let files =
            ["store.db", "store.db-wal"].into_iter().filter(|it| self.home.join(it).exists());
        files
            .map(|it| std::fs::copy(self.home.join(it), wreck.join(it)))
            .try_for_each(|it| it.map(drop))
    }

    pub fn ask(&mut self, op: &str, params: Value) -> anyhow::Result<Value> {
        let text = params.to_string();
        self.type_in(op, params, &["op", op, &text])
    }

    fn type_in(&mut self, op: &str, params: Value, words: &[&str]) -> anyhow::Result<Value> {
        let request = self.world.seen().history.len() as u64;
        self.world.observe(Observation::Asked { request, op: op.into(), params: params.clone() });
        for _ in 0..MAX_TRIES {
            // A command that hangs must fail the sweep, and not stall it.
            let mut command = Command::new("timeout");
            command.args(["--foreground", "60"]).arg(&self.program).arg("--home").arg(self.home);
            command.arg("--json").args(words);
            self.world.observe(Observation::Started);
            let output =
                command.envs(self.cut.iter().map(|cut| ("BASAL_RIG_CUT", cut))).output()?;
            self.world.catch_up()?;
            let is_killed = output.status.signal() == Some(SIGKILL)
                || output.status.code() == Some(128 + SIGKILL);
            if is_killed {
                self.kills += 1;
                self.keep_wreck()?;
            }
            self.world.observe(Observation::Stopped(if is_killed {
                Stop::Killed
            } else {
                Stop::Drained
            }));
            // Whoever has read a program's result and sends it again wants another run.
            let is_program = op == "codemode.run";
            if is_killed && (!is_program || output.stdout.is_empty()) {
                continue;
            }
            let stderr = String::from_utf8_lossy(&output.stderr);
            let answer: Value = serde_json::from_slice(&output.stdout)
                .with_context(|| format!("{op} ended with {}: {stderr}", output.status))?;
            if output.status.success() || is_program && answer["run_id"].is_string() {
                self.world.observe(Observation::Told { request, answer: Ok(answer.clone()) });
                return Ok(answer);
            }
            // The worker that was to compile the script may be the victim.
            let refusal = Refusal::deserialize(&answer["error"])?;
            ensure!(refusal.code == "worker_unavailable", "{op} was refused: {stderr}");
        }
        bail!("{op} was never answered")
    }
}
