//! What starts a flow, and the events that it may wait for.

use std::collections::{BTreeMap, BTreeSet};

use super::decode::{duration_up_to, literal};
use super::is_agent_name;
use crate::event::{Filter, MAX_HEADER_BYTES, NAME_RULE, RECEIPTS_KEPT_MS};
use crate::schedule::{Calendar, Missed, Schedule, Timing, parse_time};
use crate::shape::{Node, Object, Problem};

const MAX_INTERVAL_MS: u64 = 3_650 * 86_400_000;
const MAX_PATTERNS: usize = 16;
const DEFAULT_EACH_CAP: u32 = 3;

#[derive(Debug, Clone, PartialEq)]
pub enum Trigger {
    Manual,
    Schedule(Schedule),
    Events(Vec<Subscription>),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Subscription {
    pub filter: Filter,
    /// An event older than this starts no run.
    pub max_age_ms: Option<u64>,
}

impl Trigger {
    pub fn schedule(&self) -> Option<&Schedule> {
        match self {
            Trigger::Schedule(schedule) => Some(schedule),
            _ => None,
        }
    }

    pub fn subscriptions(&self) -> &[Subscription] {
        match self {
            Trigger::Events(subscriptions) => subscriptions,
            _ => &[],
        }
    }
}

pub(super) fn trigger(node: Node) -> Result<Trigger, Problem> {
    let kinds = node.object(&["manual", "schedule", "events"], &[])?;
    match ["manual", "schedule", "events"].map(|kind| kinds.get(kind)) {
        [Some(manual), None, None] => manual.object(&[], &[]).map(|_| Trigger::Manual),
        [None, Some(node), None] => schedule(node).map(Trigger::Schedule),
        [None, None, Some(events)] if events.array()?.is_empty() => {
            Err(events.expected("at least one event"))
        }
        [None, None, Some(_)] => kinds.list("events", subscription).map(Trigger::Events),
        _ => Err(node.expected("exactly one of `manual`, `schedule` and `events`")),
    }
}

fn schedule(node: Node) -> Result<Schedule, Problem> {
    let fields =
        node.object(&["cron", "tz", "interval", "immediate", "at", "missed", "each_cap"], &[])?;
    let timing = match (fields.get("cron"), fields.get("interval"), fields.get("tz")) {
        (None, None, None) if fields.get("at").is_some() => {
            let at = fields.required("at")?;
            Timing::At(parse_time(&at.string()?).map_err(|why| at.problem(why))?)
        }
        _ if fields.get("at").is_some() => return Err(node.expected("`at` with no other timing")),
        (Some(cron), None, tz) => {
            let name = tz.map_or(Ok("UTC".to_owned()), Node::string)?;
            let zone = Calendar::zone(&name).map_err(|why| tz.unwrap_or(node).problem(why))?;
            let calendar = Calendar::new(&cron.string()?, zone).map_err(|why| cron.problem(why))?;
            Timing::Cron(Box::new(calendar))
        }
        (None, Some(interval), None) => {
            Timing::Interval { ms: duration_up_to(interval, MAX_INTERVAL_MS)? }
        }
        (None, Some(_), Some(tz)) => return Err(tz.problem("an interval has no zone; remove it")),
        _ => return Err(node.expected("exactly one of `cron` and `interval`")),
    };
    let cap = fields.optional("each_cap", |node| node.integer(1..=10))?;
    let each = Missed::Each { cap: cap.unwrap_or(DEFAULT_EACH_CAP) };
    let policies = [("once", Missed::Once), ("skip", Missed::Skip), ("each", each)];
    let missed = fields.optional("missed", |node| node.choice(&policies))?.unwrap_or(Missed::Once);
    let immediate = fields.optional("immediate", Node::boolean)?.unwrap_or(false);
    if immediate && fields.get("interval").is_none() {
        return Err(node.problem("`immediate` is for an `interval`"));
    }
    Ok(Schedule { timing, missed, immediate })
}

fn subscription(node: Node) -> Result<Subscription, Problem> {
    let fields = node.object(&["module", "name", "version", "match", "max_age"], &[])?;
    fields.required("version")?;
    let max_age = |node| duration_up_to(node, RECEIPTS_KEPT_MS.unsigned_abs());
    Ok(Subscription {
        filter: filter(&fields, literal)?,
        max_age_ms: fields.optional("max_age", max_age)?,
    })
}

pub(super) fn wait(node: Node) -> Result<Filter, Problem> {
    filter(&node.object(&["module", "name", "version"], &[])?, literal)
}

/// Reads `module`, `name`, and `version` and `match` if they are there.
pub(crate) fn filter(
    fields: &Object,
    pattern: fn(Node) -> Result<String, Problem>,
) -> Result<Filter, Problem> {
    let name = |field| {
        let node = fields.required(field)?;
        Some(node.string()?)
            .filter(|name| is_agent_name(name))
            .ok_or_else(|| node.problem(NAME_RULE))
    };
    let (mut patterns, mut literal) = (BTreeMap::new(), BTreeSet::new());
    for entry in fields.optional("match", Node::entries)?.unwrap_or_default() {
        let (node, is_literal) = match_value(entry.value)?;
        let text = pattern(node)?;
        literal.extend(is_literal.then(|| entry.name.clone()));
        if entry.name.len().max(text.len()) > MAX_HEADER_BYTES || patterns.len() == MAX_PATTERNS {
            let rule =
                format!("a match has up to {MAX_PATTERNS} patterns of {MAX_HEADER_BYTES} bytes");
            return Err(entry.key.problem(rule));
        }
        if patterns.insert(entry.name, text).is_some() {
            return Err(entry.key.problem("duplicate key; keep only one"));
        }
    }
    let versions =
        fields.optional("version", |node| node.integer(1..=u32::MAX))?.into_iter().collect();
    Ok(Filter { module: name("module")?, name: name("name")?, versions, patterns, literal })
}

/// Reads a pattern, `{pattern}` or `{equals}`. Gives the text, and whether it is literal.
fn match_value(node: Node) -> Result<(Node, bool), Problem> {
    if !node.text.starts_with('{') {
        return Ok((node, false));
    }
    let fields = node.object(&["equals", "pattern"], &[])?;
    match (fields.get("equals"), fields.get("pattern")) {
        (Some(text), None) => Ok((text, true)),
        (None, Some(pattern)) => Ok((pattern, false)),
        _ => Err(node.problem("give either `equals` or `pattern`")),
    }
}
