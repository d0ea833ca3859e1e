//! A call's argument on its way out, and what its answer proves.

use basal_core::calls::{Class, Reply};
use basal_core::{Failure, Json, Outcome};
use rmcp::model::{CallToolResponse, ErrorCode, JsonObject};
use rmcp::{ErrorData, ServiceError};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

const TOOL_ERROR: &str = "tool_error";
const MAX_MESSAGE_CHARACTERS: usize = 16_384;

/// For HTTP. The library holds numbers in 64 bits, and a longer integer must not leave with other digits.
pub(super) fn arguments(args: &Json) -> Result<JsonObject, Failure> {
    let invalid = |why: String| Failure::new("invalid_arguments", why);
    let object: JsonObject = args.read().map_err(|error| invalid(error.to_string()))?;
    let numbers = args.text().split(|it: char| !it.is_ascii_digit() && it != '.');
    let mut long = numbers.filter(|digits| digits.len() >= 19 && !digits.contains('.')).peekable();
    if long.peek().is_some() {
        let written = Json::of(&object);
        let kept: std::collections::BTreeSet<_> =
            written.text().split(|it: char| !it.is_ascii_digit() && it != '.').collect();
        if let Some(digits) = long.find(|digits| !kept.contains(digits)) {
            return Err(invalid(format!("{digits:.40} is beyond 64 bits; send it as a string")));
        }
    }
    Ok(object)
}

pub(super) enum Answer {
    /// JSON.
    Result(String),
    Refused(ErrorData),
    /// It is no result of a call, or not yet.
    Unusable,
    Broken,
}

impl From<Result<CallToolResponse, ServiceError>> for Answer {
    fn from(answer: Result<CallToolResponse, ServiceError>) -> Answer {
        match answer {
            Ok(CallToolResponse::Complete(result)) => Answer::Result(Json::of(&result).to_string()),
            Ok(_) | Err(ServiceError::UnexpectedResponse) => Answer::Unusable,
            Err(ServiceError::McpError(error)) => Answer::Refused(error),
            Err(_) => Answer::Broken,
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ToolResult<'a> {
    result_type: Option<String>,
    task: Option<IgnoredAny>,
    #[serde(borrow)]
    content: Option<Vec<&'a RawValue>>,
    #[serde(borrow)]
    structured_content: Option<&'a RawValue>,
    is_error: Option<bool>,
}

/// A part of the content, or the resource within one.
#[derive(Deserialize)]
struct Block {
    text: Option<String>,
    resource: Option<Box<Block>>,
}

pub(super) fn reply(module: &str, class: Class, answer: Answer) -> Reply {
    let failure = |code, why: &str| Failure::new(code, format!("module {module}: {why:.1000}"));
    let is_whole = |result: &ToolResult| {
        result.task.is_none() && result.result_type.as_ref().is_none_or(|it| it == "complete")
    };
    match answer {
        Answer::Result(text) => {
            match serde_json::from_str(&text).ok().filter(is_whole).map(outcome) {
                None => reply(module, class, Answer::Unusable),
                // It happened, and a rejection would say that it did not.
                Some(Err(error)) if error.code != TOOL_ERROR && class != Class::Query => {
                    Reply::Unknown(error)
                }
                Some(outcome) => Reply::Done(outcome),
            }
        }
        Answer::Unusable => {
            let why = "its answer is no result: it may want more input, or answer later";
            Reply::Unknown(failure("module_unavailable", why))
        }
        // An internal error says nothing of how far the call got.
        Answer::Refused(error) if error.code == ErrorCode::INTERNAL_ERROR => {
            Reply::Unknown(failure(TOOL_ERROR, &error.message))
        }
        Answer::Refused(error) => Reply::Done(Err(failure(TOOL_ERROR, &error.message))),
        Answer::Broken => {
            Reply::Unknown(failure("module_unavailable", "the connection broke before it answered"))
        }
    }
}

fn outcome(result: ToolResult) -> Outcome {
    let structure = result.structured_content.map(|it| Json::parse(it.get())).transpose()?;
    let is_error = result.is_error == Some(true);
    if let Some(structure) = structure.clone().filter(|_| !is_error) {
        return Ok(structure);
    }
    let content = result.content.unwrap_or_default();
    let texts: Vec<String> = content.iter().copied().filter_map(text_of).collect();
    let text = texts.join("\n");
    if is_error {
        let said = structure.as_ref().filter(|_| text.is_empty()).map_or(&*text, Json::text);
        let message = format!("{said:.MAX_MESSAGE_CHARACTERS$}");
        let data = structure.filter(|data| data.text().starts_with('{'));
        return Err(Failure { data, ..Failure::new(TOOL_ERROR, message) });
    }
    let parsed = Some(text.trim()).filter(|it| it.starts_with(['{', '['])).map(Json::parse);
    match parsed {
        Some(Ok(value)) => Ok(value),
        // An image or a link has no text, and must not vanish.
        _ if texts.len() < content.len() => {
            Ok(Json::parse(&format!(r#"{{"content":{}}}"#, Json::of(&content)))?)
        }
        _ => crate::result(&text),
    }
}

fn text_of(block: &RawValue) -> Option<String> {
    let block: Block = serde_json::from_str(block.get()).ok()?;
    block.text.or(block.resource.and_then(|resource| resource.text))
}
