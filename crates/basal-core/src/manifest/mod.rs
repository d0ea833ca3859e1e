//! The manifest: what a flow asks to be allowed.

mod agents;
mod binding;
mod decode;
mod error;
mod imports;
mod instance;
mod llm;
mod net;
mod ops;
mod param;
mod secrets;
mod template;
#[cfg(test)]
mod tests;
mod trigger;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use agents::{Agents, Claim, DigestGrant, FactsGrant, RoomGrant, Severity};
pub use binding::{Binding, Root};
pub use decode::FIELDS;
pub use error::ManifestError;
pub(crate) use error::check_syntax;
pub use imports::Libraries;
pub use instance::{Narrowing, instance_id, is_instance_id};
pub use llm::{CostGrant, LlmGrant};
pub use net::{NetGrant, Reach, is_read, is_reserved_header};
pub(crate) use net::{header_name, method};
pub use ops::{OpGrant, Tool, ToolInfo, Toolbox};
pub use param::{Bounds, Param};
pub use secrets::{SECRET_NAME_RULE, SecretGrant, is_secret_name};
pub use template::Template;
pub(crate) use trigger::filter;
pub use trigger::{Subscription, Trigger};

use crate::Failure;
use crate::event::Filter;
use crate::shape::Node;
use crate::text::without_mark;

/// Leaves room for `_` and 16 digits.
const MAX_PACKAGE_ID_BYTES: usize = 46;

/// A decoded, valid manifest.
#[derive(Debug, Clone, PartialEq)]
pub struct Manifest {
    pub id: String,
    pub version: u32,
    pub purpose: String,
    pub title: Option<String>,
    pub explanation: Option<String>,
    pub changes: Option<String>,
    pub trigger: Trigger,
    pub digests: Vec<DigestGrant>,
    /// Agents whose status line the flow may set.
    pub status: Vec<Agents>,
    pub notice_max: Option<Severity>,
    pub facts: FactsGrant,
    /// Events that a run may wait for.
    pub waits: Vec<Filter>,
    pub ask: bool,
    pub ops: Vec<OpGrant>,
    pub llm: Option<LlmGrant>,
    /// It may resolve its agent's waits.
    pub resolves_waits: bool,
    pub rooms: Vec<RoomGrant>,
    /// These two are shown on the card, and enforced by the fleet.
    pub claims: Vec<Claim>,
    pub board_read: Vec<Agents>,
    /// With one, the other fields have its bounds in place of its placeholders.
    pub template: Option<Arc<Template>>,
    /// Each library's pin.
    pub imports: BTreeMap<String, String>,
    pub state_epoch: u32,
    /// The node that runs it.
    pub placement: Option<String>,
    /// Roots and repositories as written. A [`Binding`] has them resolved.
    pub fs_read: Vec<String>,
    pub fs_write: Vec<String>,
    pub git_read: Vec<String>,
    pub net: Arc<[NetGrant]>,
    pub secrets: Arc<[SecretGrant]>,
    pub concurrency: u32,
    pub deadline_ms: u64,
    pub limits: Limits,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Limits {
    pub runs_per_minute: u32,
    pub calls_per_run: u32,
    pub cpu_ms: u64,
    pub memory_mb: u32,
}

impl Limits {
    pub const DEFAULT: Limits =
        Limits { runs_per_minute: 600, calls_per_run: 10_000, cpu_ms: 10_000, memory_mb: 64 };
}

impl Manifest {
    pub const MAX_BYTES: usize = 65_536;
    pub const DEFAULT_CONCURRENCY: u32 = 1;
    pub const DEFAULT_DEADLINE_MS: u64 = 600_000;

    pub fn parse(text: &str) -> Result<Manifest, ManifestError> {
        if text.len() > Manifest::MAX_BYTES {
            return Err(ManifestError::too_large(text.len()));
        }
        let document = without_mark(text);
        error::check_syntax(document)?;
        let template =
            Template::read(document).map_err(|it| ManifestError::locate(document, it))?;
        let widest = template.as_ref().map(Template::widest);
        let document = widest.as_deref().unwrap_or(document);
        let read = || decode::with_template(Node::root(document), template);
        read().map_err(|problem| ManifestError::locate(document, problem))
    }

    /// As an install with this binding has it: in its pack's namespace, and narrowed to its instance.
    pub fn bound(self, binding: &Binding) -> Result<Manifest, ManifestError> {
        let manifest = self.in_namespace(binding.namespace.as_deref());
        binding.instance.as_ref().map_or(Ok(manifest.clone()), |it| manifest.narrow(it))
    }

