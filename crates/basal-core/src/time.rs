//! The two clocks that the core is told, and asks to be woken by.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Now {
    /// Unix milliseconds. It can step either way.
    pub wall: i64,
    /// Milliseconds that this store has been open, over all its life. It never steps.
    pub uptime: u64,
}

/// Rings when either clock reaches its time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Alarm {
    pub wall: Option<i64>,
    pub uptime: Option<u64>,
}

impl Alarm {
    pub fn has_rung(self, now: Now) -> bool {
        self.wall.is_some_and(|at| at <= now.wall) || self.uptime.is_some_and(|at| at <= now.uptime)
    }

    pub fn or(self, other: Alarm) -> Alarm {
        Alarm { wall: earlier(self.wall, other.wall), uptime: earlier(self.uptime, other.uptime) }
    }
}

pub fn earlier<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).min()
}
