//! The core and the store together, as one input finds them.

use basal_core::{Change, Core, Failure, Json, Now, Read};
use basal_store::{Store, StoreError};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::seams::Host;

pub(crate) struct Desk<'a> {
    pub now: Now,
    pub core: &'a mut Core,
    pub store: &'a mut Store,
    pub host: &'a mut dyn Host,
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
                Some(Read::Kv(call)) => {
                    let found = self.store.kv(call.space, &call.op, self.now.wall)?;
                    self.core.kv_read(self.now, call, found);
                }
            }
        }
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
        let Some(request_id) = request_id else { return work(self) };
        if let Some(answer) = self.store.answer(&request_id)? {
            let reused = |_| Failure::new("invalid_arguments", "the request id was used before");
            return answer.read().map_err(reused);
        }
        let result = work(self)?;
        let (answer, uptime) = (Json::of(&result), self.now.uptime);
        self.change(Change::RequestAnswered { request_id, answer, uptime });
        Ok(result)
    }
}
