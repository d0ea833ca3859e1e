//! Events, and the filters that choose among them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::text::excerpt;
use crate::{Failure, FlowNumber, Json};

/// Its events are basal's own.
pub const OWN_MODULE: &str = "basal";
/// How long the key of an event or a trigger is remembered.
pub const RECEIPTS_KEPT_MS: i64 = 30 * 86_400_000;

const MAX_KEY_BYTES: usize = 256;
const MAX_HEADERS: usize = 64;
pub(crate) const MAX_HEADER_BYTES: usize = 1_024;

/// Leaves room in one value for all that surrounds a body.
const MAX_BODY_BYTES: usize = Json::MAX_BYTES - (1 << 20);
const MAX_BODY_DEPTH: usize = Json::MAX_DEPTH - 2;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub module: String,
    pub name: String,
    pub version: u32,
    pub event_key: String,
    pub headers: BTreeMap<String, String>,
    pub body: Json,
    /// The flows that its publisher lets read it, unless all may.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub readers: Option<BTreeSet<FlowNumber>>,
}

/// An event that the store keeps for the runs that may wait for it.
#[derive(Debug)]
pub struct KeptEvent {
    pub number: u64,
    pub event: Event,
    /// When it arrived.
    pub at: i64,
}

impl Event {
    pub fn is_for(&self, flow: FlowNumber) -> bool {
        self.readers.as_ref().is_none_or(|readers| readers.contains(&flow))
    }

    /// As a script sees it.
    pub(crate) fn shown(&self) -> Json {
        Json::of(&Event { readers: None, ..self.clone() })
    }

    pub fn check(&self) -> Result<(), Failure> {
        let invalid = |message: String| Err(Failure::new("invalid_arguments", message));
        if let Some(name) = [&self.module, &self.name].into_iter().find(|name| !is_name(name)) {
            return invalid(format!("`{}`: {NAME_RULE}", excerpt(name)));
        }
        if !(1..=MAX_KEY_BYTES).contains(&self.event_key.len()) {
            return invalid(format!("an event's key has 1 to {MAX_KEY_BYTES} bytes"));
        }
        let is_long =
            |(name, value): (&String, &String)| name.len().max(value.len()) > MAX_HEADER_BYTES;
        if self.headers.len() > MAX_HEADERS || self.headers.iter().any(is_long) {
            return invalid(format!(
                "an event has up to {MAX_HEADERS} headers of {MAX_HEADER_BYTES} bytes"
            ));
        }
        Json::parse_within(self.body.text(), MAX_BODY_BYTES, MAX_BODY_DEPTH).map(drop).map_err(
            |_| {
                let message =
                    format!("an event's body may be 7 MiB of JSON, {MAX_BODY_DEPTH} deep");
                Failure::new("too_large", message)
            },
        )
    }

    /// What a flow remembers it by.
    pub fn receipt(&self) -> String {
        format!("{}/{}/{}", self.module, self.name, self.event_key)
    }

    /// A filter can match only if its [`Filter::anchor`] is among these.
    pub fn anchors(&self) -> impl Iterator<Item = String> {
        let headers = self.headers.iter().map(|(name, value)| anchor(name, value));
        [String::new()].into_iter().chain(headers)
    }
}

pub(crate) const NAME_RULE: &str = "a name has 1 to 128 ASCII letters, digits, `-`, `_` and `.`";

fn is_name(name: &str) -> bool {
    crate::manifest::is_agent_name(name)
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Filter {
    pub module: String,
    pub name: String,
    /// Empty for any.
    pub versions: Vec<u32>,
    /// Each header's pattern, in which `*` stands for any text.
    pub patterns: BTreeMap<String, String>,
    /// The headers in whose pattern `*` is only a star.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub literal: BTreeSet<String>,
}

impl Filter {
    pub fn matches(&self, event: &Event) -> bool {
        let has = |(name, pattern): (&String, &String)| {
            let value = event.headers.get(name).filter(|value| !value.is_empty());
            let is_same = if self.literal.contains(name) { str::eq } else { fits };
            value.is_some_and(|value| is_same(&folded(name, pattern), &folded(name, value)))
        };
        (&self.module, &self.name) == (&event.module, &event.name)
            && (self.versions.is_empty() || self.versions.contains(&event.version))
            && self.patterns.iter().all(has)
    }

    /// Its exact headers, as one of them: what a store finds it by among many. The longest is taken
    /// as the likeliest to differ from other filters'.
    pub fn anchor(&self) -> String {
        let exact = self
            .patterns
            .iter()
            .filter(|(name, it)| self.literal.contains(*name) || !it.contains('*'));
        let longest = exact.max_by_key(|(_, pattern)| pattern.len());
        longest.map_or_else(String::new, |(name, value)| anchor(name, value))
    }

    /// For the approval card.
    pub fn describe(&self) -> String {
        let mut text = format!("{}/{}", self.module, self.name);
        text.extend(self.versions.iter().map(|version| format!(" v{version}")));
        for (index, (name, pattern)) in self.patterns.iter().enumerate() {
            let joint = if index == 0 { "where" } else { "and" };
            let is = if self.literal.contains(name) { "is exactly" } else { "is" };
            text +=
                &format!(" {joint} {} {is} \"{}\"", excerpt(name), crate::text::escape(pattern));
        }
        text
    }
}

fn anchor(name: &str, value: &str) -> String {
    format!("{name}={}", folded(name, value))
}

/// Repositories are named without regard to case.
fn folded(name: &str, text: &str) -> String {
    if name == "repo" { text.to_ascii_lowercase() } else { text.to_owned() }
}

/// Whether `text` fits a pattern in which only `*` is special.
pub fn fits(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let inner = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail));
    inner.is_some_and(|inner| {
        middle.split('*').try_fold(inner, |left, part| Some(left.split_once(part)?.1)).is_some()
    })
}
