//! Why a store stopped.

use basal_core::Failure;
use rusqlite::ErrorCode;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// The disk failed or is full. Opening the store again may work.
    #[error("the store cannot be read or written: {0}")]
    Unavailable(String),
    #[error("the store is damaged: {0}; restore it from a backup")]
    Corrupt(String),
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

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> StoreError {
        match error.sqlite_error_code() {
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
        Failure::new("storage_failed", error)
    }
}
