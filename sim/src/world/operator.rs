//! The operator: performs a plan's steps through the op table, then sees every run to its end.

use std::collections::BTreeSet;

use basal_core::Json;
use basal_runtime::Handle;
use basal_runtime::ops::Caller;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{LifeId, archive, bus, delay, probe, programs, spawn_on, steering, with};
use crate::flow::Places;
use crate::history::{Observation, Refusal, Run};
use crate::plan::{Action, Trigger};
use crate::trigger::event;
use crate::{Plan, Point, witness};

pub const PLACES: Places = Places::at("http://host.test");

/// Longer than any sleep, timeout or pause, and shorter than the naps of an endless flow.
const QUIET_MS: u64 = 30 * 60_000;

/// Faults still strike while the first unknown outcomes are settled, and the runs go on from there.
const HEALS_IN_ROUND: u32 = 2;

/// The refusals after which a client asks again.
const PASSING: [&str; 4] =
    [Handle::STOPPED, "storage_failed", "worker_unavailable", "moved_or_copied"];
const DAY_MS: u64 = 86_400_000;
const LAST_RETRY_MS: u64 = 5_000;
/// How long a withdrawal takes to reach a parent that has not asked.
const WITHDRAWAL_MS: u64 = 5_000;

pub(super) const MAX_RUNS: u32 = 100_000;

pub async fn perform(plan: &Plan) -> Option<()> {
    beside(archive::keep);
    for (number, step) in plan.steps.iter().enumerate() {
        delay(step.after_ms).await;
        let params = |name| plan.flow(name).map(|flow| install_params(plan, flow));
        match &step.action {
            Action::Deploy(name) => drop(deploy(params(name)).await),
            Action::Install(name) => params(name).map_or((), |it| start("flow.install", it)),
            Action::Disable(id) => drop(steering::switch("flow.disable", id).await),
            Action::Enable(id) => drop(steering::switch("flow.enable", id).await),
            Action::Revoke(id) => drop(steering::switch("flow.revoke", id).await),
            Action::Withdraw(id) => drop(withdraw(id, number).await),
            &Action::Outage(ms) => with(|world| world.cut_bus(ms)),
            Action::Redeliver => with(|world| world.redeliver()),
            Action::Emit(number) => start("event.emit", event(*number)),
            Action::Answer => beside(steering::answer),
            &Action::Cancel(index) => beside(move || steering::cancel(index)),
            Action::Backup => with(|world| world.back_up()),
            Action::Restore => drop(steering::restore().await),
            &Action::Move(answer_ms) => drop(steering::move_store(answer_ms).await),
            Action::Upgrade => drop(steering::upgrade().await),
            Action::Trigger(what) => {
                let what = what.clone();
                beside(move || trigger(what, number));
            }
            Action::Instantiate(what) => {
                let params = what.params();
                beside(move || async move {
                    let flow =
                        ask("flow.instantiate", params).await?["flow_id"].as_str()?.to_owned();
                    trigger(Trigger { flow, ..Trigger::default() }, number).await
                });
            }
            Action::EndInstance => beside(steering::end_instance),
            Action::Submit(what) => {
                let Some(flow) = plan.flow(&what.flow) else { continue };
                let (what, params) = (what.clone(), what.params(flow, &format!("t{number}")));
                beside(move || programs::submit(what, params));
            }
            Action::Configure(rules) => with(|world| world.configure(rules.clone())),
            Action::Reconcile => beside(reconcile),
            &Action::Drain { within_ms } => {
                with(|world| {
                    world.observe(Observation::Draining);
                    world.life.iter().for_each(|life| life.handle.drain(within_ms));
                });
            }
            Action::Op { name, params } => start(name, params.clone()),
            Action::Inject(injection) => with(|world| world.inject(*injection)),
        }
    }
    if plan.settings.shares_bus {
        // So that most of what is on the bus still meets the flows' triggers.
        delay(3 * bus::ACK_WAIT_MS).await;
    }
    if plan.needs_winding_down() {
        steering::wind_down(plan).await;
    }
    let endless = plan.flows.iter().filter(|flow| flow.is_endless()).map(|flow| flow.id.clone());
    see_through(endless.collect()).await?;
    finish().await
}

/// A dry run costs about as much as a short plan, so one seed in eight has them.
fn install_params(plan: &Plan, flow: &crate::flow::Flow) -> Value {
    let mut params = bus::placed(flow.install_params(PLACES));
    if !plan.settings.seed.is_multiple_of(8) {
        params["skip_dry_run"] = true.into();
    }
    params
}

