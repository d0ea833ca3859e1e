//! How a call, a run or an op turned out.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Json, JsonError};

pub type Outcome = Result<Json, Failure>;

/// A stable `code` for programs, and a `message` that tells a person the cause and the fix.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub code: String,
    pub message: String,
    /// An object whose fields a script finds in the error's `data`, beside `code`.
    pub data: Option<Json>,
}

impl Failure {
    pub fn new(code: &str, message: impl fmt::Display) -> Failure {
        Failure { code: code.to_owned(), message: message.to_string(), data: None }
    }
}

impl From<JsonError> for Failure {
    fn from(error: JsonError) -> Failure {
        match error {
            JsonError::TooLarge(_) | JsonError::TooDeep => Failure::new("too_large", error),
            JsonError::Malformed(_) => Failure::new("invalid_arguments", error),
        }
    }
}
