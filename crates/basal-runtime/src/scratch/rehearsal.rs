//! Playing the world for one run of a test case, and crashing under it.

use std::collections::BTreeMap;

use basal_core::calls::Kv;
use basal_core::reply::Reply;
use basal_core::schedule::parse_time;
use basal_core::{CallId, Change, Core, Failure, Json, KvSpace, RunId, Verdict};
use serde_json::{Value, json};

use super::Trace;
use super::case::{Answer, Case, describe, fits};
use super::clock::SkippingClock;
use crate::Driver;
use crate::desk::Desk;
use crate::seams::Clock;
use crate::views::{CallState, CallView};

#[derive(Clone)]
pub(crate) struct Rehearsal {
    /// The run's time and trigger.
    pub start: (i64, Json),
    /// The [`Core::progress`] at which it crashes, once.
    cut: Option<u32>,
    seed: [u8; 16],
    kv: BTreeMap<String, Json>,
    expected_keys: Vec<String>,
    /// Those that have not been given, by their index, each with its earliest time.
    answers: BTreeMap<usize, (i64, Answer)>,
    space: KvSpace,
}

impl Rehearsal {
    pub fn new(case: &Case, start: (i64, Json)) -> Result<Rehearsal, String> {
        let seed = u128::from_str_radix(case.seed.as_deref().unwrap_or("0"), 16);
        let answers = case.answers.iter().enumerate().map(|(index, answer)| {
            let at = answer.time.as_deref().map(parse_time).transpose();
            let at = at.map_err(|why| format!("answers[{index}].time: {why}"))?;
            match answer.result.is_some() && answer.error.is_some() {
                true => Err(format!("answers[{index}] has both a `result` and an `error`")),
                false => Ok((index, (at.unwrap_or(i64::MIN), answer.clone()))),
            }
        });
        Ok(Rehearsal {
            start,
            cut: None,
            seed: seed.map_err(|_| "`seed` is up to 32 hex digits")?.to_be_bytes(),
            kv: case.kv.clone(),
            expected_keys: case.expect.kv.keys().cloned().collect(),
            answers: answers.collect::<Result<_, String>>()?,
            space: KvSpace::notices(0),
        })
    }

    pub fn cut_at(self, cut: Option<u32>) -> Rehearsal {
        Rehearsal { cut, ..self }
    }

    pub(super) fn prepare(&mut self, desk: &mut Desk, space: KvSpace) {
        (desk.core.fixed_seed, self.space) = (Some(self.seed), space);
        for (key, value) in std::mem::take(&mut self.kv) {
            desk.change(Change::KvSet { space, key, value, expires_at: None });
        }
    }

    pub(super) fn is_cut(&self, core: &Core, run: RunId) -> bool {
        self.cut.is_some() && core.progress(run.number) >= self.cut
    }

    /// Does the next thing that the world would, and says whether there was one.
    pub(super) fn prompt(
        &mut self,
        driver: &mut Driver,
        clock: &SkippingClock,
        run: RunId,
    ) -> Result<bool, Failure> {
        let mut desk = driver.desk()?;
        if self.is_cut(desk.core, run) {
            self.cut = None;
            return driver.crash().map(|()| true);
        }
        let id = |call: &CallView| CallId { run, position: call.position, attempt: call.attempt };
        let calls = CallView::open(&mut desk, run)?;
        if let Some(call) = calls.iter().find(|call| call.state == CallState::Unknown) {
            return desk.core.reconcile(desk.now, id(call), Verdict::NotApplied).map(|()| true);
        }
        let timer = desk.core.next_alarm().wall;
        let waits = |call: &CallView| matches!(&*call.op, "ask" | "waitForEvent");
        let is_open = |call: &&CallView| {
            call.state == CallState::Pending
                && !call.suspended
                && (waits(call) || driver.is_in_flight(id(call)))
        };
        let open: Vec<&CallView> = calls.iter().filter(is_open).collect();
        let next = self.answers.iter().find_map(|(index, (at, answer))| {
            open.iter()
                .find(|call| fits(&answer.op, answer.args.as_ref(), call))
                .map(|call| (*index, *at, *call))
        });

        if let Some(call) =
            open.iter().find(|call| call.op == "runAgent").filter(|_| next.is_none())
        {
            return driver.reply(id(call), Reply::Done(Ok(bare_tools(&call.args)))).map(|()| true);
        }
        match (next, timer, open.first()) {
            (Some((index, at, call)), ..) if timer.is_none_or(|timer| at <= timer) => {
                clock.step_to(at);
                let Some((_, Answer { result, error, .. })) = self.answers.remove(&index) else {
                    return Ok(false);
                };
                let result = result.unwrap_or_else(Json::null);
                let error =
                    error.map(|it| Failure { code: it.code, message: it.message, data: it.data });
                if waits(call) {
                    let desk = driver.desk()?;
                    desk.core.end_wait(desk.now, id(call), result);
                } else {
                    driver.reply(id(call), Reply::Done(error.map_or(Ok(result), Err)))?;
                }
            }
            // Only the wall clock moves, so that no call in flight times out.
            (_, Some(timer), Some(_)) if driver.has_calls_in_flight() => {
                clock.step_to(timer.max(clock.wall_ms() + 1))
            }
            (_, None, Some(call)) => {
                let message =
                    format!("`answers` has none for {}", describe(&call.op, Some(&call.args)));
                return Err(Failure::new("unanswered", message));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    pub(super) fn finish(&self, desk: &mut Desk, trace: &mut Trace) -> Result<(), Failure> {
        for key in &self.expected_keys {
            let found = desk.store.kv(self.space, &Kv::Get { key: key.clone() }, desk.now.wall)?;
            trace.kv.extend(found.value.map(|value| (key.clone(), value)));
        }
        if let Some((index, (_, answer))) = self.answers.first_key_value()
            && trace.runs.iter().all(|run| run.state.has_ended())
        {
            let call = describe(&answer.op, answer.args.as_ref());
            trace.cut_short(&format!("no call asked for answers[{index}], {call}"));
        }
        Ok(())
    }
}

/// `runAgent` first asks what its tools are, which no test needs to say.
fn bare_tools(args: &Json) -> Json {
    let args: Value = args.read().unwrap_or_default();
    let tools = args["request"]["tools"].as_array().into_iter().flatten().map(|tool| {
        json!({"module": tool["module"], "op": tool["op"], "class": "query", "description": "", "input_schema": {}})
    });
    Json::of(&tools.collect::<Vec<_>>())
}
