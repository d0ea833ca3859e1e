//! Calls that have lost a race: their result can reach only promises that are already resolved, as
//! that of a `Promise.race` is once another of its promises has won.
//!
//! A run does not wait for such a call before it ends, and such a wait takes no event. The script may
//! still await the same promise later, and then the call is wanted again.

use std::collections::{BTreeSet, HashMap};

use rquickjs::{Ctx, Object, Result, Value};

use crate::bridge::{Bridge, Waiter};
use crate::ffi::promise::{Reaction, find_reaction, promise_resolved_by};
use crate::native;

/// A chain of promises that is deeper or wider than this counts as wanted.
const MAX_DEPTH: usize = 256;
const MAX_REACTIONS: usize = 1 << 20;

/// Who needs a promise's value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Demand {
    Nobody,
    /// Only races that are over.
    Lost,
    Wanted,
}

#[derive(Default)]
struct Walk<'js> {
    reactions: usize,
    /// Code of the script's lies on the way.
    meets_script: bool,
    /// The promises that have been passed.
    chain: Vec<Value<'js>>,
}

impl<'js> Walk<'js> {
    fn demand(&mut self, promise: &Value<'js>, depth: usize) -> Demand {
        self.chain.push(promise.clone());
        let mut most = Demand::Nobody;
        find_reaction(promise, |reaction| {
            self.reactions += 1;
            self.meets_script |= matches!(reaction, Reaction::Settles { runs_script: true, .. });
            most = most.max(match reaction {
                _ if depth == MAX_DEPTH || self.reactions > MAX_REACTIONS => Demand::Wanted,
                Reaction::TooLate => Demand::Lost,
                Reaction::Other => Demand::Wanted,
                Reaction::Settles { next, runs_script } => match self.demand(&next, depth + 1) {
                    Demand::Nobody if runs_script => Demand::Wanted,
                    demand => demand,
                },
            });
            (most == Demand::Wanted).then_some(())
        });
        most
    }
}

pub fn demand(promise: &Value) -> Demand {
    Walk::default().demand(promise, 0)
}

/// A warning, if code of the script's was to follow this call of a run that is ending. A sleep that
/// lost a race is only a timeout, and so has no `may_lose_code`.
pub fn dropped_code(waiter: &Waiter, may_lose_code: bool) -> Option<&'static str> {
    let promise = match waiter {
        Waiter::Promise { promise, .. } => Some(promise.clone()),
        Waiter::Timer { callback, .. } => promise_resolved_by(callback),
    };
    let mut walk = Walk::default();
    match promise.map(|promise| walk.demand(&promise, 0)) {
        None => Some(
            "the script returned while a timer was set, so its callback never ran; await it, or use \
             `clearTimeout`",
        ),
        Some(Demand::Wanted) => Some(
            "the script returned while a function that it did not await was sleeping or waiting, so \
             the rest of that function never ran",
        ),
        Some(Demand::Lost) if may_lose_code && walk.meets_script => {
            Some("a call lost a race, so the code that was to follow it never ran")
        }
        _ => None,
    }
}

/// The open waits for events, by position.
#[derive(Default)]
pub struct Waits<'js> {
    suspended: BTreeSet<u32>,
    /// To be looked at after this turn: those that are not suspended, and those that were awaited again.
    to_review: BTreeSet<u32>,
    /// For each promise that a suspended wait leads to: those waits.
    behind: HashMap<Value<'js>, Vec<u32>>,
}

impl Waits<'_> {
    pub fn opened(&mut self, position: u32) {
        self.to_review.insert(position);
    }

    pub fn is_open(&self, position: u32) -> bool {
        self.suspended.contains(&position) || self.to_review.contains(&position)
    }

    pub fn closed(&mut self, position: u32) {
        self.suspended.remove(&position);
        self.to_review.remove(&position);
    }
}

/// Tells the parent which waits have lost a race in this turn, and which are wanted again.
pub fn review_waits(ctx: &Ctx) -> Result<()> {
    let bridge = Bridge::of(ctx);
    let positions = Vec::from_iter(bridge.waits.borrow().to_review.iter().copied());
    let mut changed = BTreeSet::new();
    for position in positions {
        let Some(promise) = bridge.promise_of(position) else { continue };
        let mut walk = Walk::default();
        let is_lost = walk.demand(&promise, 0) == Demand::Lost;
        if is_lost {
            walk.chain.iter().try_for_each(|promise| watch(promise, position))?;
        }
        let waits = &mut *bridge.waits.borrow_mut();
        let has_changed = match is_lost {
            true => waits.to_review.remove(&position) && waits.suspended.insert(position),
            false => waits.suspended.remove(&position),
        };
        changed.extend(has_changed.then_some(position));
    }
    let waits = &mut *bridge.waits.borrow_mut();
    // With nothing else open, the script can only be waiting for one of these after all.
    if waits.suspended.len() == bridge.open_calls() {
        changed = changed.symmetric_difference(&waits.suspended).copied().collect();
        waits.to_review.append(&mut waits.suspended);
    }
    changed
        .into_iter()
        .for_each(|position| bridge.suspend(position, waits.suspended.contains(&position)));
    Ok(())
}

/// A script may leave thousands of waits behind, so they are not all looked at after each turn.
/// `await`, `then` and `Promise.race` each read a promise's `constructor`, and that marks its waits.
fn watch<'js>(promise: &Value<'js>, position: u32) -> Result<()> {
    let bridge = Bridge::of(promise.ctx());
    bridge.waits.borrow_mut().behind.entry(promise.clone()).or_default().push(position);
    native::accessor(
        &promise.get::<Object>()?,
        "constructor",
        |call| {
            {
                let bridge = call.bridge();
                let waits = &mut *bridge.waits.borrow_mut();
                let behind = waits.behind.remove(&call.this()).into_iter().flatten();
                waits
                    .to_review
                    .extend(behind.filter(|position| waits.suspended.contains(position)));
            }
            let prototype = call.this().get::<Object>()?.get_prototype();
            prototype.map(|it| it.get::<_, Value>("constructor")).transpose()
        },
        |_| Ok(()),
    )
}
