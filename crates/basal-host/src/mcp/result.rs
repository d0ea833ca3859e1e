//! A call's argument on its way out, and what its answer proves.

use basal_core::calls::{Class, Reply};
use basal_core::{Failure, Json, Outcome};
use rmcp::ServiceError;
use rmcp::model::{
    CallToolResponse, CallToolResult, ContentBlock, ErrorCode, JsonObject, ResourceContents,
};

const MAX_MESSAGE_CHARACTERS: usize = 16_384;

/// The library holds numbers in 64 bits, and a longer integer must not leave with other digits.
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

pub(super) fn reply(
    module: &str,
    class: Class,
    answer: Result<CallToolResponse, ServiceError>,
) -> Reply {
    let failure = |code, why: &str| Failure::new(code, format!("module {module}: {why:.1000}"));
    match answer {
        Ok(CallToolResponse::Complete(result)) => match outcome(result) {
            // It happened, and a rejection would say that it did not.
            Err(error) if error.code == "too_large" && class != Class::Query => {
                Reply::Unknown(error)
            }
            outcome => Reply::Done(outcome),
        },
        Ok(_) => {
            Reply::Unknown(failure("module_unavailable", "it wants more input, or answers later"))
        }
        // An internal error says nothing of how far the call got.
        Err(ServiceError::McpError(error)) if error.code == ErrorCode::INTERNAL_ERROR => {
            Reply::Unknown(failure("tool_error", &error.message))
        }
        Err(ServiceError::McpError(error)) => {
            Reply::Done(Err(failure("tool_error", &error.message)))
        }
        Err(ServiceError::UnexpectedResponse) => {
            Reply::Unknown(failure("tool_error", "its answer is not a result that basal can read"))
        }
        Err(_) => {
            Reply::Unknown(failure("module_unavailable", "the connection broke before it answered"))
        }
    }
}

fn outcome(result: CallToolResult) -> Outcome {
    let texts: Vec<&str> = result.content.iter().filter_map(text_of).collect();
    let text = texts.join("\n");
    let structure =
        result.structured_content.as_ref().map(|value| Json::parse(Json::of(value).text()));
    let structure = structure.transpose()?;
    if result.is_error == Some(true) {
        let said = structure.as_ref().filter(|_| text.is_empty()).map_or(&*text, Json::text);
        let message = format!("{said:.MAX_MESSAGE_CHARACTERS$}");
        let data = structure.filter(|data| data.text().starts_with('{'));
        return Err(Failure { data, ..Failure::new("tool_error", message) });
    }
    let parsed =
        || Json::parse(text.trim()).ok().filter(|json| json.text().starts_with(['{', '[']));
    structure.or_else(parsed).map(Ok).unwrap_or_else(|| match texts.len() < result.content.len() {
        // An image or a link has no text, and must not vanish.
        true => crate::result(&serde_json::json!({ "content": result.content })),
        false => crate::result(&text),
    })
}

fn text_of(block: &ContentBlock) -> Option<&str> {
    match block {
        ContentBlock::Text(it) => Some(&it.text),
        ContentBlock::Resource(it) => match &it.resource {
            ResourceContents::TextResourceContents { text, .. } => Some(text),
            _ => None,
        },
        _ => None,
    }
}
