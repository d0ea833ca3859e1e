//! Spotting a script's retry of a request that lost a race, as against its own timeout. The parent
//! gives such a retry the first one's idempotency key.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

/// Of equal requests only the oldest are looked at, since no more than this are sent at once.
const MAX_CANDIDATES: usize = 64;

/// The fetches and calls of tools that are open, or that had lost a race when their outcome came.
#[derive(Default)]
pub struct Requests {
    /// The hash of the op and the arguments, and the position.
    equal: BTreeSet<(u64, u32)>,
    /// The hash of each that is open.
    open: BTreeMap<u32, u64>,
}

impl Requests {
    /// Gives the request that this one repeats, if it does.
    pub fn issued(
        &mut self,
        position: u32,
        (op, args): (&str, &str),
        has_lost: impl Fn(u32) -> bool,
    ) -> Option<u32> {
        let mut hasher = DefaultHasher::new();
        (op, args).hash(&mut hasher);
        let hash = hasher.finish();
        let mut earlier = self.equal.range((hash, 0)..(hash, position)).take(MAX_CANDIDATES);
        let lost = earlier.find(|(_, at)| !self.open.contains_key(at) || has_lost(*at)).copied();
        if let Some(lost) = lost {
            self.equal.remove(&lost);
        }
        self.equal.insert((hash, position));
        self.open.insert(position, hash);
        lost.map(|(_, at)| at)
    }

    pub fn closed(&mut self, position: u32, has_lost: impl FnOnce() -> bool) {
        if let Some(hash) = self.open.remove(&position).filter(|_| !has_lost()) {
            self.equal.remove(&(hash, position));
        }
    }
}
