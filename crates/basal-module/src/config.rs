//! `HOME/config.toml`. Every mistake in it is refused with its line.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::ops::Range;
use std::path::Path;
use std::{fs, io};

use basal_core::codemode::Rules;
use basal_core::manifest::is_agent_name;
use basal_core::{Failure, duration};
use hyper::header::HeaderName;
use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use toml::de::DeTable;
use url::Url;

use crate::home::{CONFIG, Home};
use crate::io_failure;
use crate::packs::{Listed, Packs};

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub node: Option<Name>,
    /// How long a run is kept after it has ended.
    pub retention: Retention,
    /// The names, besides `localhost`, under which the API may be addressed.
    pub hosts: Vec<Name>,
    pub notify: Vec<Notify>,
    pub hooks: BTreeMap<Name, Hook>,
    pub agents: BTreeMap<Name, Agent>,
    pub modules: BTreeMap<Name, crate::modules::Module>,
    pub mcp_config: Option<String>,
    /// In the order of preference.
    pub models: Vec<crate::models::Model>,
    pub events: Option<crate::fleet::Events>,
    pub fleet: crate::fleet::Settings,
    #[serde(rename = "packs")]
    pub listed_packs: Vec<Listed>,
    /// Only [`Config::load`] reads them.
    #[serde(skip)]
    pub packs: Packs,
}

/// Safe in a path, a URL and a file's name.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(name: String) -> Result<Name, Self::Error> {
        let rule = "a name is 1 to 128 ASCII letters, digits, `-`, `_` and `.`";
        is_agent_name(&name).then_some(Name(name)).ok_or(rule)
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Retention {
    pub ms: u64,
}

impl Default for Retention {
    fn default() -> Retention {
        Retention { ms: 30 * 86_400_000 }
    }
}

impl TryFrom<String> for Retention {
    type Error = String;

