//! A flow as a folder on disk.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use basal_core::Failure;
use basal_runtime::ops::install::{InstallParams, MAX_SCRIPT_BYTES, decode};

use crate::io_failure;

pub struct Folder {
    manifest: PathBuf,
    pub params: InstallParams,
}

impl Folder {
    /// Reads the flow and checks all that can be checked without a store or a worker.
    pub fn read(dir: &Path) -> Result<Folder, Failure> {
        let path = dir.join("manifest.json");
        let (plain, typed) = (dir.join("flow.js"), dir.join("flow.ts"));
        let typescript = typed.exists();
        if typescript && plain.exists() {
            let message = format!("{} has both flow.js and flow.ts; keep one", dir.display());
            return Err(Failure::new("invalid_flow", message));
        }
        let (manifest, script) = (read(&path)?, read(if typescript { &typed } else { &plain })?);
        decode(&script, &manifest)?;
        let cwd = std::env::current_dir().ok().and_then(|cwd| cwd.to_str().map(str::to_owned));
        Ok(Folder {
            manifest: path,
            params: InstallParams { script, typescript, manifest, cwd, ..Default::default() },
        })
    }

    pub fn write_manifest(&self, text: &str) -> Result<(), Failure> {
        let doing = format!("write the new version into {}", self.manifest.display());
        std::fs::write(&self.manifest, text).map_err(io_failure(doing))
    }
}

fn read(path: &Path) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    let limit = MAX_SCRIPT_BYTES as u64 + 1;
    let why = match File::open(path).and_then(|file| file.take(limit).read_to_end(&mut bytes)) {
        Err(error)
            if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) =>
        {
            "there is no such file; a flow is a folder with flow.js (or flow.ts) and manifest.json"
                .to_owned()
        }
        Err(error) => error.to_string(),
        Ok(read) if read > MAX_SCRIPT_BYTES => {
            "it is too large; a script may be 1 MiB, and a manifest 64 KiB".to_owned()
        }
        Ok(_) => match String::from_utf8(bytes) {
            Ok(text) => return Ok(text),
            Err(error) => format!("{error}; save it as UTF-8"),
        },
    };
    Err(Failure::new("invalid_flow", format!("cannot read {}: {why}", path.display())))
}
