//! A script held against its manifest without running it. A warning of a call is certain; a call
//! whose arguments are not written out gets the benefit of the doubt.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::{Grants, HostCall, TABLE, authorize};
use crate::Json;
use crate::manifest::Manifest;

/// What a worker found in one file.
#[derive(Debug, Clone, Default, Deserialize)]
pub struct Survey {
    pub tokens: Vec<Token>,
    pub uses: Vec<Use>,
}

/// From one byte of the source to another.
pub type Token = (usize, usize, TokenKind);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TokenKind {
    Comment,
    String,
    Number,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Use {
    /// Such as `net.fetch`, or only `net`.
    pub path: String,
    pub at: usize,
    /// Where a value is not written out, a string has a NUL and ends.
    pub args: Option<Vec<Value>>,
}

impl Use {
    fn may_reach(&self, call: &str) -> bool {
        let holds = |outer: &str, inner: &str| {
            inner.strip_prefix(outer).is_some_and(|it| it.is_empty() || it.starts_with('.'))
        };
        holds(&self.path, call) || holds(call, &self.path) || holds("globalThis", &self.path)
    }

    fn text(&self, index: usize) -> Option<&str> {
        self.args.as_ref()?.get(index)?.as_str().filter(|text| !text.contains('\0'))
    }

    /// Why no grant could allow it, if none could.
    pub fn denial(&self, grants: &Grants) -> Option<String> {
        if self.path == "require" {
            let name = self.text(0).filter(|name| !grants.manifest.imports.contains_key(*name))?;
            return Some(format!("require: `{}` is not in `imports`", crate::text::excerpt(name)));
        }
        let call = TABLE.iter().find(|call| call.name == self.path)?;
        let denied = |(op, args): &(String, Value)| {
            authorize(grants, op, &Json::of(args)).err().filter(|it| it.code == "denied")
        };
        let refusals: Option<Vec<_>> = self.spellings(call).iter().map(denied).collect();
        let lacking = || {
            let field = call.grant.filter(|_| !is_granted(&grants.manifest, call))?;
            Some(format!("{}: the manifest has no grant for it; add one to `{field}`", call.name))
        };
        refusals.and_then(|all| all.into_iter().next()).map(|it| it.message).or_else(lacking)
    }

    /// Calls of which this must be one, as far as a grant goes. None if that cannot be told.
    fn spellings(&self, call: &HostCall) -> Vec<(String, Value)> {
        let (Some(args), op) = (&self.args, call.name.to_owned()) else { return Vec::new() };
        match call.name {
            "ops.call" => Vec::from_iter(
                self.text(0)
                    .zip(self.text(1))
                    .map(|(module, op)| (format!("{module}/{op}"), json!({}))),
            ),
            "net.fetch" => self.fetches(args).into_iter().map(|args| (op.clone(), args)).collect(),
            _ => {
                let named = call.params.iter().enumerate().filter_map(|(index, name)| {
                    let stand_in = (index > 0
                        && ["text", "ref", "rev", "path", "from", "to"].contains(name))
                    .then(|| json!("a"));
                    Some(((*name).to_owned(), args.get(index).and_then(known).or(stand_in)?))
                });
                vec![(op, Value::Object(named.collect()))]
            }
        }
    }

    fn fetches(&self, args: &[Value]) -> Vec<Value> {
        let start = args.first().and_then(Value::as_str).unwrap_or_default().trim_end_matches('\0');
        if self.text(0).is_none() && start.matches('/').count() < 3 {
            return Vec::new();
        }
        let options = args.get(1).cloned().unwrap_or(json!({}));
        let methods = match options
            .as_object()
            .map(|it| it.get("method").map_or(Some(json!("GET")), known))
        {
            Some(Some(method)) => vec![method],
            _ => {
                ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"].map(Value::from).into()
            }
        };
        let secret = self.text(0).and(options.get("secret")).and_then(known);
        methods
            .iter()
            .map(|method| json!({"url": start, "options": {"method": method, "secret": secret}}))
            .collect()
    }
}

/// The part of a value that is written out.
fn known(value: &Value) -> Option<Value> {
    match value {
        Value::Object(fields) => {
            let fields = fields.iter().filter_map(|(name, it)| Some((name.clone(), known(it)?)));
            Some(fields.collect::<Map<_, _>>().into())
        }
        _ => value.as_str().filter(|text| !text.contains('\0')).map(Value::from),
    }
}

/// Calls that one grant serves have the same. `sinks` holds four kinds.
fn family(call: &HostCall) -> Option<&'static str> {
    ["sink.digest", "sink.notice", "sink.wait", "sink.room"]
        .into_iter()
        .find(|it| call.name.starts_with(it))
        .or(call.grant)
}

fn is_granted(manifest: &Manifest, call: &HostCall) -> bool {
    match family(call).unwrap_or_default() {
        "fs.read" => !manifest.fs_read.is_empty(),
        "fs.write" => !manifest.fs_write.is_empty(),
        "git.read" => !manifest.git_read.is_empty(),
        "net.fetch" => !manifest.net.is_empty(),
        "ops" => !manifest.ops.is_empty(),
        "llm" => manifest.llm.is_some(),
        "llm.tools" => manifest.llm.is_some_and(|it| it.tools),
        "sink.digest" => !manifest.digests.is_empty(),
        "sink.notice" => manifest.notice_max.is_some(),
        "sink.wait" => manifest.resolves_waits,
        "sink.room" => !manifest.rooms.is_empty(),
        "status" => !manifest.status.is_empty(),
        "facts" => !manifest.facts.targets.is_empty(),
        "waits" => !manifest.waits.is_empty(),
        "ask" => manifest.ask,
        _ => true,
    }
}

/// Each grant that nothing uses: its field, with steps such as `ops.0`, and what to say of it.
pub fn unused(manifest: &Manifest, uses: &[Use]) -> Vec<(String, String)> {
    let is_used = |call: &str| uses.iter().any(|it| it.may_reach(call));
    let mut found = Vec::new();
    for calls in TABLE.chunk_by(|a, b| family(a) == family(b)) {
        let Some(field) = calls[0].grant.filter(|_| is_granted(manifest, &calls[0])) else {
            continue;
        };
        let serves_agent = matches!(field, "ops" | "llm") && is_used("runAgent");
        if !serves_agent && !calls.iter().any(|call| is_used(call.name)) {
            let names: Vec<_> = calls.iter().map(|call| call.name).collect();
            found.push((
                field.to_owned(),
                format!("the script never calls {}; remove this grant", names.join(" or ")),
            ));
        }
    }
    let calls: Vec<_> = uses
        .iter()
        .filter(|it| it.may_reach("ops.call"))
        .map(|it| it.text(0).zip(it.text(1)))
        .collect();
    for (index, grant) in
        manifest.ops.iter().enumerate().filter(|_| !calls.is_empty() && !is_used("runAgent"))
    {
        if calls.iter().all(|it| it.is_some_and(|name| name != (&*grant.module, &*grant.op))) {
            found.push((
                format!("ops.{index}"),
                "the script never calls this op; remove it".to_owned(),
            ));
        }
    }
    found
}
