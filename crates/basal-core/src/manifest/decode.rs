//! From well-formed JSON to a [`Manifest`].
//!
//! Each object lists the fields it reads, then those it refuses by name. To support one, move its
//! name to the first list and read it.

use super::template::{AT, Template};
use super::{Limits, Manifest, agents, is_agent_name, net, trigger};
use crate::duration;
use crate::shape::{Node, Object, Problem};

pub const FIELDS: &[&str] = &[
    "format",
    "id",
    "version",
    "purpose",
    "title",
    "explanation",
    "changes",
    "trigger",
    "sinks",
    "status",
    "fs",
    "git",
    "net",
    "secrets",
    "concurrency",
    "deadline",
    "limits",
    "ops",
    "audience",
    "facts",
    "state_epoch",
    "placement",
    "waits",
    "ask",
    "llm",
    "model_cost_usd",
    "params",
    "template",
    "imports",
    "claims",
    "board_read",
];

const UNSUPPORTED: &[&str] = &["board", "for_target", "max_targets", "private_content_providers"];

const MAX_DEADLINE_MS: u64 = 31_536_000_000;
const MAX_CPU_MS: u64 = 600_000;

/// `node` has the template's bounds filled in.
pub(super) fn with_template(node: Node, template: Option<Template>) -> Result<Manifest, Problem> {
    let manifest = manifest(node)?;
    let has_at = template.iter().flat_map(|it| &it.holes).any(|hole| hole.place == AT);
    if manifest.trigger.schedule().is_some_and(|it| it.once_at().is_some()) && !has_at {
        let trigger = node.object(FIELDS, UNSUPPORTED)?.required("trigger")?;
        return Err(trigger.problem(r#"`at` is for a template, and takes "$params.NAME""#));
    }
    Ok(Manifest { template: template.map(Into::into), ..manifest })
}

pub(super) fn manifest(node: Node) -> Result<Manifest, Problem> {
    let fields = node.object(FIELDS, UNSUPPORTED)?;
    if let Some(format) = fields.get("format").filter(|format| format.text != "1") {
        return Err(format.expected("1, the only format that this build reads"));
    }
    let fs = fields.section("fs", &["read", "write"], &[])?;
    let audience = fields.optional("audience", agents::audience)?;
    let audience = audience.as_ref();
    let agents::Sinks { digests, notice_max, resolves_waits, rooms } =
        agents::sinks(&fields, audience)?;
    Ok(Manifest {
        id: id(fields.required("id")?)?,
        version: fields.required("version")?.integer(1..=u32::MAX)?,
        purpose: purpose(fields.required("purpose")?)?,
        title: fields.optional("title", |node| prose(node, 80))?,
        explanation: fields.optional("explanation", |node| prose(node, 1_500))?,
        changes: fields.optional("changes", |node| prose(node, 600))?,
        trigger: trigger::trigger(fields.required("trigger")?)?,
        digests,
        status: fields.list("status", |node| agents::recipients(node, audience))?,
        notice_max,
        resolves_waits,
        rooms,
        claims: fields.list("claims", agents::claim)?,
        board_read: fields.list("board_read", |node| agents::recipients(node, audience))?,
        template: None,
        imports: super::imports::pins(&fields)?,
        facts: fields.optional("facts", |node| agents::facts(node, audience))?.unwrap_or_default(),
        waits: fields.list("waits", trigger::wait)?,
        ask: fields.optional("ask", Node::boolean)?.unwrap_or(false),
        ops: super::ops::grants(&fields)?,
        llm: super::llm::grant(&fields)?,
        state_epoch: fields
            .optional("state_epoch", |node| node.integer(1..=u32::MAX))?
            .unwrap_or(1),
        placement: fields.optional("placement", placement)?,
        fs_read: fs.list("read", root)?,
        fs_write: fs.list("write", root)?,
        git_read: fields.section("git", &["read"], &[])?.list("read", root)?,
        net: net::grants(
            &fields.section("net", &["fetch"], &[])?,
            fields.get("template").is_some(),
        )?
        .into(),
        secrets: super::secrets::grants(&fields)?.into(),
        concurrency: fields
            .optional("concurrency", |node| node.integer(1..=1_024))?
            .unwrap_or(Manifest::DEFAULT_CONCURRENCY),
        deadline_ms: fields
            .optional("deadline", |node| duration_up_to(node, MAX_DEADLINE_MS))?
            .unwrap_or(Manifest::DEFAULT_DEADLINE_MS),
        limits: limits(&fields)?,
    })
}

fn id(node: Node) -> Result<String, Problem> {
    let id = node.string()?;
    let allowed = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'_');
    if !(1..=63).contains(&id.len()) || !id.bytes().all(allowed) {
        return Err(node.expected("1 to 63 of a-z, 0-9, `-` and `_`"));
    }
    if super::is_instance_id(&id) {
        return Err(node.problem(
            "ids that end in `_` and 16 hex digits are kept for instances; choose another",
        ));
    }
    Ok(id)
}

fn purpose(node: Node) -> Result<String, Problem> {
    let purpose = node.string()?;
    if purpose.trim().is_empty() {
        return Err(node.expected("a sentence that tells the operator what the flow is for"));
    }
    if purpose.len() > 1_024 {
        return Err(node.problem(format!("is {} bytes; shorten it to 1024", purpose.len())));
    }
    Ok(purpose)
}

fn prose(node: Node, max_characters: usize) -> Result<String, Problem> {
    let text = node.string()?;
    let length = text.chars().count();
    if length > max_characters {
        return Err(node.problem(format!("is {length} characters; shorten it to {max_characters}")));
    }
    Ok(text)
}

fn placement(node: Node) -> Result<String, Problem> {
    let text = node.string()?;
    let name = text.strip_prefix("machine:").filter(|name| is_agent_name(name));
    name.map(str::to_owned).ok_or_else(|| node.expected("`machine:` and a node's name"))
}

/// A string that stands for no agent.
pub(super) fn literal(node: Node) -> Result<String, Problem> {
    let text = node.string()?;
    if text == "$self" || text == "$audience" {
        return Err(node.problem(format!("`{text}` cannot stand here")));
    }
    Ok(text)
}

pub(super) fn root(node: Node) -> Result<String, Problem> {
    let path = literal(node)?;
    let first = path.split('/').next();
    if path.is_empty() || !matches!(first, Some("" | "~" | ".")) || path.contains('\0') {
        return Err(node.expected("a path that starts with `/`, `~/` or `./`"));
    }
    if path.contains('*') {
        return Err(
            node.problem("a root takes no wildcards; name the folder, which covers all in it")
        );
    }
    Ok(path)
}

pub(super) fn duration_up_to(node: Node, max_ms: u64) -> Result<u64, Problem> {
    Some(node.duration_ms()?)
        .filter(|ms| (1..=max_ms).contains(ms))
        .ok_or_else(|| node.expected(format!("a duration from 1s to {}", duration::format(max_ms))))
}

fn limits(fields: &Object) -> Result<Limits, Problem> {
    let limits =
        fields.section("limits", &["runs_per_minute", "calls_per_run", "cpu", "memory_mb"], &[])?;
    let runs = limits.optional("runs_per_minute", |node| node.integer(1..=10_000_000))?;
    let calls_per_run = limits.optional("calls_per_run", |node| node.integer(1..=1_000_000))?;
    let cpu_ms = limits.optional("cpu", |node| duration_up_to(node, MAX_CPU_MS))?;
    let memory_mb = limits.optional("memory_mb", |node| node.integer(1..=1_024))?;
    Ok(Limits {
        runs_per_minute: runs.unwrap_or(Limits::DEFAULT.runs_per_minute),
        calls_per_run: calls_per_run.unwrap_or(Limits::DEFAULT.calls_per_run),
        cpu_ms: cpu_ms.unwrap_or(Limits::DEFAULT.cpu_ms),
        memory_mb: memory_mb.unwrap_or(Limits::DEFAULT.memory_mb),
    })
}
