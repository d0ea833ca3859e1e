//! Why a store stopped.

use basal_core::Failure;
use rusqlite::ErrorCode;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The disk failed or is full. Opening the store again may work.
    #[error("the store cannot be read or written: {0}")]
    Unavailable(String),
    #[error("the store is damaged: {0}; restore a backup with `ck-basal restore FILE`")]
    Corrupt(String),
    /// The files are not the ones that were last used together, or not all of them.
    #[error(
        "the store has lost commits, so going on could repeat effects: {0}. Put the right files \
         back, restore a backup with `ck-basal restore FILE`, or go on with what is left with \
         `ck-basal restore --in-place`. A restore fails the unfinished runs and disables every flow"
    )]
    Lost(String),
    #[error(
        "this store was moved or copied here, and its runs wait until you say which. If the \
         original will never run again, `ck-basal moved` goes on with everything. Otherwise \
         `ck-basal copied` fails the unfinished runs and disables every flow, as a restore does"
    )]
    MovedOrCopied,
    #[error(
        "the store has format {found}, and this build reads up to {known}; use the newer ck-basal \
         that wrote it"
    )]
    Newer { found: u32, known: u32 },
}

impl StoreError {
    pub fn corrupt(what: impl ToString) -> StoreError {
        StoreError::Corrupt(what.to_string())
    }
}

fn fails_checksum(error: &rusqlite::Error) -> bool {
    error
        .sqlite_error()
        .is_some_and(|it| it.extended_code.get() == rusqlite::ffi::SQLITE_IOERR_DATA)
}

/// Whether the error is certainly about what the store holds.
pub(crate) fn is_damage(error: &rusqlite::Error) -> bool {
    fails_checksum(error) || error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt)
}

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> StoreError {
        match error.sqlite_error_code() {
            _ if fails_checksum(&error) => StoreError::corrupt("a page fails its checksum"),
            Some(
                ErrorCode::SystemIoFailure
                | ErrorCode::DiskFull
                | ErrorCode::CannotOpen
                | ErrorCode::OutOfMemory
                | ErrorCode::ReadOnly
                | ErrorCode::PermissionDenied
                | ErrorCode::DatabaseBusy,
            ) => StoreError::Unavailable(error.to_string()),
            _ => StoreError::corrupt(error),
        }
    }
}

impl From<std::io::Error> for StoreError {
    fn from(error: std::io::Error) -> StoreError {
        StoreError::Unavailable(error.to_string())
    }
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> StoreError {
        StoreError::corrupt(error)
    }
}

impl From<postcard::Error> for StoreError {
    fn from(error: postcard::Error) -> StoreError {
        StoreError::corrupt(error)
    }
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Failure {
        let is_question = error == StoreError::MovedOrCopied;
        Failure::new(if is_question { "moved_or_copied" } else { "storage_failed" }, error)
    }
}
