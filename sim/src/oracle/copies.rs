use super::Checked;
use super::facts::Facts;
use crate::history::{Observation, Stop};

pub const PROMISE: &str = "A copy of a store resumes no run and fires no schedule until it is told \
                           that it was moved, and no other store asks.";

pub fn check(facts: &Facts) -> Checked {
    // From each copying to the operator's word, and to the answer to that.
    let mut spans = Vec::new();
    for (copied, what) in facts.events() {
        let &Observation::Copied { unfinished } = what else { continue };
        let word = facts.asks_of("store.moved").find(|ask| ask.at > copied);
        let (said, told) = (word.map(|ask| ask.at), word.and_then(|ask| ask.told()));
        let said = said.unwrap_or(facts.history.len());
        spans.push((copied, told.map_or(u64::MAX, |told| facts.history[told].at_ms)));
        for (at, what) in facts.events().take(said).skip(copied) {
            match what {
                Observation::Frame { trigger, .. } if unfinished > 0 => {
                    return Err((at, format!("the copy took up {trigger} without asking")));
                }
                Observation::Sent { request, .. } if unfinished > 0 => {
                    return Err((at, format!("the copy sent {} without asking", request.target)));
                }
                _ => {}
            }
        }
        let unasked = facts.wall(copied) + 1..facts.wall(said - 1);
        for (at, run) in facts.final_runs().filter(|_| facts.is_clock_in_order()) {
            let has_fired = run.trigger["due"].is_string() && unasked.contains(&run.admitted_at);
            require!(!has_fired, at, "the copy fired {} without asking", run.run_id);
        }
    }
    for (at, what) in facts.events() {
        let asks = *what == Observation::Stopped(Stop::Asks)
            || matches!(what, Observation::Retried { code, .. } if code == "moved_or_copied");
        // A refusal may be heard just after an answer that left with it.
        let is_copy = || spans.iter().any(|it| it.0 < at && facts.history[at].at_ms <= it.1);
        require!(!asks || is_copy(), at, "a store that is no copy asked whether it was moved");
    }
    Ok(())
}
