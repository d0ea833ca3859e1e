//! Packs: pinned folders of flows, templates and libraries.

mod built_in;
pub mod pins;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::path::{Path, PathBuf};

use basal_core::manifest::is_agent_name;
use basal_core::{Failure, Json, json_file, pin};
use basal_runtime::Handle;
use basal_runtime::ops::Caller;
use basal_runtime::ops::flows::FlowList;
use serde::Deserialize;
use serde_json::Value;

use crate::config::Name;
use crate::folder::{self, Folder};
use pins::Files;

pub const DESCRIPTION: &str = "pack.json";

/// An entry of `[[packs]]`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listed {
    pub name: Name,
    pub path: PathBuf,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Description {
    pub name: String,
    pub version: Value,
    pub namespace: String,
}

#[derive(Debug)]
pub struct Pack {
    pub about: Description,
    /// The built-in one has none.
    pub path: Option<PathBuf>,
    /// The pin of each file in `lib/`.
    pub libraries: pins::Pins,
    pub entries: Vec<Entry>,
}

/// A flow or a template.
#[derive(Debug)]
pub struct Entry {
    /// With its namespace.
    pub id: String,
    /// Within the pack.
    pub dir: String,
    pub folder: Folder,
    /// Its bounds are examples, so it is only for `init --from`.
    pub needs_bounds: bool,
}

#[derive(Debug, Default)]
pub struct Packs {
    /// The built-in one, and then the config's.
    pub all: Vec<Pack>,
    /// Each library's source, by pin.
    pub libraries: BTreeMap<String, String>,
}

/// What is wrong with one file of a pack, and how to mend it.
#[derive(Debug)]
pub struct Flaw {
    pub file: String,
    pub why: String,
}

impl Flaw {
    pub fn new(file: impl Display, why: impl Display) -> Flaw {
        Flaw { file: file.to_string(), why: why.to_string() }
    }

    pub fn of_pack(self, name: &str, dir: &Path) -> Failure {
        let message = format!("pack {name}: {}: {}", dir.join(self.file).display(), self.why);
        Failure::new("invalid_pack", message)
    }
}

impl Packs {
    pub fn load(listed: &[Listed]) -> Result<Packs, Failure> {
        let mut packs = Packs::default();
        packs
            .add(built_in::NAME, None, &built_in::files())
            .map_err(|it| it.of_pack(built_in::NAME, Path::new("")))?;
        for Listed { name: Name(name), path } in listed {
            let added = pins::read(path).and_then(|files| packs.add(name, Some(path), &files));
            added.map_err(|flaw| flaw.of_pack(name, path))?;
        }
        Ok(packs)
    }

    pub fn find(&self, id: &str) -> Option<&Entry> {
        self.all.iter().flat_map(|pack| &pack.entries).find(|entry| entry.id == id)
    }

