//! Checks the calls that wait for the world or a person, and those that tell or ask of one.

use super::local::{milliseconds, string_up_to, within};
use super::{Action, Grants, Local, denied};
use crate::Failure;
use crate::manifest::{Severity, filter};
use crate::shape::{Node, Object};
use crate::text::excerpt;

const MAX_OPTIONS: usize = 10;

#[derive(Debug, Clone, PartialEq)]
pub struct Question {
    pub title: String,
    pub options: Vec<String>,
}

#[derive(Debug, Clone, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Notice {
    pub severity: Severity,
    pub title: String,
    pub body: String,
}

/// For a room.
#[derive(Debug, Clone, PartialEq)]
pub struct Post {
    pub room_id: String,
    pub text: String,
    pub mentions: Vec<String>,
}

/// The groups of facts, in the order they are given.
pub const FACT_GROUPS: [&str; 4] = ["identity", "residence", "activity", "attention"];

type Checked = Result<Action, Failure>;

pub(super) fn wait_for_event(grants: &Grants, args: &Object) -> Checked {
    let options = args.required("options")?.object(&["module", "name", "match", "timeout"], &[])?;
    let mut filter = filter(&options, |node| node.string())?;
    let named =
        |it: &&crate::event::Filter| (&it.module, &it.name) == (&filter.module, &filter.name);
    let granted: Vec<_> = grants.manifest.waits.iter().filter(named).collect();
    if granted.is_empty() {
        let (module, name) = (filter.module, filter.name);
        return Err(denied(format!(
            "the manifest does not let it wait for this; add {{\"module\": \"{module}\", \"name\": \
             \"{name}\"}} to `waits`"
        )));
    }
    if granted.iter().all(|grant| !grant.versions.is_empty()) {
        filter.versions = granted.iter().flat_map(|grant| grant.versions.clone()).collect();
    }
    Ok(Action::Local(Local::Wait {
        filter,
        timeout_ms: options.optional("timeout", milliseconds)?,
    }))
}

pub(super) fn ask(grants: &Grants, args: &Object) -> Checked {
    if !grants.manifest.ask {
        return Err(denied("the manifest does not let it ask; add \"ask\": true".to_owned()));
    }
    let fields = args.required("question")?.object(&["title", "options", "timeout"], &[])?;
    let title = string_up_to(fields.required("title")?, 1_024, "too_large")?;
    let node = fields.required("options")?;
    let mut options = Vec::new();
    for option in node.array()? {
        let text = string_up_to(option, 80, "too_large")?;
        if text.is_empty() || options.contains(&text) {
            return Err(option
                .expected("an option that is not empty, and unlike the others")
                .into());
        }
        options.push(text);
        within(node, options.len(), MAX_OPTIONS, "options", "too_large")?;
    }
    if options.is_empty() {
        return Err(node.expected("at least one option").into());
    }
    let timeout_ms = fields.optional("timeout", milliseconds)?;
    Ok(Action::Local(Local::Ask { question: Question { title, options }, timeout_ms }))
}

pub(super) fn send_notice(grants: &Grants, args: &Object) -> Checked {
    let most = notice_max(grants)?;
    let fields = args.required("notice")?.object(&["title", "severity", "key", "body"], &[])?;
    let severity = fields.required("severity")?.choice(&Severity::NAMED)?;
    if severity > most {
        return Err(denied(
            "`attention` is more than was granted; raise `severity_max`".to_owned(),
        ));
    }
    let title = fields.required("title")?;
    within(title, title.string()?.chars().count(), 200, "characters", "too_large")?;
    let body = fields.optional("body", |node| string_up_to(node, 4_096, "too_large"))?;
    let notice = Notice { severity, title: title.string()?, body: body.unwrap_or_default() };
    Ok(Action::Local(Local::Notice { key: notice_key(&fields)?, notice: Some(notice) }))
}

pub(super) fn resolve_notice(grants: &Grants, args: &Object) -> Checked {
    notice_max(grants)?;
    let fields = args.required("notice")?.object(&["key"], &[])?;
    Ok(Action::Local(Local::Notice { key: notice_key(&fields)?, notice: None }))
}

pub(super) fn resolve_wait(grants: &Grants, args: &Object) -> Checked {
    if !grants.manifest.resolves_waits {
        return Err(denied(
            r#"the manifest has no wait sink; add {"kind": "wait"} to `sinks`"#.into(),
        ));
    }
    let outcome = args.required("outcome")?.choice(&[("met", "met"), ("failed", "failed")])?;
    let note = args.optional("note", |node| string_up_to(node, 500, "too_large"))?;
    Ok(Action::Local(Local::ResolveWait { outcome, note }))
}

pub(super) fn post(grants: &Grants, args: &Object) -> Checked {
    let room_id = args.required("room_id")?.string()?;
    let Some(grant) = grants.manifest.rooms.iter().find(|it| it.room_id == room_id) else {
        let sink = format!(r#"{{"kind": "room", "room_id": "{}"}}"#, excerpt(&room_id));
        return Err(denied(format!("the manifest has no sink for it; add {sink} to `sinks`")));
    };
    let text = string_up_to(args.required("text")?, 2_000, "too_large")?;
    let options = args.section("options", &["mentions"], &[])?;
    let mentions = options.list("mentions", |node| node.string())?;
    if let Some(node) = options.get("mentions").filter(|_| !mentions.is_empty()) {
        if !grant.mentions {
            return Err(denied(r#"the sink grants no mentions; add "mentions": true"#.into()));
        }
        within(node, mentions.len(), 32, "mentions", "too_large")?;
    }
    Ok(Action::Local(Local::Post(Post { room_id, text, mentions })))
}

fn notice_max(grants: &Grants) -> Result<Severity, Failure> {
    grants.manifest.notice_max.ok_or_else(|| {
        let sink = r#"{"kind": "notice", "severity_max": "info"}"#;
        denied(format!("the manifest has no notice sink; add {sink} to `sinks`"))
    })
}

fn notice_key(fields: &Object) -> Result<String, Failure> {
    let node = fields.required("key")?;
    let key = node.string()?;
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"._:-".contains(&byte);
    if !(1..=128).contains(&key.len()) || !key.bytes().all(allowed) {
        return Err(node.expected("1 to 128 ASCII letters, digits, `.`, `_`, `:` and `-`").into());
    }
    Ok(key)
}

pub(super) fn facts(grants: &Grants, args: &Object) -> Checked {
    let agent = args.required("agent")?.string()?;
    let grant = &grants.manifest.facts;
    if !grant.targets.iter().any(|agents| agents.covers(&agent)) {
        let agent = excerpt(&agent);
        return Err(denied(format!(
            "the manifest does not grant this agent's facts; add \"{agent}\" to `facts.targets`"
        )));
    }
    let options = args.section("options", &["fields"], &[])?;
    let group = |node: Node| node.choice(&FACT_GROUPS.map(|name| (name, name)));
    let groups = match options.get("fields") {
        Some(_) => options.list("fields", group)?,
        None => FACT_GROUPS.into(),
    };
    Ok(Action::Local(Local::Facts { agent, groups, text: grant.text }))
}