fn beside<F: Future + 'static>(task: impl FnOnce() -> F + Send + 'static) {
    with(|world| spawn_on(&world.outside, task));
}

fn start(op: &str, params: Value) {
    let op = op.to_owned();
    beside(move || async move { ask(&op, params).await });
}

pub(super) async fn deploy(params: Option<Value>) -> Option<Value> {
    let installed = ask("flow.install", params?).await?;
    let params = json!({ "flow_id": installed["flow_id"], "code_hash": installed["code_hash"] });
    ask("flow.approve", params).await
}

async fn trigger(Trigger { flow, key, follow, repeat }: Trigger, step: usize) -> Option<()> {
    let id = key.as_ref().map_or(format!("t{step}"), |key| format!("{flow}-{key}"));
    let params = json!({ "flow_id": flow, "trigger": { "id": id }, "key": key, "wait": follow });
    let request = Request::new("flow.trigger", params);
    let mut run = request.ask().await?;
    if repeat {
        request.ask().await?;
    }
    while follow && matches!(run["state"].as_str(), Some("needs_reconcile" | "queued")) {
        // No verdict moves a queued run of a disabled flow, and a wait for one is answered at once.
        if !reconcile().await? && run["state"] == "queued" {
            let listed = ask("flow.list", json!({ "flow_ids": [run["flow_id"]] })).await?;
            if listed["flows"][0]["state"] == "disabled" {
                break;
            }
        }
        run = ask("run.wait", json!({ "run_id": run["run_id"] })).await?;
    }
    Some(())
}

/// The history has the revocation as asked from the withdrawal on, since from then on any answer of
/// the core's may bring it about.
async fn withdraw(flow: &str, step: usize) -> Option<Value> {
    let revocation = Request::new("flow.revoke", json!({ "flow_id": flow }));
    with(|world| world.relay.withdrawn.insert(flow.to_owned()));
    let what = Trigger { flow: flow.to_owned(), ..Trigger::default() };
    beside(move || trigger(what, step));
    delay(WITHDRAWAL_MS).await;
    let revoked = revocation.ask().await;
    with(|world| world.relay.withdrawn.remove(flow));
    revoked
}

/// Says whether there was any unknown outcome.
async fn reconcile() -> Option<bool> {
    let halted = list(json!({ "state": "needs_reconcile", "limit": MAX_RUNS })).await?;
    for run in &halted {
        let run = read::<Run>(&ask("run.show", json!({ "run_id": run.run_id })).await?);
        for call in run.calls.iter().filter(|call| call.state == "unknown") {
            let params = with(|it| it.receivers.witness.verdict(it.settings.verdicts, &run, call));
            // Another task may have got there first, and then this verdict is refused.
            ask("flow.reconcile", params).await;
        }
    }
    Some(!halted.is_empty())
}

/// The liveness phase. It waits and never nudges, since any input could hide a lost wake-up. It ends
/// once nothing more will happen to the runs.
async fn see_through(endless: Vec<String>) -> Option<()> {
    let disturbances = || with(|world| (world.lives, world.strikes));
    let all = || list(json!({ "limit": MAX_RUNS }));
    let on_demand = with(|world| world.settings.on_demand);
    for round in 1.. {
        let mut before = None;
        if on_demand {
            // Such a parent takes up only the flows that someone waits for.
            quiet().await?;
            before = Some(disturbances());
            let mut woken = BTreeSet::new();
            for run in all().await?.into_iter().filter(|run| !run.has_ended()) {
                if woken.insert(run.flow_id) {
                    start("run.wait", json!({ "run_id": run.run_id }));
                }
            }
        }
        quiet().await?;
        with(|world| world.healed |= round >= HEALS_IN_ROUND);
        let before = before.unwrap_or_else(disturbances);
        let swept_at = probe::read(false, |store| Ok(store.swept_at()))?;
        let holding = with(|world| {
            let life = world.life.as_ref()?;
            let sweep_at = swept_at.map(|at| at + life.keep_runs_ms.min(DAY_MS).cast_signed());
            let (workers, tries) = (life.workers.alive.len(), life.tries.open.len());
            Some(Observation::Holding { workers, tries, alarm: life.alarm.is_set(sweep_at) })
        });
        let runs = all().await?;
        let is_undisturbed = before == disturbances();
        if is_undisturbed {
            let quiet = Observation::Quiet { runs: runs.clone(), endless: endless.clone() };
            let holding = holding.filter(|_| runs.iter().all(Run::has_ended));
            with(|world| [quiet].into_iter().chain(holding).for_each(|it| world.observe(it)));
        }
        if runs.iter().any(|run| run.state == "needs_reconcile") {
            reconcile().await?;
        } else if runs.iter().any(|run| run.state == "needs_approval") {
            steering::answer().await?;
        } else if is_undisturbed {
            return Some(());
        }
    }
    None
}

