//! `git.*`, through the `git` program.
//!
//! git always reads a repository's config, which can name programs. So only plumbing commands are
//! used, which ignore the settings for pagers, signatures and diff tools, and [`Repository::run`]
//! switches off the rest.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;

use basal_core::calls::{Git, GitOp};
use basal_core::text::excerpt;
use basal_core::{Failure, Json, Outcome};
use basal_launch::Family;
use serde::Serialize;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::deadline::Deadline;
use crate::paths::{Guard, native, shown};
use crate::{blocking, git_dir, timed_out, utf8};

const ENVIRONMENT: [(&str, &str); 7] = [
    ("GIT_CONFIG_NOSYSTEM", "1"),
    ("GIT_ATTR_NOSYSTEM", "1"),
    ("GIT_OPTIONAL_LOCKS", "0"),
    ("GIT_TERMINAL_PROMPT", "0"),
    // A partial clone fetches what it lacks, through a transport that its config chooses. Older
    // versions of git know only the second of these.
    ("GIT_NO_LAZY_FETCH", "1"),
    ("GIT_ALLOW_PROTOCOL", ""),
    ("LC_ALL", "C"),
];

pub(crate) async fn perform(guard: &Arc<Guard>, request: &Arc<Git>, timeout_ms: u64) -> Outcome {
    let work = async {
        let (shared_guard, shared) = (guard.clone(), request.clone());
        let git_dir = blocking(move || git_dir::find(&shared_guard, &shared)).await?;
        let repository = Repository { guard, top: &native(&request.repo)?, git_dir };
        match &request.op {
            GitOp::Log { rev, path, since_ms, max_count } => {
                repository.log(rev.as_deref().unwrap_or("HEAD"), path, *since_ms, *max_count).await
            }
            GitOp::RevParse { rev } => repository.rev_parse(rev).await,
            GitOp::DescribeTags { pattern } => repository.describe_tags(pattern.as_deref()).await,
            GitOp::Show { rev, path } => repository.show(rev, path).await,
            GitOp::Diff { from, to, path } => repository.diff(from, to, path).await,
        }
    };
    Deadline::after(timeout_ms).run(work).await.unwrap_or_else(|| Err(timed_out("git", timeout_ms)))
}

struct Repository<'a> {
    guard: &'a Guard,
    top: &'a Path,
    git_dir: PathBuf,
}

struct Output {
    status: Option<i32>,
    stdout: Vec<u8>,
    stderr: String,
}

impl Output {
    fn bytes(self) -> Result<Vec<u8>, Failure> {
        if self.status == Some(0) {
            return Ok(self.stdout);
        }
        Err(Failure::new("git_failed", format!("git: {}", excerpt(self.stderr.trim()))))
    }

    /// For names and subjects, where one odd byte should not lose the whole answer.
    fn lossy(self) -> Result<String, Failure> {
        Ok(String::from_utf8_lossy(&self.bytes()?).into_owned())
    }
}

#[derive(Serialize)]
struct Commit<'a> {
    sha: &'a str,
    subject: &'a str,
    author_ms: i64,
}

