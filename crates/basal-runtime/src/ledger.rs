//! What this process has handed to hosts. It outlives a store that fails, so that a full disk
//! leaves no call unknown.

use std::collections::BTreeMap;

use basal_core::calls::Dispatch;
use basal_core::reply::Reply;
use basal_core::{CallId, Effect, Fate};
use basal_store::Commit;

use crate::seams::{Committed, Host, Ticket};

pub(crate) struct Ledger {
    pub host: Box<dyn Host>,
    /// With whether each is free.
    flying: BTreeMap<CallId, (Ticket, bool)>,
    /// What the store may not have kept, until the next sync.
    unsynced: BTreeMap<CallId, Fate>,
    tickets: u64,
    has_news: bool,
}

impl Ledger {
    pub fn new(host: Box<dyn Host>) -> Ledger {
        Ledger {
            host,
            flying: BTreeMap::new(),
            unsynced: BTreeMap::new(),
            tickets: 0,
            has_news: false,
        }
    }

    pub fn send(&mut self, commit: &Commit, call: CallId, dispatch: Dispatch) {
        self.tickets += 1;
        let ticket = Ticket { call, serial: self.tickets };
        self.flying.insert(call, (ticket, dispatch.is_free()));
        self.host.send(Committed::new(commit, ticket, dispatch));
    }

    pub fn abandon(&mut self, call: CallId) {
        if let Some((ticket, _)) = self.flying.remove(&call) {
            self.host.abandon(ticket);
        }
    }

    /// Says whether this is the reply that is waited for, and not a late or repeated one.
    pub fn land(&mut self, ticket: Ticket, reply: &Reply) -> bool {
        let Some(&(_, is_free)) = self.flying.get(&ticket.call).filter(|(sent, _)| *sent == ticket)
        else {
            return false;
        };
        self.flying.remove(&ticket.call);
        if !is_free {
            self.unsynced.insert(ticket.call, Fate::Replied(reply.clone()));
            self.has_news = true;
        }
        true
    }

    /// Whether an effect's reply has landed since this was last asked.
    pub fn take_news(&mut self) -> bool {
        std::mem::take(&mut self.has_news)
    }

    pub fn synced(&mut self) {
        self.unsynced.clear();
    }

    /// The store failed before `effects` could be performed.
    pub fn store_failed(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            match effect {
                Effect::Dispatch(call, _) => drop(self.unsynced.insert(call, Fate::Unsent)),
                Effect::Abandon(call) => self.abandon(call),
                _ => {}
            }
        }
        // Recovery takes up the replies that the store may have lost.
        self.has_news = true;
        // A query's intent may be lost, and its position then given to another call.
        let queries = self.flying.extract_if(.., |_, (_, is_free)| *is_free);
        queries.for_each(|(_, (ticket, _))| self.host.abandon(ticket));
    }

    pub fn fates(&self) -> BTreeMap<CallId, Fate> {
        let mut fates = self.unsynced.clone();
        fates.extend(self.flying.keys().map(|call| (*call, Fate::Flying)));
        fates
    }

    pub fn ticket(&self, call: CallId) -> Option<Ticket> {
        self.flying.get(&call).map(|(ticket, _)| *ticket)
    }

    /// Knows no more than a new process would.
    pub fn forget(&mut self) {
        self.flying.clear();
        self.unsynced.clear();
    }

    pub fn has_calls_in_flight(&self) -> bool {
        !self.flying.is_empty()
    }

    pub fn has_effects_in_flight(&self) -> bool {
        self.flying.values().any(|(_, is_free)| !is_free)
    }
}
