//! Which run needs the core next, and which waiting runs still hold an activation.

use std::collections::BTreeSet;

use crate::{Alarm, Now, RunNumber};

/// The most waiting runs that keep an activation.
const MAX_LINGERING: usize = 1024;

/// One run's entries in [`Alarms`].
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Booking {
    pub alarm: Alarm,
    pub lingers_until: Option<u64>,
}

#[derive(Debug, Default)]
pub(super) struct Alarms {
    wall: BTreeSet<(i64, RunNumber)>,
    uptime: BTreeSet<(u64, RunNumber)>,
    lingering: BTreeSet<(u64, RunNumber)>,
}

impl Alarms {
    pub fn rebook(&mut self, run: RunNumber, booked: &mut Booking, wanted: Booking) {
        replace(&mut self.wall, run, booked.alarm.wall, wanted.alarm.wall);
        replace(&mut self.uptime, run, booked.alarm.uptime, wanted.alarm.uptime);
        replace(&mut self.lingering, run, booked.lingers_until, wanted.lingers_until);
        *booked = wanted;
    }

    pub fn next(&self) -> Alarm {
        let (wall, uptime) = (self.wall.first(), self.uptime.first());
        Alarm { wall: wall.map(|first| first.0), uptime: uptime.map(|first| first.0) }
    }

    pub fn rung(&self, now: Now) -> Vec<RunNumber> {
        let wall = self.wall.range(..=(now.wall, RunNumber::MAX)).map(|rung| rung.1);
        let uptime = self.uptime.range(..=(now.uptime, RunNumber::MAX)).map(|rung| rung.1);
        wall.chain(uptime).collect()
    }

    /// The run that must give up its activation, if too many linger.
    pub fn crowded_out(&self) -> Option<RunNumber> {
        self.lingering.first().filter(|_| self.lingering.len() > MAX_LINGERING).map(|first| first.1)
    }
}

fn replace<T: Ord>(
    set: &mut BTreeSet<(T, RunNumber)>,
    run: RunNumber,
    old: Option<T>,
    new: Option<T>,
) {
    if old != new {
        if let Some(at) = old {
            set.remove(&(at, run));
        }
        set.extend(new.map(|at| (at, run)));
    }
}
