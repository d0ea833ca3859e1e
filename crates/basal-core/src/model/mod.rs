//! Model calls, in terms that are no provider's own.
//!
//! `llm` and `classify` each open a conversation and ask for its first answer. `runAgent` opens one
//! by fetching its tools' descriptions. [`NEXT`] asks for a further answer, and holds only what is new,
//! so a journal grows with a conversation and not with its square.

mod budget;
mod talk;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use budget::{Amount, Books, Hold, Spent};
pub(crate) use talk::Talks;

use crate::manifest::LlmGrant;
use crate::{Failure, Json};

/// The call that goes on with a conversation. Its arguments are [`Next`].
pub const NEXT: &str = "llm.next";

/// A model of the config, as far as choosing and paying go.
#[derive(Debug, Clone, PartialEq)]
pub struct Route {
    /// The host knows it by this.
    pub name: String,
    pub iq: u32,
    pub eq: u32,
    pub price: Option<Price>,
}

/// In billionths of a dollar for a million tokens.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Price {
    pub input: u64,
    pub output: u64,
}

impl Price {
    pub fn of(self, usage: Usage) -> Amount {
        let cost = |tokens: u64, price: u64| u128::from(tokens) * u128::from(price);
        let sum = cost(usage.input_tokens, self.input)
            .saturating_add(cost(usage.output_tokens, self.output));
        Amount {
            tokens: usage.input_tokens.saturating_add(usage.output_tokens),
            nano_usd: sum.div_ceil(1_000_000).try_into().unwrap_or(u64::MAX),
        }
    }
}

pub fn nano_usd(usd: f64) -> u64 {
    (usd * 1e9).round() as u64
}

pub fn usd(nano_usd: u64) -> f64 {
    nano_usd as f64 / 1e9
}

/// The first model that meets a grant. The error shows what to add to the config.
pub fn route<'a>(routes: &'a [Route], grant: &LlmGrant) -> Result<&'a Route, Failure> {
    let LlmGrant { iq, eq, .. } = *grant;
    let Some(route) = routes.iter().find(|route| route.iq >= iq && route.eq >= eq) else {
        let lack = match routes.is_empty() {
            true => "no model is configured".to_owned(),
            false => format!("no configured model has iq {iq} and eq {eq}"),
        };
        let eq = if eq > 0 { format!("\neq = {eq}") } else { String::new() };
        return Err(Failure::new(
            "model_unavailable",
            format!(
                "{lack}; add one to config.toml in basal's home, such as:\n\n[[models]]\n\
                 api = \"openai\"  # or \"anthropic\"\nurl = \"http://127.0.0.1:11434/v1\"\n\
                 model = \"qwen3\"\niq = {iq}{eq}\n# key_env = \"OPENAI_API_KEY\""
            ),
        ));
    };
    priced(route, grant)
}

/// A budget in dollars cannot be kept without a price.
pub(crate) fn priced<'a>(route: &'a Route, grant: &LlmGrant) -> Result<&'a Route, Failure> {
    if grant.cost.is_some() && route.price.is_none() {
        let message = format!(
            "the flow has a budget in dollars, and the model {} has no price; add \
             `usd_per_million = {{ input = 0.0, output = 0.0 }}` with its prices to config.toml",
            route.name
        );
        return Err(Failure::new("model_unavailable", message));
    }
    Ok(route)
}

/// One try at the next answer of a conversation.
#[derive(Debug, Clone, PartialEq)]
pub struct ModelCall {
    /// A [`Route::name`].
    pub model: String,
    pub max_output: u32,
    pub opening: Arc<Opening>,
    /// What has followed the prompt. It is empty, or ends with what the model is to answer.
    pub messages: Vec<Arc<Message>>,
}

/// What holds for a whole conversation.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Opening {
    pub prompt: String,
    pub system: Option<String>,
    pub max_output: Option<u32>,
    pub temperature: Option<f64>,
    /// The answer is to be JSON that fits it.
    pub schema: Option<Json>,
    pub tools: Vec<Offered>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Offered {
    /// Up to 64 ASCII letters, digits, `_` and `-`, and unlike the others.
    pub name: String,
    pub description: String,
    pub input_schema: Json,
    #[serde(skip)]
    pub(crate) module: String,
    #[serde(skip)]
    pub(crate) op: String,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Message {
    Answer(Answer),
    /// One for each call of the answer before, in its order.
    Results(Vec<ToolResult>),
    /// From the user: why the answer before will not do.
    Repair(String),
}

/// What a host gives for a [`ModelCall`], and with its calls resolved, what the script gets.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Answer {
    pub text: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<ToolCall>,
    pub stop: Stop,
    /// If the provider does not say, the call keeps its reservation.
    pub usage: Option<Usage>,
    /// With a schema: the value that fits it, or else the `problem`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<Json>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub problem: Option<String>,
    /// Whatever else the provider wants back with this answer in later turns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub native: Option<Json>,
    /// Filled in by the core, for a model that has a price.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub usd: Option<f64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stop {
    /// It said all that it had to, which may be calls of tools.
    #[default]
    End,
    /// It ran into `max_output`, or the end of its context.
    Length,
    Refusal,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ToolCall {
    /// The core replaces one that is empty or has been used.
    pub id: String,
    pub name: String,
    /// As the model wrote them, which may not be JSON.
    pub args: String,
    /// Filled in by the core, if `name` is one that was offered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub op: Option<String>,
}

/// Input counts what was read from a cache or written to one, and output counts reasoning.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ToolResult {
    pub content: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Next {
    /// The position of the conversation's last call.
    pub after: crate::Position,
    #[serde(default)]
    pub results: Vec<ToolResult>,
}
