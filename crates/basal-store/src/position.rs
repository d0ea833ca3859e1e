//! The record in the position file: how far the store had come at its last sync.

use crate::FileId;

/// A point in a store's history. Later ones compare greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub log_number: u64,
    /// How many of that log's frames are committed.
    pub frames: u32,
}

#[derive(Debug, Clone, Copy)]
pub struct Record {
    /// As the store's own identity has it.
    pub file: FileId,
    pub position: Position,
}

impl Record {
    pub const BYTES: usize = 32;

    pub fn to_bytes(self) -> [u8; Record::BYTES] {
        let mut bytes = [0; Record::BYTES];
        bytes[..16].copy_from_slice(&self.file.to_bytes());
        bytes[16..24].copy_from_slice(&self.position.log_number.to_le_bytes());
        bytes[24..28].copy_from_slice(&self.position.frames.to_le_bytes());
        let checksum = crc32fast::hash(&bytes[..28]);
        bytes[28..].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    /// Whether a stamp is of the same file, and of a later position.
    pub fn is_behind(self, stamp: &str) -> bool {
        let own = self.stamp();
        own.split('-').next() == stamp.split('-').next() && *own < *stamp
    }

    /// As part of a file's name. The widths are fixed, so later positions sort after earlier ones.
    pub fn stamp(self) -> String {
        let (file, Position { log_number, frames }) = (self.file.to_bytes(), self.position);
        format!("{:08x}-{log_number:016x}{frames:08x}", crc32fast::hash(&file))
    }

    /// The file is not synced, so a crash may leave anything in it. That counts as no record.
    pub fn parse(bytes: &[u8]) -> Option<Record> {
        let (file, rest) = bytes.split_first_chunk()?;
        let (log_number, rest) = rest.split_first_chunk()?;
        let (log_number, frames) =
            (u64::from_le_bytes(*log_number), u32::from_le_bytes(*rest.first_chunk()?));
        let position = Position { log_number, frames };
        Some(Record { file: FileId::from_bytes(*file), position })
            .filter(|record| record.to_bytes() == bytes)
    }
}
