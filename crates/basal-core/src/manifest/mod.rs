//! The manifest: what a flow asks to be allowed.

mod agents;
mod binding;
mod decode;
mod error;
mod llm;
mod net;
mod ops;
mod secrets;
#[cfg(test)]
mod tests;
mod trigger;

use std::sync::Arc;

pub use agents::{Agents, DigestGrant, FactsGrant, Severity};
pub use binding::{Binding, Root};
pub use error::ManifestError;
pub use llm::{CostGrant, LlmGrant};
pub use net::{NetGrant, Reach, is_read, is_reserved_header};
pub(crate) use net::{header_name, method};
pub use ops::{OpGrant, Tool, ToolInfo, Toolbox};
pub use secrets::{SECRET_NAME_RULE, SecretGrant, is_secret_name};
pub(crate) use trigger::filter;
pub use trigger::{Subscription, Trigger};

use crate::event::Filter;
use crate::shape::Node;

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
        Limits { runs_per_minute: 60, calls_per_run: 10_000, cpu_ms: 10_000, memory_mb: 64 };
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
        decode::manifest(Node::root(document))
            .map_err(|problem| ManifestError::locate(document, problem))
    }

    /// The agents that it names outright, and not through an audience.
    pub fn named_agents(&self) -> impl Iterator<Item = &str> {
        let sinks = self.digests.iter().map(|grant| &grant.agents);
        sinks.chain(&self.status).chain(&self.facts.targets).filter_map(|agents| match agents {
            Agents::Named(name) => Some(name.as_str()),
            Agents::Audience(_) | Agents::All => None,
        })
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

fn without_mark(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// Whether `name` can name an agent: 1 to 128 ASCII letters, digits, `-`, `_` and `.`.
pub fn is_agent_name(name: &str) -> bool {
    (1..=128).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
}
