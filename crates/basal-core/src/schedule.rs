//! When a schedule is due, and what becomes of the due times that were missed.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Seconds, Year};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Timestamp, ZonedDateTime};
use serde_json::json;

use crate::text::excerpt;
use crate::{Json, duration};

/// A due time older than this is missed.
const LATE_MS: i64 = 60_000;
const DAY_MS: i64 = 86_400_000;

#[derive(Debug, Clone, PartialEq)]
pub struct Schedule {
    pub timing: Timing,
    pub missed: Missed,
    /// An interval is first due at once.
    pub immediate: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Timing {
    Cron(Box<Calendar>),
    Interval {
        ms: u64,
    },
    /// Once.
    At(i64),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Missed {
    Once,
    Skip,
    Each { cap: u32 },
}

/// A cron pattern in a zone.
#[derive(Debug, Clone, PartialEq)]
pub struct Calendar {
    text: String,
    cron: Cron,
    /// From the zone data within the program, so that every machine agrees.
    zone: TimeZone,
}

impl Calendar {
    pub fn zone(name: &str) -> Result<TimeZone, String> {
        TimeZoneDatabase::bundled().get(name).map_err(|_| {
            format!("`{}` is not an IANA zone, such as \"Europe/Zurich\"", excerpt(name))
        })
    }

    pub fn new(text: &str, zone: TimeZone) -> Result<Calendar, String> {
        let fields: Vec<&str> = text.split_whitespace().collect();
        let [minute, hour, day, _, weekday] = fields[..] else {
            return Err("a cron pattern has five fields: minute, hour, day, month, weekday".into());
        };
        // Debian's cron looks at the first character of a field, and the library does not.
        let starred = |one: &str, other: &str| one.starts_with('*') || other.starts_with('*');
        let rule =
            if starred(minute, hour) { FixedTimeRule::NoWildcard } else { FixedTimeRule::All };
        let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed);
        let parser = parser.dom_and_dow(starred(day, weekday)).fixed_time_rule(rule).build();
        let cron = parser.parse(text).map_err(|error| excerpt(&error.to_string()).into_owned())?;
        let calendar = Calendar { text: fields.join(" "), cron, zone };
        calendar.after(0).ok_or("this pattern never fires")?;
        Ok(calendar)
    }

    pub fn after(&self, ms: i64) -> Option<i64> {
        let from = self.zoned(ms.div_euclid(1000) * 1000)?;
        Some(self.cron.find_next_occurrence(&from, false).ok()?.timestamp().as_millisecond())
    }

    fn zoned(&self, ms: i64) -> Option<ZonedDateTime> {
        Some(Timestamp::from_millisecond(ms).ok()?.to_zoned_datetime(self.zone.clone()))
    }

    /// The due times from `first` through `until`: how many, and the last `kept` of them.
    fn span(&self, first: i64, until: i64, kept: usize) -> (u64, Vec<i64>) {
        let pattern = &self.cron.pattern;
        let per_day = pattern.minutes.values().len() * pattern.hours.values().len();
        let (mut count, mut due) = (0, Some(first));
        let mut newest = std::collections::VecDeque::new();
        while let Some(at) = due.filter(|at| *at <= until) {
            // Years of minutes are counted a day at a time, but for the last ones.
            let day_end = self.plain_day_from(at, first).filter(|_| per_day > kept);
            let skipped = day_end.and_then(|end| self.after(end)).filter(|it| it + DAY_MS < until);
            count += if skipped.is_some() { per_day as u64 } else { 1 };
            newest.push_back(at);
            newest.drain(..newest.len().saturating_sub(kept));
            due = skipped.or_else(|| self.after(at));
        }
        (count, newest.into())
    }

    /// The last millisecond of the day that `due` is the first due time of, if that day began after
    /// `since` and the clocks do not change near it.
    fn plain_day_from(&self, due: i64, since: i64) -> Option<i64> {
        let offset = |ms| Some(self.zoned(ms)?.offset());
        let local = due + i64::from(offset(due)?.seconds()) * 1000;
        let start = due - local.rem_euclid(DAY_MS);
        let is_plain = offset(start - DAY_MS)? == offset(start + 2 * DAY_MS)?;
        (is_plain && since < start && self.after(start - 1) == Some(due))
            .then_some(start + DAY_MS - 1)
    }
}

impl Timing {
    /// The first due time after `position`, which is the last one or the moment counting began.
    pub fn after(&self, position: i64) -> Option<i64> {
        match self {
            Timing::Cron(calendar) => calendar.after(position),
            Timing::Interval { ms } => position.checked_add_unsigned(*ms),
            Timing::At(at) => (position < *at).then_some(*at),
        }
    }

