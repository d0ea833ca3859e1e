//! A flow as a folder, on disk or in a pack.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use basal_core::Failure;
use basal_core::manifest::Manifest;
use basal_runtime::ops::install::{InstallParams, MAX_SCRIPT_BYTES, decode};

pub const MANIFEST: &str = "manifest.json";

/// A flow of which all has been checked that needs neither store nor worker.
#[derive(Debug, Clone)]
pub struct Folder {
    pub manifest: Manifest,
    pub params: InstallParams,
}

impl Folder {
    pub fn read(dir: &Path) -> Result<Folder, Failure> {
        let mut folder = Folder::of(dir, |name| read(&dir.join(name)))?;
        folder.params.cwd =
            std::env::current_dir().ok().and_then(|cwd| cwd.to_str().map(str::to_owned));
        Ok(folder)
    }

    /// `file` gives one of the folder's files, if it is there.
    pub fn of(
        dir: &Path,
        file: impl Fn(&str) -> io::Result<Option<Vec<u8>>>,
    ) -> Result<Folder, Failure> {
        let refuse = |name: &str, why: &dyn std::fmt::Display| {
            Failure::new("invalid_flow", format!("cannot read {}: {why}", dir.join(name).display()))
        };
        let text = |name: &str| {
            let bytes = file(name).map_err(|error| refuse(name, &error))?;
            bytes.map(text).transpose().map_err(|why| refuse(name, &why))
        };
        let missing = |name| {
            refuse(
                name,
                &"there is no such file; a flow is a folder with flow.js (or flow.ts) and manifest.json",
            )
        };
        let source = text(MANIFEST)?.ok_or_else(|| missing(MANIFEST))?;
        let (script, typescript) = match (text("flow.js")?, text("flow.ts")?) {
            (Some(script), None) => (script, false),
            (None, Some(script)) => (script, true),
            (None, None) => return Err(missing("flow.js")),
            (Some(_), Some(_)) => {
                let message = format!("{} has both flow.js and flow.ts; keep one", dir.display());
                return Err(Failure::new("invalid_flow", message));
            }
        };
        let manifest = decode(&script, &source)?;
        let mut params =
            InstallParams { script, typescript, manifest: source, ..Default::default() };
        for name in manifest.imports.keys() {
            params
                .libraries
                .extend(text(&library_path(name))?.map(|source| (name.clone(), source)));
        }
        Ok(Folder { manifest, params })
    }

    pub fn code_hash(&self) -> String {
        basal_core::code_hash(&self.params.script, &self.params.manifest)
    }
}

pub fn library_path(name: &str) -> String {
    format!("lib/{name}.js")
}

pub fn text(bytes: Vec<u8>) -> Result<String, String> {
    if bytes.len() > MAX_SCRIPT_BYTES {
        return Err("it is too large; a script may be 1 MiB, and a manifest 64 KiB".to_owned());
    }
    String::from_utf8(bytes).map_err(|error| format!("{error}; save it as UTF-8"))
}

/// Stops one byte past the limit.
fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let mut bytes = Vec::new();
    match File::open(path)
        .and_then(|file| file.take(MAX_SCRIPT_BYTES as u64 + 1).read_to_end(&mut bytes))
    {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            Ok(None)
        }
        read => read.map(|_| Some(bytes)),
    }
}
