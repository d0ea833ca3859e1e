//! One parameter of a template: its bounds, and the check of a value against them.

use serde::Serialize;
use serde_json::{Value, json};
use url::Url;

use super::decode::{duration_up_to, root};
use super::template::MAX_LIFETIME_MS;
use super::{Root, net};
use crate::schedule::{iso, parse_time};
use crate::shape::{Entry, Node, Problem};
use crate::text::escape;
use crate::{Failure, duration};

const MAX_TEXT_BYTES: usize = 4_096;
/// Every integer up to this one is exact in a script.
const MAX_INTEGER: i64 = 1 << 53;

#[derive(Debug, Clone, PartialEq)]
pub struct Param {
    pub name: String,
    pub bounds: Bounds,
}

/// As a manifest has them.
#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Bounds {
    Path { under: Vec<String> },
    Repo { under: Vec<String> },
    Url { hosts: Vec<String> },
    Duration { min: String, max: String },
    Timestamp { max_ahead: String },
    String { max_bytes: u32 },
    Enum { values: Vec<String> },
    Integer { min: i64, max: i64 },
}

const FIELDS: [(&str, &[&str]); 8] = [
    ("path", &["type", "under"]),
    ("repo", &["type", "under"]),
    ("url", &["type", "hosts"]),
    ("duration", &["type", "min", "max"]),
    ("timestamp", &["type", "max_ahead"]),
    ("string", &["type", "max_bytes"]),
    ("enum", &["type", "values"]),
    ("integer", &["type", "min", "max"]),
];

impl Bounds {
    pub fn kind(&self) -> &'static str {
        match self {
            Bounds::Path { .. } => "path",
            Bounds::Repo { .. } => "repo",
            Bounds::Url { .. } => "url",
            Bounds::Duration { .. } => "duration",
            Bounds::Timestamp { .. } => "timestamp",
            Bounds::String { .. } => "string",
            Bounds::Enum { .. } => "enum",
            Bounds::Integer { .. } => "integer",
        }
    }

    pub(super) fn under(&self) -> &[String] {
        match self {
            Bounds::Path { under } | Bounds::Repo { under } => under,
            _ => &[],
        }
    }

    /// `under` is its roots as they were approved.
    pub fn describe(&self, under: &[Root]) -> String {
        let roots = || under.iter().map(|root| root.real.as_str()).collect::<Vec<_>>().join(" or ");
        let text = match self {
            Bounds::Path { .. } => format!("a path under {}", roots()),
            Bounds::Repo { .. } => format!("a repository under {}", roots()),
            Bounds::Url { hosts } => format!("an https URL at {}", hosts.join(" or ")),
            Bounds::Duration { min, max } => format!("a duration from {min} to {max}"),
            Bounds::Timestamp { max_ahead } => {
                format!("a time such as 2027-01-01T09:00:00Z, up to {max_ahead} ahead")
            }
            Bounds::String { max_bytes } => format!("text of up to {max_bytes} bytes"),
            Bounds::Enum { values } => format!("one of {}", json!(values)),
            Bounds::Integer { min, max } => format!("a whole number from {min} to {max}"),
        };
        escape(&text).into_owned()
    }
}

fn ms(text: &str) -> u64 {
    duration::parse(text).unwrap_or_default()
}

impl Param {
    pub(super) fn read(Entry { name, key, value: node }: Entry) -> Result<Param, Problem> {
        let is_word = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        if !(1..=64).contains(&name.len()) || !is_word {
            return Err(key.expected("a name of 1 to 64 ASCII letters, digits and `_`"));
        }
        let kind = node.entries()?.into_iter().find(|entry| entry.name == "type");
        let kind = kind.ok_or_else(|| node.problem("`type` is missing"))?.value;
        let fields = node.object(kind.choice(&FIELDS)?, &[])?;
        let list = |name, read: fn(Node) -> Result<String, Problem>| {
            let (node, items) = (fields.required(name)?, fields.list(name, read)?);
            if items.is_empty() { Err(node.expected("at least one")) } else { Ok(items) }
        };
        let span =
            |name| Ok(duration::format(duration_up_to(fields.required(name)?, MAX_LIFETIME_MS)?));
        let integer = |name| {
            let node = fields.required(name)?;
            let number =
                node.text.parse().ok().filter(|it| (-MAX_INTEGER..=MAX_INTEGER).contains(it));
            number.ok_or_else(|| node.expected("a whole number within 2^53"))
        };
        let bounds = match kind.string()?.as_str() {
            "path" => Bounds::Path { under: list("under", root)? },
            "repo" => Bounds::Repo { under: list("under", root)? },
            "url" => Bounds::Url { hosts: list("hosts", net::host_name)? },
            "duration" => Bounds::Duration { min: span("min")?, max: span("max")? },
            "timestamp" => Bounds::Timestamp { max_ahead: span("max_ahead")? },
            "enum" => Bounds::Enum { values: list("values", |node| node.string())? },
            "integer" => Bounds::Integer { min: integer("min")?, max: integer("max")? },
            _ => Bounds::String { max_bytes: fields.required("max_bytes")?.integer(1..=65_536)? },
        };
        match &bounds {
            Bounds::Duration { min, max } if ms(min) > ms(max) => {}
            Bounds::Integer { min, max } if min > max => {}
            _ => return Ok(Param { name, bounds }),
        }
        Err(node.problem("`min` is above `max`"))
    }

