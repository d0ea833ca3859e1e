//! The remote calls that one run has open in this process. None of this is durable.

use std::collections::{BTreeMap, BTreeSet};

use crate::calls::Remote;
use crate::{Outcome, Position, Timeout};

/// More calls than this are held, so that one crash leaves the operator a bounded number of cards.
const MAX_FLYING: usize = 64;

#[derive(Debug)]
pub(super) struct Flight {
    pub remote: Remote,
    /// Tries that have come back without an outcome.
    pub failures: u32,
    /// Tries that found an earlier one still in progress. They do not count as failures.
    pub polls: u32,
    /// An earlier try may have arrived, and nothing says what came of it.
    pub in_doubt: bool,
    /// The last answer to a keyed call that was not final.
    pub last: Option<Outcome>,
}

impl Flight {
    pub fn new(remote: Remote, in_doubt: bool) -> Flight {
        Flight { remote, failures: 0, polls: 0, in_doubt, last: None }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Leg {
    /// To be sent when there is room.
    Ready,
    /// With a host, which is given up on when this expires.
    Flying(Timeout),
    /// Ready again at this uptime.
    Resting { until: u64 },
}

#[derive(Debug, Default)]
pub(super) struct Flights {
    all: BTreeMap<Position, (Flight, Leg)>,
    ready: BTreeSet<Position>,
    flying: BTreeSet<(u64, Position)>,
    resting: BTreeSet<(u64, Position)>,
}

impl Flights {
    pub fn put(&mut self, position: Position, flight: Flight, leg: Leg) {
        match leg {
            Leg::Ready => self.ready.insert(position),
            Leg::Flying(timeout) => self.flying.insert((timeout.next_check(), position)),
            Leg::Resting { until } => self.resting.insert((until, position)),
        };
        self.all.insert(position, (flight, leg));
    }

    pub fn take(&mut self, position: Position) -> Option<(Flight, Leg)> {
        let (flight, leg) = self.all.remove(&position)?;
        match leg {
            Leg::Ready => self.ready.remove(&position),
            Leg::Flying(timeout) => self.flying.remove(&(timeout.next_check(), position)),
            Leg::Resting { until } => self.resting.remove(&(until, position)),
        };
        Some((flight, leg))
    }

    pub fn is_flying(&self, position: Position) -> bool {
        matches!(self.all.get(&position), Some((_, Leg::Flying(_))))
    }

    pub fn any_flying(&self) -> bool {
        !self.flying.is_empty()
    }

    pub fn has_room(&self) -> bool {
        self.flying.len() < MAX_FLYING
    }

    pub fn first_ready(&self) -> Option<Position> {
        self.ready.first().copied()
    }

    /// The calls that are not with a host.
    pub fn grounded(&self) -> Vec<Position> {
        self.ready.iter().copied().chain(self.resting.iter().map(|&(_, at)| at)).collect()
    }

    pub fn next_alarm(&self) -> Option<u64> {
        self.first_alarm().map(|(until, _)| until)
    }

    /// A call whose leg is over at `uptime`.
    pub fn overdue(&self, uptime: u64) -> Option<Position> {
        self.first_alarm().filter(|&(until, _)| until <= uptime).map(|(_, position)| position)
    }

    fn first_alarm(&self) -> Option<(u64, Position)> {
        crate::time::earlier(self.flying.first(), self.resting.first()).copied()
    }
}
