//! The first bytes of the database file, as they are without the log.

/// The first format that has page checksums and an identity.
pub const CHECKED_FORMAT: u32 = 2;

#[derive(Debug, Clone, Copy)]
pub struct Header {
    /// SQLite's `user_version`.
    pub format: u32,
    /// SQLite's `application_id`: the tag of the last log that was checkpointed in full.
    pub log_tag: i32,
    pub reserved_bytes: usize,
    uses_log: bool,
}

impl Header {
    pub const BYTES: usize = 100;

    /// Gives nothing for a file that is empty, or is no database.
    pub fn parse(bytes: &[u8]) -> Option<Header> {
        let bytes = bytes.get(..Header::BYTES).filter(|it| it.starts_with(b"SQLite format 3\0"))?;
        let word = |offset: usize| bytes.as_chunks().0[offset / 4];
        Some(Header {
            format: u32::from_be_bytes(word(60)),
            log_tag: i32::from_be_bytes(word(68)),
            reserved_bytes: bytes[20].into(),
            uses_log: bytes[19] == 2,
        })
    }

    pub fn has_checksums(self) -> bool {
        self.format >= CHECKED_FORMAT
    }

    /// A backup is written without a log, and gets one only when it is opened as a store.
    pub fn is_backup(self) -> bool {
        self.has_checksums() && !self.uses_log
    }
}
