//! A run that has not started takes the live version, if that would have taken its trigger.

use std::sync::Arc;

use serde::Deserialize;

use super::Core;
use crate::event::Event;
use crate::journal::{Entry, Record};
use crate::manifest::Trigger;
use crate::{Change, Deadline, FlowNumber, Install, Json, RunNumber, RunState};

impl Core {
    /// Upgrades the queued runs whose triggers need not be read. The rest wait until they start.
    pub(super) fn upgrade_queued(&mut self, flow: FlowNumber) {
        // They are in order of admission, so those of older versions come first.
        let upgrades = self.flows[&flow].queued.iter().map_while(|&run| {
            let (old, live) = self.versions(run)?;
            takes_all(trigger_of(live), trigger_of(old)).then(|| (run, live.clone()))
        });
        for (run, live) in Vec::from_iter(upgrades) {
            self.upgrade(run, live);
        }
    }

    pub(super) fn upgrade_starting(&mut self, run: RunNumber, journal: &[Entry]) {
        if let [Entry { record: Record::Admitted { trigger, .. }, .. }] = journal
            && let Some((old, live)) = self.versions(run)
            && (takes(trigger_of(live), trigger) || !takes(trigger_of(old), trigger))
        {
            self.upgrade(run, live.clone());
        }
    }

    /// Of a queued run that is not on the live version. A program keeps the tools that it was sent with.
    fn versions(&self, run: RunNumber) -> Option<(&Arc<Install>, &Arc<Install>)> {
        let old = &self.runs.get(&run).filter(|it| it.status.state == RunState::Queued)?.install;
        let live = self.flows[&old.flow].approved.as_ref()?;
        (old != live && !live.is_codemode()).then_some((old, live))
    }

    fn upgrade(&mut self, number: RunNumber, live: Arc<Install>) {
        let has_slot = self.flows[&live.flow].started.contains(&number);
        let mut run = self.withdraw(number);
        run.status.deadline = Deadline::Paused { left_ms: live.grants.manifest.deadline_ms };
        self.out.changes.extend([
            Change::RunUpgraded { run: number, install: live.number },
            Change::RunMoved { run: number, status: run.status },
        ]);
        let flow = live.flow;
        run.install = live;
        self.enrol(run);
        if has_slot {
            self.flow_mut(flow).give_slot(number);
        }
    }
}

fn trigger_of(install: &Install) -> &Trigger {
    &install.grants.manifest.trigger
}

fn takes_all(live: &Trigger, old: &Trigger) -> bool {
    old.subscriptions()
        .iter()
        .all(|old| live.subscriptions().iter().any(|it| it.filter == old.filter))
        && (old.schedule().is_none() || live.schedule().is_some())
}

/// Whether the world could start a flow that has this trigger with this input.
fn takes(trigger: &Trigger, input: &Json) -> bool {
    #[derive(Deserialize)]
    struct Input {
        kind: Option<String>,
        event: Option<Event>,
    }
    match input.read() {
        Ok(Input { event: Some(event), .. }) => {
            trigger.subscriptions().iter().any(|it| it.filter.matches(&event))
        }
        Ok(Input { kind: Some(kind), .. }) => kind == "schedule" && trigger.schedule().is_some(),
        _ => false,
    }
}