    pub fn in_namespace(self, namespace: Option<&str>) -> Manifest {
        Manifest { id: namespace.map_or(self.id.clone(), |it| format!("{it}/{}", self.id)), ..self }
    }

    /// For a listed pack's flow. `ops` are its ops, with their classes.
    pub fn check_read_only(&self, ops: &[Tool]) -> Result<(), Failure> {
        let writes = |grant: &&NetGrant| !grant.methods.iter().all(|method| is_read(method));
        let grant = if !self.fs_write.is_empty() {
            "`fs.write`".to_owned()
        } else if let Some(grant) = self.net.iter().find(writes) {
            format!("each method but GET and HEAD for {}", grant.origin)
        } else if let Some(tool) = ops.iter().find(|tool| tool.class != crate::calls::Class::Query)
        {
            format!("the op {}", crate::text::excerpt(&tool.name()))
        } else {
            return Ok(());
        };
        let message = format!(
            "a listed pack is read-only; remove {grant}, or install the folder as a flow of your own"
        );
        Err(Failure::new("pack_read_only", message))
    }

    fn agents(&self) -> impl Iterator<Item = &Agents> {
        let sinks = self.digests.iter().map(|grant| &grant.agents);
        let claims = self.claims.iter().map(|claim| &claim.agents);
        sinks.chain(claims).chain(&self.status).chain(&self.board_read).chain(&self.facts.targets)
    }

    /// Refuses what has no meaning unless its sinks are relayed.
    pub fn check_standalone(&self) -> Result<(), Failure> {
        let lack = if !self.rooms.is_empty() {
            "`sinks`: rooms"
        } else if self.agents().any(|agents| matches!(agents, Agents::Workspace(_))) {
            "`audience`: workspaces"
        } else {
            return Ok(());
        };
        Err(Failure::new("invalid_manifest", format!("{lack} exist only in a fleet")))
    }

    /// Whether only instances of it can run.
    pub fn needs_instance(&self) -> bool {
        self.template.is_some() || self.agents().any(|agents| *agents == Agents::Owner)
    }

    pub fn check_package(&self) -> Result<(), Failure> {
        let rule = if self.id.rsplit('/').next().is_some_and(|id| id.len() > MAX_PACKAGE_ID_BYTES) {
            format!("a package's `id` has at most {MAX_PACKAGE_ID_BYTES} bytes")
        } else if self.agents().any(|agents| *agents != Agents::Owner) {
            r#"in a package, every agent is "$self""#.to_owned()
        } else {
            return Ok(());
        };
        Err(Failure::new("invalid_manifest", rule))
    }

    /// The agents that it names outright, and not through an audience.
    pub fn named_agents(&self) -> impl Iterator<Item = &str> {
        self.agents().filter_map(|agents| match agents {
            Agents::Named(name) => Some(name.as_str()),
            Agents::Audience(_) | Agents::All | Agents::Workspace(_) | Agents::Owner => None,
        })
    }

    /// The byte of a manifest's text at which a field stands. `path` is such as `ops.0`.
    pub fn offset_of(document: &str, path: &str) -> Option<usize> {
        let (mut node, mut label) = (Node::root(document), None);
        for name in path.split('.') {
            (node, label) = match name.parse::<usize>() {
                Ok(index) => node.array().ok()?.get(index).map(|it| (*it, Some(*it)))?,
                Err(_) => node
                    .entries()
                    .ok()?
                    .iter()
                    .find(|it| it.name == name)
                    .map(|it| (it.value, Some(it.key)))?,
            };
        }
        label.map(|it| it.span().start)
    }

    /// The same text with another version number. Text without a version comes back unchanged.
    pub fn with_version(text: &str, version: u32) -> String {
        let document = without_mark(text);
        let entries = Node::root(document).entries().unwrap_or_default();
        let mut changed = document.to_owned();
        if let Some(entry) = entries.iter().find(|entry| entry.name == "version") {
            changed.replace_range(entry.value.span(), &version.to_string());
        }
        text[..text.len() - document.len()].to_owned() + &changed
    }
}

/// Whether `name` can name an agent: 1 to 128 ASCII letters, digits, `-`, `_` and `.`.
pub fn is_agent_name(name: &str) -> bool {
    (1..=128).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}
