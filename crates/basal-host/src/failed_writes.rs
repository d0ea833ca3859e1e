//! Remembers each write whose rename failed.
//!
//! Recovery takes a staged file that is gone for one that was renamed. So before one is thrown
//! away, an empty file of the same name is made durable here, outside the user's folders.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;

pub(crate) struct FailedWrites {
    pub folder: PathBuf,
}

impl FailedWrites {
    pub fn contains(&self, staged: &str) -> io::Result<bool> {
        self.folder.join(staged).try_exists()
    }

    pub fn add(&self, staged: &str) -> io::Result<()> {
        fs::create_dir_all(&self.folder)?;
        File::create(self.folder.join(staged))?.sync_all()?;
        self.folder.ancestors().take(2).try_for_each(crate::sync_folder)
    }
}
