//! What a step of `fs.write` proves. The text is first staged under a temporary name, and once that
//! is journaled, the staged file is renamed over the target.

use serde_json::json;

use super::Conclusion;
use crate::calls::{Fs, FsOp};
use crate::text::excerpt;
use crate::{Failure, Json};

#[derive(Debug, Clone, PartialEq)]
pub enum WriteStep {
    Staged,
    Renamed,
    /// The step failed with the target untouched: staging did, or renaming a file that was there.
    Failed(Failure),
    /// The staged file is gone, or no longer holds the text.
    NothingToRename {
        target_has_text: bool,
    },
}

pub(super) fn conclude(request: &Fs, step: WriteStep) -> Conclusion {
    match step {
        WriteStep::Staged => Conclusion::Staged,
        WriteStep::Failed(failure) => Conclusion::Final(Err(failure)),
        // Either it was renamed and then edited, or someone removed the staged file.
        WriteStep::NothingToRename { target_has_text: false } => {
            let path = excerpt(&request.path);
            let message = format!("its staged file is gone, and {path} does not hold its text");
            Conclusion::Unknowable(Failure::new("io_error", message))
        }
        WriteStep::Renamed | WriteStep::NothingToRename { .. } => {
            Conclusion::Final(Ok(request.written()))
        }
    }
}

impl Fs {
    /// The result of this request as a write that has happened.
    pub(crate) fn written(&self) -> Json {
        let bytes = if let FsOp::Write { text } = &self.op { text.len() } else { 0 };
        Json::of(&json!({ "bytes": bytes }))
    }
}
