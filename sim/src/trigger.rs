//! What starts a flow besides the operator, and the events that a plan can publish.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// Every event is from this module.
pub const MODULE: &str = "ci";

const REPOS: [&str; 3] = ["acme/app", "Acme/Lib", "other/app"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum On {
    /// Each push, or those whose `repo` has this pattern.
    Push(Option<String>),
    /// So many minutes from its approval.
    Every(u32, Missed),
    /// The same, and at its approval too.
    FromNow(u32, Missed),
    /// So many seconds from its approval.
    Often(u32, Missed),
    /// This hour and minute in Zurich.
    Daily(u32, u32, Missed),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Missed {
    Once,
    Skip,
    Each,
}

/// An event's name.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    Push,
    Done,
}

impl On {
    /// The manifest's `trigger`.
    pub fn manifest(&self) -> Value {
        match self {
            On::Push(repo) => {
                let mut event = json!({ "module": MODULE, "name": Topic::Push, "version": 1 });
                repo.iter().for_each(|repo| event["match"] = json!({ "repo": repo }));
                json!({ "events": [event] })
            }
            On::Every(minutes, missed) | On::FromNow(minutes, missed) => {
                let immediate = matches!(self, On::FromNow(..));
                json!({ "schedule": { "interval": format!("{minutes}m"), "missed": missed, "immediate": immediate } })
            }
            On::Often(seconds, missed) => {
                json!({ "schedule": { "interval": format!("{seconds}s"), "missed": missed } })
            }
            On::Daily(hour, minute, missed) => {
                let cron = format!("{minute} {hour} * * *");
                json!({ "schedule": { "cron": cron, "tz": "Europe/Zurich", "missed": missed } })
            }
        }
    }
}

/// JavaScript that gives what [`name`] does. A queued run may have its trigger from another version.
pub(crate) fn name_in_script(flow: &str) -> String {
    format!("trigger.id ?? \"{flow}-\" + (trigger.due ?? trigger.event.event_key)")
}

/// A name for one trigger of one flow, which no other has.
pub(crate) fn name(flow: &str, trigger: &Value) -> Option<String> {
    let key = trigger["event"]["event_key"].as_str().or(trigger["due"].as_str());
    let program = trigger["code"].as_str().map(crate::flow::id_in);
    trigger["id"].as_str().or(program).map(str::to_owned).or(key.map(|key| format!("{flow}-{key}")))
}

/// The params of `event.emit`. Even numbers are pushes.
pub(crate) fn event(number: u32) -> Value {
    let name = if number.is_multiple_of(2) { Topic::Push } else { Topic::Done };
    let headers = json!({ "repo": REPOS[number as usize % REPOS.len()] });
    json!({ "module": MODULE, "name": name, "key": format!("e{number}"), "headers": headers })
}
