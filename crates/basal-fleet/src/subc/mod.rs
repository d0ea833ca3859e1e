//! basal as a module of the subc daemon.

mod calls;
mod decisions;
mod door;
mod events;
mod installs;
mod management;
mod manifest;
mod member;
mod peers;
mod provider;
mod stamp;

use std::collections::BTreeSet;

use basal_core::{Failure, Json};
use basal_runtime::Handle;
use basal_runtime::ops::Caller;
pub use manifest::{Build, manifest};
pub use member::{Member, take_launch_nonce};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The host adapters of a member of a fleet.
pub struct Fleet {
    peers: peers::Peers,
    scopes: installs::Scopes,
    /// The tools, as `module/tool`, that the config says honour a `call_key`.
    keyed: BTreeSet<String>,
}

/// Calls one of basal's own ops as the operator.
async fn op(handle: &Handle, name: &str, params: &impl Serialize) -> Result<Json, Failure> {
    handle.op(Caller::Operator, None, name, Json::of(params)).await
}

/// Reads what `from` answered.
fn decode<T: DeserializeOwned>(from: &str, answer: &Json) -> Result<T, Failure> {
    answer.read().map_err(|error| {
        Failure::new("reply_unreadable", format!("the reply of {from} cannot be read: {error}"))
    })
}

fn random_hex() -> String {
    format!("{:016x}", getrandom::u64().expect("the system has entropy"))
}
