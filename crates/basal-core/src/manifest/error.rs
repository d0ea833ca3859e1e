//! Says where a manifest is wrong, why, and what to do about it.

use std::fmt;

use serde::de::IgnoredAny;

use super::Manifest;
use crate::Failure;
use crate::shape::Problem;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub struct ManifestError {
    /// From 1.
    pub line: usize,
    /// In characters, from 1.
    pub column: usize,
    /// Such as `net.fetch[0].host`; empty when no one field is at fault.
    pub field: String,
    pub message: String,
    pub code: &'static str,
}

impl ManifestError {
    pub(super) fn too_large(bytes: usize) -> ManifestError {
        let message =
            format!("the manifest is {bytes} bytes; shorten it to {}", Manifest::MAX_BYTES);
        ManifestError {
            line: 1,
            column: 1,
            field: String::new(),
            message,
            code: "invalid_manifest",
        }
    }

    pub(super) fn locate(document: &str, problem: Problem) -> ManifestError {
        let (line, column) = crate::text::place(document, problem.offset);
        ManifestError {
            line,
            column,
            field: problem.field,
            message: problem.message,
            code: problem.code,
        }
    }
}

impl fmt::Display for ManifestError {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "manifest.json:{}:{}: ", self.line, self.column)?;
        if !self.field.is_empty() {
            write!(formatter, "`{}`: ", self.field)?;
        }
        formatter.write_str(&self.message)
    }
}

impl From<ManifestError> for Failure {
    fn from(error: ManifestError) -> Failure {
        Failure::new(error.code, &error)
    }
}

/// Names the habits from JavaScript that JSON does not allow, which serde's messages do not.
pub(crate) fn check_syntax(document: &str) -> Result<(), ManifestError> {
    let Err(error) = serde_json::from_str::<IgnoredAny>(document) else { return Ok(()) };
    let lines_before = document.split_inclusive('\n').take(error.line().saturating_sub(1));
    let line_start: usize = lines_before.map(str::len).sum();
    let mut offset = document.floor_char_boundary(line_start + error.column().saturating_sub(1));
    let (before, rest) = document.split_at(offset);

    let message = if document.trim().is_empty() {
        "the file is empty; it must hold a JSON object".to_owned()
    } else if error.is_eof() {
        "the file ends too soon; close every string, bracket and brace".to_owned()
    } else if rest.starts_with(['/', '#']) {
        "JSON has no comments; remove this comment".to_owned()
    } else if rest.starts_with([']', '}']) && before.trim_end().ends_with(',') {
        offset = before.trim_end().len() - 1;
        "JSON allows no trailing comma; remove it".to_owned()
    } else if rest.starts_with('\'') {
        "JSON has no single quotes; use double quotes".to_owned()
    } else {
        let cause = error.to_string();
        format!("not valid JSON: {}", cause.split(" at line ").next().unwrap_or(&cause))
    };
    Err(ManifestError::locate(
        document,
        Problem { offset, field: String::new(), message, code: "invalid_manifest" },
    ))
}
