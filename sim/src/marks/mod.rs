//! Rare situations that a campaign must reach, each read off the history.

mod questions;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use questions::is_crash;
use questions::*;

use crate::history::{Call, DiskOp, File, Frame, Observation, Reply, Request, Stop};
use crate::oracle::facts::{Class, Facts};
use crate::{Fault, Point};

/// A name, and whether a history reached it.
pub(crate) type Mark = (&'static str, fn(&Facts) -> bool);

pub(crate) const MARKS: &[Mark] = &[
    ("crash_in_migration", |facts| {
        let mut first_start = facts.events().take_while(|(_, it)| **it != Observation::Ready);
        first_start.any(|(_, it)| is_crash_at(it, Point::Write))
    }),
    ("crash_in_recovery", |facts| {
        let recovering = |it: &Observation| is_ready(it).map(|_| is_crash(it));
        during(facts, recovering, |it| is_crash_at(it, Point::Write))
    }),
    ("kill_before_sync", |facts| {
        any(facts, |it| {
            matches!(it, Observation::Fault { fault: Fault::Kill, at: Point::Sync, .. })
        })
    }),
    ("kill_then_power_cut", |facts| {
        let unsynced = |it: &Observation| match it {
            Observation::Stopped(Stop::Killed) => Some(true),
            Observation::Disk { op: DiskOp::Sync, .. } => Some(false),
            _ => None,
        };
        during(facts, unsynced, loses_writes)
    }),
    ("power_cut_loses_writes", |facts| any(facts, loses_writes)),
    ("crash_in_checkpoint", |facts| {
        let mut serving = false;
        facts.history.windows(2).any(|pair| {
            serving = is_ready(&pair[0].what).unwrap_or(serving);
            let wrote = matches!(pair[0].what, Observation::Disk { file: File::Database, .. });
            serving && wrote && is_crash_at(&pair[1].what, Point::Write)
        })
    }),
    ("store_reopened", |facts| during(facts, is_ready, |it| *it == Observation::Opening)),
    ("reply_while_store_is_failing", |facts| {
        let failing = |it: &Observation| match it {
            Observation::Fault { fault: Fault::SyncFails | Fault::WriteFails, .. } => Some(true),
            Observation::Opening => Some(false),
            _ => None,
        };
        during(facts, failing, |it| matches!(it, Observation::Replied { .. }))
    }),
    ("flipped_page_refused", |facts| {
        refused(facts, Observation::FlipRead { file: File::Database, is_page: true })
    }),
    ("flipped_log_refused", |facts| {
        refused(facts, Observation::FlipRead { file: File::Log, is_page: false })
    }),
    ("lost_log_refused", |facts| refused(facts, Observation::Replaced(File::Log))),
    ("replaced_database_refused", |facts| refused(facts, Observation::Replaced(File::Database))),
    ("harmless_loss_of_log", |facts| {
        let lost = |it: &Observation| match it {
            Observation::Replaced(File::Log) => Some(true),
            Observation::Damaged { .. } => Some(false),
            _ => None,
        };
        during(facts, lost, |it| *it == Observation::Ready)
    }),
    ("crash_in_upgrade", |facts| {
        let upgrading = |it: &Observation| match it {
            Observation::Downgraded => Some(true),
            Observation::Ready => Some(false),
            _ => None,
        };
        during(facts, upgrading, |it| is_crash_at(it, Point::Write))
    }),
    ("copy_refuses_to_serve", |facts| any(facts, |it| *it == Observation::Stopped(Stop::Asks))),
    ("copy_refuses_a_command", |facts| {
        any(
            facts,
            |it| matches!(it, Observation::Retried { code, .. } if code == "moved_or_copied"),
        )
    }),
    ("drained", |facts| any(facts, |it| *it == Observation::Stopped(Stop::Drained))),
    ("one_sync_for_two_runs", |facts| {
        let mut last = None;
        any(facts, |it| match it {
            Observation::Disk { .. } => {
                last = None;
                false
            }
            Observation::Sent { request, .. } if !request.is_read() => {
                last.replace(request.source()).is_some_and(|last| last != request.source())
            }
            _ => false,
        })
    }),
    ("query_sent_again", |facts| repeats(facts, Class::Query)),
    ("keyed_sent_again", |facts| repeats(facts, Class::Keyed)),
    ("mutation_sent_again_on_a_verdict", |facts| repeats(facts, Class::Mutation)),
    ("rename_tried_again", |facts| {
        let mut renamed = BTreeSet::new();
        sends(facts).any(|it| it.method == "fs.write" && !renamed.insert(&it.target))
    }),
    ("key_in_use", |facts| {
        let keyed = sends(facts).filter(|it| it.method == "PUT");
        facts.faults.contains(&Fault::SlowWork)
            && keyed.into_iter().any(|it| replies(facts, &it.target, Reply::Busy) > 4)
    }),
    ("retry_takes_the_key", |facts| {
        facts.all_receipts().any(|it| {
            it.request.method == "PUT"
                && it.position != facts.receipts(&it.request.target)[0].position
        })
    }),
    ("script_chooses_the_key", |facts| {
        call(facts, |it| it.state == "ok" && it.args["options"]["idempotencyKey"].is_string())
    }),
    ("gateway_leaves_a_tool_unknown", |facts| {
        call(facts, |it| it.state == "unknown" && says(it, "Request timed out"))
    }),
    ("tool_called_in_a_new_session", |facts| {
        let writes = facts.all_receipts().filter(|it| it.request.target.starts_with("tool://"));
        facts.faults.contains(&Fault::SessionLost)
            && writes.into_iter().any(|it| {
                !it.request.is_read() && replies(facts, &it.request.target, Reply::NeverSent) > 0
            })
    }),
    ("changed_tool_not_called", |facts| call(facts, |it| says(it, "not of its approved class"))),
    ("staged_file_gone", |facts| call(facts, |it| says(it, "staged file is gone"))),
    ("event_waits_for_a_later_race", |facts| {
        run(facts, |it| {
            let mut waits = it.calls.iter().filter(|it| it.op == "waitForEvent");
            let is_poll = |call: &&Call| call.args["options"]["timeout"].is_null();
            waits.any(|it| is_poll(&it) && it.state == "cancelled")
                && waits.any(|it| is_poll(&it) && it.state == "ok")
        })
    }),
    ("loser_of_a_race_dropped", |facts| {
        let is_dropped = |call: &Call| call.outlived && call.target().is_some();
        run(facts, |it| it.state == "succeeded" && it.calls.iter().any(is_dropped))
    }),
    ("op_unknown", |facts| call(facts, |it| it.op == "tools/POST" && it.state == "unknown")),
    ("key_expired", |facts| call(facts, |it| says(it, "key may have expired"))),
    ("verdict_applied", |facts| verdict(facts, "applied")),
    ("verdict_not_applied", |facts| verdict(facts, "not_applied")),
    ("verdict_fail", |facts| verdict(facts, "fail")),
    ("verdict_stale", |facts| {
        facts.asks.values().any(|ask| ask.op == "flow.reconcile" && ask.refusal == Some("stale"))
    }),
    ("second_attempt_unknown", |facts| call(facts, |it| it.state == "unknown" && it.attempt > 1)),
    ("script_hears_of_unknown", |facts| call(facts, |it| says(it, "may or may not have happened"))),
    ("call_denied", |facts| call(facts, |it| it.failed_with("denied"))),
    ("timer_cleared", |facts| call(facts, |it| it.op == "setTimeout" && it.state == "cancelled")),
    ("effect_cancelled_unsent", |facts| {
        call(facts, |it| it.args["options"]["method"] == "POST" && it.state == "cancelled")
    }),
    ("more_calls_than_may_fly", |facts| {
        run(facts, |it| it.calls.iter().filter(|call| call.op == "net.fetch").count() > 64)
    }),
    ("reply_after_giving_up", |facts| {
        let mut abandoned = BTreeSet::new();
        any(facts, |it| match it {
            Observation::Abandoned { target } => {
                abandoned.insert(target);
                false
            }
            Observation::Replied { target, .. } => abandoned.contains(target),
            _ => false,
        })
    }),
    ("replay_out_of_position_order", |facts| {
        let (mut starts, mut last) = (BTreeMap::new(), BTreeMap::new());
        any(facts, |it| match it {
            Observation::Frame { trigger, frame: Frame::Start { .. }, .. } => {
                *starts.entry(trigger).or_insert(0) += 1;
                last.remove(trigger);
                false
            }
            Observation::Frame { trigger, frame: Frame::Deliver { position, .. }, .. } => {
                last.insert(trigger, position) > Some(position) && starts.get(trigger) > Some(&1)
            }
            _ => false,
        })
    }),
    ("forged_call_caught_on_replay", |facts| run(facts, |it| it.failed_with("replay_mismatch"))),
    ("killed_worker_speaks", |facts| {
        facts.history.windows(2).any(|pair| {
            matches!(pair[0].what, Observation::Frame { frame: Frame::Start { .. }, .. })
                && matches!(pair[1].what, Observation::Stale { .. })
        })
    }),
    ("three_deaths_alone", |facts| run(facts, |it| it.failed_with("worker_crashed"))),
    ("deadline_passed", |facts| run(facts, |it| it.failed_with("deadline"))),
    ("cpu_exhausted", |facts| ended_saying(facts, "CPU budget")),
    ("memory_exhausted", |facts| ended_saying(facts, "memory budget")),
    ("calls_exhausted", |facts| ended_saying(facts, "calls_per_run")),
    ("killed_by_the_watchdog", |facts| ended_saying(facts, "was killed")),
    ("trigger_asked_again", |facts| {
        any(facts, |it| match it {
            Observation::Retried { request, .. } => {
                facts.asks.get(request).is_some_and(|ask| ask.op == "flow.trigger")
            }
            _ => false,
        })
    }),
    ("key_used_again", |facts| {
        let keyed =
            facts.asks.values().filter(|it| it.params["key"].is_string() && !it.results.is_empty());
        let mut ids = BTreeSet::new();
        keyed.map(|ask| ask.params["trigger"]["id"].as_str()).any(|id| !ids.insert(id))
    }),
    ("run_outlives_its_version", |facts| {
        let mut newest = BTreeMap::new();
        sends(facts).filter_map(Request::source).any(|(flow, version, _)| {
            let newest = newest.entry(flow).or_insert(version);
            *newest = version.max(*newest);
            version < *newest
        })
    }),
    ("queued_run_takes_a_new_version", |facts| {
        let mut first = BTreeMap::new();
        facts
            .views
            .iter()
            .any(|(_, it)| *first.entry(&it.run_id).or_insert(it.version) < it.version)
    }),
    ("queued_behind_a_card", |facts| {
        at_quiet(facts, |run, endless| run.state == "queued" && !endless)
    }),
    ("quiet_beside_an_endless_flow", |facts| {
        at_quiet(facts, |run, endless| endless && !run.has_ended())
    }),
    ("dry_run_captures_a_call", |facts| {
        let mut answers = facts.asks_of("flow.install").flat_map(|ask| &ask.results);
        answers.any(|(_, it)| it["dry_run"].to_string().contains(r#""code":"captured""#))
    }),
    ("event_starts_two_flows", |facts| emitted(facts, |it| it["runs"][1].is_string())),
    ("event_redelivered", |facts| {
        emitted(facts, |it| it["duplicate"] == true && it["runs"][0].is_string())
    }),
    ("event_asked_again", |facts| {
        any(facts, |it| match it {
            Observation::Retried { request, .. } => {
                facts.asks.get(request).is_some_and(|ask| ask.op == "event.emit")
            }
            _ => false,
        })
    }),
    ("missed_once", |facts| caught_up(facts, "once")),
    ("missed_each", |facts| caught_up(facts, "each")),
    // In Zurich, these are the ends of the skipped hour and the first 02:30 of two.
    ("due_in_a_skipped_hour", |facts| run(facts, |it| it.trigger["due"] == "2027-03-28T01:00:00Z")),
    ("due_in_a_repeated_hour", |facts| {
        run(facts, |it| it.trigger["due"] == "2027-10-31T00:30:00Z")
    }),
    ("wait_took_an_event", |facts| {
        call(facts, |it| it.op == "waitForEvent" && it.result.is_object())
    }),
    ("wait_timed_out", |facts| {
        call(facts, |it| it.op == "waitForEvent" && it.state == "ok" && it.result.is_null())
    }),
    ("question_answered", |facts| call(facts, |it| it.op == "ask" && it.result.is_string())),
    ("run_cancelled", |facts| run(facts, |it| it.failed_with("cancelled"))),
    ("revoked_with_an_effect_open", |facts| {
        run(facts, |it| {
            it.failed_with("revoked")
                && it.calls.iter().any(|call| call.target().is_some() && call.state != "ok")
        })
    }),
    ("refused_while_disabled", |facts| {
        facts.asks.values().any(|ask| ask.refusal == Some("flow_disabled"))
    }),
    ("event_redelivered_after_pruning", |facts| {
        let mut pruned = BTreeSet::new();
        any(facts, |it| match it {
            Observation::Pruned { run, .. } => {
                pruned.insert(run.run_id.as_str());
                false
            }
            Observation::Told { answer: Ok(told), .. } => {
                told["runs"][0].as_str().is_some_and(|run| pruned.contains(run))
            }
            _ => false,
        })
    }),
    ("program_ended_in_doubt", |facts| {
        program(facts, |it| it["error"]["code"] == "outcome_unknown")
    }),
    ("program_still_running", |facts| program(facts, |it| it["status"] == "running")),
    ("program_over_its_limit", |facts| program(facts, |it| it["status"] == "budget_exhausted")),
    ("program_joined_after_its_end", |facts| program(facts, |it| it["warnings"][0].is_string())),
    ("token_budget_reached", |facts| call(facts, |it| says(it, "llm.token_cap"))),
    ("run_budget_reached", |facts| call(facts, |it| says(it, "model_cost_usd.per_run"))),
    ("dollar_budget_reached", |facts| call(facts, |it| says(it, "model_cost_usd.usd"))),
    ("model_asked_again", |facts| prompted(facts, |it| it.reservations > 1)),
    ("model_deferred", |facts| prompted(facts, |it| it.not_before > 0)),
    ("model_hears_of_its_tools", |facts| prompted(facts, |it| !it.results.is_empty())),
    ("answer_repaired", |facts| {
        prompted(facts, |it| it.results.is_empty() && it.target.ends_with("#2"))
    }),
    ("agents_tool_unknown", |facts| {
        call(facts, |it| it.state == "unknown" && it.target().is_some_and(|it| it.contains("__")))
    }),
    ("instance_expires_under_a_run", |facts| run(facts, |it| it.failed_with("expired"))),
    ("instance_ended_under_a_run", |facts| ended_saying(facts, "its instance has ended")),
    ("instance_ends_itself", |facts| call(facts, |it| it.op == "instance.end")),
    ("instance_strays", |facts| call(facts, |it| says(it, "outside every granted root"))),
    ("instance_upgraded", |facts| run(facts, |it| it.flow_id.contains('_') && it.version == 2)),
    ("instance_limit_reached", |facts| {
        facts.asks.values().any(|ask| ask.refusal == Some("instance_limit_reached"))
    }),
    ("permit_once", |facts| permit(facts, "once")),
    ("permit_run", |facts| permit(facts, "run")),
    ("permit_always", |facts| permit(facts, "always")),
    ("permit_no", |facts| call(facts, |it| says(it, "the operator said no"))),
    ("tool_denied", |facts| call(facts, |it| says(it, "is denied to this agent"))),
    ("run_ended_by_a_restore", |facts| run(facts, |it| it.failed_with("restored"))),
    ("sink_resent_after_a_crash", |facts| {
        again_after_a_crash(facts, |it| match it {
            Observation::Relayed(sink) => Some(&sink.key),
            _ => None,
        })
    }),
    ("vouch_asked_again", |facts| {
        let mut asked = BTreeSet::new();
        any(facts, |it| match it {
            Observation::Opening => {
                asked.clear();
                false
            }
            Observation::Questioned { serial, .. } => !asked.insert(serial),
            _ => false,
        })
    }),
    ("vouched_twice", |facts| {
        let mut answered = BTreeSet::new();
        any(
            facts,
            |it| matches!(it, Observation::Vouched { question, .. } if !answered.insert(question)),
        )
    }),
    ("approval_withdrawn", |facts| {
        any(facts, |it| matches!(it, Observation::Vouched { is_approved: false, .. }))
            && run(facts, |it| it.failed_with("revoked"))
    }),
    ("event_redelivered_after_its_commit", |facts| {
        let mut committed = BTreeSet::new();
        any(facts, |it| match it {
            Observation::Acknowledged { key } => {
                committed.insert(key);
                false
            }
            Observation::Delivered { key } => {
                committed.contains(key) && run(facts, |it| it.trigger["event"]["event_key"] == *key)
            }
            _ => false,
        })
    }),
    ("outbox_resent", |facts| {
        // Of an event that was emitted once, so that both copies are from one entry.
        let is_single = |key: &String| {
            let mut asks = facts.asks.iter().filter(|(_, ask)| ask.params["key"] == *key);
            let is_retried = |asked: &u64| {
                any(
                    facts,
                    |it| matches!(it, Observation::Retried { request, .. } if request == asked),
                )
            };
            asks.next().is_some_and(|(request, _)| !is_retried(request)) && asks.next().is_none()
        };
        again_after_a_crash(facts, |it| match it {
            Observation::Published { key } if is_single(key) => Some(key),
            _ => None,
        })
    }),
    ("events_out_of_order", |facts| {
        let (mut places, mut latest) = (BTreeMap::new(), 0);
        any(facts, |it| match it {
            Observation::Published { key } => {
                let next = places.len();
                places.entry(key).or_insert(Some(next));
                false
            }
            Observation::Delivered { key } => {
                let place = places.get_mut(key).and_then(Option::take);
                place.is_some_and(|place| place < std::mem::replace(&mut latest, place))
            }
            _ => false,
        })
    }),
    ("emitted_in_an_outage", |facts| {
        let mut until = 0;
        facts.history.iter().any(|event| match &event.what {
            Observation::Outage { ms } => {
                until = event.at_ms + ms;
                false
            }
            Observation::Asked { op, .. } => op == "event.emit" && event.at_ms < until,
            _ => false,
        })
    }),
];

pub fn names() -> impl Iterator<Item = &'static str> {
    MARKS.iter().map(|(name, _)| *name)
}
