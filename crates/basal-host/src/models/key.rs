//! A model's key, which is read at each use so that a new value counts at once.

use std::sync::{Arc, Mutex, PoisonError};

use basal_core::Failure;

use super::{Api, ModelConfig};
use crate::secrets::{Echoes, Placement, Secret, Secrets};

/// Where a key is kept.
#[derive(Debug, Clone)]
pub enum Key {
    Env(String),
    Secret(String),
}

impl ModelConfig {
    pub fn load_key(&self, secrets: Option<&Secrets>) -> Result<Option<Secret>, Failure> {
        let load = |key: &Key| match key {
            Key::Env(name) => {
                let unset = |_| format!("{name} is not set in basal's environment");
                let value = std::env::var(name).map_err(unset)?;
                Secret::new(Placement::Bearer, value.trim())
                    .map_err(|failure| format!("{name} will not do, as {}", failure.message))
            }
            Key::Secret(name) => {
                let secret = secrets.ok_or("no secrets are available here")?.get(name);
                Some(secret.map_err(|failure| failure.message)?)
                    .filter(|secret| secret.placement != Placement::Url)
                    .ok_or_else(|| format!("the secret `{name}` is a URL"))
            }
        };
        self.key.as_ref().map(load).transpose().map_err(|cause| {
            let message = format!("the model {} has no key: {cause}", self.route.name);
            Failure::new("model_unauthorized", message)
        })
    }
}

pub(super) fn header(api: Api, key: &Secret) -> (String, String) {
    match (&key.placement, api) {
        (Placement::Header(name), _) => (name.to_string(), key.expose().into()),
        (_, Api::OpenAi) => ("authorization".into(), format!("Bearer {}", key.expose())),
        (_, Api::Anthropic) => ("x-api-key".into(), key.expose().into()),
    }
}

/// Building a finder takes longer than all the rest of a turn, so the last key's is kept.
#[derive(Default)]
pub(super) struct LastEchoes(Mutex<(Vec<String>, Arc<Echoes>)>);

impl LastEchoes {
    pub fn of(&self, key: Option<&Secret>) -> Arc<Echoes> {
        let telltales = key.map(Secret::header_telltales).unwrap_or_default();
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if last.0 != telltales {
            *last = (telltales.clone(), Echoes::of(&telltales).into());
        }
        last.1.clone()
    }
}
