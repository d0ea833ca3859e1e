//! `fs.*`.
//!
//! A path is resolved, checked, and then opened one name at a time without following any link. So
//! a folder swapped for a link after the check makes the call fail; it cannot redirect it.

use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::UNIX_EPOCH;

use basal_core::calls::{Dispatch, Fs, FsOp};
use basal_core::reply::{Reply, WriteStep};
use basal_core::{Failure, Json, Outcome, tagged_hash};
use cap_fs_ext::{DirExt, FollowSymlinks, OpenOptionsFollowExt, OpenOptionsSyncExt};
use cap_std::fs::{Dir, FileType, Metadata, OpenOptions};
use serde::Serialize;
use serde_json::json;
use tokio::sync::Mutex;

use crate::deadline::Deadline;
use crate::paths::{Guard, STAGED_PREFIX, io_failure, is_missing, shown};
use crate::{blocking, git_dir, timed_out, utf8};

const WRITE_LOCKS: usize = 64;

pub(crate) struct Files {
    guard: Arc<Guard>,
    /// A thread cannot be stopped, so a try that timed out may still be writing when the next
    /// begins. Tries with one key take turns.
    write_locks: [Arc<Mutex<()>>; WRITE_LOCKS],
    hasher: RandomState,
}

impl Files {
    pub fn new(guard: Arc<Guard>) -> Files {
        let write_locks = std::array::from_fn(|_| Arc::default());
        Files { guard, write_locks, hasher: RandomState::new() }
    }

    pub async fn perform(&self, request: &Arc<Fs>, dispatch: &Dispatch) -> Reply {
        let work = async {
            let lock =
                &self.write_locks[self.hasher.hash_one(&dispatch.key) as usize % WRITE_LOCKS];
            let turn = match request.op {
                FsOp::Write { .. } => Some(lock.clone().lock_owned().await),
                _ => None,
            };
            let (guard, request) = (self.guard.clone(), request.clone());
            let (key, staged) = (dispatch.key.clone(), dispatch.staged);
            blocking(move || {
                let _turn = turn;
                run(&guard, &request, &key, staged)
            })
            .await
        };
        Deadline::after(dispatch.timeout_ms).run(work).await.unwrap_or_else(|| {
            let failure = timed_out(shown(request.path.as_ref()), dispatch.timeout_ms);
            match request.op {
                FsOp::Write { .. } => Reply::Unanswered(failure),
                _ => Reply::Done(Err(failure)),
            }
        })
    }
}

fn run(guard: &Guard, request: &Fs, key: &str, staged: bool) -> Reply {
    let admit = || {
        let real = guard.admit(&request.path, &request.roots)?;
        if matches!(request.op, FsOp::Write { .. }) {
            git_dir::refuse_write(&real)?;
        }
        Ok(real)
    };
    let real = match admit() {
        Ok(real) => real,
        Err(failure) => return Reply::Refused(failure),
    };
    match &request.op {
        FsOp::Read { max_bytes } => Reply::Done(read(&real, *max_bytes)),
        FsOp::List => Reply::Done(list(&real)),
        FsOp::Stat => Reply::Done(stat(&real)),
        FsOp::Write { text } if staged => match finish(&real, &staged_name(key), text) {
            Ok(step) => Reply::Write(step),
            Err(error) => Reply::Unanswered(io_failure(&real, error)),
        },
        FsOp::Write { text } => Reply::Write(match stage(&real, &staged_name(key), text) {
            Ok(()) => WriteStep::Staged,
            Err(error) => WriteStep::Failed(io_failure(&real, error)),
        }),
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

/// Gives one byte more than `max_bytes` if the file is longer than that.
fn read_file(folder: &Dir, name: &Path, max_bytes: usize) -> io::Result<Vec<u8>> {
    // Look before opening, since opening a device can act on it, and again after, for a swap.
    require_file(folder.symlink_metadata(name)?)?;
    let mut options = OpenOptions::new();
    let file =
        folder.open_with(name, options.read(true).follow(FollowSymlinks::No).nonblock(true))?;
    require_file(file.metadata()?)?;
    let mut bytes = Vec::new();
    file.take(max_bytes as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn read(real: &Path, max_bytes: usize) -> Outcome {
    let opened = open_parent(real, Missing::Fail);
    let bytes = opened.and_then(|(folder, name)| read_file(&folder, &name, max_bytes));
    let bytes = bytes.map_err(|error| io_failure(real, error))?;
    if bytes.len() > max_bytes {
        let message =
            format!("{} is over {max_bytes} bytes; `maxBytes` may be up to 8 MiB", shown(real));
        return Err(Failure::new("too_large", message));
    }
    Json::result(&json!({ "text": utf8(bytes, shown(real))? }))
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
    Json::result(&entries)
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
        Ok(found) => Json::result(&found),
        Err(error) if is_missing(&error) => Json::result(&json!({"exists": false})),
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

/// The second half. After an error, the file may or may not have been renamed.
fn finish(real: &Path, staged: &str, text: &str) -> io::Result<WriteStep> {
    let (folder, name) = match open_parent(real, Missing::Fail) {
        Err(error) if is_missing(&error) => {
            return Ok(WriteStep::NothingToRename { target_has_text: false });
        }
        opened => opened?,
    };
    let has_text =
        |name: &Path| read_file(&folder, name, text.len()).map(|it| it == text.as_bytes());
    let is_intact = match has_text(staged.as_ref()) {
        // It has the permissions of its target, which may be write-only.
        Err(error) => error.kind() == ErrorKind::PermissionDenied,
        Ok(is_same) => is_same,
    };
    let step = match is_intact.then(|| folder.rename(staged, &folder, &name)) {
        Some(Ok(())) => WriteStep::Renamed,
        Some(Err(error)) if error.kind() != ErrorKind::NotFound => {
            WriteStep::Failed(io_failure(real, error))
        }
        _ => WriteStep::NothingToRename { target_has_text: has_text(&name).unwrap_or(false) },
    };
    if step != WriteStep::Renamed {
        let _ = folder.remove_file(staged);
    }
    if !matches!(step, WriteStep::Failed(_)) {
        sync(&folder)?;
    }
    Ok(step)
}
