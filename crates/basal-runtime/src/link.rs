//! What an adapter needs beside the op table: notes of its own in the store, and a few looks and
//! changes that must commit together with them.

use std::sync::Arc;

use basal_core::calls::Kv;
use basal_core::codemode::Program;
use basal_core::manifest::Tool;
use basal_core::{Card, Change, Code, Failure, Flow, FlowNumber, Install, Json, KvSpace, RunId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use crate::desk::Desk;
use crate::ops::codemode::ProgramView;
use crate::views::RunView;
use crate::{Handle, Page};

/// No flow has the number 0.
pub(crate) const NOTES: KvSpace = KvSpace { flow: 0, epoch: 0 };

/// The driver, for the length of one piece of work. All that is done through it is one commit.
pub struct Link<'a, 'b>(pub(crate) &'a mut Desk<'b>);

impl Handle {
    /// Answers once all that `work` saw and did would survive a power cut.
    pub async fn link<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut Link) -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        self.ask(|desk| work(&mut Link(desk))).await
    }

    /// Sets one note, or with no value deletes it.
    pub async fn write_note(
        &self,
        key: String,
        value: Option<impl Serialize + Send + 'static>,
        ttl_ms: Option<i64>,
    ) -> Result<(), Failure> {
        self.link(move |link| {
            match value {
                Some(value) => link.set(key, &value, ttl_ms),
                None => link.delete(key),
            }
            Ok(())
        })
        .await
    }

    /// Changes when a card is raised, or an inbox or an outbox has something new.
    pub fn news(&self) -> watch::Receiver<()> {
        self.news.clone()
    }
}

impl Link<'_, '_> {
    /// Unix milliseconds.
    pub fn now(&self) -> i64 {
        self.0.now.wall
    }

    pub fn note<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, Failure> {
        self.0.settle()?;
        let found = self.0.store.kv(NOTES, &Kv::Get { key: key.to_owned() }, self.now())?;
        let unreadable = |error| Failure::new("internal", format!("note {key}: {error}"));
        found.value.map(|value| value.read()).transpose().map_err(unreadable)
    }

    /// The first notes whose keys have this prefix and come after `after`, in the keys' order.
    pub fn notes<T: DeserializeOwned>(
        &mut self,
        prefix: &str,
        after: &str,
        limit: u32,
    ) -> Result<Vec<(String, T)>, Failure> {
        self.0.settle()?;
        let mut notes = Vec::new();
        for key in self.0.store.keys(NOTES, prefix, after, limit, self.now())? {
            notes.extend(self.note(&key)?.map(|note| (key, note)));
        }
        Ok(notes)
    }

    pub fn set(&mut self, key: String, value: &impl Serialize, ttl_ms: Option<i64>) {
        let expires_at = ttl_ms.map(|ttl| self.now() + ttl);
        self.0.change(Change::KvSet { space: NOTES, key, value: Json::of(value), expires_at });
    }

    pub fn delete(&mut self, key: String) {
        self.0.change(Change::KvDeleted { space: NOTES, key });
    }

    /// Adds one to the count under `key`, and gives it.
    pub fn count(&mut self, key: &str) -> Result<u64, Failure> {
        let next = self.note(key)?.unwrap_or(0) + 1;
        self.set(key.to_owned(), &next, None);
        Ok(next)
    }

    pub fn flow(&self, id: &str) -> Option<&Flow> {
        self.0.core.flow(id).ok()
    }

    pub fn flow_by_number(&self, number: FlowNumber) -> Option<&Flow> {
        self.0.core.flow_by_number(number)
    }

    /// The versions that wait for approval, each with its flow's owner.
    pub fn pending(&self) -> Vec<(Arc<Install>, Option<String>)> {
        let pending = |flow: &Flow| Some((flow.pending.clone()?, flow.row.owner.clone()));
        self.0.core.flows().filter_map(pending).collect()
    }

    /// Approves or rejects a version that waits, or revokes one that is approved. One that has been
    /// replaced since stays as it is.
    pub fn decide(&mut self, install: &Arc<Install>, is_approved: bool) -> Result<(), Failure> {
        let (core, now, id) = (&mut *self.0.core, self.0.now, &install.grants.manifest.id);
        let Some(flow) = core.flow_by_number(install.flow) else { return Ok(()) };
        let [waits, stands] =
            [&flow.pending, &flow.approved].map(|it| it.as_ref() == Some(install));
        match is_approved {
            true if waits => core.approve(now, id, &install.code_hash, None).map(drop),
            false if waits => core.reject(id).map(drop),
            false if stands => {
                core.revoke(now, install.flow);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    pub fn code(&mut self, hash: &str) -> Result<Code, Failure> {
        Ok(self.0.store.code(hash)?)
    }

    pub fn cards(&mut self) -> Result<Vec<Card>, Failure> {
        Ok(self.0.store.cards(Page::default())?)
    }

    /// Without its calls and logs.
    pub fn run(&mut self, id: RunId) -> Result<RunView, Failure> {
        RunView::brief(self.0, id)
    }

    /// Starts a program whose calls are relayed, unless `key` already has a run that is kept. Says
    /// whether it did.
    pub fn start_program(
        &mut self,
        agent: &str,
        tools: &[Tool],
        program: &Program,
        key: String,
    ) -> Result<(RunId, bool), Failure> {
        let desk = &mut *self.0;
        let flow = desk.core.equip(Some(agent), tools.iter(), true);
        desk.settle()?;
        match desk.store.receipt(flow, &key)? {
            Some(known) if desk.store.run(known)?.is_some() => return Ok((known, false)),
            Some(_) => desk.change(Change::KeyDropped { flow, key: key.clone() }),
            None => {}
        }
        Ok((desk.core.admit_program(desk.now, flow, program, key)?, true))
    }

    pub fn program(&mut self, id: RunId) -> Result<ProgramView, Failure> {
        self.0.settle()?;
        let mut run = RunView::whole(self.0, id)?;
        let program = run.trigger.take().map(|it| Program::of(&it)).unwrap_or_default();
        Ok(ProgramView::of(run, program))
    }

    pub fn cancel(&mut self, id: RunId) {
        self.0.core.cancel(self.0.now, id.number);
    }
}
