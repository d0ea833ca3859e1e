//! Putting a restored store in the old one's place. That takes several renames, so the first is
//! the commit, and after a crash whoever next takes the store does the rest.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use basal_host::sync_folder;
use basal_store::FileDisk;

use crate::home::STORE;

/// The folder of a restored store that is not yet in its place.
const RESTORED: &str = "store-restored";

/// Takes the closed store in `folder`, which lies in the home. Gives the place where the old store
/// is kept, if there was one.
pub fn begin(home: &Path, folder: &Path) -> io::Result<Option<PathBuf>> {
    if FileDisk(folder.join(STORE)).log().exists() {
        return Err(io::Error::other("the copy did not close cleanly"));
    }
    sync_folder(folder)?;
    fs::rename(folder, home.join(RESTORED))?;
    finish(home)
}

/// Ends a swap, if one was begun. The caller has the store's lock.
pub fn finish(home: &Path) -> io::Result<Option<PathBuf>> {
    let folder = home.join(RESTORED);
    if !folder.exists() {
        return Ok(None);
    }
    sync_folder(home)?;
    let [restored, store] = [&folder, home].map(|it| FileDisk(it.join(STORE)));
    let mut kept = None;
    if restored.0.exists() {
        // Every try must choose the same name.
        let time = jiff::Timestamp::try_from(restored.0.metadata()?.modified()?);
        let stamp = time.map_err(io::Error::other)?.strftime("%Y%m%dT%H%M%S%.3fZ");
        let aside = FileDisk(home.join(format!("store-before-{stamp}.db")));
        rename_if_present(&store.0, &aside.0)?;
        rename_if_present(&store.log(), &aside.log())?;
        rename_if_present(&store.position(), &aside.position())?;
        sync_folder(home)?;
        fs::rename(&restored.0, &store.0)?;
        sync_folder(home)?;
        kept = Some(aside.0).filter(|path| path.exists());
    }
    rename_if_present(&restored.position(), &store.position())?;
    fs::remove_dir_all(folder)?;
    sync_folder(home)?;
    Ok(kept)
}

fn rename_if_present(from: &Path, to: &Path) -> io::Result<()> {
    match fs::rename(from, to) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        renamed => renamed,
    }
}
