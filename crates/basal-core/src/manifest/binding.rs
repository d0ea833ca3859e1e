//! What approval binds beside the code hash: where the manifest's paths really lead, and its ops' classes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Manifest;
use crate::Failure;

/// A manifest's roots, resolved at install. A different binding needs a new approval.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub fs_read: Vec<Root>,
    pub fs_write: Vec<Root>,
    pub git_read: Vec<Root>,
    /// Where relative paths start. Only a manifest with a `./` grant has one.
    pub start: Option<String>,
    /// Where `~/` paths start. Only a manifest with a `~/` grant has one.
    pub home: Option<String>,
    /// Each granted op, with its class.
    pub ops: Vec<super::Tool>,
    /// Of the listed pack that it came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// It never runs itself, and has instances that do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub package: bool,
    /// For a template: the roots of each parameter that is a path.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub under: BTreeMap<String, Vec<Root>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<super::Narrowing>,
    /// Its runs are an agent's programs, which have these ops and timers, and nothing else.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub codemode: bool,
    /// The same bytes can mean something else as JavaScript.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub typescript: bool,
    /// Its sinks and facts are a host's, which must also vouch for it before each activation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub relayed: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Root {
    /// The absolute path by which the manifest, and so the script, knows it.
    pub named: String,
    /// The same with links resolved.
    pub real: String,
}

impl Manifest {
    /// `resolve` takes an absolute or `~/` path and gives the real one, which may not exist yet.
    pub fn bind(
        &self,
        cwd: Option<&str>,
        mut resolve: impl FnMut(&str) -> Result<String, Failure>,
    ) -> Result<Binding, Failure> {
        let written = [&self.fs_read, &self.fs_write, &self.git_read];
        let params = || self.template.iter().flat_map(|template| &template.params);
        let bounds = || params().flat_map(|param| param.bounds.under());
        let uses = |first| {
            written.into_iter().flatten().chain(bounds()).any(|path| path.starts_with(first))
        };
        let mut binding = Binding::default();
        if uses('.') {
            let message = "the manifest grants a `./` path, but this install has no current \
                           directory; grant an absolute or `~/` path";
            let cwd = cwd.ok_or_else(|| Failure::new("invalid_manifest", message))?;
            binding.start = Some(resolve(cwd)?);
        }
        if uses('~') {
            binding.home = Some(resolve("~/")?);
        }
        let mut roots = |paths: &[String]| {
            let roots = paths.iter().map(|path| {
                let named = binding.absolute(path)?;
                Ok(Root { real: resolve(&named)?, named })
            });
            roots.collect::<Result<Vec<_>, Failure>>()
        };
        let [fs_read, fs_write, git_read] = written.map(|paths| roots(paths));
        let paths = params().filter(|param| !param.bounds.under().is_empty());
        let under = paths.map(|param| Ok((param.name.clone(), roots(param.bounds.under())?)));
        let under = under.collect::<Result<_, Failure>>()?;
        Ok(Binding {
            fs_read: fs_read?,
            fs_write: fs_write?,
            git_read: git_read?,
            under,
            ..binding
        })
    }
}

impl Binding {
    pub fn under_of(&self, param: &str) -> &[Root] {
        self.under.get(param).map_or(&[], Vec::as_slice)
    }

    /// A path made absolute, without `.` or `..`. Links are left to the host.
    pub(crate) fn absolute(&self, path: &str) -> Result<String, Failure> {
        let (base, rest, kind) = match path.split('/').next() {
            Some("") => (Some(""), path, "/"),
            Some("~") => (self.home.as_deref(), &path[1..], "~/"),
            _ => (self.start.as_deref(), path, "./"),
        };
        let Some(base) = base else {
            let path = crate::text::excerpt(path);
            return Err(Failure::new(
                "denied",
                format!(
                    "`{path}` has nowhere to start, as the manifest grants no `{kind}` path; \
                     use an absolute path, or add such a grant"
                ),
            ));
        };
        let mut names = Vec::new();
        for name in base.split('/').chain(rest.split('/')) {
            match name {
                "" | "." => {}
                ".." => drop(names.pop()),
                name => names.push(name),
            }
        }
        Ok(format!("/{}", names.join("/")))
    }
}

impl Root {
    /// Whether a real path is within it.
    pub(crate) fn holds(&self, real: &str) -> bool {
        let rest = real.strip_prefix(self.real.trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// The part of an absolute path that lies below this root, by either of its names.
    pub(crate) fn below<'a>(&self, path: &'a str) -> Option<&'a str> {
        [&self.named, &self.real].into_iter().find_map(|root| {
            let rest = path.strip_prefix(root.trim_end_matches('/'))?;
            if rest.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
        })
    }
}
