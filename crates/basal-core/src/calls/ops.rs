//! Checks `ops.call`. Its journal entries are named `module/op`, and hold the op's own argument.

use std::sync::Arc;

use super::{Action, Grants, Remote, Request, denied};
use crate::manifest::Tool;
use crate::shape::Object;
use crate::text::{excerpt, likeness};
use crate::{Failure, Json};

/// A tool may run a build, and giving up on a mutation leaves it unknown.
const TIMEOUT_MS: u64 = 300_000;
/// About 6 seconds of tries, which outlasts the restart of most servers.
const RECONNECTS: u32 = 6;

#[derive(Debug, Clone, PartialEq)]
pub struct OpCall {
    pub module: String,
    pub op: String,
    /// An object.
    pub args: Json,
}

/// A worker spells a well-formed call `module/op`, which is what agents' rules are matched against.
pub(super) fn call(_: &Grants, _: &Object) -> Result<Action, Failure> {
    Err(Failure::new("invalid_arguments", "give the name of a module, and of one of its ops"))
}

pub(super) fn check(
    grants: &Grants,
    module: &str,
    op: &str,
    args: &Json,
) -> Result<Action, Failure> {
    let name = || format!("{}/{}", excerpt(module), excerpt(op));
    let approved = grants.binding.ops.iter().find(|it| it.module == module && it.op == op);
    let Some(tool) = approved else {
        return Err(match grants.binding.codemode {
            true => no_such_tool(&grants.binding.ops, module, op),
            false => denied(format!("{} is not granted; add it to `ops` in the manifest", name())),
        });
    };
    if !args.text().starts_with('{') {
        return Err(Failure::new("invalid_arguments", format!("{} takes an object", name())));
    }
    let call = OpCall { module: module.to_owned(), op: op.to_owned(), args: args.clone() };
    let remote = Remote::new(Request::Op(Arc::new(call)), tool.class);
    let mut granted = grants.manifest.ops.iter();
    let reject_unknown = granted.any(|it| it.module == module && it.op == op && it.reject_unknown);
    Ok(Action::Remote(Remote {
        reject_unknown,
        timeout_ms: TIMEOUT_MS,
        reconnects: RECONNECTS,
        ..remote
    }))
}

fn no_such_tool(tools: &[Tool], module: &str, op: &str) -> Failure {
    let spelt = |module: &str, op: &str| {
        let parts = ["tools", module, op].into_iter().filter(|part| !part.is_empty());
        excerpt(&parts.collect::<Vec<_>>().join(".")).into_owned()
    };
    let mut near: Vec<&Tool> = tools.iter().collect();
    let score = |tool: &Tool| 2.0 * likeness(op, &tool.op) + likeness(module, &tool.module);
    near.sort_by_cached_key(|tool| std::cmp::Reverse((score(tool) * 1e6) as u64));
    let near: Vec<_> = near.iter().take(3).map(|tool| spelt(&tool.module, &tool.op)).collect();
    let hint = match near.is_empty() {
        true => "no module offers a tool".to_owned(),
        false => format!("the nearest are {}", near.join(", ")),
    };
    Failure::new("not_found", format!("there is no {}; {hint}", spelt(module, op)))
}
