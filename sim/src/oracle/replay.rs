use std::collections::{BTreeMap, BTreeSet};

use super::Checked;
use super::facts::Facts;
use crate::history::{Frame, Observation};

pub const PROMISE: &str = "A replay has the same calls, order of delivery, time and randomness, as \
                           far as the journal survived.";

/// The longest that any activation of a run has got.
#[derive(Default)]
struct Transcript<'a> {
    frames: Vec<&'a Frame>,
    /// How many of them the world has acted on, so that no crash may take them back.
    pinned: usize,
}

impl Transcript<'_> {
    fn pin_through(&mut self, position: u32) {
        let calls =
            self.frames.iter().enumerate().filter(|(_, it)| matches!(it, Frame::Call { .. }));
        let end = calls.take(position as usize + 1).last().map_or(0, |(index, _)| index + 1);
        self.pinned = self.pinned.max(end);
    }
}

pub fn check(facts: &Facts) -> Checked {
    let mut transcripts: BTreeMap<&str, Transcript> = BTreeMap::new();
    let mut progress = BTreeMap::new();
    let mut forged = BTreeSet::new();
    for (at, what) in facts.events() {
        match what {
            Observation::Opening => {
                transcripts.values_mut().for_each(|it| it.frames.truncate(it.pinned));
                progress.clear();
            }
            Observation::Frame { activation, trigger, frame, .. } if *frame != Frame::Over => {
                let frames = &mut transcripts.entry(trigger).or_default().frames;
                let index = progress.entry(activation).or_insert(0);
                match frames.get(*index) {
                    None => frames.push(frame),
                    Some(first) => require!(
                        *first == frame,
                        at,
                        "the run of {trigger} had {first:?}, and its replay has {frame:?}"
                    ),
                }
                *index += 1;
            }
            Observation::Sent { request, intent: Some(intent), .. } if !request.is_read() => {
                let Some((.., trigger)) = request.source() else { continue };
                transcripts.entry(trigger).or_default().pin_through(intent.position);
            }
            Observation::Forged { trigger } => drop(forged.insert(trigger.as_str())),
            _ => {}
        }
    }
    for (at, run) in facts.final_runs().filter(|(_, run)| run.failed_with("replay_mismatch")) {
        let is_forged = run.trigger_id().is_some_and(|trigger| forged.contains(trigger));
        require!(is_forged, at, "{} failed: {:?}", run.run_id, run.error);
    }
    Ok(())
}
