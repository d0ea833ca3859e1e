//! `cargo dist`: an archive of both programs for this system, and its checksum.

use std::fs;
use std::path::PathBuf;

use sha2::{Digest, Sha256};

use crate::licences;
use crate::shell::{command, root, stdout, target_folder};

pub fn build() -> anyhow::Result<PathBuf> {
    stdout(&mut command("cargo build --release --locked -p basal-module"))?;
    let (target, host) = (target_folder()?, stdout(&mut command("rustc --print host-tuple"))?);
    let name = format!("basal-{}-{}", env!("CARGO_PKG_VERSION"), host.trim());
    let (staging, out) = (tempfile::tempdir()?, target.join("dist"));
    let folder = staging.path().join(&name);
    fs::create_dir(&folder).and_then(|()| fs::create_dir_all(&out))?;
    for program in ["ck-basal", "ck-basal-worker"] {
        fs::copy(target.join("release").join(program), folder.join(program))?;
    }
    fs::copy(root().join("LICENSE"), folder.join("LICENSE"))?;
    fs::write(folder.join("THIRD-PARTY"), notices()?)?;

    let file = format!("{name}.tar.gz");
    let mut tar = command("tar --owner=0 --group=0 --numeric-owner -czf");
    stdout(tar.arg(out.join(&file)).arg("-C").arg(staging.path()).arg(&name))?;
    let sum = Sha256::digest(fs::read(out.join(&file))?);
    fs::write(out.join(format!("{file}.sha256")), format!("{sum:x}  {file}\n"))?;
    Ok(out.join(file))
}

/// Each crate's own licence files, with those of the C that it brings.
fn notices() -> anyhow::Result<String> {
    let mut text = String::new();
    for licences::Crate { name, licence, folder } in licences::shipped()? {
        text += &format!("\n======== {name}: {licence}\n");
        for entry in walkdir::WalkDir::new(folder).max_depth(2).sort_by_file_name() {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().to_uppercase();
            if entry.file_type().is_file()
                && ["LICEN", "COPYING", "NOTICE"].iter().any(|it| name.starts_with(it))
            {
                text += &format!("\n{}", String::from_utf8_lossy(&fs::read(entry.path())?));
            }
        }
    }
    Ok(text)
}
