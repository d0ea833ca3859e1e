//! `fs.*`.
//!
//! A path is resolved, checked, and then opened one name at a time without following any link. So
//! a folder swapped for a link after the check makes the call fail; it cannot redirect it.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use basal_core::calls::{Dispatch, Fs, FsOp, Reply};
use basal_core::{Failure, Json, Outcome, tagged_hash};
use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, FileType, Metadata, OpenOptions};
use serde::Serialize;
use serde_json::json;
use tokio::sync::Mutex;

use crate::failed_writes::FailedWrites;
use crate::paths::{Guard, STAGED_PREFIX, io_failure, is_missing, shown};
use crate::{blocking, git_dir, result, timed_out, utf8};

const WRITE_LOCKS: usize = 64;

pub(crate) struct Files {
    guard: Arc<Guard>,
    failed: Arc<FailedWrites>,
    /// A thread cannot be stopped, so a try that timed out may still be writing when the next
    /// begins. Tries with one key take turns.
    write_locks: [Arc<Mutex<()>>; WRITE_LOCKS],
    hasher: RandomState,
}

impl Files {
    pub fn new(guard: Arc<Guard>, failed_writes: PathBuf) -> Files {
        let write_locks = std::array::from_fn(|_| Arc::default());
        let failed = Arc::new(FailedWrites { folder: failed_writes });
        Files { guard, failed, write_locks, hasher: RandomState::new() }
    }

    pub async fn perform(&self, request: &Arc<Fs>, dispatch: &Dispatch) -> Reply {
        let work = async {
            let lock =
                &self.write_locks[self.hasher.hash_one(&dispatch.key) as usize % WRITE_LOCKS];
            let turn = match request.op {
                FsOp::Write { .. } => Some(lock.clone().lock_owned().await),
                _ => None,
            };
            let (guard, failed, request) =
                (self.guard.clone(), self.failed.clone(), request.clone());
            let (key, staged) = (dispatch.key.clone(), dispatch.staged);
            blocking(move || {
                let _turn = turn;
                run(&guard, &failed, &request, &key, staged)
            })
            .await
        };
        let limit = Duration::from_millis(dispatch.timeout_ms);
        tokio::time::timeout(limit, work).await.unwrap_or_else(|_| {
            let failure = timed_out(shown(request.path.as_ref()), dispatch.timeout_ms);
            if dispatch.staged { Reply::Unknown(failure) } else { Reply::Done(Err(failure)) }
        })
    }
}

