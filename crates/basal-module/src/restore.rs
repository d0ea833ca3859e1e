//! Restoring a backup, or what is left of the home's own store. The store is not touched until a
//! copy has proved sound.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use basal_core::{Failure, Json};
use basal_runtime::Mode;
use basal_runtime::ops::Caller;
use basal_runtime::ops::upkeep::Verified;
use basal_store::{FileDisk, Store, StoreError};

use crate::holder::Holder;
use crate::home::{Home, STORE};
use crate::{io_failure, os, swap, tokens};

pub struct Restored {
    /// How many runs the store now has.
    pub runs: u64,
    /// Where the old store is kept, if there was one.
    pub old_store: Option<PathBuf>,
}

/// Without a backup, it restores the home's own store, which must be a copy or have lost commits.
pub async fn restore(home: &Home, backup: Option<&Path>) -> Result<Restored, Failure> {
    let lock = home.lock_unless_claimed().map_err(io_failure("lock the store"))?;
    let _lock = lock.ok_or_else(|| {
        Failure::new(
            "store_in_use",
            "the store is in use; stop `ck-basal serve` and other commands first",
        )
    })?;
    swap::finish(home.path()).map_err(io_failure("finish an earlier restore"))?;
    let scratch = tempfile::Builder::new().prefix("restoring-").tempdir_in(home.path());
    let scratch = scratch.map_err(io_failure("make room for a copy"))?;
    let [mut store, mut copy] = [home.path(), scratch.path()].map(|it| FileDisk(it.join(STORE)));
    let source = backup.unwrap_or(&store.0).display().to_string();
    match backup {
        Some(backup) => {
            copy_backup(backup, &copy.0).map_err(io_failure(format!("restore {source}")))?;
        }
        None => {
            home.store().map_err(io_failure(format!("open {source}")))?;
            check_is_needed(&mut store)?;
            copy_what_is_left(&store, &mut copy)?;
        }
    }
    let runs = settle(home, copy).await.map_err(|failure| Failure {
        message: format!("{source} cannot be restored, and nothing has changed: {failure}"),
        ..failure
    })?;
    if store.0.exists() && store.log().exists() {
        // With its log folded in, a sound store can be restored in its turn.
        let _ = Store::open(&mut store).and_then(Store::close);
    }
    // First, so that no crash leaves a restored store with the old tokens.
    tokens::reissue(home)?;
    let old_store = swap::begin(home.path(), scratch.path());
    Ok(Restored { runs, old_store: old_store.map_err(io_failure("put the store in place"))? })
}

fn copy_backup(backup: &Path, to: &Path) -> io::Result<()> {
    let (mut source, mut head) = (File::open(backup)?, Vec::new());
    source.by_ref().take(100).read_to_end(&mut head)?;
    // An empty file, or a database with no format number, would open as a new and empty store.
    if !head.starts_with(b"SQLite format 3\0") || head.get(60..64).is_none_or(|it| it == [0; 4]) {
        return Err(io::Error::other("it is not a backup of basal's store"));
    }
    if FileDisk(backup.to_owned()).log().metadata().is_ok_and(|log| log.len() > 0) {
        return Err(io::Error::other("it is a store with a log beside it; use `ck-basal backup`"));
    }
    write_private(head.chain(source), to)
}

/// A command that was meant for another home must not fail this one's runs.
fn check_is_needed(store: &mut FileDisk) -> Result<(), Failure> {
    let is_copy = match Store::open(store) {
        Err(StoreError::Lost(_) | StoreError::Corrupt(_)) => return Ok(()),
        opened => opened.and_then(|it| Ok((it.is_copy(), it.close()?)))?.0,
    };
    is_copy.then_some(()).ok_or_else(|| {
        let message = format!(
            "{} is no copy and has lost no commits, so nothing has changed. To restore it all the \
             same, run `ck-basal backup FILE` and then `ck-basal restore FILE`",
            store.0.display()
        );
        Failure::new("nothing_to_restore", message)
    })
}

/// Copies the latest state that the store's files still hold.
fn copy_what_is_left(store: &FileDisk, copy: &mut FileDisk) -> Result<(), StoreError> {
    let database = (store.0.clone(), copy.0.clone());
    let (log, position) = ((store.log(), copy.log()), (store.position(), copy.position()));
    let choices: [&[_]; 3] = [
        // The database has reached the position, so a damaged log would only hide its later pages.
        &[&database, &position],
        // The log is good up to the damage.
        &[&database, &log],
        &[&database],
    ];
    let mut opened = Ok(());
    for files in choices {
        for (_, to) in [&database, &log, &position].into_iter().filter(|it| it.1.exists()) {
            fs::remove_file(to)?;
        }
        for (from, to) in files.iter().filter(|it| it.0.exists()) {
            write_private(File::open(from)?, to)?;
        }
        opened = Store::open(copy).and_then(Store::close);
        if !matches!(opened, Err(StoreError::Lost(_) | StoreError::Corrupt(_))) {
            break;
        }
    }
    opened.map_err(|error| match error {
        // This command cannot help, so the message must not name it again.
        StoreError::Lost(what) => StoreError::Corrupt(what),
        error => error,
    })
}

fn write_private(mut source: impl Read, to: &Path) -> io::Result<()> {
    let mut file = os::private_file().write(true).create_new(true).open(to)?;
    io::copy(&mut source, &mut file)?;
    file.sync_all()
}

/// Checks the copy, and marks in it that the world has moved on. Gives its number of runs.
async fn settle(home: &Home, copy: FileDisk) -> Result<u64, Failure> {
    let holder = Holder::apart(home, Box::new(copy), Mode::Restore)?;
    let op =
        |name| holder.handle.op(Caller::Operator, None, name, Json::of(&serde_json::Map::new()));
    let settled = async {
        let verified = op("store.verify").await?;
        op("store.restored").await.map(|_| verified)
    }
    .await;
    holder.stop(0).await?;
    Ok(settled?.read::<Verified>().expect("the op answers with its own type").runs)
}