    fn try_from(text: String) -> Result<Retention, String> {
        match duration::parse(&text).map_err(|error| error.to_string())? {
            ms @ 1..=3_153_600_000_000 => Ok(Retention { ms }),
            _ => Err("`retention` is from 1s to 36500d".to_owned()),
        }
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Agent {
    pub on_wake: Option<Program>,
    read: Vec<Pattern>,
    allow: Vec<Pattern>,
    ask: Vec<Pattern>,
    deny: Vec<Pattern>,
    /// A call that must ask does so in the agent's MCP client too.
    pub elicit: bool,
}

impl Agent {
    pub fn rules(&self) -> Rules {
        let [read, allow, ask, deny] = [&self.read, &self.allow, &self.ask, &self.deny]
            .map(|patterns| patterns.iter().map(|pattern| pattern.0.clone()).collect());
        Rules { read, allow, ask, deny }
    }
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Pattern(String);

/// A `deny` that could match no tool must not pass for one that holds.
impl TryFrom<String> for Pattern {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Pattern, Self::Error> {
        let is_sound = text.contains('/') || text.contains('*') && !text.contains('.');
        let rule = r#"a pattern is over module/tool, such as "files/write_file" or "files/*""#;
        (is_sound && text.trim() == text).then_some(Pattern(text)).ok_or(rule)
    }
}

/// A program and its arguments. No shell reads them.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Program {
    pub name: String,
    pub args: Vec<String>,
}

impl TryFrom<Vec<String>> for Program {
    type Error = &'static str;

    fn try_from(words: Vec<String>) -> Result<Program, Self::Error> {
        match words.split_first() {
            Some((name, args)) if !name.is_empty() => {
                Ok(Program { name: name.clone(), args: args.to_vec() })
            }
            _ => Err(r#"a command is a list that starts with a program, such as ["logger"]"#),
        }
    }
}

#[derive(Debug)]
pub struct Notify {
    pub target: Target,
    pub format: Format,
    pub on: Vec<Kind>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Target {
    Url { url: Url, secret: Option<Name> },
    Command(Program),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Format {
    #[default]
    Json,
    Text,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Card,
    Failed,
    Disabled,
    Notice,
    /// For an agent, and never for the operator.
    #[serde(skip_deserializing)]
    Wake,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NotifyFields {
    url: Option<String>,
    secret: Option<Name>,
    command: Option<Program>,
    #[serde(default)]
    format: Format,
    on: Option<Vec<Kind>>,
}

/// With `try_from`, a mistake in any entry would be given the line of the first.
impl<'de> Deserialize<'de> for Notify {
    fn deserialize<D: Deserializer<'de>>(entry: D) -> Result<Notify, D::Error> {
        #[derive(Deserialize)]
        struct Entry(#[serde(deserialize_with = "checked")] Notify);
        fn checked<'de, D: Deserializer<'de>>(entry: D) -> Result<Notify, D::Error> {
            NotifyFields::deserialize(entry)?.try_into().map_err(D::Error::custom)
        }
        Entry::deserialize(entry).map(|entry| entry.0)
    }
}

impl TryFrom<NotifyFields> for Notify {
    type Error = &'static str;

    fn try_from(fields: NotifyFields) -> Result<Notify, Self::Error> {
        let target = match (fields.url, fields.command, fields.secret) {
            (Some(url), None, secret) => {
                let url = Url::parse(&url).ok().filter(|url| {
                    matches!(url.scheme(), "http" | "https") && !url.authority().contains('@')
                });
                let rule = "`url` is an http or https URL, without a user or a password";
                Target::Url { url: url.ok_or(rule)?, secret }
            }
            (None, Some(program), None) => Target::Command(program),
            (None, Some(_), Some(_)) => return Err("only a `url` takes a `secret`"),
            _ => return Err("give exactly one of `url` and `command`"),
        };
        let all = || vec![Kind::Card, Kind::Failed, Kind::Disabled, Kind::Notice];
        let on = Some(fields.on.unwrap_or_else(all)).filter(|on| !on.is_empty());
        let on = on.ok_or("`on` is empty; leave it out to hear of everything")?;
        Ok(Notify { target, format: fields.format, on })
    }
}

#[derive(Debug, Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    pub verify: Verify,
    pub secret: Name,
    #[serde(deserialize_with = "header")]
    pub name_header: HeaderName,
    #[serde(deserialize_with = "header")]
    pub key_header: HeaderName,
    /// Fields of the body that become headers of the event.
    #[serde(default)]
    pub labels: BTreeMap<Name, Pointer>,
    pub listen: Option<SocketAddr>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
pub enum Verify {
    #[serde(rename = "hmac-sha256")]
    Hmac,
    #[serde(rename = "token")]
    Token,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub struct Pointer(pub String);

impl TryFrom<String> for Pointer {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Pointer, Self::Error> {
        let rule = r#"a label is a JSON pointer, such as "/workflow_run/id""#;
        text.starts_with('/').then_some(Pointer(text)).ok_or(rule)
    }
}

fn header<'de, D: Deserializer<'de>>(value: D) -> Result<HeaderName, D::Error> {
    String::deserialize(value)?.parse().map_err(D::Error::custom)
}

impl Config {
    pub fn load(home: &Home) -> Result<Config, Failure> {
        let config = Config::read(&home.path().join(CONFIG))?;
        Ok(Config { packs: Packs::load(&config.listed_packs)?, ..config })
    }

    pub fn read(path: &Path) -> Result<Config, Failure> {
        let text = match fs::read_to_string(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Config::default()),
            read => read.map_err(io_failure(format!("read {}", path.display())))?,
        };
        let text = text.trim_start_matches('\u{feff}');
        // The line itself is not quoted, since a URL in it may be a credential.
        Config::parse(text).map_err(|(span, message)| {
            let before = text.bytes().take(span.map_or(0, |span| span.start));
            let line = 1 + before.filter(|byte| *byte == b'\n').count();
            Failure::new("invalid_config", format!("{}, line {line}: {message}", path.display()))
        })
    }

    /// The agents whose MCP clients may answer their programs' permission cards.
    pub fn eliciting(&self) -> BTreeSet<String> {
        self.agents.iter().filter(|(_, it)| it.elicit).map(|(name, _)| name.0.clone()).collect()
    }

    pub fn rules(&self) -> BTreeMap<String, Rules> {
        self.agents.iter().map(|(name, agent)| (name.0.clone(), agent.rules())).collect()
    }

    /// The names of the secrets that it needs.
    pub fn secrets(&self) -> impl Iterator<Item = &str> {
        let notifiers = self.notify.iter().filter_map(|notify| match &notify.target {
            Target::Url { secret, .. } => secret.as_ref(),
            Target::Command(_) => None,
        });
        self.hooks.values().map(|hook| &hook.secret).chain(notifiers).map(|name| name.0.as_str())
    }

    fn parse(text: &str) -> Result<Config, (Option<Range<usize>>, String)> {
        let located = |error: toml::de::Error| (error.span(), error.message().to_owned());
        let root = DeTable::parse(text).map_err(located)?.into_inner();
        let config: Config = toml::from_str(text).map_err(located)?;
        if config.events.is_some() && config.node.is_none() {
            let message = r#"with `[events]`, name this node first in the file: node = "NAME""#;
            return Err((root.get("events").map(|it| it.span()), message.into()));
        }
        let entry = |list: &str, index: usize| {
            Some(root.get(list)?.get_ref().as_array()?.get(index)?.span())
        };
        // A channel is known by its target, and has one place in the outbox.
        for (index, notify) in config.notify.iter().enumerate() {
            if config.notify[..index].iter().any(|earlier| earlier.target == notify.target) {
                let span = entry("notify", index);
                return Err((span, "an earlier `notify` has the same target; join them".into()));
            }
        }
        let mut names = BTreeSet::new();
        if let Some(index) = config.models.iter().position(|it| !names.insert(&it.0.route.name)) {
            let message = "an earlier entry has the same `model` at the same host; keep one";
            return Err((entry("models", index), message.into()));
        }
        for (index, Listed { name, path }) in config.listed_packs.iter().enumerate() {
            let why = if !path.is_absolute() {
                "its `path` is relative; give an absolute one"
            } else if config.listed_packs[..index].iter().any(|earlier| earlier.name == *name) {
                "it is listed twice; keep one"
            } else {
                continue;
            };
            return Err((entry("packs", index), format!("pack {}: {why}", name.0)));
        }
        Ok(config)
    }
}
