//! Anthropic's messages.

use std::borrow::Cow;

use basal_core::Json;
use basal_core::model::{Answer, Message, ModelCall, Offered, Stop, ToolCall, Usage};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::structured::{self, Wanted};
use super::{ModelConfig, Post, post, well_formed};

/// Later versions take no `temperature`.
const VERSION: &str = "2023-06-01";

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    max_tokens: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    system: Option<Cow<'a, str>>,
    messages: Vec<Turn<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    tools: &'a [Offered],
    #[serde(skip_serializing_if = "Option::is_none")]
    output_config: Option<OutputConfig<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "role", content = "content", rename_all = "snake_case")]
enum Turn<'a> {
    User(Vec<SentBlock<'a>>),
    Assistant(Vec<SentBlock<'a>>),
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum SentBlock<'a> {
    Text {
        text: &'a str,
    },
    ToolUse {
        id: &'a str,
        name: &'a str,
        input: &'a RawValue,
    },
    ToolResult {
        tool_use_id: &'a str,
        content: &'a str,
        is_error: bool,
    },
    #[serde(untagged)]
    Thought(&'a RawValue),
}

#[derive(Serialize)]
struct OutputConfig<'a> {
    format: Format<'a>,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "json_schema")]
struct Format<'a> {
    schema: &'a Json,
}

pub(super) fn request(model: &ModelConfig, call: &ModelCall, wanted: Option<&Wanted>) -> Post {
    let opening = &*call.opening;
    let mut messages = Vec::with_capacity(1 + call.messages.len());
    messages.push(Turn::User(vec![SentBlock::Text { text: &opening.prompt }]));
    let mut calls: &[ToolCall] = &[];
    for message in &call.messages {
        match &**message {
            Message::Answer(answer) => {
                calls = &answer.calls;
                messages.extend(assistant(answer));
            }
            Message::Results(results) => {
                let blocks =
                    calls.iter().zip(results).map(|(call, result)| SentBlock::ToolResult {
                        tool_use_id: &call.id,
                        content: &result.content,
                        is_error: result.is_error,
                    });
                messages.push(Turn::User(blocks.collect()));
            }
            Message::Repair(text) => messages.push(Turn::User(vec![SentBlock::Text { text }])),
        }
    }
    let wanted = wanted.filter(|it| model.structured_output && it.is_strict);
    let request = Request {
        model: &model.model,
        max_tokens: call.max_output,
        system: structured::system(opening),
        messages,
        temperature: opening.temperature,
        tools: &opening.tools,
        output_config: wanted.map(|it| OutputConfig { format: Format { schema: it.json } }),
    };
    let has_version = model.url.path().trim_end_matches('/').ends_with("/v1");
    let mut post = post(&model.url, if has_version { "messages" } else { "v1/messages" }, &request);
    post.headers.push(("anthropic-version".into(), VERSION.into()));
    post
}

/// The provider refuses blank text and an empty message, even if they were its own.
fn assistant(answer: &Answer) -> Option<Turn<'_>> {
    let thoughts = answer.native.as_ref().and_then(|it| it.read::<Vec<&RawValue>>().ok());
    let mut blocks: Vec<_> = thoughts.into_iter().flatten().map(SentBlock::Thought).collect();
    if !answer.text.trim().is_empty() {
        blocks.push(SentBlock::Text { text: &answer.text });
    }
    blocks.extend(answer.calls.iter().map(|call| {
        let (name, input) = well_formed(call);
        SentBlock::ToolUse { id: &call.id, name, input }
    }));
    (!blocks.is_empty()).then_some(Turn::Assistant(blocks))
}

#[derive(Deserialize)]
struct Response {
    content: Vec<Json>,
    stop_reason: Option<String>,
    usage: Option<Counts>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Block {
    r#type: String,
    text: String,
    id: Option<String>,
    name: String,
    input: Option<Json>,
}

#[derive(Deserialize)]
struct Counts {
    input_tokens: Option<u64>,
    cache_creation_input_tokens: Option<u64>,
    cache_read_input_tokens: Option<u64>,
    output_tokens: Option<u64>,
}

impl Counts {
    fn usage(self) -> Option<Usage> {
        let cached = [self.cache_creation_input_tokens, self.cache_read_input_tokens];
        let input_tokens =
            cached.into_iter().flatten().fold(self.input_tokens?, u64::saturating_add);
        // No prompt is empty, so a zero is from a server that does not count.
        (input_tokens > 0).then_some(Usage { input_tokens, output_tokens: self.output_tokens? })
    }
}

pub(super) fn answer(body: &str) -> Option<Answer> {
    let Response { content, stop_reason, usage } = serde_json::from_str(body).ok()?;
    let stop = match stop_reason.as_deref() {
        Some("max_tokens" | "model_context_window_exceeded") => Stop::Length,
        Some("refusal") => Stop::Refusal,
        _ => Stop::End,
    };
    let mut answer = Answer { stop, usage: usage.and_then(Counts::usage), ..Answer::default() };
    let mut thoughts = Vec::new();
    for json in content {
        let Block { r#type, text, id, name, input } = json.read().ok()?;
        match r#type.as_str() {
            "text" => answer.text += &text,
            "tool_use" => {
                let (id, args) =
                    (id.unwrap_or_default(), input.map_or("{}".into(), |it| it.to_string()));
                answer.calls.push(ToolCall { id, name, args, ..ToolCall::default() });
            }
            // These are signed, and must come back with the results of the calls.
            "thinking" | "redacted_thinking" => thoughts.push(json),
            _ => {}
        }
    }
    answer.native = (!thoughts.is_empty()).then(|| Json::of(&thoughts));
    Some(answer)
}
