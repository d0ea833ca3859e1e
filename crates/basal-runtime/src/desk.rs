//! The core and the store together, as one input finds them.

use std::collections::BTreeMap;

use basal_core::event::Event;
use basal_core::{
    Change, Core, Failure, FlowNumber, Json, Now, Publication, Published, Read, Seen,
};
use basal_store::{Store, StoreError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Settings;
use crate::seams::{Disk, Host};

pub(crate) struct Desk<'a> {
    pub now: Now,
    pub core: &'a mut Core,
    pub store: &'a mut Store,
    pub host: &'a mut dyn Host,
    pub disk: &'a mut dyn Disk,
    pub settings: &'a Settings,
}

impl Desk<'_> {
    /// Stages the core's changes and answers its reads, until it asks for nothing more.
    pub fn settle(&mut self) -> Result<(), StoreError> {
        loop {
            self.store.stage(self.now.uptime, &mut self.core.out.changes);
            match self.core.out.reads.pop_front() {
                None => return Ok(()),
                Some(Read::Journal(run)) => {
                    let entries = self.store.journal(run)?;
                    let read = self.core.journal_read(self.now, run, &entries);
                    read.map_err(|error| self.store.condemn(format!("in run {run}, {error}")))?;
                }
                Some(Read::Local(call)) => {
                    let found = self.store.find(call.space, &call.local, self.now.wall)?;
                    self.core.local_read(self.now, call, found);
                }
                Some(Read::Event(search)) => {
                    let accept = |number, event: &_| self.core.may_take(&search, number, event);
                    let found = self.store.find_event(&search, accept)?;
                    self.core.event_read(self.now, search, found);
                }
                Some(Read::Publication(event)) => {
                    if let Err(refusal) = self.publish(event, None)? {
                        tracing::warn!("an instance's event was dropped: {refusal}");
                    }
                }
                Some(Read::Receipt(mut admission)) => {
                    if let Some(key) = &admission.key {
                        admission.known = self.store.receipt(admission.flow, key)?;
                    }
                    if let Err(refusal) = self.core.admit(self.now, admission) {
                        tracing::warn!("a due time was dropped: {refusal}");
                    }
                }
            }
        }
    }

    pub fn publish(
        &mut self,
        event: Event,
        published_at: Option<i64>,
    ) -> Result<Result<Published, Failure>, StoreError> {
        let mut seen = Seen::Never;
        for mark in [Seen::InPart, Seen::Wholly] {
            if self.store.receipt(Seen::FLOW, &mark.key(&event))?.is_some() {
                seen = mark;
            }
        }
        let mut receipts = BTreeMap::new();
        for flow in self.core.subscribers(&event) {
            receipts.extend(self.store.receipt(flow, &event.receipt())?.map(|run| (flow, run)));
        }
        let waits = self.store.waits_for(&event)?;
        Ok(self.core.publish(self.now, Publication { event, published_at, seen, receipts, waits }))
    }

    /// Refuses in a store that may be a copy. An op asks this before it changes anything.
    pub fn may_wake(&self) -> Result<(), Failure> {
        if self.store.is_copy() { Err(StoreError::MovedOrCopied.into()) } else { Ok(()) }
    }

    /// Lets a flow's runs go on. Ops call this, and never the core's own.
    pub fn wake(&mut self, flow: FlowNumber) -> Result<(), Failure> {
        self.may_wake()?;
        self.core.wake(self.now, flow);
        Ok(())
    }

    /// Stages a change that needs no decision.
    pub fn change(&mut self, change: Change) {
        self.core.out.changes.push(change);
    }

    /// Does `work` unless a request with this id has done it, and gives the same answer either way.
    pub fn once<T: Serialize + DeserializeOwned>(
        &mut self,
        request_id: Option<String>,
        work: impl FnOnce(&mut Desk) -> Result<T, Failure>,
    ) -> Result<T, Failure> {
        self.once_awaiting(request_id, work, |_| None)
    }

    /// The same for a caller that goes on to wait for a run, however long that takes.
    pub fn once_awaiting<T: Serialize + DeserializeOwned>(
        &mut self,
        request_id: Option<String>,
        work: impl FnOnce(&mut Desk) -> Result<T, Failure>,
        awaited: impl FnOnce(&T) -> Option<basal_core::RunNumber>,
    ) -> Result<T, Failure> {
        let Some(request_id) = request_id else { return work(self) };
        if let Some(answer) = self.store.answer(&request_id)? {
            let reused = |_| Failure::new("invalid_arguments", "the request id was used before");
            return answer.read().map_err(reused);
        }
        let result = work(self)?;
        let (answer, uptime, awaited) = (Json::of(&result), self.now.uptime, awaited(&result));
        self.change(Change::RequestAnswered { request_id, answer, uptime, awaited });
        Ok(result)
    }
}
