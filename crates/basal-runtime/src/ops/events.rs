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

pub(super) async fn emit(asker: Asker, params: EmitParams) -> Result<Published, Failure> {
    let EmitParams { module, name, version, key, headers, body, published_at } = params;
    if module == OWN_MODULE || matches!(&asker.caller, Caller::Publisher(own) if *own != module) {
        return Err(not_permitted("this caller may not publish the events of that module"));
    }
    let (version, body) = (version.unwrap_or(1), body.unwrap_or_else(Json::null));
    let event = Event { module, name, version, event_key: key, headers, body };
    event.check()?;
    asker.look(move |desk, _| desk.publish(event, published_at)?).await
}
