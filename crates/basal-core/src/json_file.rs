//! JSON as people save it, and the mistakes that they make in it.

use serde::de::DeserializeOwned;

use crate::manifest::check_syntax;

/// Reads a whole file. The error has the line, and names a comment or a trailing comma.
pub fn json_file<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, String> {
    let text = str::from_utf8(bytes).map_err(|error| format!("{error}; save it as UTF-8"))?;
    let text = crate::text::without_mark(text);
    check_syntax(text)
        .map_err(|it| format!("line {}, column {}: {}", it.line, it.column, it.message))?;
    serde_json::from_str(text).map_err(|error| error.to_string())
}
