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
    /// In a package: the agent of each instance.
    Owner,
}

impl Agents {
    pub fn covers(&self, agent: &str) -> bool {
        match self {
            Agents::Named(name) | Agents::Audience(name) => name == agent,
            Agents::All => is_agent_name(agent),
            Agents::Owner => false,
        }
    }

    /// For the approval card.
    pub fn describe(&self) -> String {
        match self {
            Agents::Named(name) | Agents::Audience(name) => format!("agent {name}"),
            Agents::All => "any agent".to_owned(),
            Agents::Owner => "its own agent".to_owned(),
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct DigestGrant {
    pub agents: Agents,
    pub digest_max: DigestAction,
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
        ("workspace", _) => Err(kind.problem("workspaces exist only in a fleet")),
        _ => Err(kind.expected("`global` or `agent`")),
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

pub(super) fn sinks(
    fields: &Object,
    audience: Option<&Agents>,
) -> Result<(Vec<DigestGrant>, Option<Severity>, bool), Problem> {
    let (mut digests, mut notice_max): (Vec<DigestGrant>, Option<Severity>) = Default::default();
    let mut resolves_waits = false;
    for node in fields.list("sinks", Ok)? {
        let Some(kind) = node.entries()?.into_iter().find(|entry| entry.name == "kind") else {
            let sink = node.object(&["agent", "digest_max"], &["break_through", "status_group"])?;
            let agents = recipients(sink.required("agent")?, audience)?;
            if digests.iter().any(|earlier| earlier.agents == agents) {
                let agents = agents.describe();
                return Err(node.problem(format!("{agents} already has a sink; keep only one")));
            }
            let digest_max = sink.required("digest_max")?.choice(&DigestAction::NAMED)?;
            digests.push(DigestGrant { agents, digest_max });
            continue;
        };
        match kind.value.string()?.as_str() {
            "notice" if notice_max.is_none() => {
                let sink = node.object(&["kind", "severity_max"], &[])?;
                notice_max = Some(sink.required("severity_max")?.choice(&Severity::NAMED)?);
            }
            "notice" => return Err(node.problem("there already is a notice sink; keep only one")),
            "wait" => resolves_waits = node.object(&["kind"], &[]).map(|_| true)?,
            "room" => return Err(kind.value.unsupported("a `room` sink")),
            _ => {
                return Err(kind
                    .value
                    .problem("unknown kind; a digest sink is {agent, digest_max}"));
            }
        }
    }
    Ok((digests, notice_max, resolves_waits))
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
