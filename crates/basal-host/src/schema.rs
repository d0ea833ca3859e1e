//! Checking a value against a JSON Schema that someone else wrote.

use jsonschema::{PatternOptions, Validator};
use serde_json::Value;

const MAX_PROBLEMS: usize = 5;

pub(crate) struct Schema(Validator);

impl Schema {
    /// No `$ref` is fetched, and patterns take linear time.
    pub fn new(schema: &Value) -> Result<Schema, String> {
        let options = jsonschema::options().should_validate_formats(false);
        let built = options.with_pattern_options(PatternOptions::regex()).build(schema);
        built.map(Schema).map_err(|error| format!("{:.300}", error.to_string()))
    }

    /// The error says what is wrong and where, without quoting values.
    pub fn check(&self, value: &Value) -> Result<(), String> {
        if self.0.is_valid(value) {
            return Ok(());
        }
        let problems = self.0.iter_errors(value).take(MAX_PROBLEMS).map(|error| {
            let place = match error.instance_path().as_str() {
                "" => "the value".to_owned(),
                path => format!("`{}`", path[1..].replace('/', ".")),
            };
            format!("{:.300}", error.masked_with(place).to_string())
        });
        Err(problems.collect::<Vec<_>>().join("; "))
    }
}
