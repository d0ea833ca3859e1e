//! The host seam over the built-in adapters: one task for each try of a call.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use basal_core::Failure;
use basal_core::manifest::Toolbox;
use basal_host::Builtins;
use basal_runtime::Handle;
use basal_runtime::seams::{Catalog, Committed, Event, Host, Later, Ticket};
use tokio::task::{AbortHandle, JoinSet};

use super::rules::RulesFile;

pub struct RealHost {
    handle: Handle,
    builtins: Arc<Builtins>,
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
            rules: RulesFile::new(config),
            tasks,
            by_ticket,
        }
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
        let task = self.tasks.spawn(async move {
            handle.post(Event::Replied(ticket, builtins.perform(dispatch).await));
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
        Box::pin(async move { builtins.modules.catalog(&module).await })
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
            rules: self.rules.clone(),
            tasks,
            by_ticket,
        })
    }

    fn resolve_root(&mut self, path: &str) -> Result<String, Failure> {
        basal_host::resolve_root(path)
    }
}
