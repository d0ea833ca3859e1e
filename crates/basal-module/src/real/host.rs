//! The host seam over the built-in adapters, and the fleet's: one task for each try of a call.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use basal_core::manifest::Toolbox;
use basal_core::{ActivationId, Failure, Install};
use basal_fleet::Fleet;
use basal_host::Builtins;
use basal_runtime::Handle;
use basal_runtime::seams::{Catalog, Committed, Event, Host, Later, Ticket};
use tokio::task::{AbortHandle, JoinSet};

use super::rules::RulesFile;

pub struct RealHost {
    handle: Handle,
    builtins: Arc<Builtins>,
    fleet: Option<Arc<Fleet>>,
    rules: RulesFile,
    tasks: JoinSet<Ticket>,
    by_ticket: BTreeMap<Ticket, AbortHandle>,
}

impl RealHost {
    pub fn new(handle: &Handle, builtins: Builtins, config: PathBuf) -> RealHost {
        let (tasks, by_ticket) = Default::default();
        RealHost {
            handle: handle.clone(),
            builtins: Arc::new(builtins),
            fleet: None,
            rules: RulesFile::new(config),
            tasks,
            by_ticket,
        }
    }

    pub(crate) fn within(self, fleet: Option<Arc<Fleet>>) -> RealHost {
        RealHost { fleet, ..self }
    }
}

impl Host for RealHost {
    fn send(&mut self, call: Committed) {
        while let Some(ended) = self.tasks.try_join_next() {
            if let Ok(ticket) = ended {
                self.by_ticket.remove(&ticket);
            }
        }
        let (ticket, dispatch) = call.into_parts();
        let (handle, builtins) = (self.handle.clone(), self.builtins.clone());
        let fleet = self.fleet.clone();
        let task = self.tasks.spawn(async move {
            let reply = if let Some(fleet) = fleet
                && let Some(reply) = Box::pin(fleet.perform(&handle, &dispatch)).await
            {
                reply
            } else {
                builtins.perform(dispatch).await
            };
            handle.post(Event::Replied(ticket, reply));
            ticket
        });
        self.by_ticket.insert(ticket, task);
    }

    fn abandon(&mut self, ticket: Ticket) {
        if let Some(task) = self.by_ticket.remove(&ticket) {
            task.abort();
        }
    }

    fn catalog(&mut self, module: &str) -> Catalog {
        self.rules.refresh(&self.handle);
        let (builtins, module) = (self.builtins.clone(), module.to_owned());
        match self.fleet.clone() {
            Some(fleet) => Box::pin(async move { fleet.catalog(&module).await }),
            None => Box::pin(async move { builtins.modules.catalog(&module).await }),
        }
    }

    fn vouch(&mut self, asked: ActivationId, install: Arc<Install>) {
        let (Some(fleet), handle) = (self.fleet.clone(), self.handle.clone()) else { return };
        tokio::spawn(async move {
            if let Some(is_approved) = fleet.vouch(&handle, &install).await {
                handle.post(Event::Vouched(asked, is_approved));
            }
        });
    }

    fn aliases(&mut self, agent: &str) -> Later<Result<Vec<String>, Failure>> {
        let (fleet, agent) = (self.fleet.clone(), agent.to_owned());
        Box::pin(async move {
            let Some(fleet) = fleet else { return Ok(Vec::new()) };
            fleet.aliases(&agent).await
        })
    }

    fn toolbox(&mut self) -> Later<Toolbox> {
        let (builtins, warning) = (self.builtins.clone(), self.rules.refresh(&self.handle));
        Box::pin(async move {
            let mut toolbox = builtins.modules.toolbox().await;
            toolbox.warnings.extend(warning);
            toolbox
        })
    }

    fn apart(&self, handle: &Handle) -> Box<dyn Host> {
        let (tasks, by_ticket) = Default::default();
        Box::new(RealHost {
            handle: handle.clone(),
            builtins: self.builtins.clone(),
            fleet: None,
            rules: self.rules.clone(),
            tasks,
            by_ticket,
        })
    }

    fn resolve_root(&mut self, path: &str) -> Result<String, Failure> {
        basal_host::resolve_root(path)
    }
}
