//! Calls that leave the process: sending them, taking them up after a crash, and asking the operator
//! about those that are left without an outcome.

use std::sync::Arc;

use super::Step;
use super::flights::{Flight, Leg};
use crate::calls::{Action, Class, Dispatch, Origin, Remote, Request};
use crate::journal::{Call, Deferred, End, Phase, Record};
use crate::reply::Reply;
use crate::{CallId, Effect, Failure, Position, Subject, Timeout, Topic};

/// Why a crash leaves a call unknown.
pub const STOPPED_UNANSWERED: &str = "basal stopped before the answer was recorded";

/// How long a receiver is trusted to remember a key.
pub(super) const KEY_LIFE_MS: u64 = 3_600_000;

/// A host keeps its own time and can tell more about a timeout, so it gets this much longer.
const HOST_GRACE_MS: u64 = 5_000;

/// What this process remembers of a call from before its store was reopened.
#[derive(Debug, Clone, PartialEq)]
pub enum Fate {
    /// Its commit was never confirmed, so it was never handed to a host.
    Unsent,
    /// A host has it.
    Flying,
    /// A host replied, and the record of that may have been lost.
    Replied(Reply),
}

impl Step<'_> {
    pub(super) fn issue_remote(&mut self, call: Call, remote: Remote) {
        let flights = &self.live.flights;
        let class = remote.class;
        let flight = Flight::new(remote, false);
        if self.may_begin() && flights.has_room() && flights.first_ready().is_none() {
            let position = self.intend(call, class, Phase::Sent);
            self.dispatch(position, flight);
        } else {
            let position = self.intend(call, class, Phase::Held);
            self.live.flights.put(position, flight, Leg::Ready);
        }
    }

    /// Takes up the remote calls of a journal that was just loaded.
    pub fn recover(&mut self, mut fate: impl FnMut(CallId) -> Option<Fate>) {
        let open: Vec<Position> = self.live.journal.open.keys().copied().collect();
        for position in open {
            // An earlier call may have ended the run, and closed this one.
            let in_doubt = match self.live.journal.open.get(&position).map(|open| &open.phase) {
                Some(Phase::Held) => false,
                Some(Phase::Sent | Phase::Staged) => true,
                _ => continue,
            };
            let Some(remote) = self.rebuild(position) else { continue };
            let Deferred { times: failures, since, until } =
                self.live.journal.open[&position].deferred;
            let flight = Flight { failures, ..Flight::new(remote, in_doubt) };
            // A wait that a receiver asked for outlasts a restart, and a clock set back adds nothing.
            let leg = match u64::try_from(until - self.now.wall.max(since)) {
                Ok(wait_ms @ 1..) if failures > 0 => {
                    Leg::Resting { until: self.now.uptime + wait_ms }
                }
                _ => Leg::Ready,
            };
            match (fate(self.call_id(position)), flight.remote.class) {
                _ if !in_doubt => self.live.flights.put(position, flight, leg),
                (Some(fate @ (Fate::Flying | Fate::Replied(_))), class) => {
                    // A mutation is only ever tried again when it has never left.
                    let in_doubt = class != Class::Mutation;
                    self.await_reply(position, Flight { in_doubt, ..flight });
                    if let Fate::Replied(reply) = fate {
                        self.replied(self.call_id(position), reply);
                    }
                }
                (Some(Fate::Unsent), Class::Mutation) => {
                    self.move_to(position, Phase::Held);
                    self.live.flights.put(position, Flight::new(flight.remote, false), Leg::Ready);
                }
                // The first send may have landed, and the receiver cannot spot a repeat.
                (None, Class::Mutation) => {
                    self.give_up(position, flight.remote.reject_unknown, STOPPED_UNANSWERED);
                }
                _ => self.live.flights.put(position, flight, leg),
            }
        }
    }

    /// Lets a call that is held leave when there is room.
    pub(super) fn ready(&mut self, position: Position) {
        if let Some(remote) = self.rebuild(position) {
            self.live.flights.put(position, Flight::new(remote, false), Leg::Ready);
        }
    }

    /// Ends the rests that are over, and gives up on hosts that have gone silent.
    pub fn check_flights(&mut self) {
        while let Some(position) = self.live.flights.overdue(self.now.uptime) {
            let Some((flight, leg)) = self.live.flights.take(position) else { return };
            let left = match leg {
                Leg::Flying(timeout) => timeout.check(self.now.uptime).map(Leg::Flying),
                _ => Some(Leg::Ready),
            };
            if let Some(leg) = left {
                self.live.flights.put(position, flight, leg);
            } else {
                self.out.effects.push(Effect::Abandon(self.call_id(position)));
                let silence = Failure::new("timeout", "no answer came in time");
                self.take_reply(position, flight, Reply::Unanswered(silence));
            }
        }
    }

    /// Sends the calls that are ready, as far as there is room.
    pub(super) fn launch(&mut self) {
        while self.may_begin()
            && !self.is_stopped()
            && self.live.flights.has_room()
            && let Some(position) = self.live.flights.first_ready()
            && let Some((flight, _)) = self.live.flights.take(position)
        {
            let open = &self.live.journal.open[&position];
            let age = open.sent_at.map_or(0, |at| at.abs_diff(self.now.wall));
            let remote = &flight.remote;
            if open.phase == Phase::Held {
                self.move_to(position, Phase::Sent);
            } else if remote.class == Class::Keyed && remote.key_expires && age > KEY_LIFE_MS {
                let reason = "it was first sent over an hour ago, and its key may have expired";
                self.stop_trying(position, flight, Failure::new("timeout", reason));
                continue;
            }
            self.dispatch(position, flight);
        }
        if self.is_stopped() {
            self.ground();
        }
    }

    /// Nobody will read a query's answer once the script is over.
    pub(super) fn cancel_queries(&mut self) {
        let open = self.live.journal.open.iter();
        let queries: Vec<Position> =
            open.filter(|(_, open)| open.class == Class::Query).map(|(at, _)| *at).collect();
        for position in queries {
            if let Some((_, Leg::Flying(_))) = self.live.flights.take(position) {
                self.out.effects.push(Effect::Abandon(self.call_id(position)));
            }
            self.record(Record::Cancelled { position });
        }
    }

    /// A stopped run sends nothing more, except to finish a write that it has staged.
    fn ground(&mut self) {
        for position in self.live.flights.grounded() {
            let Some((flight, leg)) = self.live.flights.take(position) else { continue };
            match self.live.journal.open[&position].phase {
                Phase::Staged if leg == Leg::Ready && self.may_begin() => {
                    self.dispatch(position, flight);
                }
                Phase::Staged => self.live.flights.put(position, flight, leg),
                Phase::Sent if flight.remote.key_expires => {
                    let reason = "the run was stopped before an answer came";
                    self.stop_trying(position, flight, Failure::new("cancelled", reason));
                }
                _ => self.record(Record::Cancelled { position }),
            }
        }
    }

    fn dispatch(&mut self, position: Position, flight: Flight) {
        let request = match &flight.remote.request {
            Request::Model(_) => match self.reserve(position) {
                Ok(call) => Request::Model(Some(call)),
                Err(refusal) => return self.settle(position, Err(refusal)),
            },
            request => request.clone(),
        };
        let open = &self.live.journal.open[&position];
        let dispatch = Dispatch {
            request,
            class: flight.remote.class,
            key: flight.remote.key.clone().unwrap_or_else(|| self.id.key(open.key.position)),
            staged: open.phase == Phase::Staged,
            in_doubt: flight.in_doubt,
            timeout_ms: flight.remote.timeout_ms,
            origin: self.origin(position),
        };
        self.out.effects.push(Effect::Dispatch(self.call_id(position), dispatch));
        self.await_reply(position, flight);
    }

    fn origin(&self, position: Position) -> Option<Arc<Origin>> {
        let journal = &self.live.journal;
        let admitted = journal.admitted.as_ref().filter(|_| self.install.is_relayed());
        let (admitted_at, trigger) = admitted?.clone();
        let (install, run) = (self.install.clone(), self.id);
        let issued_at = journal.open[&position].issued_at;
        Some(Origin { install, run, position, trigger, admitted_at, issued_at }.into())
    }

    fn await_reply(&mut self, position: Position, flight: Flight) {
        let timeout = Timeout::start(self.now.uptime, flight.remote.timeout_ms, HOST_GRACE_MS);
        self.live.flights.put(position, flight, Leg::Flying(timeout));
    }

    /// An outcome that cannot be proved is never guessed.
    pub(super) fn give_up(&mut self, position: Position, reject: bool, reason: &str) {
        self.note_begun(position);
        let op = self.live.journal.open[&position].call.op.to_string();
        if reject || self.install.is_codemode() {
            let message = format!("call {position}, {op}, may or may not have happened: {reason}");
            let error = Failure::new("outcome_unknown", message);
            // A model's program would only try again, so it does not get to hear.
            if self.install.is_codemode() {
                self.end(End::Stopped(error.clone()));
            }
            // Ending a run closes its queries.
            if self.live.journal.open.contains_key(&position) {
                self.settle(position, Err(error));
            }
            return;
        }
        self.move_to(position, Phase::Unknown { reason: reason.to_owned() });
        let call = self.call_id(position);
        // One crash can leave many calls unknown, and the operator needs to hear once.
        let title = format!("Run {} needs you: a call may or may not have happened", self.id);
        let told =
            (self.live.journal.unknown.len() == 1).then(|| self.announcement(Topic::Card, title));
        let subject = Subject::Reconcile { call, op, reason: reason.to_owned() };
        self.out.raise(call.card_id(), self.install.flow, subject, told, self.now);
    }

    /// Checks a journaled call against the manifest again, to get its request back. A later build
    /// or later rules can refuse what was allowed; then the call is closed here.
    fn rebuild(&mut self, position: Position) -> Option<Remote> {
        let open = &self.live.journal.open[&position];
        let refusal = match self.authorize(&open.call) {
            Ok(Action::Remote(remote)) if remote.class == open.class => return Some(remote),
            Ok(_) => Failure::new("denied", "this build sends the call in another way"),
            Err(refusal) => refusal,
        };
        if open.phase == Phase::Held || open.class == Class::Query {
            self.settle(position, Err(refusal));
        } else {
            self.give_up(position, false, &refusal.message);
        }
        None
    }

    pub(super) fn call_id(&self, position: Position) -> CallId {
        CallId { run: self.id, position, attempt: self.live.journal.open[&position].attempt }
    }
}
