//! One agent's way to the op table.

use basal_core::{Failure, Json, Outcome};
use basal_runtime::Handle;
use basal_runtime::ops::Caller;
use basal_runtime::ops::cards::AnswerParams;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot};

use crate::real::random_hex;
use crate::socket::Request;

#[derive(Clone)]
pub struct Ops {
    pub agent: String,
    pub route: Route,
}

#[derive(Clone)]
pub enum Route {
    /// This process is the daemon.
    Direct(Handle),
    /// To this process's `Client`, which cannot leave its thread.
    Relayed(mpsc::UnboundedSender<(Request, oneshot::Sender<Outcome>)>),
}

impl Ops {
    pub async fn call<T: DeserializeOwned>(
        &self,
        op: &str,
        params: &impl Serialize,
    ) -> Result<T, Failure> {
        let result = self.send(Some(self.agent.clone()), op, Json::of(params)).await?;
        result.read().map_err(|error| Failure::new("internal", format!("{op}: {error}")))
    }

    /// The one thing that this door does as the operator. See `consent`.
    pub(super) async fn answer_card(&self, params: &AnswerParams) -> Outcome {
        self.send(None, "card.answer", Json::of(params)).await
    }

    async fn send(&self, agent: Option<String>, op: &str, params: Json) -> Outcome {
        match &self.route {
            Route::Direct(handle) => {
                handle.op(agent.map_or(Caller::Operator, Caller::Agent), None, op, params).await
            }
            Route::Relayed(relay) => {
                let (answer, answered) = oneshot::channel();
                let request = Request { id: random_hex(), agent, op: op.to_owned(), params };
                let _ = relay.send((request, answer));
                let stopped = |_| Err(Failure::new(Handle::STOPPED, "basal is stopping"));
                answered.await.unwrap_or_else(stopped)
            }
        }
    }
}