impl Repository<'_> {
    async fn log(&self, rev: &str, path: &str, since_ms: Option<u64>, max_count: u32) -> Outcome {
        let count = format!("--max-count={max_count}");
        let since = since_ms.map(|ms| format!("--max-age={}", ms.div_ceil(1_000)));
        let pathspec = self.pathspec(path)?;
        let mut args = vec!["rev-list", "--encoding=UTF-8", "--format=%at %s", &count];
        args.extend(since.as_deref());
        args.extend(["--end-of-options", rev, "--"]);
        args.extend(pathspec.as_deref());
        let output = self.run(&args).await?;
        if output.status != Some(0) && rev == "HEAD" && self.has_no_commit().await? {
            return Json::result(&json!([]));
        }
        // Each commit is a line `commit SHA`, and then a line in our format.
        let text = output.lossy()?;
        let lines: Vec<_> = text.split('\n').collect();
        let commits = lines.chunks_exact(2).filter_map(|pair| {
            let (seconds, subject) = pair[1].split_once(' ')?;
            let author_ms = seconds.parse::<i64>().unwrap_or(0).saturating_mul(1_000);
            Some(Commit { sha: pair[0].strip_prefix("commit ")?, subject, author_ms })
        });
        Json::result(&commits.collect::<Vec<_>>())
    }

    async fn has_no_commit(&self) -> Result<bool, Failure> {
        Ok(self.run(&["rev-parse", "--verify", "--quiet", "HEAD"]).await?.status == Some(1))
    }

    async fn rev_parse(&self, rev: &str) -> Outcome {
        // `^{}` looks the object up, and goes from a tag to what it tags. `^REV` is a range.
        let output =
            self.run(&["rev-parse", "--verify", "--quiet", &format!("{rev}^{{}}")]).await?;
        if output.status == Some(1) || rev.starts_with('^') {
            let message = format!("`{}` names no one revision in this repository", excerpt(rev));
            return Err(Failure::new("not_found", message));
        }
        Json::result(&output.lossy()?.trim_end())
    }

    async fn describe_tags(&self, pattern: Option<&str>) -> Outcome {
        // `git tag` reads a pattern as `describe` does: `*` also matches a slash.
        let pattern = pattern.unwrap_or("*");
        // The last sort key counts most.
        let order = ["--sort=-version:refname", "--sort=-creatordate"];
        let format = ["--no-column", "--format=%(refname:strip=2)"];
        let args = [&["tag", "--list"][..], &format, &order, &["--", pattern]].concat();
        let listed = self.run(&args).await?.lossy()?;
        let tags: Vec<_> = listed.lines().collect();
        if tags.is_empty() || self.has_no_commit().await? {
            return Json::result(&json!({"nearest": null, "tags": tags}));
        }
        // With `--always`, no tag in reach gives a sha instead of an error.
        let matching = format!("--match={pattern}");
        let args = ["describe", "--tags", "--always", "--abbrev=0", &matching, "HEAD"];
        let described = self.run(&args).await?.lossy()?;
        let nearest = tags.iter().find(|tag| **tag == described.trim_end());
        Json::result(&json!({"nearest": nearest, "tags": tags}))
    }

    async fn show(&self, rev: &str, path: &str) -> Outcome {
        self.guard.check(&self.top.join(path))?;
        let object = format!("{}:{path}", commit(rev));
        let bytes = self.run(&["cat-file", "blob", &object]).await?.bytes()?;
        Json::result(&utf8(bytes, shown(path.as_ref()))?)
    }

    async fn diff(&self, from: &str, to: &str, path: &str) -> Outcome {
        let (from, to) = (commit(from), commit(to));
        let excluded = self.guard.protected_below(self.top);
        let excluded = excluded.map(|path| format!(":(top,literal,exclude){}", path.display()));
        let pathspecs: Vec<_> = self.pathspec(path)?.into_iter().chain(excluded).collect();
        let mut args = vec!["diff-tree", "-p", "-M", "--no-ext-diff", "--no-textconv"];
        args.extend(["--end-of-options", &from, &to, "--"]);
        args.extend(pathspecs.iter().map(String::as_str));
        Json::result(&utf8(self.run(&args).await?.bytes()?, "the diff")?)
    }

    fn pathspec(&self, path: &str) -> Result<Option<String>, Failure> {
        self.guard.check(&self.top.join(path))?;
        Ok((!path.is_empty()).then(|| format!(":(top,literal){path}")))
    }

    async fn run(&self, args: &[&str]) -> Result<Output, Failure> {
        let broken = |error: io::Error| {
            let hint = if error.kind() == ErrorKind::NotFound { "; put git on PATH" } else { "" };
            Failure::new("git_failed", format!("git could not be run: {error}{hint}"))
        };
        let mut git = Command::new("git");
        git.args(["--no-pager", "-C"])
            .arg(self.top)
            .arg("--git-dir")
            .arg(&self.git_dir)
            .args(["-c", "core.fsmonitor=", "-c", "core.hooksPath=/dev/null"])
            .args(["-c", "core.quotePath=false"])
            .args(args)
            .env_clear()
            .envs(
                ["PATH", "SystemRoot"]
                    .into_iter()
                    .filter_map(|it| Some((it, std::env::var_os(it)?))),
            )
            .envs(ENVIRONMENT)
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let child = &mut Family::spawn(&mut git).map_err(broken)?.child;
        let (out, err) = child.stdout.take().zip(child.stderr.take()).expect("both are piped");
        let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
        // Each pipe closes at its limit, which stops a git that has more to say.
        let limit = Json::MAX_BYTES as u64 + 1;
        tokio::try_join!(async { out.take(limit).read_to_end(&mut stdout).await }, async {
            err.take(limit).read_to_end(&mut stderr).await
        },)
        .map_err(broken)?;
        if stdout.len() > Json::MAX_BYTES {
            let message = "git's answer is over 8 MiB; narrow it with `path` or `maxCount`";
            return Err(Failure::new("too_large", message));
        }
        let status = child.wait().await.map_err(broken)?.code();
        Ok(Output { status, stdout, stderr: String::from_utf8_lossy(&stderr).into_owned() })
    }
}

/// Only a commit will do: in a bare tree, paths would not start at the top, where they are checked.
fn commit(rev: &str) -> String {
    format!("{rev}^{{commit}}")
}
