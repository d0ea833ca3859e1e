use std::collections::BTreeMap;

use serde_json::Value;

use super::Checked;
use super::facts::{Class, Facts, position_of, request_of};
use crate::flow::DEAD_ORIGIN;
use crate::history::{Call, Observation, Reply, Run};

pub const PROMISE: &str = "An outcome that cannot be proved becomes unknown and is never guessed. \
                           One that can is never lost.";

pub fn check(facts: &Facts) -> Checked {
    let mut shown = BTreeMap::new();
    for (at, run) in &facts.views {
        for call in &run.calls {
            let name = || format!("call {} of {}", call.position, run.run_id);
            let (told, earlier) = shown.entry((&run.run_id, call.position)).or_insert((*at, call));
            let is_same = (&earlier.op, &earlier.args) == (&call.op, &call.args);
            require!(is_same, *at, "{} was shown with other arguments before", name());
            if is_open(earlier) {
                (*told, *earlier) = (*at, call);
            } else if !is_open(call) || *told < facts.asked(*at) {
                require!(*earlier == call, *at, "{} lost its outcome", name());
            }
            require!(!run.has_ended() || !is_open(call), *at, "{} outlived its run", name());
            outcome(facts, *at, run, call)?;
        }
        script_saw_the_outcomes(*at, run)?;
    }
    let lengths: BTreeMap<_, _> =
        facts.final_runs().map(|(at, run)| (&run.run_id, (at, run.calls.len()))).collect();
    for (run_id, position) in shown.keys() {
        let Some(&(at, length)) = lengths.get(run_id) else { continue };
        require!(
            (*position as usize) < length,
            at,
            "call {position} of {run_id} was shown, and is gone"
        );
    }
    Ok(())
}

fn is_open(call: &Call) -> bool {
    matches!(call.state.as_str(), "pending" | "unknown")
}

/// The host's answer within a call's result.
fn answer(result: &Value) -> Option<&str> {
    result["body"].as_str().or(result["text"].as_str())
}

fn outcome(facts: &Facts, at: usize, run: &Run, call: &Call) -> Checked {
    let Some(request) = request_of(call) else { return Ok(()) };
    let (target, grant) = (&request.target, facts.grant(&request));
    let verdict = |outcome| facts.verdicts(target).iter().find(|it| it["outcome"] == outcome);
    let is_rejected = call.failed_with("outcome_unknown");
    // Nobody is asked about a run that a restore ended.
    if is_rejected && run.failed_with("restored") {
        return Ok(());
    }
    if let Some(status @ 400..) = call.result["status"].as_u64() {
        let is_from_host = facts.tries(target).iter().any(|(replied, what)| {
            *replied < at && matches!(what, Observation::Replied { reply: Reply::Busy, .. })
        });
        require!(is_from_host, at, "nobody gave {target} the status {status}");
        // A receiver here says 409 only of a key that is in use.
        require!(status != 409, at, "{target} got a 409, while its first try was still at work");
        require!(
            grant.is_none_or(|it| it.class != Class::Keyed)
                || !is_in_doubt(facts, at, target, call),
            at,
            "{target} got a {status}, which says nothing of a try that went unanswered"
        );
    } else if call.state == "ok" {
        let is_from_host = facts.receipts(target).iter().any(|receipt| {
            receipt.at < at
                && (call.op == "fs.write" || answer(&call.result) == Some(receipt.answer))
        });
        let is_from_operator = facts.verdicts(target).iter().any(|it| {
            it["outcome"] == "applied" && (call.op == "fs.write" || it["result"] == call.result)
        });
        require!(
            is_from_host || is_from_operator,
            at,
            "nobody gave {target} the result {}",
            call.result
        );
    } else if is_rejected || call.state == "unknown" {
        let may_reject = grant.as_ref().is_some_and(|it| it.rejects_unknown);
        require!(
            !is_rejected || may_reject || verdict("fail").is_some(),
            at,
            "{target} was unknown, and the operator was not asked"
        );
        require!(
            grant.is_none_or(|it| it.class != Class::Mutation) || has_cause(facts, at, run, target),
            at,
            "{target} became unknown, though the parent knew what had become of it"
        );
    } else if !is_open(call) && !request.is_read() {
        let began = facts.resends(target, at).max().unwrap_or(0);
        require!(
            facts.receipts(target).iter().all(|receipt| {
                receipt.at < began || receipt.position.is_some_and(|it| it != call.position)
            }),
            at,
            "{target} was performed, and its state is `{}`",
            call.state
        );
    }
    Ok(())
}

/// Whether a try of the call's present attempt got no answer.
fn is_in_doubt(facts: &Facts, before: usize, target: &str, call: &Call) -> bool {
    let is_first = |what: &Observation| {
        matches!(what, Observation::Sent { attempt, .. } if *attempt == call.attempt)
            && position_of(what) == Some(call.position)
    };
    let tries = facts.tries(target).iter().filter(|(at, _)| *at < before).map(|(_, what)| *what);
    let own = tries.skip_while(|what| !is_first(what));
    let unanswered = own.map(|what| match what {
        Observation::Sent { .. } if position_of(what).is_none_or(|it| it == call.position) => 1,
        Observation::Replied { position, reply: Reply::Busy | Reply::NeverSent, .. }
            if *position == call.position =>
        {
            -1
        }
        _ => 0,
    });
    unanswered.sum::<i32>() > 0
}

/// Whether the parent stopped since the run began, or a host left it in doubt. A failing disk is no
/// cause, nor is a pause. A history without frames cannot tell.
fn has_cause(facts: &Facts, before: usize, run: &Run, call: &str) -> bool {
    let mut since = facts.events().take(before).skip_while(|(_, what)| {
        !matches!(what, Observation::Frame { trigger, .. } if run.trigger_id() == Some(trigger))
    });
    since.next().is_none()
        || since.any(|(_, what)| match what {
            Observation::Stopped(_) => true,
            Observation::Abandoned { target } => target == call && was_slow(facts, call),
            Observation::Replied { target, reply: Reply::Unknown, .. } => target == call,
            _ => false,
        })
}

/// Whether a host may have taken too long over a try of this call.
fn was_slow(facts: &Facts, target: &str) -> bool {
    use crate::Fault::{Hang, LateReply, SlowWork, TiedReply};
    let is_struck = |(sent, _): &(usize, _)| {
        let before = &facts.history[sent - 1].what;
        matches!(before, Observation::Fault { fault: Hang | LateReply | SlowWork | TiedReply, .. })
    };
    target.starts_with(DEAD_ORIGIN) || facts.tries(target).iter().any(is_struck)
}

fn script_saw_the_outcomes(at: usize, run: &Run) -> Checked {
    let seen = run.result.as_array().filter(|_| !run.calls.is_empty()).into_iter().flatten();
    for (site, value) in seen.filter_map(|it| it.as_str()?.split_once('=')) {
        let is_it = |call: &Call| {
            answer(&call.result) == Some(value)
                && call.target().is_some_and(|target| target.rsplit('/').next() == Some(site))
        };
        require!(
            !value.starts_with('#') || run.calls.iter().any(is_it),
            at,
            "the script of {} saw {value} at {site}, and its journal does not say so",
            run.run_id
        );
    }
    Ok(())
}
