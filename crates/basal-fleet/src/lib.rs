//! Adapters for other programs and machines: the subc fleet, and NATS JetStream.
//!
//! They stand behind the same host seam and op table as the rest. No subc or NATS type leaves here.

mod calls;
mod decisions;
mod door;
mod events;
mod installs;
mod jetstream;
mod management;
mod manifest;
mod member;
mod nodes;
mod peers;
mod provider;
mod stamp;

use std::collections::BTreeSet;
use std::time::Duration;

use basal_core::{Failure, Json};
use basal_runtime::Handle;
use basal_runtime::ops::Caller;
pub use calls::MODEL;
pub use manifest::{Build, manifest};
pub use member::{Member, take_launch_nonce};
pub use nodes::share_events;
use serde::Serialize;
use serde::de::DeserializeOwned;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LAST_PAUSE: Duration = Duration::from_secs(5);

/// The host adapters of a member of a fleet.
pub struct Fleet {
    peers: peers::Peers,
    scopes: installs::Scopes,
    /// The tools, as `module/tool`, that the config says honour a `call_key`.
    keyed: BTreeSet<String>,
}

/// Does `work` again and again until the driver stops. A failure shows in `health` under `label`.
async fn keep_up(label: &str, handle: &Handle, mut work: impl AsyncFnMut() -> Result<(), Failure>) {
    let (mut pause, mut last) = (FIRST_PAUSE, None);
    loop {
        let began = tokio::time::Instant::now();
        match work().await {
            Ok(()) => handle.channels.delivered(label),
            Err(failure) if failure.code == Handle::STOPPED => return,
            Err(failure) => {
                if began.elapsed() > 2 * LAST_PAUSE {
                    (pause, last) = (FIRST_PAUSE, None);
                }
                handle.channels.failed(label, &failure);
                if last.as_ref() != Some(&failure) {
                    tracing::warn!("{label}: {failure}; trying again");
                }
                tokio::time::sleep(pause).await;
                (pause, last) = (LAST_PAUSE.min(pause * 2), Some(failure));
            }
        }
    }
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
