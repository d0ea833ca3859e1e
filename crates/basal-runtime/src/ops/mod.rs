//! The one table of ops. The command line and every other door call these and nothing else.

pub mod flows;
pub mod inbox;
pub mod install;
pub mod runs;

use std::pin::Pin;

use basal_core::text::{excerpt, nearest};
use basal_core::{Failure, Flow, Json, no_such_flow};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Handle;
use crate::desk::Desk;

/// Who is asking. It comes from the connection, never from the request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Caller {
    Operator,
    Agent(String),
}

impl Caller {
    pub fn agent(&self) -> Option<&str> {
        match self {
            Caller::Operator => None,
            Caller::Agent(name) => Some(name),
        }
    }

    fn sees(&self, flow: &Flow) -> bool {
        self.agent().is_none_or(|agent| flow.row.owner.as_deref() == Some(agent))
    }

    /// Another's flow is as good as absent.
    fn flow<'a>(&self, desk: &'a Desk, id: &str) -> Result<&'a Flow, Failure> {
        Some(desk.core.flow(id)?).filter(|flow| self.sees(flow)).ok_or_else(|| no_such_flow(id))
    }
}

/// Who may call an op.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Operator,
    /// Also an agent, for what is its own.
    Owner,
}

type Pending = Pin<Box<dyn Future<Output = Result<Json, Failure>> + Send>>;

pub struct Op {
    pub name: &'static str,
    pub access: Access,
    handler: fn(Asker, Json) -> Pending,
}

macro_rules! ops {
    ($($name:literal: $access:ident => $handler:path,)*) => {
        pub const TABLE: &[Op] = &[$(Op {
            name: $name,
            access: Access::$access,
            handler: |asker, params| Box::pin(async move {
                Ok(Json::of(&$handler(asker, read($name, &params)?).await?))
            }),
        },)*];
    };
}

ops! {
    "flow.install": Owner => install::install,
    "flow.approve": Operator => install::approve,
    "flow.reject": Operator => install::reject,
    "flow.list": Owner => flows::list,
    "flow.trigger": Operator => runs::trigger,
    "flow.reconcile": Operator => runs::reconcile,
    "run.wait": Operator => runs::wait,
    "run.show": Owner => runs::show,
    "run.list": Owner => runs::list,
    "inbox.read": Owner => inbox::read,
    "inbox.status": Owner => inbox::status,
}

impl Handle {
    /// Calls one op. A caller that may have to repeat a request gives it an id, and the request
    /// then takes effect once.
    pub async fn op(
        &self,
        caller: Caller,
        request_id: Option<String>,
        name: &str,
        params: Json,
    ) -> Result<Json, Failure> {
        let Some(op) = TABLE.iter().find(|op| op.name == name) else {
            let near = nearest(name, TABLE.iter().map(|op| op.name)).unwrap_or_default();
            let message = format!("there is no op `{}`; the nearest is `{near}`", excerpt(name));
            return Err(Failure::new("unknown_op", message));
        };
        if op.access == Access::Operator && caller != Caller::Operator {
            return Err(not_permitted(format!("only the operator may call {name}")));
        }
        (op.handler)(Asker { handle: self.clone(), caller, request_id }, params).await
    }
}

/// One request's way to the driver.
pub(crate) struct Asker {
    handle: Handle,
    caller: Caller,
    request_id: Option<String>,
}

impl Asker {
    async fn look<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Desk, &Caller) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let caller = self.caller.clone();
        self.handle.ask(move |desk| work(desk, &caller)).await
    }

    /// Like [`Self::look`], for work that a repeated request must not do again.
    async fn change<T: Serialize + DeserializeOwned + Send + 'static>(
        &self,
        work: impl FnOnce(&mut Desk, &Caller) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let request_id = self.request_id.clone();
        self.look(|desk, caller| desk.once(request_id, |desk| work(desk, caller))).await
    }
}

fn read<T: DeserializeOwned>(op: &str, params: &Json) -> Result<T, Failure> {
    params.read().map_err(|error| invalid(format!("{op}: {}", excerpt(&error.to_string()))))
}

fn invalid(message: impl std::fmt::Display) -> Failure {
    Failure::new("invalid_arguments", message)
}

fn not_permitted(message: impl std::fmt::Display) -> Failure {
    Failure::new("not_permitted", message)
}

/// For a field where `null` is a value like any other, and not the same as leaving it out.
fn present<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Option<Json>, D::Error> {
    let json: Json = serde::Deserialize::deserialize(value)?;
    Json::parse(json.text()).map(Some).map_err(serde::de::Error::custom)
}
