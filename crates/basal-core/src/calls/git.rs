//! Checks `git` calls.

use std::sync::Arc;

use super::files::os_text;
use super::{Action, Class, Grants, Remote, Request, denied};
use crate::Failure;
use crate::shape::{Node, Object, Problem};
use crate::text::excerpt;

/// More than a result can hold, so a log without `maxCount` is whole or refused.
const MAX_COUNT: u32 = 1_000_000;

#[derive(Debug, Clone, PartialEq)]
pub struct Git {
    /// The real path of a granted repository.
    pub repo: String,
    /// Every granted repository, since this one may borrow objects from another.
    pub granted: Vec<String>,
    pub op: GitOp,
}

/// No revision starts with `-` or holds `:`. Paths start at the top of the repository, and have no
/// `.` or `..`; the top itself is empty.
#[derive(Debug, Clone, PartialEq)]
pub enum GitOp {
    Log { rev: Option<String>, path: String, since_ms: Option<u64>, max_count: u32 },
    RevParse { rev: String },
    DescribeTags { pattern: Option<String> },
    Show { rev: String, path: String },
    Diff { from: String, to: String, path: String },
}

pub(super) fn log(grants: &Grants, args: &Object) -> Result<Action, Failure> {
    let options = args.section("options", &["ref", "path", "sinceMs", "maxCount"], &[])?;
    let time = |node: Node| node.number().ok_or_else(|| node.expected("Unix milliseconds"));
    let max_count = options.optional("maxCount", |node| node.integer(0..=MAX_COUNT))?;
    let op = GitOp::Log {
        rev: options.optional("ref", revision)?,
        path: options.optional("path", inner_path)?.unwrap_or_default(),
        since_ms: options.optional("sinceMs", time)?.map(|ms| ms.ceil() as u64),
        max_count: max_count.unwrap_or(MAX_COUNT),
    };
    query(grants, args, op)
}

pub(super) fn rev_parse(grants: &Grants, args: &Object) -> Result<Action, Failure> {
    query(grants, args, GitOp::RevParse { rev: revision(args.required("ref")?)? })
}

pub(super) fn describe_tags(grants: &Grants, args: &Object) -> Result<Action, Failure> {
    let pattern = args.section("options", &["pattern"], &[])?.optional("pattern", os_text)?;
    query(grants, args, GitOp::DescribeTags { pattern })
}

pub(super) fn show(grants: &Grants, args: &Object) -> Result<Action, Failure> {
    let rev = revision(args.required("rev")?)?;
    query(grants, args, GitOp::Show { rev, path: inner_path(args.required("path")?)? })
}

pub(super) fn diff(grants: &Grants, args: &Object) -> Result<Action, Failure> {
    let (from, to) = (revision(args.required("from")?)?, revision(args.required("to")?)?);
    let path = args.section("options", &["path"], &[])?.optional("path", inner_path)?;
    query(grants, args, GitOp::Diff { from, to, path: path.unwrap_or_default() })
}

fn query(grants: &Grants, args: &Object, op: GitOp) -> Result<Action, Failure> {
    let asked = grants.binding.absolute(&os_text(args.required("repo")?)?)?;
    let Some(root) = grants.binding.git_read.iter().find(|root| root.below(&asked) == Some(""))
    else {
        let asked = excerpt(&asked);
        return Err(denied(format!(
            "`{asked}` is not a granted repository; add it to `git.read` in the manifest"
        )));
    };
    let granted = grants.binding.git_read.iter().map(|root| root.real.clone()).collect();
    let request = Request::Git(Arc::new(Git { repo: root.real.clone(), granted, op }));
    Ok(Action::Remote(Remote::new(request, Class::Query)))
}

/// A leading `-` would make it an option, and `:` would name a file without the check on paths.
fn revision(node: Node) -> Result<String, Problem> {
    Some(os_text(node)?).filter(|rev| !rev.starts_with('-') && !rev.contains(':')).ok_or_else(
        || node.expected("a revision such as \"HEAD~1\", with no leading `-` and no `:`"),
    )
}

fn inner_path(node: Node) -> Result<String, Problem> {
    let path = os_text(node)?;
    let names: Vec<_> = path.split('/').filter(|name| !matches!(*name, "" | ".")).collect();
    if path.starts_with('/') || names.contains(&"..") {
        return Err(node.expected("a path from the top of the repository, without `..`"));
    }
    Ok(names.join("/"))
}
