//! Waiting for an event or for the operator's answer. Both come through the mailbox.
//!
//! A wait takes an event only while the script is idle. Until then, an outcome that the script has
//! yet to see may make the wait lose a race, and the event would be lost with it.

use super::Step;
use crate::calls::{Action, Class, Local, Question};
use crate::event::KeptEvent;
use crate::journal::{Call, OpenCall, Phase, Record};
use crate::{CallId, Change, Failure, Json, Position, Read, Search, Subject, Topic};

impl Step<'_> {
    /// The event may have come already, so the store is searched before the wait opens.
    pub(super) fn wait(&mut self, call: Call, timeout_ms: Option<u64>) {
        let due = timeout_ms.map(|ms| self.after(ms));
        self.intend(call, Class::Local, Phase::Unsearched { due });
    }

    /// Asks for one search at a time, since an event that is found may decide a race.
    pub(super) fn search(&mut self) {
        let is_ready = self.live.script.is_idle() && !self.live.is_searching;
        let Some(&position) = self.live.journal.unsearched.first().filter(|_| is_ready) else {
            return;
        };
        match self.authorize(&self.live.journal.open[&position].call) {
            Ok(Action::Local(Local::Wait { filter, .. })) => {
                let after = self.live.searched.get(&filter).copied().unwrap_or(0);
                let search = Search { run: self.id.number, position, filter, after };
                self.live.is_searching = true;
                self.out.reads.push_back(Read::Event(search));
            }
            other => {
                let changed = || Failure::new("denied", "this build does not take it for a wait");
                self.settle(position, Err(other.err().unwrap_or_else(changed)));
            }
        }
    }

    /// `newest` is the number of the last event that there is.
    pub fn event_read(&mut self, search: Search, found: Option<KeptEvent>, newest: u64) {
        let Search { run, position, filter, .. } = search;
        self.live.is_searching = false;
        let Some(&Phase::Unsearched { due }) = self.phase(position) else { return };
        if !self.live.script.is_idle() {
            return;
        }
        // An event from the future came before the clock was set back.
        let is_late = |at| due.is_some_and(|due| due < at && at <= self.now.wall);
        if found.as_ref().is_some_and(|found| is_late(found.at)) {
            return self.settle(position, Ok(Json::null()));
        }
        self.live.searched.insert(filter.clone(), found.as_ref().map_or(newest, |it| it.number));
        match found {
            Some(KeptEvent { number, event, .. }) => self.take(position, number, event.shown()),
            None => {
                self.move_to(position, Phase::Event { due });
                self.out.changes.push(Change::WaitOpened { run, position, filter });
            }
        }
    }

    /// Offers a new event, which has just arrived, to an open wait whose filter it matches.
    pub fn offer(&mut self, position: Position, number: u64, event: Json) {
        if let Some(&Phase::Event { due }) = self.phase(position)
            && due.is_none_or(|due| self.now.wall <= due)
            && !self.live.has_taken(number)
        {
            if self.live.script.is_idle() {
                self.take(position, number, event);
            } else {
                self.close_and_move(position, Phase::Unsearched { due });
            }
        }
    }

    pub(super) fn suspend(&mut self, position: Position, is_suspended: bool) {
        match (self.phase(position), is_suspended) {
            (Some(&(Phase::Event { due } | Phase::Unsearched { due })), true) => {
                self.close_and_move(position, Phase::Suspended { due });
            }
            (Some(&Phase::Suspended { due }), false) => {
                self.move_to(position, Phase::Unsearched { due });
            }
            _ => {}
        }
    }

    fn close_and_move(&mut self, position: Position, phase: Phase) {
        self.leave(position);
        self.move_to(position, phase);
    }

    fn phase(&self, position: Position) -> Option<&Phase> {
        self.live.journal.open.get(&position).map(|open| &open.phase)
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
        if let Some(Phase::Question { due } | Phase::Event { due }) = self.phase(position) {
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
