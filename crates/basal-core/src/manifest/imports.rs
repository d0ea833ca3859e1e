//! Libraries, pinned by hash so that the code hash covers them.

use std::collections::BTreeMap;

use super::Manifest;
use crate::shape::{Object, Problem};
use crate::text::excerpt;
use crate::{Failure, pin};

const MAX_IMPORTS: usize = 16;

/// Each source by the name that `require` takes.
pub type Libraries = BTreeMap<String, String>;

pub(super) fn pins(fields: &Object) -> Result<BTreeMap<String, String>, Problem> {
    let mut pins = BTreeMap::new();
    for entry in fields.optional("imports", |node| node.entries())?.unwrap_or_default() {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
        if !(1..=64).contains(&entry.name.len()) || !entry.name.bytes().all(is_plain) {
            let rule =
                "a library's name, without `.js`: 1 to 64 ASCII letters, digits, `-` and `_`";
            return Err(entry.key.expected(rule));
        }
        let pin = entry.value.string()?;
        if !pin.starts_with("sha256:") {
            return Err(entry.value.expected("`sha256:` and the hash of the library's file"));
        }
        if pins.len() == MAX_IMPORTS || pins.insert(entry.name, pin.to_lowercase()).is_some() {
            return Err(entry
                .key
                .problem(format!("a flow has up to {MAX_IMPORTS} imports, each once")));
        }
    }
    Ok(pins)
}

impl Manifest {
    /// Takes each import that is not `given` from `shared`, which is by pin.
    pub fn libraries(
        &self,
        mut given: Libraries,
        shared: &BTreeMap<String, String>,
    ) -> Result<Libraries, Failure> {
        let refuse = |message| Err(Failure::new("invalid_import", message));
        let mut libraries = Libraries::new();
        for (name, pinned) in &self.imports {
            let Some(source) = given.remove(name).or_else(|| shared.get(pinned).cloned()) else {
                return refuse(format!(
                    "the flow has no lib/{name}.js, and no pack has a library with its pin"
                ));
            };
            let found = pin(source.as_bytes());
            if found != *pinned {
                return refuse(format!(
                    "lib/{name}.js is not what the manifest pins; if it is what you want, set \
                     `imports.{name}` to \"{found}\""
                ));
            }
            libraries.insert(name.clone(), source);
        }
        match given.keys().next() {
            Some(name) => refuse(format!("the manifest does not import `{}`", excerpt(name))),
            None => Ok(libraries),
        }
    }
}
