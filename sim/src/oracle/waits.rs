use std::collections::{BTreeMap, BTreeSet};

use super::Checked;
use super::facts::{Facts, number};
use super::standing::{Emitted, emitted};
use crate::flow::{GAVE_UP, POLL_MS};
use crate::history::{Call, Run};

pub const PROMISE: &str = "A wait gets the oldest match since its run was admitted, each once, \
    never its own trigger, and none after losing a race. A question gets the operator's answer.";

pub fn check(facts: &Facts) -> Checked {
    let Some((at, remains)) = facts.remains else { return Ok(()) };
    let events = emitted(facts);
    for run in &remains.runs {
        waits(facts, at, run, &events)?;
        polls(facts, at, run, &events)?;
        let questions = run.calls.iter().filter(|call| call.op == "ask");
        questions.into_iter().try_for_each(|call| question(facts, at, run, call))?;
    }
    require!(remains.ask_cards == 0, at, "{} questions outlived their runs", remains.ask_cards);
    Ok(())
}

/// Whether the call's time was surely not up at an event.
fn is_in_time(facts: &Facts, at: usize, run: &Run, call: &Call, timeout: Option<i64>) -> bool {
    let due = run.issued_at(call).zip(timeout).map(|(issued, timeout)| issued + timeout);
    facts.is_clock_in_order() && Some(facts.wall(at)) < due
}

fn waits(facts: &Facts, at: usize, run: &Run, events: &BTreeMap<&str, Emitted>) -> Checked {
    let (id, own) = (&run.run_id, run.trigger["event"]["event_key"].as_str());
    let mut taken = BTreeSet::new();
    for call in run.closed_calls().filter(|call| call.op == "waitForEvent" && call.state == "ok") {
        let filter = &call.args["options"];
        let mut offered = events.iter().filter(|(key, event)| {
            let is_new = facts.is_clock_in_order() && facts.wall(event.asked) > run.admitted_at;
            is_new && event.matches(filter) && !taken.contains(*key)
        });
        let Some(key) = call.result["event_key"].as_str() else {
            let in_time = |told| is_in_time(facts, told, run, call, filter["timeout"].as_i64());
            if let Some((key, _)) = offered.find(|(_, event)| event.told.is_some_and(in_time)) {
                return Err((at, format!("a wait of {id} timed out, though {key} had come")));
            }
            continue;
        };
        let Some(event) = events.get(key).filter(|event| event.matches(filter)) else {
            return Err((at, format!("{id} got {key}, which does not match {filter}")));
        };
        if let Some((older, _)) = offered.find(|(_, it)| it.told.is_some_and(|it| it < event.asked))
        {
            return Err((at, format!("{id} got {key}, though {older} is older")));
        }
        require!(Some(key) != own, at, "{id} got its own trigger");
        require!(taken.insert(key), at, "{id} got {key} twice");
        let is_old = event.spent.is_some_and(|spent| facts.wall(spent) < run.admitted_at);
        require!(!is_old || !facts.is_clock_in_order(), at, "{id} got {key}, from before its time");
    }
    Ok(())
}

fn polls(facts: &Facts, at: usize, run: &Run, events: &BTreeMap<&str, Emitted>) -> Checked {
    let (id, mut have_lost) = (&run.run_id, BTreeSet::new());
    for call in run.closed_calls().filter(|call| call.state == "ok") {
        // A poll makes its wait, and then its sleep.
        if call.args["duration"] == POLL_MS {
            have_lost.insert(call.position - 1);
        }
        let key = &call.result["event_key"];
        require!(
            !have_lost.contains(&call.position),
            at,
            "a wait of {id} lost its race, and took {key}"
        );
    }
    let gave_up = run.calls.iter().find(|call| call.args["key"] == GAVE_UP);
    let Some(gave_up) = gave_up.filter(|_| facts.is_clock_in_order() && !facts.has_races(run))
    else {
        return Ok(());
    };
    // The poll that gave up began no sooner than the first, and its last race three sleeps later.
    let first_sleep = run.calls[..gave_up.position as usize].iter().find(|call| {
        call.args["duration"].as_u64().is_some_and(|ms| (POLL_MS..=POLL_MS + 1).contains(&ms))
    });
    let began = first_sleep.and_then(|call| run.issued_at(call));
    let missed = events.iter().find(|(key, event)| {
        let in_time = |told| Some(facts.wall(told)) < began.map(|it| it + 3 * POLL_MS as i64);
        event.params["name"] == "done"
            && facts.wall(event.asked) > run.admitted_at
            && event.told.is_some_and(in_time)
            && run.calls.iter().all(|call| call.result["event_key"] != **key)
    });
    missed.map_or(Ok(()), |(key, _)| {
        Err((at, format!("a poll of {id} gave up, though {key} had come")))
    })
}

fn question(facts: &Facts, at: usize, run: &Run, call: &Call) -> Checked {
    let listed = facts.asks_of("card.list").flat_map(|ask| &ask.results);
    let mut cards = listed.filter_map(|(_, cards)| cards.as_array()).flatten();
    let card = cards.find(|card| {
        card["call"]["run"] == run.run_id && number(&card["call"]["position"]) == call.position
    });
    let answers = facts.asks_of("card.answer").filter(|ask| {
        ask.refusal.is_none() && card.is_some_and(|card| card["card_id"] == ask.params["card_id"])
    });
    let (id, mut is_given) = (&run.run_id, call.result.is_null());
    for answer in answers {
        let is_it = answer.params["option"] == call.result;
        let timeout = call.args["question"]["timeout"].as_i64();
        let counts = answer.told().is_some_and(|told| is_in_time(facts, told, run, call, timeout));
        require!(is_it || !counts, at, "{id} never got the answer to call {}", call.position);
        is_given |= is_it;
    }
    require!(is_given, at, "nobody gave {id} the answer {}", call.result);
    Ok(())
}
