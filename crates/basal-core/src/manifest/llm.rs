//! The grant of model calls, and its budgets.

use super::decode::duration_up_to;
use crate::model::nano_usd;
use crate::shape::{Node, Object, Problem};

const MAX_WINDOW_MS: u64 = 366 * 86_400_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LlmGrant {
    pub iq: u32,
    pub eq: u32,
    /// In each fixed window.
    pub tokens: u64,
    pub window_ms: u64,
    pub max_output: u32,
    /// It may use `runAgent`.
    pub tools: bool,
    pub cost: Option<CostGrant>,
}

/// In billionths of a dollar.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CostGrant {
    pub per_run: u64,
    /// In any window.
    pub nano_usd: u64,
    pub window_ms: u64,
}

pub(super) fn grant(manifest: &Object) -> Result<Option<LlmGrant>, Problem> {
    let Some(node) = manifest.get("llm") else {
        let unused = |node: Node| Err(node.problem("a budget for models needs the field `llm`"));
        return manifest.optional("model_cost_usd", unused);
    };
    let fields = node.object(&["iq", "eq", "token_cap", "max_output", "tools"], &[])?;
    let cap = fields.required("token_cap")?.object(&["tokens", "window"], &[])?;
    let (tokens, max_output) = (cap.required("tokens")?, fields.required("max_output")?);
    let grant = LlmGrant {
        iq: fields.required("iq")?.integer(0..=100)?,
        eq: fields.optional("eq", |node| node.integer(0..=100))?.unwrap_or(0),
        tokens: tokens.integer(1..=u32::MAX)?.into(),
        window_ms: duration_up_to(cap.required("window")?, MAX_WINDOW_MS)?,
        max_output: max_output.integer(1..=1_000_000)?,
        tools: fields.optional("tools", Node::boolean)?.unwrap_or(false),
        cost: manifest.optional("model_cost_usd", cost)?,
    };
    Ok(Some(grant))
}

fn cost(node: Node) -> Result<CostGrant, Problem> {
    let fields = node.object(&["per_run", "usd", "window"], &[])?;
    let dollars = |name| {
        let node = fields.required(name)?;
        let usd = node.number().filter(|usd| (0.0..=1e6).contains(usd));
        usd.map(nano_usd).ok_or_else(|| node.expected("dollars, from 0 to 1000000"))
    };
    Ok(CostGrant {
        per_run: dollars("per_run")?,
        nano_usd: dollars("usd")?,
        window_ms: duration_up_to(fields.required("window")?, MAX_WINDOW_MS)?,
    })
}