    /// Raises a card for each version in a listed pack that is new.
    pub async fn offer(&self, handle: &Handle) -> Result<(), Failure> {
        for Pack { about, path, entries, .. } in &self.all {
            let Some(path) = path else { continue };
            for Entry { dir, folder, .. } in entries {
                let installed =
                    handle.op(Caller::Operator, None, "flow.install", Json::of(&folder.params));
                let Err(Failure { code, message, .. }) = installed.await else { continue };
                let failure = Flaw::new(dir, message).of_pack(&about.name, path);
                let is_the_packs = ["syntax_error", "pack_read_only"].contains(&&*code)
                    || code.ends_with("version_conflict");
                // Otherwise it needs what this machine lacks now, such as a module.
                if is_the_packs || code.starts_with("invalid_") {
                    return Err(failure);
                }
                tracing::warn!("{failure}");
            }
        }
        let is_listed = |id: &str| self.all.iter().flat_map(|it| &it.entries).any(|it| it.id == id);
        let params = Json::of(&serde_json::json!({"query": "/"}));
        let listed = handle.op(Caller::Operator, None, "flow.list", params).await?;
        for flow in listed.read().into_iter().flat_map(|list: FlowList| list.flows) {
            if flow.approved_version.is_some() && !is_listed(&flow.flow_id) {
                let id = flow.flow_id;
                tracing::warn!("{id} is in no listed pack, and runs until `ck-basal revoke {id}`");
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &str, path: Option<&Path>, files: &Files) -> Result<(), Flaw> {
        let about = describe(files)?;
        pins::check(files, path.unwrap_or(Path::new("DIR")))?;
        self.check_names(&about, name, path.is_some())
            .map_err(|why| Flaw::new(DESCRIPTION, why))?;

        let mut libraries = pins::Pins::new();
        for (file, bytes) in files {
            let Some(name) = file.strip_prefix("lib/").and_then(|it| it.strip_suffix(".js")) else {
                continue;
            };
            self.libraries.insert(
                pin(bytes),
                folder::text(bytes.clone()).map_err(|why| Flaw::new(file, why))?,
            );
            libraries.insert(name.to_owned(), pin(bytes));
        }
        let dirs = files.keys().filter_map(|file| match file.split('/').collect::<Vec<_>>()[..] {
            [kind @ ("flows" | "templates"), name, _, ..] => Some(format!("{kind}/{name}")),
            _ => None,
        });
        let mut entries: Vec<Entry> = Vec::new();
        for dir in dirs.collect::<BTreeSet<_>>() {
            let namespace = path.map(|_| about.namespace.as_str());
            let entry =
                self.entry(&dir, namespace, files).map_err(|it| Flaw::new(&dir, it.message))?;
            if let Some(twin) = entries.iter().find(|it| it.id == entry.id) {
                return Err(Flaw::new(dir, format!("{} has the same `id`; change one", twin.dir)));
            }
            entries.push(entry);
        }
        self.all.push(Pack { about, path: path.map(Into::into), libraries, entries });
        Ok(())
    }

    fn check_names(&self, about: &Description, name: &str, is_listed: bool) -> Result<(), String> {
        let Description { namespace, .. } = about;
        if about.name != name {
            return Err(format!(
                "its `name` is {}; give the same one in config.toml",
                Json::of(&about.name)
            ));
        }
        if is_listed && !is_agent_name(namespace) {
            return Err("set `namespace` to 1 to 128 ASCII letters, digits, `-`, `_` and `.`; only the built-in pack has none".into());
        }
        match self.all.iter().find(|it| it.about.namespace == *namespace || it.about.name == name) {
            Some(other) => Err(format!(
                "it clashes with pack {}, in the namespace `{}`; give each its own name and namespace, or list only one",
                other.about.name, other.about.namespace
            )),
            None => Ok(()),
        }
    }

    fn entry(&self, dir: &str, namespace: Option<&str>, files: &Files) -> Result<Entry, Failure> {
        let file = |name: &str| Ok(files.get(&format!("{dir}/{name}")).cloned());
        let Folder { manifest, mut params } = Folder::of(Path::new(""), file)?;
        if manifest.template.is_some() != dir.starts_with("templates/") {
            let rule = "a manifest with `template` belongs in templates/, and any other in flows/; move it";
            return Err(Failure::new("invalid_pack", rule));
        }
        if namespace.is_some() {
            let in_manifest = |it: Failure| Failure {
                message: format!("{}: {}", folder::MANIFEST, it.message),
                ..it
            };
            manifest.check_read_only(&[]).map_err(in_manifest)?;
        }
        params.libraries = manifest.libraries(params.libraries, &self.libraries)?;
        params.namespace = namespace.map(Into::into);
        let reads = [
            manifest.fs_read.len(),
            manifest.git_read.len(),
            manifest.net.len(),
            manifest.trigger.subscriptions().len(),
        ];
        let needs_bounds = namespace.is_none() && reads != [0; 4];
        let id = manifest.clone().in_namespace(namespace).id;
        Ok(Entry { id, dir: dir.to_owned(), folder: Folder { manifest, params }, needs_bounds })
    }
}

pub fn describe(files: &Files) -> Result<Description, Flaw> {
    let bytes = files.get(DESCRIPTION).ok_or("it is missing".to_owned());
    let about = bytes.and_then(|bytes| json_file(bytes));
    about.map_err(|why| {
        Flaw::new(
            DESCRIPTION,
            format!("{why}; write an object with `name`, `version` and `namespace`"),
        )
    })
}
