//! A real run again, with nothing sent: against its journal, or as a test case.

use std::collections::{BTreeMap, BTreeSet};

use basal_core::calls::Class;
use basal_core::journal::{End, Entry, Record};
use basal_core::schedule::iso;
use basal_core::{Failure, Json, Position, RunId};
use serde::{Deserialize, Serialize};

use super::runs::{self, RunParams};
use super::testing::{BOUNDS, rehearse};
use super::{Asker, invalid};
use crate::scratch::case::{Answer, Call, Case, Error, Expect, is_listed};
use crate::scratch::{self, Bounds, Candidate, Plan, Rehearsal, Trial};
use crate::views::{CallView, ErrorView, RunView};

struct Past {
    candidate: Candidate,
    run: RunView,
    end: Option<End>,
    /// As far as the script had it.
    journal: Vec<Entry>,
}

async fn recall(asker: &Asker, run_id: String) -> Result<Past, Failure> {
    asker
        .look(move |desk, caller| {
            let stored = runs::find(desk, caller, &run_id)?;
            let (id, candidate) = (stored.row.id, Candidate::stored(desk, stored.row.install)?);
            let mut journal = desk.store.journal(id.number)?;
            journal.truncate(
                journal.iter().take_while(|it| !matches!(it.record, Record::Ending(_))).count(),
            );
            Ok(Past { candidate, run: RunView::whole(desk, id)?, end: stored.end, journal })
        })
        .await
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Replayed {
    pub run_id: RunId,
    pub matches: bool,
    pub mismatch: Option<String>,
    /// How many the journal has.
    pub calls: usize,
    /// Unless the run was stopped, or has not ended.
    pub result: Option<Json>,
    pub error: Option<ErrorView>,
}

pub(super) async fn replay(
    asker: Asker,
    RunParams { run_id }: RunParams,
) -> Result<Replayed, Failure> {
    let Past { candidate, run, end, mut journal } = recall(&asker, run_id).await?;
    let (mut open, mut calls) = (BTreeSet::new(), 0);
    for entry in &journal {
        match entry.record {
            Record::Intent { .. } => calls += Position::from(open.insert(calls)),
            Record::Outcome { position, .. } | Record::Cancelled { position } => {
                _ = open.remove(&position)
            }
            _ => {}
        }
    }
    let at = journal.last().map_or(0, |entry| entry.at);
    journal.extend(
        open.into_iter().map(|position| Entry { at, record: Record::Cancelled { position } }),
    );
    let bounds = Bounds { within_ms: 600_000, calls_per_run: u32::MAX, ..BOUNDS };
    let trial =
        Trial { candidate, plan: Plan::Replay(journal), host: Box::new(scratch::capture), bounds };
    let mut trace = asker.handle.try_out(trial).await?;
    let again = trace
        .runs
        .pop()
        .ok_or_else(|| Failure::new("internal", trace.cut_short.unwrap_or_default()))?;

    let is_whole = matches!(end, Some(End::Returned(_) | End::Threw(_)));
    let mismatch = match &again.error {
        Some(error) if error.code == "replay_mismatch" => Some(error.message.clone()),
        _ if is_whole && (&again.result, &again.error) != (&run.result, &run.error) => {
            Some("the script made the same calls, and did not end as it did then".to_owned())
        }
        _ => None,
    };
    let (result, error) = if is_whole { (again.result, again.error) } else { (None, None) };
    Ok(Replayed {
        run_id: run.run_id,
        matches: mismatch.is_none(),
        mismatch,
        calls: calls as usize,
        result,
        error,
    })
}

pub(super) async fn export(asker: Asker, RunParams { run_id }: RunParams) -> Result<Case, Failure> {
    let Past { candidate, run, end, journal } = recall(&asker, run_id).await?;
    let calls = run.calls.unwrap_or_default();
    if candidate.grants.binding.codemode || !matches!(end, Some(End::Returned(_) | End::Threw(_))) {
        return Err(invalid("only a flow's run that has returned or thrown makes a test case"));
    }
    if calls.len() > BOUNDS.calls_per_run as usize {
        return Err(Failure::new(
            "too_large",
            format!("a test case has at most {} calls", BOUNDS.calls_per_run),
        ));
    }
    let (mut began, mut seed, mut answers) = (None, [0; 16], Vec::new());
    let ended = journal.last().map(|entry| entry.at + 1);
    for Entry { at, record } in journal {
        match record {
            Record::Admitted { seed: its, .. } => seed = its,
            Record::Activated | Record::ActivatedInFormat1 => began = began.or(Some(at)),
            Record::Outcome { position, outcome } => {
                answers.extend(answer(&calls[position as usize], Some(at), outcome))
            }
            _ => {}
        }
    }
    // Effects that lost a race still need their answers, and must lose it again.
    let outlived = calls.iter().filter(|call| call.outlived && call.class > Class::Query);
    answers.extend(outlived.filter_map(|call| {
        answer(call, ended, Ok(call.result.clone().unwrap_or_else(Json::null)))
    }));
    let (began, instance) =
        (began.unwrap_or(run.admitted_at), candidate.grants.binding.instance.as_ref());
    let mut case = Case {
        about: Some(format!("Run {} of {}, version {}.", run.run_id, run.flow_id, run.version)),
        time: Some(iso(began)),
        seed: Some(format!("{:032x}", u128::from_be_bytes(seed))),
        agent: candidate.owner.clone(),
        params: instance.and_then(|it| it.values.read().ok()),
        trigger: run.trigger.clone(),
        kv: starting_kv(&calls),
        answers,
        expect: expectation(&calls, run.result, run.error),
    };

    // A test's clock stands still between answers, so a script that reads it can come out otherwise.
    let rehearsal =
        Rehearsal::new(&case, (began, run.trigger.unwrap_or_else(Json::null))).map_err(invalid)?;
    if let Some(why) = case.expect.objection(&rehearse(&asker.handle, &candidate, rehearsal).await?)
    {
        case.about = case.about.map(|about| format!("{about} {NEEDS_EDITING} {why}"));
    }
    Ok(case)
}

/// In the `about` of a case that does not pass as it was exported.
pub const NEEDS_EDITING: &str =
    "It needs editing, since the run read something that a case cannot hold, such as the clock:";

/// Only for a call that the world answered.
fn answer(call: &CallView, at: Option<i64>, outcome: basal_core::Outcome) -> Option<Answer> {
    let waited = matches!(&*call.op, "ask" | "waitForEvent") && outcome.is_ok();
    let error =
        outcome.clone().err().map(|Failure { code, message, data }| Error { code, message, data });
    let answer = Answer {
        op: call.op.clone(),
        args: Some(call.args.clone()),
        time: at.map(iso),
        result: outcome.ok(),
        error,
    };
    (call.class != Class::Local || waited).then_some(answer)
}

fn expectation(calls: &[CallView], result: Option<Json>, error: Option<ErrorView>) -> Expect {
    let calls = calls
        .iter()
        .filter(is_listed)
        .map(|it| Call { op: it.op.clone(), args: Some(it.args.clone()) });
    // Without its place, which the next edit of the script would move.
    let cause = |it: &str| it.rsplit_once(" (at ").map_or(it, |(cause, _)| cause).to_owned();
    let error = error.map(|it| Error { message: cause(&it.message), code: it.code, data: None });
    Expect { calls: Some(calls.collect()), result, error, kv: BTreeMap::new() }
}

/// What the run learnt of each key before it changed it. A value that it never read is `true`.
fn starting_kv(calls: &[CallView]) -> BTreeMap<String, Json> {
    let (mut kv, mut changed) = (BTreeMap::new(), BTreeSet::new());
    for (call, result) in calls.iter().filter_map(|call| Some((call, call.result.as_ref()?))) {
        let args: serde_json::Value = call.args.read().unwrap_or_default();
        let key = args["key"].as_str().unwrap_or_default().to_owned();
        let (existing, changes) = match (&*call.op, result.text()) {
            ("kv.get", text) if text != "null" && !changed.contains(&key) => {
                kv.insert(key, result.clone());
                continue;
            }
            ("kv.list", _) => (result.read().unwrap_or_default(), false),
            ("kv.set", "false") => (vec![key.clone()], false),
            ("kv.delete", "true") => (vec![key.clone()], true),
            (op, _) => (Vec::new(), op == "kv.set"),
        };
        for key in existing.into_iter().filter(|key| !changed.contains(key)) {
            kv.entry(key).or_insert(Json::of(&true));
        }
        changed.extend(changes.then_some(key));
    }
    kv
}
