//! Waiting for an event or for the operator's answer. Both come through the mailbox.

use super::Step;
use crate::calls::{Class, Question};
use crate::event::{Event, Filter};
use crate::journal::{Call, OpenCall, Phase, Record};
use crate::{CallId, Change, Json, Position, Read, Search, Subject, Topic};

impl Step<'_> {
    /// The event may have come already, so the store is searched before the wait opens.
    pub(super) fn wait(&mut self, call: Call, filter: Filter, timeout_ms: Option<u64>) {
        let position = self.intend(call, Class::Local, Phase::Local);
        let after = self.live.searched.get(&filter).copied().unwrap_or(0);
        let due = timeout_ms.map(|ms| self.after(ms));
        let search = Search { run: self.id.number, position, filter, after, due };
        self.out.reads.push_back(Read::Event(search));
    }

    /// `newest` is the number of the last event that there is.
    pub fn event_read(&mut self, search: Search, found: Option<(u64, Event)>, newest: u64) {
        let Search { run, position, filter, due, .. } = search;
        self.live.searched.insert(filter.clone(), found.as_ref().map_or(newest, |found| found.0));
        match found {
            Some((number, event)) => self.take(position, number, event.shown()),
            None => {
                self.move_to(position, Phase::Event { due });
                self.out.changes.push(Change::WaitOpened { run, position, filter });
            }
        }
    }

    /// Offers a new event, which has just arrived, to an open wait whose filter it matches.
    pub fn offer(&mut self, position: Position, number: u64, event: Json) {
        let open = self.live.journal.open.get(&position).map(|open| &open.phase);
        if let Some(Phase::Event { due }) = open
            && due.is_none_or(|due| self.now.wall <= due)
            && !self.live.has_taken(number)
        {
            self.take(position, number, event);
        }
    }

    fn take(&mut self, position: Position, number: u64, event: Json) {
        self.record(Record::Took { event: number });
        self.settle(position, Ok(event));
    }

    pub(super) fn ask(&mut self, call: Call, question: Question, timeout_ms: Option<u64>) {
        let due = timeout_ms.map(|ms| self.after(ms));
        let position = self.intend(call, Class::Local, Phase::Question { due });
        let Question { title, options } = question;
        let call = self.call_id(position);
        let announcement = self.announcement(Topic::Card, title.clone());
        let subject = Subject::Ask { call, title, options };
        self.out.raise(call.card_id(), self.install.flow, subject, Some(announcement), self.now);
    }

    /// An answer that comes after the question's time is none.
    pub fn answer(&mut self, position: Position, option: Json) {
        if let Some(Phase::Question { due } | Phase::Event { due }) =
            self.live.journal.open.get(&position).map(|it| &it.phase)
        {
            let in_time = due.is_none_or(|due| self.now.wall <= due);
            self.settle(position, Ok(if in_time { option } else { Json::null() }));
        }
    }

    /// Removes what the store keeps for a call that is about to leave its phase.
    pub(super) fn leave(&mut self, position: Position) {
        let Some(OpenCall { phase, attempt, .. }) = self.live.journal.open.get(&position) else {
            return;
        };
        let call = CallId { run: self.id, position, attempt: *attempt };
        self.out.changes.extend(match phase {
            Phase::Event { .. } => Some(Change::WaitClosed { run: self.id.number, position }),
            Phase::Question { .. } | Phase::Unknown { .. } | Phase::Permit => {
                Some(Change::CardClosed { card_id: call.card_id() })
            }
            _ => None,
        });
    }
}
