//! Chat completions, as OpenAI, Ollama, llama.cpp, vLLM and many others serve them.

use std::borrow::Cow;

use basal_core::Json;
use basal_core::model::{Answer, Message, ModelCall, Offered, Stop, ToolCall, Usage};
use serde::{Deserialize, Serialize};

use super::structured::{self, Wanted};
use super::{ModelConfig, Post, post, well_formed};

/// OpenAI's newer models refuse the first. Some other servers ignore the second, which would leave
/// an answer unbounded.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputField {
    MaxTokens,
    MaxCompletionTokens,
}

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    messages: Vec<Turn<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_completion_tokens: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Tool<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response_format: Option<Format<'a>>,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Turn<'a> {
    System {
        content: Cow<'a, str>,
    },
    User {
        content: &'a str,
    },
    Assistant {
        content: &'a str,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<SentCall<'a>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        reasoning_content: Option<Json>,
    },
    Tool {
        tool_call_id: &'a str,
        content: &'a str,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct SentCall<'a> {
    id: &'a str,
    function: SentFunction<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<Json>,
}

#[derive(Serialize)]
struct SentFunction<'a> {
    name: &'a str,
    arguments: &'a str,
}

#[derive(Serialize)]
#[serde(tag = "type", content = "function", rename_all = "snake_case")]
enum Tool<'a> {
    Function { name: &'a str, description: &'a str, parameters: &'a Json },
}

#[derive(Serialize)]
#[serde(tag = "type", content = "json_schema", rename_all = "snake_case")]
enum Format<'a> {
    JsonSchema { name: &'a str, schema: &'a Json, strict: bool },
}

/// What some providers add to an answer that calls tools, and insist on getting back.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Native {
    reasoning_content: Option<Json>,
    /// For each call.
    extra_content: Vec<Option<Json>>,
}

pub(super) fn request(model: &ModelConfig, call: &ModelCall, wanted: Option<&Wanted>) -> Post {
    let opening = &*call.opening;
    let mut messages = Vec::with_capacity(2 + call.messages.len());
    messages.extend(structured::system(opening).map(|content| Turn::System { content }));
    messages.push(Turn::User { content: &opening.prompt });
    let mut calls: &[ToolCall] = &[];
    for message in &call.messages {
        match &**message {
            Message::Answer(answer) => {
                calls = &answer.calls;
                messages.push(assistant(answer));
            }
            Message::Results(results) => {
                messages.extend(calls.iter().zip(results).map(|(call, result)| Turn::Tool {
                    tool_call_id: &call.id,
                    content: &result.content,
                }))
            }
            Message::Repair(content) => messages.push(Turn::User { content }),
        }
    }
    let host = model.url.host_str().unwrap_or_default();
    let is_openai = [".openai.com", ".openai.azure.com"].iter().any(|it| host.ends_with(it));
    let is_new =
        model.max_output_field.map_or(is_openai, |it| it == OutputField::MaxCompletionTokens);
    let tools = opening.tools.iter().map(|Offered { name, description, input_schema, .. }| {
        Tool::Function { name, description, parameters: input_schema }
    });
    let wanted = wanted.filter(|it| model.structured_output && it.is_object);
    let request = Request {
        model: &model.model,
        messages,
        max_tokens: (!is_new).then_some(call.max_output),
        max_completion_tokens: is_new.then_some(call.max_output),
        temperature: opening.temperature,
        tools: tools.collect(),
        response_format: wanted.map(|it| Format::JsonSchema {
            name: "answer",
            schema: it.json,
            strict: it.is_strict,
        }),
    };
    post(&model.url, "chat/completions", &request)
}

fn assistant(answer: &Answer) -> Turn<'_> {
    let native = answer.native.as_ref().and_then(|native| native.read().ok());
    let Native { reasoning_content, extra_content } = native.unwrap_or_default();
    let mut extras = extra_content.into_iter();
    let calls = answer.calls.iter().map(|call| {
        let (name, args) = well_formed(call);
        let function = SentFunction { name, arguments: args.get() };
        SentCall { id: &call.id, function, extra_content: extras.next().flatten() }
    });
    Turn::Assistant { content: &answer.text, tool_calls: calls.collect(), reasoning_content }
}

#[derive(Deserialize)]
struct Completion {
    choices: Vec<Choice>,
    usage: Option<Counts>,
}

#[derive(Deserialize)]
struct Choice {
    message: Said,
    finish_reason: Option<String>,
}

#[derive(Deserialize)]
struct Said {
    content: Option<String>,
    refusal: Option<String>,
    tool_calls: Option<Vec<Call>>,
    reasoning_content: Option<Json>,
}

#[derive(Deserialize)]
struct Call {
    id: Option<String>,
    function: Function,
    extra_content: Option<Json>,
}

#[derive(Deserialize)]
struct Function {
    name: Option<String>,
    /// A string of JSON, or from some servers the object itself.
    arguments: Option<Json>,
}

#[derive(Deserialize)]
struct Counts {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
    total_tokens: Option<u64>,
}

impl Counts {
    fn usage(self) -> Option<Usage> {
        // No prompt is empty, so a zero is from a server that does not count.
        let input_tokens = self.prompt_tokens.filter(|tokens| *tokens > 0)?;
        // Some providers count reasoning only in the total.
        let rest = self.total_tokens.unwrap_or(0).saturating_sub(input_tokens);
        Some(Usage { input_tokens, output_tokens: self.completion_tokens?.max(rest) })
    }
}

pub(super) fn answer(body: &str) -> Option<Answer> {
    let Completion { choices, usage } = serde_json::from_str(body).ok()?;
    let Choice { message, finish_reason } = choices.into_iter().next()?;
    let refusal = message.refusal.filter(|it| !it.is_empty());
    let stop = match finish_reason.as_deref() {
        _ if refusal.is_some() => Stop::Refusal,
        Some("content_filter") => Stop::Refusal,
        Some("length") => Stop::Length,
        Some("error") => return None,
        _ => Stop::End,
    };
    let call = |Call { id, function, extra_content }| {
        let args = function.arguments.map(|it| it.read().unwrap_or_else(|_| it.to_string()));
        let args = args.filter(|it: &String| !it.trim().is_empty()).unwrap_or_else(|| "{}".into());
        let (id, name) = (id.unwrap_or_default(), function.name.unwrap_or_default());
        (ToolCall { id, name, args, ..ToolCall::default() }, extra_content)
    };
    let (calls, extra_content) = message.tool_calls.into_iter().flatten().map(call).unzip();
    let native = Some(Native { reasoning_content: message.reasoning_content, extra_content })
        .filter(|it| {
            it.reasoning_content.is_some() || it.extra_content.iter().any(Option::is_some)
        });
    Some(Answer {
        text: refusal.or(message.content).unwrap_or_default(),
        calls,
        stop,
        usage: usage.and_then(Counts::usage),
        native: native.as_ref().map(Json::of),
        ..Answer::default()
    })
}
