//! JSON kept as text, so that key order and the digits of large integers survive.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use serde_json::value::RawValue;

use crate::{Failure, Outcome};

/// One well-formed JSON value. Cheap to clone.
#[derive(Clone)]
pub struct Json(Arc<RawValue>);

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("the value is {0} bytes of JSON; one value may be at most 8 MiB")]
    TooLarge(usize),
    #[error("the value is nested more than {} deep", Json::MAX_DEPTH)]
    TooDeep,
    #[error("the value is not valid JSON: {0}")]
    Malformed(#[from] serde_json::Error),
}

impl Json {
    pub const MAX_BYTES: usize = 8 << 20;
    pub const MAX_DEPTH: usize = 128;

    /// Reads text from outside, within the limits of one value.
    pub fn parse(text: &str) -> Result<Json, JsonError> {
        Json::parse_within(text, Json::MAX_BYTES, Json::MAX_DEPTH)
    }

    /// Reads a call's arguments: an object around values that may each be at the limits.
    pub fn parse_arguments(text: &str) -> Result<Json, JsonError> {
        Json::parse_within(text, Json::MAX_BYTES + (64 << 10), Json::MAX_DEPTH + 1)
    }

    pub(crate) fn parse_within(
        text: &str,
        max_bytes: usize,
        max_depth: usize,
    ) -> Result<Json, JsonError> {
        if text.len() > max_bytes {
            return Err(JsonError::TooLarge(text.len()));
        }
        if text.len() > max_depth && depth(text) > max_depth {
            return Err(JsonError::TooDeep);
        }
        Ok(Json(RawValue::from_string(text.to_owned())?.into()))
    }

    /// Writes one of our own values. The result is not held to the limits.
    pub fn of(value: &impl Serialize) -> Json {
        Json(serde_json::value::to_raw_value(value).expect("our types are all valid JSON").into())
    }

    /// Writes a call's result, if it fits in one value.
    pub fn result(value: &impl Serialize) -> Outcome {
        let json = Json::of(value);
        if json.text().len() > Json::MAX_BYTES {
            return Err(Failure::new(
                "too_large",
                "the result is over 8 MiB as JSON; ask for less",
            ));
        }
        Ok(json)
    }

    pub fn null() -> Json {
        Json::of(&())
    }

    pub fn text(&self) -> &str {
        self.0.get()
    }

    /// Whether two values differ in nothing but white space.
    pub fn is_like(&self, other: &Json) -> bool {
        let tokens =
            |text| lex(text).filter(|(byte, quoted)| *quoted || !byte.is_ascii_whitespace());
        tokens(self.text()).eq(tokens(other.text()))
    }

    pub fn read<'a, T: Deserialize<'a>>(&'a self) -> serde_json::Result<T> {
        serde_json::from_str(self.text())
    }
}

/// Each byte of JSON text, and whether it is part of a string.
fn lex(text: &str) -> impl Iterator<Item = (u8, bool)> {
    let (mut quoted, mut escaped) = (false, false);
    text.bytes().map(move |byte| {
        quoted ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        (byte, quoted)
    })
}

fn depth(text: &str) -> usize {
    let (mut depth, mut deepest) = (0_usize, 0);
    for token in lex(text) {
        match token {
            (b'[' | b'{', false) => {
                depth += 1;
                deepest = deepest.max(depth);
            }
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    deepest
}

/// Equal means the same bytes.
impl PartialEq for Json {
    fn eq(&self, other: &Json) -> bool {
        self.text() == other.text()
    }
}

impl Eq for Json {}

impl fmt::Display for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(self.text())
    }
}

impl fmt::Debug for Json {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// Inside JSON it stands as itself; in a binary record, as a string.
impl Serialize for Json {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if serializer.is_human_readable() {
            self.0.serialize(serializer)
        } else {
            serializer.serialize_str(self.text())
        }
    }
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Json, D::Error> {
        let raw = if deserializer.is_human_readable() {
            Box::<RawValue>::deserialize(deserializer)?
        } else {
            RawValue::from_string(String::deserialize(deserializer)?).map_err(de::Error::custom)?
        };
        Ok(Json(raw.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nested(depth: usize) -> String {
        format!("{}{}", "[".repeat(depth), "]".repeat(depth))
    }

    #[test]
    fn key_order_and_large_integers_are_kept() {
        let text = r#"{"z":9007199254740993123456,"a":1}"#;
        assert_eq!(Json::of(&[Json::parse(text).unwrap()]).text(), format!("[{text}]"));
    }

    #[test]
    fn a_value_may_be_128_deep_and_brackets_in_strings_do_not_count() {
        assert!(Json::parse(&nested(128)).is_ok());
        assert!(matches!(Json::parse(&nested(129)), Err(JsonError::TooDeep)));
        assert!(Json::parse(&format!(r#"["\"{}"]"#, "[{".repeat(200))).is_ok());
        assert!(Json::parse(&format!("[{}]", vec![nested(100); 3].join(","))).is_ok());
    }

    #[test]
    fn white_space_counts_only_within_strings() {
        let json = |text| Json::parse(text).unwrap();
        assert!(json(r#"{"a\\": [1, "b c"]}"#).is_like(&json(r#"{"a\\":[1,"b c"]}"#)));
        assert!(!json(r#"["\" c"]"#).is_like(&json(r#"["\"c"]"#)));
    }

    #[test]
    fn a_value_may_be_8_mib() {
        let string = |bytes: usize| format!("\"{}\"", "x".repeat(bytes - 2));
        assert!(Json::parse(&string(8 << 20)).is_ok());
        assert!(matches!(Json::parse(&string((8 << 20) + 1)), Err(JsonError::TooLarge(_))));
    }
}
