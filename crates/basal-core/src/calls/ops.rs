//! Checks `ops.call`. Its journal entries are named `module/op`, and hold the op's own argument.

use std::sync::Arc;

use super::{Action, Grants, Remote, Request, denied};
use crate::shape::Object;
use crate::text::excerpt;
use crate::{Failure, Json};

#[derive(Debug, Clone, PartialEq)]
pub struct OpCall {
    pub module: String,
    pub op: String,
    /// An object.
    pub args: Json,
}

pub(super) fn call(grants: &Grants, args: &Object) -> Result<Action, Failure> {
    let (module, op) = (args.required("module")?.string()?, args.required("op")?.string()?);
    let value = args.optional("args", |node| node.json())?;
    check(grants, &module, &op, &value.unwrap_or_else(|| Json::of(&serde_json::Map::new())))
}

pub(super) fn check(
    grants: &Grants,
    module: &str,
    op: &str,
    args: &Json,
) -> Result<Action, Failure> {
    let name = || format!("{}/{}", excerpt(module), excerpt(op));
    let granted = grants.manifest.ops.iter().find(|it| it.module == module && it.op == op);
    let approved = grants.binding.ops.iter().find(|it| it.module == module && it.op == op);
    let Some((grant, tool)) = granted.zip(approved) else {
        return Err(denied(format!("{} is not granted; add it to `ops` in the manifest", name())));
    };
    if !args.text().starts_with('{') {
        return Err(Failure::new("invalid_arguments", format!("{} takes an object", name())));
    }
    let call = OpCall { module: module.to_owned(), op: op.to_owned(), args: args.clone() };
    let remote = Remote::new(Request::Op(Arc::new(call)), tool.class);
    Ok(Action::Remote(Remote { reject_unknown: grant.reject_unknown, ..remote }))
}
