//! Whom a flow may speak to, and know of.

use serde::{Deserialize, Serialize};

use super::decode::literal;
use super::is_agent_name;
use crate::calls::DigestAction;
use crate::shape::{Node, Object, Problem};

/// Stands for whichever agent of the audience the script names.
const AUDIENCE: &str = "$audience";

/// The agents that one entry of a grant covers.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Agents {
    Named(String),
    /// The one agent that is the flow's audience.
    Audience(String),
    All,
    /// Those of a workspace, whose members only the fleet knows.
    Workspace(String),
    /// In a package: the agent of each instance.
    Owner,
}

impl Agents {
    pub fn covers(&self, agent: &str) -> bool {
        match self {
            Agents::Named(name) | Agents::Audience(name) => name == agent,
            Agents::All | Agents::Workspace(_) => is_agent_name(agent),
            Agents::Owner => false,
        }
    }

    /// For the approval card.
    pub fn describe(&self) -> String {
        match self {
            Agents::Named(name) | Agents::Audience(name) => format!("agent {name}"),
            Agents::All => "any agent".to_owned(),
            Agents::Workspace(id) => format!("any agent of workspace {id}"),
            Agents::Owner => "its own agent".to_owned(),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct DigestGrant {
    pub agents: Agents,
    pub digest_max: DigestAction,
    /// These two are for the fleet, which enforces them.
    pub break_through: bool,
    pub status_group: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct RoomGrant {
    pub room_id: String,
    pub mentions: bool,
}

/// The flow takes over one kind of an agent's notifications from the fleet.
#[derive(Debug, Clone, PartialEq)]
pub struct Claim {
    pub agents: Agents,
    pub source_kind: String,
}

#[derive(Default)]
pub(super) struct Sinks {
    pub digests: Vec<DigestGrant>,
    pub notice_max: Option<Severity>,
    pub resolves_waits: bool,
    pub rooms: Vec<RoomGrant>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Info,
    Attention,
}

impl Severity {
    pub const NAMED: [(&str, Severity); 2] = [("info", Self::Info), ("attention", Self::Attention)];
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct FactsGrant {
    pub targets: Vec<Agents>,
    /// Whether facts include what flows wrote in status lines.
    pub text: bool,
}

pub(super) fn audience(node: Node) -> Result<Agents, Problem> {
    let fields = node.object(&["kind", "id"], &[])?;
    let kind = fields.required("kind")?;
    match (kind.string()?.as_str(), fields.get("id")) {
        ("global", None) => Ok(Agents::All),
        ("global", Some(id)) => Err(id.problem("a global audience has no id; remove it")),
        ("agent", _) => one(fields.required("id")?, Agents::Audience),
        ("workspace", _) => name(fields.required("id")?).map(Agents::Workspace),
        _ => Err(kind.expected("`global`, `agent` or `workspace`")),
    }
}

/// With an audience, that is whom sinks and status lines are for.
pub(super) fn recipients(node: Node, audience: Option<&Agents>) -> Result<Agents, Problem> {
    match (node.string()? == AUDIENCE, audience) {
        (true, Some(audience)) => Ok(audience.clone()),
        (true, None) => Err(node.problem("`$audience` needs the field `audience`")),
        (false, Some(_)) => Err(node.expected("`$audience`, since the flow has an audience")),
        (false, None) => one(node, Agents::Named),
    }
}

pub(super) fn sinks(fields: &Object, audience: Option<&Agents>) -> Result<Sinks, Problem> {
    let mut all = Sinks::default();
    for node in fields.list("sinks", Ok)? {
        let Some(kind) = node.entries()?.into_iter().find(|entry| entry.name == "kind") else {
            let grant = digest(node, audience)?;
            if all.digests.iter().any(|earlier| earlier.agents == grant.agents) {
                let agents = grant.agents.describe();
                return Err(node.problem(format!("{agents} already has a sink; keep only one")));
            }
            all.digests.push(grant);
            continue;
        };
        match kind.value.string()?.as_str() {
            "notice" if all.notice_max.is_none() => {
                let sink = node.object(&["kind", "severity_max"], &[])?;
                all.notice_max = Some(sink.required("severity_max")?.choice(&Severity::NAMED)?);
            }
            "notice" => return Err(node.problem("there already is a notice sink; keep only one")),
            "wait" => all.resolves_waits = node.object(&["kind"], &[]).map(|_| true)?,
            "room" => {
                let sink = node.object(&["kind", "room_id", "mentions"], &[])?;
                let room_id = label(sink.required("room_id")?)?;
                if all.rooms.iter().any(|earlier| earlier.room_id == room_id) {
                    return Err(node.problem("this room already has a sink; keep only one"));
                }
                let mentions = sink.optional("mentions", Node::boolean)?.unwrap_or(false);
                all.rooms.push(RoomGrant { room_id, mentions });
            }
            _ => {
                let message = "unknown kind; a digest sink is {agent, digest_max}";
                return Err(kind.value.problem(message));
            }
        }
    }
    Ok(all)
}

fn digest(node: Node, audience: Option<&Agents>) -> Result<DigestGrant, Problem> {
    let sink = node.object(&["agent", "digest_max", "break_through", "status_group"], &[])?;
    Ok(DigestGrant {
        agents: recipients(sink.required("agent")?, audience)?,
        digest_max: sink.required("digest_max")?.choice(&DigestAction::NAMED)?,
        break_through: sink.optional("break_through", Node::boolean)?.unwrap_or(false),
        status_group: sink.optional("status_group", label)?,
    })
}

pub(super) fn claim(node: Node) -> Result<Claim, Problem> {
    let fields = node.object(&["agent", "source_kind"], &[])?;
    let agents = one(fields.required("agent")?, Agents::Named)?;
    Ok(Claim { agents, source_kind: label(fields.required("source_kind")?)? })
}

/// A name that only the fleet reads.
fn label(node: Node) -> Result<String, Problem> {
    let is_plain = |it: &String| it.bytes().all(|byte| byte.is_ascii_graphic());
    let text = Some(literal(node)?).filter(|it| (1..=128).contains(&it.len()) && is_plain(it));
    text.ok_or_else(|| node.expected("1 to 128 ASCII characters, with no space"))
}

pub(super) fn facts(node: Node, audience: Option<&Agents>) -> Result<FactsGrant, Problem> {
    let fields = node.object(&["targets", "text"], &[])?;
    let text = fields.optional("text", Node::boolean)?.unwrap_or(false);
    fields.required("targets")?;
    let target = |node: Node| match (node.string()? == AUDIENCE, audience) {
        (false, _) => one(node, Agents::Named),
        (true, Some(Agents::All)) if !text => Ok(Agents::All),
        (true, _) => Err(node.problem("`$audience` here needs a global audience, and no `text`")),
    };
    Ok(FactsGrant { targets: fields.list("targets", target)?, text })
}

fn one(node: Node, named: fn(String) -> Agents) -> Result<Agents, Problem> {
    if node.string()? == "$self" { Ok(Agents::Owner) } else { name(node).map(named) }
}

fn name(node: Node) -> Result<String, Problem> {
    Some(literal(node)?).filter(|name| is_agent_name(name)).ok_or_else(|| {
        node.expected("an agent's name: 1 to 128 ASCII letters, digits, `-`, `_` and `.`")
    })
}
