//! From a tool's result, as MCP has it, to what the script gets.

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::value::RawValue;

use super::TOOL_ERROR;
use crate::{Failure, Json, Outcome};

const MAX_MESSAGE_CHARACTERS: usize = 16_384;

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

/// Gives nothing if the text is no finished result.
pub(super) fn read(text: &str) -> Option<Outcome> {
    let is_finished = |result: &ToolResult| {
        result.task.is_none() && result.result_type.as_ref().is_none_or(|it| it == "complete")
    };
    serde_json::from_str(text).ok().filter(is_finished).map(outcome)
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
        _ => Json::result(&text),
    }
}

fn text_of(block: &RawValue) -> Option<String> {
    let block: Block = serde_json::from_str(block.get()).ok()?;
    block.text.or(block.resource.and_then(|resource| resource.text))
}
