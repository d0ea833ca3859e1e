//! Telling the engine that a program's result has reached the client. Until then the same code
//! joins that run, so this must come after the result is written and before the next program starts.

use basal_runtime::ops::codemode::Status;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::watch;

use super::ops::Ops;

/// The part of a `structuredContent` that only a program's has.
#[derive(Deserialize)]
pub struct Standing {
    run_id: String,
    status: Status,
}

pub struct Deliveries {
    ops: Ops,
    /// Each delivery under way holds a receiver.
    under_way: watch::Sender<()>,
}

/// A result that is being written. Dropping it leaves the result undelivered.
pub struct Delivery {
    ops: Ops,
    run_id: String,
    _under_way: watch::Receiver<()>,
}

impl Deliveries {
    pub fn new(ops: Ops) -> Deliveries {
        Deliveries { ops, under_way: watch::Sender::new(()) }
    }

    /// To be called before the answer's first byte is written.
    pub fn begin(&self, Standing { run_id, status }: Standing) -> Option<Delivery> {
        let _under_way = self.under_way.subscribe();
        status.is_final().then(|| Delivery { ops: self.ops.clone(), run_id, _under_way })
    }

    pub async fn settled(&self) {
        self.under_way.closed().await;
    }
}

impl Delivery {
    pub fn written(self) {
        tokio::spawn(self.acknowledge());
    }

    async fn acknowledge(self) {
        let params = json!({ "run_id": self.run_id });
        if let Err(failure) = self.ops.call::<Value>("codemode.ack", &params).await {
            tracing::warn!("the same code will get the result of {} again: {failure}", self.run_id);
        }
    }
}
