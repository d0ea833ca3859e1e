//! Putting a backup in the store's place. The store is not touched until the copy has proved sound.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use basal_core::{Failure, Json};
use basal_runtime::Mode;
use basal_runtime::ops::Caller;
use basal_store::{FileDisk, Store};

use crate::holder::Holder;
use crate::home::{Home, STORE};
use crate::{io_failure, tokens};

/// Gives the place where the old store is kept, if there was one.
pub async fn restore(home: &Home, backup: &Path) -> Result<Option<PathBuf>, Failure> {
    let lock = home.lock_unless_claimed().map_err(io_failure("lock the store"))?;
    let _lock = lock.ok_or_else(|| {
        Failure::new(
            "store_in_use",
            "the store is in use; stop `ck-basal serve` and other commands first",
        )
    })?;
    let scratch = tempfile::Builder::new().prefix("restoring-").tempdir_in(home.path());
    let scratch = scratch.map_err(io_failure("make room for the backup"))?;
    let copy = copy(backup, scratch.path())
        .map_err(io_failure(format!("restore {}", backup.display())))?;
    settle(home, &copy).await.map_err(|failure| Failure {
        message: format!(
            "{} cannot be restored, and nothing has changed: {failure}",
            backup.display()
        ),
        ..failure
    })?;
    // First, so that no crash leaves a restored store with the old tokens.
    tokens::reissue(home)?;
    swap(home, &copy).map_err(io_failure("put the backup in place"))
}

fn copy(backup: &Path, folder: &Path) -> io::Result<PathBuf> {
    let (mut source, mut head) = (File::open(backup)?, Vec::new());
    source.by_ref().take(100).read_to_end(&mut head)?;
    // An empty file, or a database with no format number, would open as a new and empty store.
    if !head.starts_with(b"SQLite format 3\0") || head.get(60..64).is_none_or(|it| it == [0; 4]) {
        return Err(io::Error::other("it is not a backup of basal's store"));
    }
    if log_of(backup).metadata().is_ok_and(|log| log.len() > 0) {
        return Err(io::Error::other("it is a store with a log beside it; use `ck-basal backup`"));
    }
    let (mut file, path) = tempfile::NamedTempFile::new_in(folder)?.keep()?;
    io::copy(&mut head.chain(source), &mut file)?;
    file.sync_all()?;
    Ok(path)
}

/// Checks the copy, and marks in it that the world has moved on.
async fn settle(home: &Home, copy: &Path) -> Result<(), Failure> {
    let holder = Holder::apart(home, Box::new(FileDisk(copy.to_owned())), Mode::Restore)?;
    let op =
        |name| holder.handle.op(Caller::Operator, None, name, Json::of(&serde_json::Map::new()));
    let settled = async {
        op("store.verify").await?;
        op("store.restored").await
    }
    .await;
    holder.stop(0).await?;
    settled.map(drop)
}

fn swap(home: &Home, copy: &Path) -> io::Result<Option<PathBuf>> {
    if log_of(copy).exists() {
        return Err(io::Error::other("the copy did not close cleanly"));
    }
    let store = home.path().join(STORE);
    let stamp = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%S%.3fZ");
    let aside = home.path().join(format!("store-before-{stamp}.db"));
    let had_store = store.exists();
    if had_store {
        // With its log folded in, a sound store stays whole wherever a crash cuts what follows.
        let _ = Store::open(&mut FileDisk(store.clone())).and_then(Store::close);
        if fs::hard_link(&store, &aside).is_err() {
            fs::copy(&store, &aside)?;
        }
    }
    // SQLite would play the old store's log into the new one.
    if log_of(&store).exists() {
        fs::rename(log_of(&store), log_of(&aside))?;
    }
    basal_host::sync_folder(home.path())?;
    fs::rename(copy, &store)?;
    basal_host::sync_folder(home.path())?;
    Ok(had_store.then_some(aside))
}

fn log_of(store: &Path) -> PathBuf {
    let mut path = OsString::from(store);
    path.push("-wal");
    path.into()
}
