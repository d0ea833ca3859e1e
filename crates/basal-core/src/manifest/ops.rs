//! Grants of modules' ops, and the checks of them against a catalog at install.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Manifest, is_agent_name};
use crate::Failure;
use crate::calls::Class;
use crate::event::NAME_RULE;
use crate::shape::{Node, Object, Problem};
use crate::text::{excerpt, nearest};

const MAX_OP_BYTES: usize = 128;

/// Ops that run a shell or code would make every other grant meaningless. No module declares that
/// of itself, so they are known by the last part of their names.
const RUNS_CODE: &[&str] = &[
    "bash",
    "codemode",
    "eval",
    "exec",
    "execute_code",
    "execute_command",
    "run_code",
    "run_command",
    "run_shell_command",
    "sh",
    "shell",
];

#[derive(Debug, Clone, PartialEq)]
pub struct OpGrant {
    pub module: String,
    pub op: String,
    pub reject_unknown: bool,
}

/// One op of a module's catalog. In a [`Binding`](super::Binding), the class that was approved.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Tool {
    pub module: String,
    pub op: String,
    pub class: Class,
}

impl Tool {
    /// As journals and agents' rules have it.
    pub fn name(&self) -> String {
        [&self.module, "/", &self.op].concat()
    }
}

/// An op as its module describes it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolInfo {
    #[serde(flatten)]
    pub tool: Tool,
    pub description: String,
    pub input_schema: serde_json::Value,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output_schema: Option<serde_json::Value>,
}

#[derive(Debug, Clone, Default)]
pub struct Toolbox {
    pub tools: Vec<Arc<ToolInfo>>,
    /// Why a module's are missing.
    pub warnings: Vec<String>,
}

pub(super) fn grants(fields: &Object) -> Result<Vec<OpGrant>, Problem> {
    let mut grants: Vec<OpGrant> = Vec::new();
    for node in fields.list("ops", Ok)? {
        let grant = grant(node)?;
        if grants.iter().any(|it| (&it.module, &it.op) == (&grant.module, &grant.op)) {
            return Err(node.problem("this op is already granted; keep only one"));
        }
        grants.push(grant);
    }
    Ok(grants)
}

fn grant(node: Node) -> Result<OpGrant, Problem> {
    let fields = node.object(&["module", "op", "on_unknown"], &[])?;
    let (module, op) = (fields.required("module")?, fields.required("op")?);
    let policies = [("reconcile", false), ("reject", true)];
    let grant = OpGrant {
        module: module.string()?,
        op: op.string()?,
        reject_unknown: fields.optional("on_unknown", |it| it.choice(&policies))?.unwrap_or(false),
    };
    if !is_agent_name(&grant.module) {
        return Err(module.problem(NAME_RULE));
    }
    if !(1..=MAX_OP_BYTES).contains(&grant.op.len()) {
        return Err(op.expected(format!("a name of 1 to {MAX_OP_BYTES} bytes")));
    }
    let last = grant.op.rsplit(['.', '/']).next().unwrap_or_default();
    if RUNS_CODE.contains(&last.to_ascii_lowercase().replace('-', "_").as_str()) {
        return Err(op.problem("a flow may not have an op that runs a shell or code"));
    }
    Ok(grant)
}

impl Manifest {
    /// Each granted op with its class in `catalog`. Only the operator may set `allows_loop`.
    pub fn bind_ops(&self, catalog: &[Tool], allows_loop: bool) -> Result<Vec<Tool>, Failure> {
        let bind = |OpGrant { module, op, .. }: &OpGrant| {
            let offered = || catalog.iter().filter(|tool| tool.module == *module);
            let Some(tool) = offered().find(|tool| tool.op == *op) else {
                let near = nearest(op, offered().map(|tool| tool.op.as_str()));
                let near = near.map(|near| format!("; the nearest is `{}`", excerpt(near)));
                let message =
                    format!("{module} has no op `{}`{}", excerpt(op), near.unwrap_or_default());
                return Err(Failure::new("invalid_manifest", message));
            };
            let listens = self.trigger.subscriptions().iter().any(|it| it.filter.module == *module);
            if listens && tool.class != Class::Query && !allows_loop {
                let message = format!(
                    "`{}` changes {module}, whose events start this flow, so it could start itself \
                     for ever; the operator may allow that with --loop-override",
                    excerpt(op)
                );
                return Err(Failure::new("loop_refused", message));
            }
            Ok(tool.clone())
        };
        self.ops.iter().map(bind).collect()
    }
}