async fn quiet() -> Option<()> {
    let mut since = with(|world| world.now());
    loop {
        parent().await?;
        let left = with(|world| {
            since = since.max(world.history.last().map_or(0, |event| event.at_ms));
            if since + QUIET_MS <= world.now() && world.catch_up_wall() {
                since = world.now();
            }
            (since + QUIET_MS).saturating_sub(world.now())
        });
        if left == 0 {
            return Some(());
        }
        delay(left).await;
    }
}

/// Takes each run as the parent shows it, and the rest from what a power cut would leave.
async fn finish() -> Option<()> {
    with(|world| world.healed = true);
    let runs = archive::all().await?;
    let remains = probe::read(true, |store| witness::remains(store, runs))?;
    with(|world| world.observe(Observation::Finished(remains)));
    Some(())
}

pub(super) async fn list(params: Value) -> Option<Vec<Run>> {
    ask("run.list", params).await.as_ref().map(read)
}

pub(super) fn read<'a, T: Deserialize<'a>>(answer: &'a Value) -> T {
    T::deserialize(answer).expect("an op answers in the shape that the manual gives")
}

/// Gives nothing if the op was refused, or the execution is over.
pub(super) async fn ask(op: &str, params: Value) -> Option<Value> {
    Request::new(op, params).ask().await
}

pub(super) async fn ask_as(caller: Caller, op: &str, params: Value) -> Option<Value> {
    Request { caller, ..Request::new(op, params) }.ask().await
}

/// Like [`ask`], and leaves no answer in the history.
pub(super) async fn peek(op: &str, params: Value) -> Option<Value> {
    let is_restored = with(|world| world.backup.is_restored());
    Request { number: 0, caller: Caller::Operator, op, params, is_restored }.answer().await?.ok()
}

pub(super) async fn parent() -> Option<(LifeId, Handle)> {
    loop {
        let (halted, ready, changed) = with(|world| {
            let ready = world.life.as_ref().filter(|life| life.is_ready);
            (
                world.halted,
                ready.map(|life| (world.lives, life.handle.clone())),
                world.changed.clone(),
            )
        });
        if halted || ready.is_some() {
            return ready;
        }
        changed.notified().await;
    }
}

struct Request<'a> {
    number: u64,
    caller: Caller,
    op: &'a str,
    params: Value,
    /// Whether the store had been restored when it was first asked.
    is_restored: bool,
}

impl Request<'_> {
    fn new(op: &str, params: Value) -> Request<'_> {
        with(|world| {
            world.requests += 1;
            let number = world.requests;
            world.observe(Observation::Asked {
                request: number,
                op: op.into(),
                params: params.clone(),
            });
            Request {
                number,
                caller: Caller::Operator,
                op,
                params,
                is_restored: world.backup.is_restored(),
            }
        })
    }

    async fn ask(&self) -> Option<Value> {
        let answer = self.answer().await?;
        let survivors = answer.as_ref().ok().and_then(|it| probe::survivors(self.number, it));
        with(|world| {
            world.observe(Observation::Told { request: self.number, answer: answer.clone() });
            survivors.into_iter().for_each(|survivors| world.observe(survivors));
        });
        answer.ok()
    }

    /// Asks under one request id until there is an answer, as the command line does.
    async fn answer(&self) -> Option<Result<Value, Refusal>> {
        let mut retry_ms = 0;
        loop {
            let (life, handle) = parent().await?;
            if self.is_restored != with(|world| world.backup.is_restored()) {
                return None;
            }
            let id = Some(format!("request-{}", self.number));
            let answer = handle.op(self.caller.clone(), id, self.op, Json::of(&self.params)).await;
            let code = match (with(|world| world.reach(life, Point::Answer)), answer) {
                (Err(_), _) => Handle::STOPPED.to_owned(),
                (Ok(_), Ok(result)) => return Some(Ok(result.read().expect("a result is JSON"))),
                (Ok(_), Err(failure)) if PASSING.contains(&failure.code.as_str()) => failure.code,
                (Ok(_), Err(failure)) => {
                    return Some(Err(Refusal { code: failure.code, message: failure.message }));
                }
            };
            let is_gone = code == Handle::STOPPED;
            with(|world| world.observe(Observation::Retried { request: self.number, code }));
            retry_ms = if is_gone { 1 } else { (retry_ms * 2).clamp(10, LAST_RETRY_MS) };
            delay(retry_ms).await;
        }
    }
}
