//! Adapters for other programs and machines: the subc fleet, and NATS JetStream.
//!
//! They stand behind the same host seam and op table as the rest. No subc or NATS type leaves here.

mod jetstream;
mod nodes;
#[cfg_attr(windows, path = "no_subc.rs")]
mod subc;

use std::time::Duration;

use basal_core::Failure;
use basal_runtime::Handle;
pub use nodes::share_events;
pub use subc::Fleet;
#[cfg(unix)]
pub use subc::{Build, Member, manifest, take_launch_nonce};

/// The name of the route that stands for every model of the fleet.
pub const MODEL: &str = "fleet";

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LAST_PAUSE: Duration = Duration::from_secs(5);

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
