//! Codemode: an agent's short program over its own tools.
//!
//! Each agent has one flow that needs no approval. A version of it has no script, and grants the
//! tools that the modules had when it was made; each run brings its program as its trigger.

mod cut;
mod rules;

use serde::{Deserialize, Serialize};

pub use cut::cut;
pub use rules::{Permit, Rule, Rules};

use crate::{Failure, Json, tagged_hash};

/// No manifest's id has a colon.
const FLOW_PREFIX: &str = "codemode:";
pub const MAX_CODE_BYTES: usize = 1 << 20;
const MAX_DESCRIPTION_BYTES: usize = 1_024;
/// A larger value is cut for the agent. The run keeps it whole.
pub const MAX_VALUE_BYTES: usize = 16 << 10;

/// Longer arguments are cut for a card, so that a long one cannot hide the others.
pub const MAX_CARD_ARGS_BYTES: usize = 2_000;

/// A program parked on a card keeps its slot, so there are as many as a flow can have.
pub(crate) const MANIFEST: &str = r#"{
  "id": "codemode", "version": 1, "purpose": "Run an agent's programs.", "trigger": {"manual": {}},
  "concurrency": 1024, "deadline": "30m", "limits": {"runs_per_minute": 10000000}
}"#;

/// The flow that runs an agent's programs, or the operator's.
pub fn flow_id(agent: Option<&str>) -> String {
    [FLOW_PREFIX, agent.unwrap_or("(operator)")].concat()
}

pub fn is_codemode(flow_id: &str) -> bool {
    flow_id.starts_with(FLOW_PREFIX)
}

/// The trigger of a codemode run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Program {
    pub code: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub description: Option<String>,
    #[serde(skip_serializing_if = "Limits::is_default")]
    pub limits: Limits,
    /// Why some modules had no tools for it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// If it is relayed: what its host needs in order to reach its tools.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<Json>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub wall_ms: u64,
    pub tool_calls: u64,
    pub output_bytes: u64,
}

/// Also the most that they can be.
impl Default for Limits {
    fn default() -> Limits {
        Limits { wall_ms: 1_800_000, tool_calls: 200, output_bytes: 64 << 10 }
    }
}

impl Limits {
    fn is_default(&self) -> bool {
        *self == Limits::default()
    }
}

impl Program {
    pub fn of(trigger: &Json) -> Program {
        trigger.read().unwrap_or_default()
    }

    pub fn check(&self) -> Result<(), Failure> {
        let (asked, most) = (self.limits, Limits::default());
        let description = self.description.as_ref().map_or(0, String::len);
        for (name, size, most) in [
            ("the size of `code` in bytes", self.code.len() as u64, MAX_CODE_BYTES as u64),
            (
                "the size of `description` in bytes",
                description as u64,
                MAX_DESCRIPTION_BYTES as u64,
            ),
            ("`limits.wall_ms`", asked.wall_ms, most.wall_ms),
            ("`limits.tool_calls`", asked.tool_calls, most.tool_calls),
            ("`limits.output_bytes`", asked.output_bytes, most.output_bytes),
        ] {
            if size > most {
                let message = format!("{name} is {size}; the most is {most}");
                return Err(Failure::new("invalid_arguments", message));
            }
        }
        if self.code.trim().is_empty() {
            return Err(Failure::new("invalid_arguments", "`code` is empty; send a program"));
        }
        Ok(())
    }

    /// What the same code finds this run by, until its result has been delivered.
    pub fn receipt(&self) -> String {
        format!("={:.32}", tagged_hash("basal-program-v1", &[&self.code]))
    }
}
