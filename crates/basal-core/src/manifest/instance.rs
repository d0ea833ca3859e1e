//! From a package's grants to those of one instance, which are never wider.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::template::PLACEHOLDER;
use super::{Agents, Binding, Manifest, ManifestError, Root, decode};
use crate::calls::Grants;
use crate::shape::Node;
use crate::text::excerpt;
use crate::{Failure, Json, tagged_hash};

/// What makes an instance of a package.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Narrowing {
    pub agent: String,
    /// An object with sorted keys.
    pub values: Json,
}

impl Grants {
    /// The instance of this package for an agent. `resolve` gives the real path of one that was given.
    pub fn narrow(
        &self,
        agent: &str,
        given: &Map<String, Value>,
        now: i64,
        resolve: &mut dyn FnMut(&str) -> Result<String, Failure>,
    ) -> Result<Grants, Failure> {
        let Grants { manifest, binding } = self;
        let params = manifest.template.as_ref().map_or(&[][..], |template| &template.params);
        if let Some(name) = given.keys().find(|name| params.iter().all(|it| it.name != **name)) {
            let known = Json::of(&params.iter().map(|it| &it.name).collect::<Vec<_>>());
            let message =
                format!("there is no parameter `{}`; the template has {known}", excerpt(name));
            return Err(Failure::new("param_unknown", message));
        }
        let mut values = Map::new();
        for param in params {
            let (name, under) = (&param.name, binding.under_of(&param.name));
            let missing = || format!("`{name}` is missing; give {}", param.bounds.describe(under));
            let value = given.get(name).ok_or_else(|| Failure::new("param_missing", missing()))?;
            values.insert(name.clone(), param.check(value, under, now, resolve)?);
        }
        values.sort_keys();

        let mut narrowed = Binding { package: false, under: Default::default(), ..binding.clone() };
        let lists = [&mut narrowed.fs_read, &mut narrowed.fs_write, &mut narrowed.git_read];
        for (list, written) in
            lists.into_iter().zip(manifest.template.iter().flat_map(|it| &it.roots))
        {
            // A root that was written out stays where it led when it was approved.
            let root = |path: &String| match path.strip_prefix(PLACEHOLDER) {
                Some(name) => {
                    values[name].as_str().map(|it| Root { named: it.into(), real: it.into() })
                }
                None => {
                    list.iter().find(|it| Ok(&it.named) == binding.absolute(path).as_ref()).cloned()
                }
            };
            *list = written.iter().filter_map(root).collect();
        }
        let narrowing = Narrowing { agent: agent.to_owned(), values: Json::of(&values) };
        let refusal = |error: ManifestError| {
            Failure::new("param_out_of_bounds", format!("`{}`: {}", error.field, error.message))
        };
        let manifest = manifest.narrow(&narrowing).map_err(refusal)?;
        Ok(Grants { manifest, binding: Binding { instance: Some(narrowing), ..narrowed } })
    }

    /// Values within a template's bounds.
    pub fn sample_values(&self, now: i64) -> Map<String, Value> {
        let params = self.manifest.template.iter().flat_map(|template| &template.params);
        params
            .map(|it| (it.name.clone(), it.sample(self.binding.under_of(&it.name), now)))
            .collect()
    }
}

impl Manifest {
    /// The manifest of an instance, whose values have been checked.
    pub fn narrow(&self, narrowing: &Narrowing) -> Result<Manifest, ManifestError> {
        let mut manifest = match &self.template {
            None => self.clone(),
            Some(template) => {
                let document = template.narrowed(&narrowing.values.read().unwrap_or_default());
                decode::manifest(Node::root(&document))
                    .map_err(|problem| ManifestError::locate(&document, problem))?
            }
        };
        manifest.id = instance_id(
            &self.id,
            &narrowing.agent,
            self.template.as_ref().map(|_| &narrowing.values),
        );
        let sinks = manifest.digests.iter_mut().map(|grant| &mut grant.agents);
        let claims = manifest.claims.iter_mut().map(|claim| &mut claim.agents);
        let lists = [&mut manifest.status, &mut manifest.board_read, &mut manifest.facts.targets];
        for agents in sinks.chain(claims).chain(lists.into_iter().flatten()) {
            *agents = Agents::Named(narrowing.agent.clone());
        }
        Ok(manifest)
    }
}

/// `values` is for a template.
pub fn instance_id(package: &str, agent: &str, values: Option<&Json>) -> String {
    let hash = match values {
        None => tagged_hash("basal-instance-id-v1", &[package, agent]),
        Some(values) => tagged_hash("basal-template-instance-v1", &[package, agent, values.text()]),
    };
    // A pack's namespace is in the hash, and no id of an instance has a slash.
    format!("{}_{hash:.16}", package.rsplit('/').next().unwrap_or_default())
}

pub fn is_instance_id(id: &str) -> bool {
    let suffix = id.rsplit_once('_').map_or("", |(_, suffix)| suffix);
    suffix.len() == 16 && suffix.bytes().all(|byte| byte.is_ascii_hexdigit())
}
