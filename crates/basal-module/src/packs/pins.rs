//! A pack's files, and the hashes that `pins.json` holds them to.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use basal_core::{json_file, pin};
use walkdir::WalkDir;

use super::Flaw;

pub const PINS: &str = "pins.json";
const MAX_PACK_BYTES: u64 = 64 << 20;
const MAX_FILES: usize = 10_000;

/// By path within the pack. Each file is read once, so what is checked is what runs.
pub type Files = BTreeMap<String, Vec<u8>>;
pub type Pins = BTreeMap<String, String>;

/// Names that start with a dot, such as `.git`, are no part of a pack.
pub fn read(dir: &Path) -> Result<Files, Flaw> {
    let (mut files, mut bytes) = (Files::new(), 0);
    let is_shown =
        |entry: &walkdir::DirEntry| !entry.file_name().as_encoded_bytes().starts_with(b".");
    let name_of = |path: &Path| {
        let parts =
            path.strip_prefix(dir).unwrap_or(path).iter().map(|part| part.to_string_lossy());
        parts.collect::<Vec<_>>().join("/")
    };
    for entry in WalkDir::new(dir).min_depth(1).into_iter().filter_entry(is_shown) {
        let entry = entry.map_err(|error| {
            let why = error.io_error().map(ToString::to_string).unwrap_or_default();
            Flaw::new(
                name_of(error.path().unwrap_or(dir)),
                format!("{why}; a pack is a folder that basal can read"),
            )
        })?;
        let name = name_of(entry.path());
        if entry.file_type().is_dir() {
            continue;
        }
        if !entry.file_type().is_file() {
            return Err(Flaw::new(
                name,
                "it is a link or a special file; put the file itself there",
            ));
        }
        bytes += entry.metadata().map_or(0, |it| it.len());
        if bytes > MAX_PACK_BYTES || files.len() == MAX_FILES {
            return Err(Flaw::new(
                name,
                format!("a pack has at most 64 MiB in {MAX_FILES} files; remove some"),
            ));
        }
        let content = fs::read(entry.path()).map_err(|error| Flaw::new(&name, error))?;
        files.insert(name, content);
    }
    Ok(files)
}

pub fn of(files: &Files) -> Pins {
    files
        .iter()
        .filter(|(name, _)| *name != PINS)
        .map(|(name, bytes)| (name.clone(), pin(bytes)))
        .collect()
}

pub fn recorded(files: &Files) -> Result<Pins, String> {
    json_file(files.get(PINS).ok_or("it is missing")?)
}

/// Each file that is not as it was pinned.
pub fn differences(files: &Files, recorded: &Pins) -> Vec<Flaw> {
    let found = of(files);
    let changed = found.iter().filter_map(|(name, pin)| match recorded.get(name) {
        None => Some(Flaw::new(name, "it is not pinned")),
        Some(was) => (was != pin).then(|| Flaw::new(name, "it has changed since it was pinned")),
    });
    let gone = recorded.keys().filter(|name| !found.contains_key(*name));
    changed.chain(gone.map(|name| Flaw::new(name, "it is pinned, and missing"))).collect()
}

pub fn check(files: &Files, dir: &Path) -> Result<(), Flaw> {
    let flaw = match recorded(files) {
        Ok(recorded) => differences(files, &recorded).into_iter().next(),
        Err(why) => Some(Flaw::new(PINS, why)),
    };
    let Some(Flaw { file, why }) = flaw else { return Ok(()) };
    let fix = format!(
        "restore the pack, or review it and run `ck-basal pack update-pins {}`",
        dir.display()
    );
    Err(Flaw::new(file, format!("{why}; {fix}")))
}
