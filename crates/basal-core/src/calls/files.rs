//! Checks `fs` calls by the letter of their paths. The host checks again where the links lead.

use std::sync::Arc;

use super::{Action, Class, Grants, Remote, Request, denied};
use crate::manifest::Root;
use crate::shape::{Node, Object, Problem};
use crate::text::excerpt;
use crate::{Failure, Json};

#[derive(Debug, Clone, PartialEq)]
pub struct Fs {
    /// Absolute, without `.` or `..`, and spelt as lying within one of `roots`.
    pub path: String,
    /// The real roots granted for this op. With its links resolved, `path` must be within one.
    pub roots: Vec<String>,
    pub op: FsOp,
}

#[derive(Debug, Clone, PartialEq)]
pub enum FsOp {
    Read { max_bytes: usize },
    List,
    Stat,
    Write { text: String },
}

pub(super) fn read(grants: &Grants, args: &Object) -> Result<Action, Failure> {
    let max_bytes = args
        .section("options", &["maxBytes"], &[])?
        .optional("maxBytes", |node| node.integer(0..=u32::MAX))?
        .map_or(Json::MAX_BYTES, |asked| Json::MAX_BYTES.min(asked as usize));
    query(grants, args.required("path")?, FsOp::Read { max_bytes })
}

pub(super) fn list(grants: &Grants, args: &Object) -> Result<Action, Failure> {
    query(grants, args.required("dir")?, FsOp::List)
}

pub(super) fn stat(grants: &Grants, args: &Object) -> Result<Action, Failure> {
    query(grants, args.required("path")?, FsOp::Stat)
}

pub(super) fn write(grants: &Grants, args: &Object) -> Result<Action, Failure> {
    let op = FsOp::Write { text: args.required("text")?.string()? };
    let request =
        request(grants, &grants.binding.fs_write, "fs.write", args.required("path")?, op)?;
    // The key names a staged file, which stays until it is used.
    Ok(Action::Remote(Remote { key_expires: false, ..Remote::new(request, Class::Keyed) }))
}

fn query(grants: &Grants, path: Node, op: FsOp) -> Result<Action, Failure> {
    let request = request(grants, &grants.binding.fs_read, "fs.read", path, op)?;
    Ok(Action::Remote(Remote::new(request, Class::Query)))
}

fn request(
    grants: &Grants,
    roots: &[Root],
    field: &str,
    node: Node,
    op: FsOp,
) -> Result<Request, Failure> {
    let asked = grants.binding.absolute(&os_text(node)?)?;
    // The innermost root, since it may be a link that leads out of a wider one.
    let within = roots.iter().filter_map(|root| Some((root, root.below(&asked)?)));
    let path = match within.min_by_key(|(_, rest)| rest.len()) {
        Some((root, "")) => root.real.clone(),
        Some((root, rest)) => format!("{}/{rest}", root.real.trim_end_matches('/')),
        None => {
            let asked = excerpt(&asked);
            return Err(denied(format!(
                "`{asked}` is outside every granted root; add it, or a folder above it, to \
                 `{field}` in the manifest"
            )));
        }
    };
    let roots = roots.iter().map(|root| root.real.clone()).collect();
    Ok(Request::Fs(Arc::new(Fs { path, roots, op })))
}

/// Text that the operating system can take as a path or as a program's argument.
pub(super) fn os_text(node: Node) -> Result<String, Problem> {
    Some(node.string()?)
        .filter(|text| (1..=4_096).contains(&text.len()) && !text.contains('\0'))
        .ok_or_else(|| node.expected("1 to 4096 bytes of text without a NUL"))
}
