//! A scripted model, in the wire shape of either family. It bills every request that reaches it.

use anyhow::Context;
use basal_core::model::Usage;
use serde_json::{Value, json};

/// The tools that each answer calls: a query, two mutations at once, and none.
pub const SCRIPT: [&[&str]; 3] = [&["GET"], &["POST", "PUT"], &[]];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Family {
    OpenAi,
    Anthropic,
}

impl Family {
    pub const ALL: [Family; 2] = [Family::OpenAi, Family::Anthropic];

    /// As the config has it.
    pub fn api(self) -> &'static str {
        if self == Family::OpenAi { "openai" } else { "anthropic" }
    }

    pub fn asked_at(target: &str) -> Option<Family> {
        let path = |it| if it == Family::OpenAi { "/v1/chat/completions" } else { "/v1/messages" };
        Family::ALL.into_iter().find(|it| target.ends_with(path(*it)))
    }
}

/// One answer that was made, and may never have arrived.
#[derive(Debug, Clone)]
pub struct Bill {
    pub turn: usize,
    /// Unlike that of any other answer, as is its usage.
    pub text: String,
    pub usage: Usage,
    /// The tools' results in the request, each after the id of its call.
    pub results: Vec<(String, String)>,
}

pub fn answer(family: Family, request: &Value, bills: &mut Vec<Bill>) -> anyhow::Result<String> {
    let messages = request["messages"].as_array().context("a request has messages")?;
    let turn = messages.iter().filter(|it| it["role"] == "assistant").count();
    let tools = SCRIPT.get(turn).context("the model has said its last")?;
    let number = bills.len() as u64;
    let (text, input, output) = (format!("answer {number}"), 100 + number, 10 + number);
    let usage = Usage { input_tokens: input, output_tokens: output };
    bills.push(Bill { turn, text: text.clone(), usage, results: results(family, messages) });

    // A call's id and its target are the name of its tool.
    let calls = tools.iter().map(|tool| (tool, format!("tools__{tool}"), json!({ "url": tool })));
    let answer = match family {
        Family::OpenAi => {
            let calls = calls.map(|(id, name, args)| {
                let function = json!({"name": name, "arguments": args.to_string()});
                json!({"id": id, "type": "function", "function": function})
            });
            let message =
                json!({"role": "assistant", "content": text, "tool_calls": Vec::from_iter(calls)});
            let stop = if tools.is_empty() { "stop" } else { "tool_calls" };
            json!({
                "object": "chat.completion",
                "choices": [{"index": 0, "message": message, "finish_reason": stop}],
                "usage": {"prompt_tokens": input, "completion_tokens": output},
            })
        }
        Family::Anthropic => {
            let mut content = vec![json!({"type": "text", "text": text})];
            content.extend(calls.map(
                |(id, name, args)| json!({"type": "tool_use", "id": id, "name": name, "input": args}),
            ));
            json!({
                "type": "message", "role": "assistant", "content": content,
                "stop_reason": if tools.is_empty() { "end_turn" } else { "tool_use" },
                "usage": {"input_tokens": input, "output_tokens": output},
            })
        }
    };
    Ok(answer.to_string())
}

fn results(family: Family, messages: &[Value]) -> Vec<(String, String)> {
    let result = |part: &Value, id: &str| {
        Some((part[id].as_str()?.to_owned(), part["content"].as_str()?.to_owned()))
    };
    match family {
        Family::OpenAi => messages.iter().filter_map(|it| result(it, "tool_call_id")).collect(),
        Family::Anthropic => {
            let blocks = messages.iter().filter_map(|it| it["content"].as_array()).flatten();
            blocks.filter_map(|it| result(it, "tool_use_id")).collect()
        }
    }
}
