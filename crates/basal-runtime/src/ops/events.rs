//! Publishing an event.

use std::collections::BTreeMap;

use basal_core::event::Event;
use basal_core::{Failure, Json, Publication, Published, Seen};
use serde::{Deserialize, Serialize};

use super::{Asker, Caller, not_permitted};

/// Its events are basal's own.
const OWN_MODULE: &str = "basal";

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
    asker
        .look(move |desk, _| {
            let mut seen = Seen::Never;
            for mark in [Seen::InPart, Seen::Wholly] {
                if desk.store.receipt(Seen::FLOW, &mark.key(&event))?.is_some() {
                    seen = mark;
                }
            }
            let mut receipts = BTreeMap::new();
            for flow in desk.core.subscribers(&event) {
                receipts.extend(desk.store.receipt(flow, &event.receipt())?.map(|run| (flow, run)));
            }
            let waits = desk.store.waits_for(&event)?;
            desk.core.publish(desk.now, Publication { event, published_at, seen, receipts, waits })
        })
        .await
}
