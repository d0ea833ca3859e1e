//! Answers that are to fit a schema: how one is asked for, and finding it in what the model wrote.

use std::borrow::Cow;

use basal_core::model::{Answer, Opening, Stop};
use basal_core::{Failure, Json};
use serde_json::Value;

use crate::schema::Schema;

pub struct Wanted<'a> {
    pub json: &'a Json,
    schema: Schema,
    /// Providers take no other kind of schema.
    pub is_object: bool,
    /// Providers can hold a model to it. They refuse a request that asks so for any other.
    pub is_strict: bool,
}

impl Wanted<'_> {
    pub fn new(json: &Json) -> Result<Wanted<'_>, Failure> {
        let unusable =
            |cause| Failure::new("invalid_arguments", format!("`schema` cannot be used: {cause}"));
        let value: Value = json.read().map_err(|error| unusable(error.to_string()))?;
        let (schema, is_object) =
            (Schema::new(&value).map_err(unusable)?, value["type"] == "object");
        Ok(Wanted { json, schema, is_object, is_strict: is_object && is_strict(&value) })
    }

    /// Sets the answer's `value`, or else its `problem`.
    pub fn judge(&self, answer: &mut Answer) {
        let found = match answer.stop {
            Stop::End => self.find(&answer.text),
            Stop::Length => Err("the answer was cut off at `max_output` tokens".to_owned()),
            Stop::Refusal => Err("the model refused to answer".to_owned()),
        };
        match found {
            Ok(value) => answer.value = Some(value),
            Err(problem) => answer.problem = Some(problem),
        }
    }

    fn find(&self, text: &str) -> Result<Json, String> {
        let said = text.split_once("</think>").map_or(text, |(_, said)| said);
        let fenced = said.split_once("```").and_then(|(_, rest)| Some(rest.rsplit_once("```")?.0));
        let fenced = fenced.map(|it| it.strip_prefix("json").unwrap_or(it));
        let json =
            [text, said].into_iter().chain(fenced).find_map(|it| Json::parse(it.trim()).ok());
        let json = json.ok_or("the answer is not JSON")?;
        self.schema.check(&json.read().map_err(|error| error.to_string())?)?;
        Ok(json)
    }
}

/// Some servers ignore a constraint, and others keep to it without showing it to the model.
pub fn system(opening: &Opening) -> Option<Cow<'_, str>> {
    let given = opening.system.as_deref().filter(|it| !it.trim().is_empty());
    let Some(schema) = &opening.schema else { return given.map(Cow::from) };
    let given = given.map(|it| format!("{it}\n\n")).unwrap_or_default();
    Some(format!("{given}Answer with only JSON that fits this JSON Schema:\n{schema}").into())
}

/// Within what both families support: closed objects with no optional field, and no bounds.
fn is_strict(schema: &Value) -> bool {
    let Some(keywords) = schema.as_object() else { return false };
    let is_whole = match schema["type"].as_str() {
        Some("object") => {
            let is_required = |name: &String| {
                schema["required"].as_array().is_some_and(|all| all.iter().any(|it| it == name))
            };
            schema["additionalProperties"] == false
                && schema["properties"].as_object().is_some_and(|it| it.keys().all(is_required))
        }
        Some("array") => keywords.contains_key("items"),
        other => other.is_some(),
    };
    is_whole
        && keywords.iter().all(|(keyword, value)| match keyword.as_str() {
            "type" | "title" | "description" | "required" | "additionalProperties" => true,
            "enum" => value.as_array().is_some_and(|all| all.iter().all(Value::is_string)),
            "items" => is_strict(value),
            "properties" => value.as_object().is_some_and(|all| all.values().all(is_strict)),
            _ => false,
        })
}
