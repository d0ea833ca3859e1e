//! The calls that a relayed flow or program makes into the fleet.

mod models;
mod ops;
mod sinks;

use crate::MODEL;
use basal_core::calls::{Dispatch, Origin, Request};
use basal_core::reply::Reply;
use basal_runtime::Handle;
pub(crate) use ops::Context;

use crate::subc::Fleet;
use crate::subc::peers::reply;

impl Fleet {
    /// Makes one try, or gives nothing if the call is for the built-in adapters.
    pub async fn perform(&self, handle: &Handle, dispatch: &Dispatch) -> Option<Reply> {
        let origin = dispatch.origin.as_deref()?;
        Some(reply(match &dispatch.request {
            Request::Sink(sink) => sinks::send(self, origin, sink).await,
            Request::Op(call) => ops::call(self, origin, call, dispatch).await,
            Request::Describe(tools) => ops::describe_all(self, tools).await,
            Request::Model(Some(call)) if call.model == MODEL => {
                models::ask(self, handle, origin, call, dispatch).await
            }
            _ => return None,
        }))
    }
}

/// Which approved bytes core is to check a call against.
fn stamp(origin: &Origin) -> serde_json::Value {
    let manifest = &origin.install.grants.manifest;
    serde_json::json!({
        "flow_id": manifest.id, "flow_version": manifest.version,
        "code_hash": origin.install.code_hash,
    })
}
