//! git's own data. It can name programs to run and other folders to read, so a flow may not write
//! it, and reads through it only what was granted.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use basal_core::Failure;
use basal_core::calls::Git;

use crate::paths::{Guard, io_failure, is_missing, is_within, real_path, shown};

const MAX_FILE_BYTES: u64 = 8 << 20;

/// Refuses a write to a `.git`, into a bare repository, or that would make a folder into one.
pub(crate) fn refuse_write(real: &Path) -> Result<(), Failure> {
    let is_git_data = |folder: &Path| {
        // On macOS and Windows, git finds `HEAD` in a file that is named `head`.
        let next = real.strip_prefix(folder).ok().and_then(|rest| rest.iter().next());
        let has = |name| {
            next.is_some_and(|it| it.eq_ignore_ascii_case(name)) || folder.join(name).exists()
        };
        folder.file_name().is_some_and(|name| name.eq_ignore_ascii_case(".git"))
            || has("HEAD") && (has("commondir") || has("objects") && has("refs"))
    };
    if real.ancestors().any(is_git_data) {
        let message = format!("{} is git's own data, which no grant may write", shown(real));
        return Err(Failure::new("denied", message));
    }
    Ok(())
}

/// Finds the repository's data here, as git itself would go on to search the folders above.
pub(crate) fn find(guard: &Guard, request: &Git) -> Result<PathBuf, Failure> {
    let repo = guard.admit(&request.repo, &[&request.repo])?;
    repo.metadata().map_err(|error| io_failure(&repo, error))?;
    let dot_git = repo.join(".git");
    let found = if dot_git.is_file() {
        named_path(&dot_git, "gitdir:")
    } else if dot_git.is_dir() {
        real_path(&dot_git).ok()
    } else {
        (repo.join("HEAD").is_file() && repo.join("objects").is_dir()).then(|| repo.clone())
    };
    let Some(git_dir) = found else {
        let message = format!(
            "{} is not the top of a git repository; grant, or run in, the folder that holds `.git`",
            shown(&repo)
        );
        return Err(Failure::new("git_failed", message));
    };
    // A linked worktree and a submodule keep their data elsewhere, and it points back at them.
    let belongs = git_dir.starts_with(&repo)
        || named_path(&git_dir.join("gitdir"), "") == Some(dot_git)
        || named_path(&git_dir.join("config"), "worktree =").as_ref() == Some(&repo);
    if !belongs {
        let message = format!("the `.git` of {} leads to another repository", shown(&repo));
        return Err(Failure::new("denied", message + "; grant that one instead"));
    }
    guard.check(&git_dir)?;
    check_borrowing(guard, &git_dir, &request.granted)?;
    Ok(git_dir)
}

/// The real path given after `label` on a line of one of git's small files.
fn named_path(file: &Path, label: &str) -> Option<PathBuf> {
    let text = small_file(file).ok()?;
    let path = text.lines().find_map(|line| line.trim().strip_prefix(label))?;
    real_path(&file.parent()?.join(path.trim())).ok()
}

/// git also reads where `commondir` and `objects/info/alternates` lead, and so on from there.
fn check_borrowing(guard: &Guard, git_dir: &Path, granted: &[String]) -> Result<(), Failure> {
    let real = |path: PathBuf| real_path(&path).map_err(|error| io_failure(&path, error));
    let text = |file: PathBuf| match small_file(&file) {
        Err(error) if is_missing(&error) => Ok(String::new()),
        read => read.map_err(|error| io_failure(&file, error)),
    };
    let allow = |place: &Path, own: &Path| {
        if !place.starts_with(own) && !is_within(place, granted) {
            let message = format!(
                "this repository borrows from {}; add the repository that holds it to `git.read`",
                shown(place)
            );
            return Err(Failure::new("denied", message));
        }
        guard.check(place)
    };

    let common = text(git_dir.join("commondir"))?;
    let common = real(git_dir.join(common.trim_end_matches(['\r', '\n'])))?;
    let is_its_worktree = git_dir.parent() == Some(&common.join("worktrees"));
    allow(&common, if is_its_worktree { &common } else { git_dir })?;

    let (mut seen, mut unread) = (BTreeSet::new(), vec![common.join("objects")]);
    while let Some(objects) = unread.pop() {
        let objects = real(objects)?;
        allow(&objects, &common)?;
        if !seen.insert(objects.clone()) {
            continue;
        }
        let file = objects.join("info/alternates");
        for line in text(file.clone())?.split('\n') {
            if line.starts_with('"') {
                let message = format!("{} has a quoted path; write it plainly", shown(&file));
                return Err(Failure::new("denied", message));
            }
            if !line.is_empty() && !line.starts_with('#') {
                unread.push(objects.join(line));
            }
        }
    }
    Ok(())
}

fn small_file(file: &Path) -> io::Result<String> {
    let metadata = file.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Err(io::Error::other("it is not a regular file of at most 8 MiB"));
    }
    io::read_to_string(File::open(file)?.take(MAX_FILE_BYTES))
}
