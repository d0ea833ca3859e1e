//! The one table of ops. The command line and every other door call these and nothing else.

pub mod cards;
pub mod codemode;
pub mod dry_run;
pub mod events;
pub mod flows;
pub mod inbox;
pub mod install;
pub mod packages;
pub mod replay;
pub mod review;
pub mod runs;
pub mod testing;
pub mod upkeep;

use std::pin::Pin;

use basal_core::text::{excerpt, nearest};
use basal_core::{Failure, Flow, Json, no_such_flow};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Handle;
use crate::desk::Desk;

/// The agent that stands for callers who cannot prove who they are. No real one has this name.
pub const UNVERIFIED: &str = "(unverified)";

/// Who is asking. It comes from the connection, never from the request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Caller {
    Operator,
    Agent(String),
    /// May publish the events of this module, and nothing else.
    Publisher(String),
}

impl Caller {
    pub fn agent(&self) -> Option<&str> {
        match self {
            Caller::Agent(name) => Some(name),
            Caller::Operator | Caller::Publisher(_) => None,
        }
    }

    fn sees(&self, flow: &Flow) -> bool {
        *self == Caller::Operator
            || self.agent().is_some_and(|it| flow.row.owner.as_deref() == Some(it))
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
    /// Also a publisher, for its module.
    Publisher,
}

impl Access {
    pub fn admits(self, caller: &Caller) -> bool {
        match caller {
            Caller::Operator => true,
            Caller::Agent(_) => self == Access::Owner,
            Caller::Publisher(_) => self == Access::Publisher,
        }
    }
}

#[derive(Debug, Clone, Copy, Default, Serialize, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoParams {}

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
    "flow.dry_run": Owner => dry_run::dry_run,
    "flow.review": Owner => review::review,
    "flow.test": Operator => testing::test,
    "flow.approve": Operator => install::approve,
    "flow.reject": Operator => install::reject,
    "flow.list": Owner => flows::list,
    "flow.enable": Owner => flows::enable,
    "flow.disable": Owner => flows::disable,
    "flow.revoke": Operator => flows::revoke,
    "flow.uninstall": Operator => flows::uninstall,
    "flow.next": Owner => flows::next,
    "flow.health": Operator => upkeep::health,
    "flow.trigger": Operator => runs::trigger,
    "flow.reconcile": Operator => runs::reconcile,
    "flow.templates": Owner => packages::templates,
    "flow.instantiate": Owner => packages::instantiate,
    "flow.instance.end": Owner => packages::end,
    "flow.instance.live": Owner => packages::live,
    "flow.instance.ensure": Operator => packages::ensure,
    "flow.instance.remove": Operator => packages::remove,
    "package.register": Owner => packages::register,
    "package.get": Owner => packages::get,
    "run.wait": Operator => runs::wait,
    "run.show": Owner => runs::show,
    "run.list": Owner => runs::list,
    "run.cancel": Operator => runs::cancel,
    "run.rerun": Operator => runs::rerun,
    "run.replay": Operator => replay::replay,
    "run.export": Operator => replay::export,
    "codemode.run": Owner => codemode::run,
    "codemode.result": Owner => codemode::result,
    "codemode.ack": Owner => codemode::ack,
    "codemode.cancel": Owner => codemode::cancel,
    "codemode.tools": Owner => codemode::tools,
    "kv.list": Owner => flows::kv_list,
    "kv.get": Owner => flows::kv_get,
    "kv.delete": Operator => flows::kv_delete,
    "card.list": Operator => cards::list,
    "card.show": Operator => cards::show,
    "card.answer": Operator => cards::answer,
    "event.emit": Publisher => events::emit,
    "outbox.next": Operator => upkeep::next,
    "outbox.ack": Operator => upkeep::ack,
    "store.pulse": Operator => upkeep::pulse,
    "store.verify": Operator => upkeep::verify,
    "store.backup": Operator => upkeep::backup,
    "store.moved": Operator => upkeep::moved,
    "store.restored": Operator => upkeep::restored,
    "inbox.list": Operator => inbox::list,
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
        if !op.access.admits(&caller) {
            return Err(not_permitted(format!("this caller may not call {name}")));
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

    /// Looks again whenever there is news, until `look` finds something.
    async fn await_news<T: Send + 'static>(
        &self,
        look: impl FnOnce(&mut Desk) -> Result<Option<T>, Failure> + Clone + Send + 'static,
    ) -> Result<T, Failure> {
        let mut news = self.handle.news.clone();
        loop {
            news.mark_unchanged();
            if let Some(found) = self.handle.ask(look.clone()).await? {
                return Ok(found);
            }
            // If the driver has ended, the next look says so.
            let _ = news.changed().await;
        }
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
pub(crate) fn present<'de, D: serde::Deserializer<'de>>(
    value: D,
) -> Result<Option<Json>, D::Error> {
    let json: Json = serde::Deserialize::deserialize(value)?;
    Json::parse(json.text()).map(Some).map_err(serde::de::Error::custom)
}