    /// The value as an instance has it, if it is within the bounds. `resolve` gives a path's real one.
    pub(crate) fn check(
        &self,
        value: &Value,
        under: &[Root],
        now: i64,
        resolve: &mut dyn FnMut(&str) -> Result<String, Failure>,
    ) -> Result<Value, Failure> {
        let text = value.as_str().filter(|it| it.len() <= MAX_TEXT_BYTES && !it.contains('\0'));
        let checked = match &self.bounds {
            Bounds::Path { .. } | Bounds::Repo { .. } => {
                // Why it failed could tell of what lies outside the bounds.
                let real = text.and_then(|path| resolve(path).ok());
                let is_under = |path: &String| under.iter().any(|root| root.holds(path));
                real.filter(is_under).map(Value::from)
            }
            Bounds::Url { hosts } => text.and_then(|it| Url::parse(it).ok()).and_then(|url| {
                let is_at = |host: &String| url.authority() == host;
                (url.scheme() == "https" && hosts.iter().any(is_at)).then(|| url.as_str().into())
            }),
            Bounds::Duration { min, max } => {
                let is_within = |it: &&str| (ms(min)..=ms(max)).contains(&ms(it));
                text.filter(is_within).map(Value::from)
            }
            Bounds::Timestamp { max_ahead } => {
                let latest = now.saturating_add_unsigned(ms(max_ahead));
                time_of(value).filter(|at| (0..=latest).contains(at)).map(|_| value.clone())
            }
            Bounds::String { max_bytes } => {
                value.as_str().filter(|it| it.len() <= *max_bytes as usize).map(Value::from)
            }
            Bounds::Enum { values } => values.iter().find(|it| *value == **it).map(|it| json!(it)),
            Bounds::Integer { min, max } => {
                value.as_i64().filter(|it| (*min..=*max).contains(it)).map(Value::from)
            }
        };
        checked.ok_or_else(|| self.refusal(under))
    }

    pub(crate) fn refusal(&self, under: &[Root]) -> Failure {
        let message = format!("`{}` must be {}", self.name, self.bounds.describe(under));
        Failure::new("param_out_of_bounds", message)
    }

    /// What stands for a checked value in the manifest.
    pub(super) fn in_manifest(&self, value: &Value) -> String {
        let text = value.as_str().unwrap_or_default();
        match self.bounds {
            Bounds::Url { .. } => {
                Url::parse(text).map(|url| url.authority().to_owned()).unwrap_or_default()
            }
            Bounds::Timestamp { .. } => iso(time_of(value).unwrap_or_default()),
            _ => text.to_owned(),
        }
    }

    /// A value within the bounds, for the dry run on a card.
    pub(crate) fn sample(&self, under: &[Root], now: i64) -> Value {
        match &self.bounds {
            Bounds::Path { .. } | Bounds::Repo { .. } => {
                json!(under.first().map(|root| &root.real))
            }
            Bounds::Url { hosts } => json!(format!("https://{}/", hosts[0])),
            Bounds::Duration { min, .. } => json!(min),
            Bounds::Timestamp { max_ahead } => {
                json!(iso(now.saturating_add_unsigned(ms(max_ahead))))
            }
            Bounds::String { max_bytes } => json!(format!("{:.*}", *max_bytes as usize, "example")),
            Bounds::Enum { values } => json!(values[0]),
            Bounds::Integer { min, .. } => json!(min),
        }
    }
}

/// Of Unix milliseconds, or a time with its offset.
fn time_of(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| parse_time(value.as_str()?).ok())
}
