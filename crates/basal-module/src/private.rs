//! Small files that only this user can read, and whose changes are whole and survive a power cut.

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use basal_host::sync_folder;

pub fn write(folder: &Path, name: &str, text: &str) -> io::Result<()> {
    if !folder.exists() {
        crate::os::create_private_folder(folder)?;
        sync_folder(&folder.join(".."))?;
    }
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(folder.join(name))?;
    sync_folder(folder)
}

pub fn remove(folder: &Path, name: &str) -> io::Result<()> {
    fs::remove_file(folder.join(name))?;
    sync_folder(folder)
}

/// In order, and without the files that are still being written.
pub fn names(folder: &Path) -> io::Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?,
    };
    let names = entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    let mut names = names.collect::<io::Result<Vec<_>>>()?;
    names.retain(|name| !name.starts_with('.'));
    names.sort();
    Ok(names)
}