fn run(guard: &Guard, failed: &FailedWrites, request: &Fs, key: &str, staged: bool) -> Reply {
    let admit = || {
        let real = guard.admit(&request.path, &request.roots)?;
        if matches!(request.op, FsOp::Write { .. }) {
            git_dir::refuse_write(&real)?;
        }
        Ok(real)
    };
    let real = match admit() {
        Ok(real) => real,
        // An earlier try may have renamed it before the path changed.
        Err(failure) if staged => return Reply::Unknown(failure),
        Err(failure) => return Reply::Done(Err(failure)),
    };
    match &request.op {
        FsOp::Read { max_bytes } => Reply::Done(read(&real, *max_bytes)),
        FsOp::List => Reply::Done(list(&real)),
        FsOp::Stat => Reply::Done(stat(&real)),
        FsOp::Write { text } if staged => finish(failed, &real, &staged_name(key), text.len()),
        FsOp::Write { text } => match stage(&real, &staged_name(key), text) {
            Ok(()) => Reply::Staged,
            Err(error) => Reply::Done(Err(io_failure(&real, error))),
        },
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Missing {
    Fail,
    Create,
}

fn open_folder(real: &Path, missing: Missing) -> io::Result<Dir> {
    let top = real.ancestors().last().unwrap_or(real);
    let mut folder = Dir::open_ambient_dir(top, cap_std::ambient_authority())?;
    for name in real.iter().skip(top.iter().count()) {
        folder = match folder.open_dir_nofollow(name) {
            Err(error) if error.kind() == ErrorKind::NotFound && missing == Missing::Create => {
                match folder.create_dir(name) {
                    Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                    _ => sync(&folder)?,
                }
                folder.open_dir_nofollow(name)?
            }
            opened => opened?,
        };
    }
    Ok(folder)
}

/// The folder that holds a path, and the path's name in it.
fn open_parent(real: &Path, missing: Missing) -> io::Result<(Dir, PathBuf)> {
    let name = real.file_name().unwrap_or(".".as_ref());
    Ok((open_folder(real.parent().unwrap_or(real), missing)?, name.into()))
}

/// A `Dir` may be a handle that only names the folder, which cannot be synced.
fn sync(folder: &Dir) -> io::Result<()> {
    let mut options = OpenOptions::new();
    // Windows opens a folder only with `FILE_FLAG_BACKUP_SEMANTICS`, and syncs only what it may write.
    #[cfg(windows)]
    cap_std::fs::OpenOptionsExt::custom_flags(options.write(true), 0x0200_0000);
    folder.open_with(".", options.read(true))?.sync_all()
}

/// Makes the names in a folder survive a power cut.
pub fn sync_folder(path: &Path) -> io::Result<()> {
    sync(&Dir::open_ambient_dir(path, cap_std::ambient_authority())?)
}

fn require_file(metadata: Metadata) -> io::Result<Metadata> {
    match kind(metadata.file_type()) {
        "file" => Ok(metadata),
        "dir" => Err(io::Error::other("it is a folder, not a file")),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

fn kind(file_type: FileType) -> &'static str {
    match (file_type.is_file(), file_type.is_dir(), file_type.is_symlink()) {
        (true, ..) => "file",
        (_, true, _) => "dir",
        (.., true) => "symlink",
        _ => "other",
    }
}

fn read(real: &Path, max_bytes: usize) -> Outcome {
    let mut bytes = Vec::new();
    let mut fill = || {
        let (folder, name) = open_parent(real, Missing::Fail)?;
        // Look before opening, since opening a device can act on it, and again after, for a swap.
        require_file(folder.symlink_metadata(&name)?)?;
        let mut options = OpenOptions::new();
        let file = folder
            .open_with(&name, options.read(true).follow(FollowSymlinks::No).nonblock(true))?;
        require_file(file.metadata()?)?;
        file.take(max_bytes as u64 + 1).read_to_end(&mut bytes)
    };
    if fill().map_err(|error| io_failure(real, error))? > max_bytes {
        let message =
            format!("{} is over {max_bytes} bytes; `maxBytes` may be up to 8 MiB", shown(real));
        return Err(Failure::new("too_large", message));
    }
    result(&json!({ "text": utf8(bytes, shown(real))? }))
}

#[derive(Serialize, PartialEq, Eq, PartialOrd, Ord)]
struct Entry {
    name: String,
    kind: &'static str,
}

fn list(real: &Path) -> Outcome {
    let read_entries = || {
        let (mut entries, mut bytes) = (Vec::new(), 0);
        for entry in open_folder(real, Missing::Fail)?.entries()? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.starts_with(STAGED_PREFIX) {
                continue;
            }
            bytes += name.len();
            entries.push(Entry { name, kind: kind(entry.file_type()?) });
            // Enough to know that the result is too large.
            if bytes > Json::MAX_BYTES {
                break;
            }
        }
        Ok(entries)
    };
    let mut entries = read_entries().map_err(|error| io_failure(real, error))?;
    entries.sort_unstable();
    result(&entries)
}

fn stat(real: &Path) -> Outcome {
    let found = open_parent(real, Missing::Fail).and_then(|(folder, name)| {
        let metadata = folder.symlink_metadata(name)?;
        let mtime_ms = match metadata.modified()?.into_std().duration_since(UNIX_EPOCH) {
            Ok(after) => after.as_millis() as i64,
            Err(before) => -(before.duration().as_millis() as i64),
        };
        let (kind, size) = (kind(metadata.file_type()), metadata.len());
        Ok(json!({"exists": true, "kind": kind, "size": size, "mtime_ms": mtime_ms}))
    });
    match found {
        Ok(found) => result(&found),
        Err(error) if is_missing(&error) => result(&json!({"exists": false})),
        Err(error) => Err(io_failure(real, error)),
    }
}

fn staged_name(key: &str) -> String {
    format!("{STAGED_PREFIX}{}", &tagged_hash("basal-staged-file-v1", &[key])[..32])
}

/// The first half of a write. It can be repeated, and changes no file that a reader sees.
fn stage(real: &Path, staged: &str, text: &str) -> io::Result<()> {
    let (folder, name) = open_parent(real, Missing::Create)?;
    let permissions = match folder.symlink_metadata(name) {
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        old => Some(require_file(old?)?.permissions()),
    };
    let mut options = OpenOptions::new();
    options.write(true).create_new(true);
    #[cfg(unix)]
    if permissions.is_some() {
        // Nobody gets to open the new copy of a private file before it is private too.
        cap_std::fs::OpenOptionsExt::mode(&mut options, 0o600);
    }
    // If an earlier try's file cannot be removed, `create_new` reports it.
    let _ = folder.remove_file(staged);
    let mut file = folder.open_with(staged, &options)?;
    let fill = || {
        permissions.map_or(Ok(()), |permissions| file.set_permissions(permissions))?;
        file.write_all(text.as_bytes())?;
        file.sync_all()?;
        sync(&folder)
    };
    fill().inspect_err(|_| drop(folder.remove_file(staged)))
}

/// The second half. A staged file that is gone was renamed by an earlier try, unless that failed.
fn finish(failed: &FailedWrites, real: &Path, staged: &str, bytes: usize) -> Reply {
    let unknown = |error| Reply::Unknown(io_failure(real, error));
    let failure = |error| Reply::Done(Err(io_failure(real, error)));
    let opened = open_parent(real, Missing::Fail);
    match failed.contains(staged) {
        Ok(false) => {}
        Ok(true) => {
            let _ = opened.and_then(|(folder, _)| folder.remove_file(staged));
            return failure(io::Error::other("the new text could not be renamed into place"));
        }
        Err(error) => return unknown(error),
    }
    let done = Reply::Done(result(&json!({ "bytes": bytes })));
    let (folder, name) = match opened {
        Ok(opened) => opened,
        Err(error) if error.kind() == ErrorKind::NotFound => return done,
        Err(error) => return unknown(error),
    };
    match folder.rename(staged, &folder, name) {
        Err(error) if error.kind() != ErrorKind::NotFound => {
            // If the failure cannot be noted, the staged file stays as the proof of it.
            let _ = failed.add(staged).and_then(|()| folder.remove_file(staged));
            failure(error)
        }
        _ => sync(&folder).map_or_else(unknown, |()| done),
    }
}
