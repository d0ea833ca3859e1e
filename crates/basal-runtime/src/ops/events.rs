//! Publishing an event.

use std::collections::BTreeMap;

use basal_core::event::{Event, OWN_MODULE};
use basal_core::{Failure, Json, Published};
use serde::{Deserialize, Serialize};

use super::{Asker, Caller, not_permitted};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EmitParams {
    pub module: String,
    pub name: String,
    pub version: Option<u32>,
    pub key: String,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    pub body: Option<Json>,
    /// Unix milliseconds, for an event that was held up on its way.
    pub published_at: Option<i64>,
}

impl EmitParams {
    /// The event, and when it was published if that is known.
    pub fn into_event(self) -> Result<(Event, Option<i64>), Failure> {
        let EmitParams { module, name, version, key, headers, body, published_at } = self;
        if module == OWN_MODULE {
            return Err(not_permitted("only basal publishes the events of that module"));
        }
        let (version, body) = (version.unwrap_or(1), body.unwrap_or_else(Json::null));
        let event = Event { module, name, version, event_key: key, headers, body, readers: None };
        event.check().map(|()| (event, published_at))
    }
}

pub(super) async fn emit(asker: Asker, params: EmitParams) -> Result<Published, Failure> {
    if matches!(&asker.caller, Caller::Publisher(own) if *own != params.module) {
        return Err(not_permitted("this caller may not publish the events of that module"));
    }
    let (event, published_at) = params.into_event()?;
    asker
        .look(move |desk, _| match desk.settings.shares_bus {
            true => crate::bus::enqueue(desk, event, published_at),
            false => desk.publish(event, published_at)?,
        })
        .await
}