    fn span(&self, first: i64, until: i64, kept: usize) -> (u64, Vec<i64>) {
        match self {
            Timing::Cron(calendar) => calendar.span(first, until, kept),
            Timing::At(_) => (1, vec![first]),
            Timing::Interval { ms } => {
                let count = until.abs_diff(first) / ms + 1;
                let newest = count.saturating_sub(kept as u64)..count;
                (count, newest.map(|index| first.saturating_add_unsigned(index * ms)).collect())
            }
        }
    }
}

/// What a schedule owes at one moment.
#[derive(Debug, Default, PartialEq)]
pub struct Owed {
    /// Each due time with its trigger, oldest first.
    pub fires: Vec<(i64, Json)>,
    /// The last due time, fired or not.
    pub position: i64,
}

impl Schedule {
    /// Its position when it is approved.
    pub(crate) fn start(&self, now: i64) -> i64 {
        match self.timing {
            Timing::Interval { ms } if self.immediate => now.saturating_sub_unsigned(ms),
            _ => now,
        }
    }

    pub fn once_at(&self) -> Option<i64> {
        match self.timing {
            Timing::At(at) => Some(at),
            _ => None,
        }
    }

    pub fn owed(&self, position: i64, now: i64) -> Owed {
        let mut owed = Owed { fires: Vec::new(), position };
        // A due time is missed once it is late, or the next has come.
        let late = now - LATE_MS - 1;
        let Some(first) = self.timing.after(position).filter(|due| *due <= now) else {
            return owed;
        };
        let newest = self.timing.span(first, now, 1).1.pop().filter(|due| *due > late);
        let last_missed = newest.map_or(late, |due| due - 1);
        if first <= last_missed {
            let (policy, kept) = match self.missed {
                Missed::Once => ("once", 1),
                Missed::Skip => ("skip", 0),
                Missed::Each { cap } => ("each", cap as usize),
            };
            let (count, newest) = self.timing.span(first, last_missed, kept.max(1));
            owed.position = newest.last().copied().unwrap_or(first);
            let window = json!({"first": iso(first), "last": iso(owed.position)});
            let catch_up =
                json!({"policy": policy, "missed_count": count, "missed_window": window});
            let trigger = |due| json!({"kind": "schedule", "due": iso(due), "catch_up": catch_up});
            owed.fires
                .extend(newest.into_iter().take(kept).map(|due| (due, Json::of(&trigger(due)))));
        }
        if let Some(due) = newest {
            owed.fires.push((due, trigger(due)));
            owed.position = due;
        }
        owed
    }

    /// For the approval card.
    pub fn describe(&self) -> String {
        let when = match &self.timing {
            Timing::Cron(calendar) => {
                let zone = calendar.zone.iana_name().unwrap_or("UTC");
                let words = calendar.cron.describe().replacen("At ", "at ", 1);
                format!("{} in {zone} (cron `{}`)", words.trim_end_matches('.'), calendar.text)
            }
            Timing::At(_) => "once, at the time that its instance gives".to_owned(),
            Timing::Interval { ms } => {
                let first = if self.immediate { "at its approval, and then " } else { "" };
                format!("{first}every {}, from its approval", duration::format(*ms))
            }
        };
        match self.missed {
            Missed::Once => format!("{when}; once for any times that were missed"),
            Missed::Skip => format!("{when}; times that were missed are skipped"),
            Missed::Each { cap } => {
                format!("{when}; also for the last {cap} times that were missed")
            }
        }
    }
}

/// What the script sees of a due time that is not late.
pub fn trigger(due: i64) -> Json {
    Json::of(&json!({"kind": "schedule", "due": iso(due)}))
}

/// Such as `2027-01-01T09:00:00Z`.
pub fn iso(ms: i64) -> String {
    Timestamp::from_millisecond(ms).unwrap_or(Timestamp::MAX).to_string()
}

pub fn parse_time(text: &str) -> Result<i64, String> {
    let time = text.parse::<Timestamp>().map(Timestamp::as_millisecond);
    time.map_err(|_| format!("`{}` is not a time such as 2027-01-01T09:00:00Z", excerpt(text)))
}
