//! How fast a flow's runs arrive and start. It is kept in memory: a restart begins a new window.

/// A window begins with the first run after the one before.
const WINDOW_MS: u64 = 60_000;

/// An agent's flow that is over its limit for this many windows in a row is disabled.
const MAX_WINDOWS_OVER: u32 = 3;

#[derive(Debug, Default)]
pub(super) struct Rate {
    /// An uptime.
    pub ends_at: u64,
    arrived: u32,
    started: u32,
    /// How many windows in a row were over, up to the one before this.
    windows_over: u32,
    is_over: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Pressure {
    Within,
    /// This arrival is the first over the limit since a window that was within it.
    NewlyOver,
    Over,
    OverForTooLong,
}

impl Rate {
    pub fn arrive(&mut self, uptime: u64, limit: u32) -> Pressure {
        self.roll(uptime);
        self.arrived = self.arrived.saturating_add(1);
        let was_over = self.is_over || self.windows_over > 0;
        self.is_over |= self.arrived > limit;
        match self.is_over {
            false => Pressure::Within,
            true if !was_over => Pressure::NewlyOver,
            true if self.windows_over + 1 < MAX_WINDOWS_OVER => Pressure::Over,
            true => Pressure::OverForTooLong,
        }
    }

    /// Counts a start, unless the window has had its share.
    pub fn start(&mut self, uptime: u64, limit: u32) -> bool {
        self.roll(uptime);
        let may_start = self.started < limit;
        self.started += u32::from(may_start);
        may_start
    }

    /// Whether runs wait for the next window.
    pub fn is_spent(&self, uptime: u64, limit: u32) -> bool {
        uptime < self.ends_at && self.started >= limit
    }

    fn roll(&mut self, uptime: u64) {
        if uptime >= self.ends_at {
            let in_a_row = self.is_over && uptime < self.ends_at + WINDOW_MS;
            let windows_over = if in_a_row { self.windows_over + 1 } else { 0 };
            *self = Rate { ends_at: uptime + WINDOW_MS, windows_over, ..Rate::default() };
        }
    }
}
