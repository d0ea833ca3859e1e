//! What a run does with the reply to one try of a call: settle the call, try again, or give up.

use super::Step;
use super::flights::{Flight, Leg};
use super::remote::KEY_LIFE_MS;
use crate::calls::Class;
use crate::journal::{OpenCall, Phase, Record};
use crate::reply::{Conclusion, Reply, Try, conclude};
use crate::{CallId, Failure, Key, Position};

const FIRST_BACKOFF_MS: u64 = 100;
const FIRST_MODEL_BACKOFF_MS: u64 = 1_000;
/// The longest pause between asking whether a receiver has finished with a key.
const LAST_POLL_MS: u64 = 5_000;

impl Step<'_> {
    pub fn replied(&mut self, call: CallId, reply: Reply) {
        let position = call.position;
        if !self.live.flights.is_flying(position) || self.call_id(position) != call {
            return;
        }
        if let Some((flight, _)) = self.live.flights.take(position) {
            self.take_reply(position, flight, reply);
        }
    }

    pub(super) fn take_reply(&mut self, position: Position, mut flight: Flight, reply: Reply) {
        let (open, class) = (&self.live.journal.open[&position], flight.remote.class);
        let (request, at) = (&flight.remote.request, self.now.wall);
        let may_have_begun = flight.in_doubt || open.key.may_have_begun;
        let mut conclusion = conclude(reply, Try { request, class, may_have_begun, at });
        if request.spends() {
            conclusion = self.account(position, conclusion);
        }
        let may_retry = flight.failures < flight.remote.retries;
        match conclusion {
            Conclusion::Final(outcome) => self.settle(position, outcome),
            Conclusion::Staged => {
                self.move_to(position, Phase::Staged);
                self.live.flights.put(position, Flight::new(flight.remote, true), Leg::Ready);
            }
            Conclusion::Busy { retry_after_ms, last, may_have_begun } => {
                if may_have_begun {
                    self.note_begun(position);
                }
                flight.last = Some(last);
                if may_retry && self.has_time_for(retry_after_ms, class) {
                    self.retry(position, flight, retry_after_ms);
                } else {
                    let reason = "one try got no answer, and the later ones got no final answer";
                    self.stop_trying(position, flight, Failure::new("net_failed", reason));
                }
            }
            Conclusion::InProgress { retry_after_ms } => {
                self.poll(position, flight, retry_after_ms)
            }
            Conclusion::NeverSent(_) if may_retry || flight.failures < flight.remote.reconnects => {
                if !flight.in_doubt && flight.last.is_none() {
                    self.move_to(position, Phase::Held);
                }
                self.retry(position, flight, None);
            }
            Conclusion::NeverSent(error) | Conclusion::Refused(error) => {
                // A write that was answered may have happened, and the script must not hear that
                // it failed. A query's latest error says the most.
                flight.last.take_if(|_| class == Class::Query);
                self.stop_trying(position, flight, error);
            }
            Conclusion::Unknown(error) => {
                (flight.in_doubt, flight.last) = (true, None);
                if may_retry && class != Class::Mutation {
                    self.retry(position, flight, None);
                } else {
                    self.stop_trying(position, flight, error);
                }
            }
            Conclusion::Unknowable(error) => {
                self.give_up(position, flight.remote.reject_unknown, &error.message);
            }
        }
    }

    /// Closes a call that gets no more tries. It is unknown if a try may have had an effect. If
    /// not, the script gets the receiver's last answer, or else `error`.
    pub(super) fn stop_trying(&mut self, position: Position, flight: Flight, error: Failure) {
        let Flight { remote, in_doubt, last, .. } = flight;
        let is_only_staging =
            !remote.key_expires && self.live.journal.open[&position].phase != Phase::Staged;
        if in_doubt && remote.class != Class::Query && !is_only_staging {
            self.give_up(position, remote.reject_unknown, &error.message);
        } else {
            self.settle(position, last.unwrap_or(Err(error)));
        }
    }

    /// Journals that a keyed call's work may have begun, for its later tries and a script's retry.
    pub(super) fn note_begun(&mut self, position: Position) {
        let OpenCall { class, key, .. } = self.live.journal.open[&position];
        if class == Class::Keyed && !key.may_have_begun {
            self.record(Record::KeySet { position, key: Key { may_have_begun: true, ..key } });
        }
    }

    /// Whether a wait that the receiver asked for ends before the run's deadline and the key's life.
    fn has_time_for(&self, wait_ms: Option<u64>, class: Class) -> bool {
        let left_ms = self.status.deadline.left_ms(self.now.uptime);
        wait_ms.is_none_or(|wait| wait < left_ms && (class == Class::Query || wait < KEY_LIFE_MS))
    }

    fn retry(&mut self, position: Position, mut flight: Flight, asked_ms: Option<u64>) {
        let spends = flight.remote.request.spends();
        let first_ms = if spends { FIRST_MODEL_BACKOFF_MS } else { FIRST_BACKOFF_MS };
        let wait_ms = asked_ms.unwrap_or(first_ms << flight.failures.min(8));
        if spends || asked_ms.is_some() && flight.remote.class == Class::Keyed {
            self.record(Record::Deferred { position, until: self.after(wait_ms) });
        }
        flight.failures += 1;
        self.live.flights.put(position, flight, Leg::Resting { until: self.now.uptime + wait_ms });
    }

    /// Asks again until the receiver has finished, or the key is too old to be sent.
    fn poll(&mut self, position: Position, mut flight: Flight, asked_ms: Option<u64>) {
        let backoff_ms = LAST_POLL_MS.min(FIRST_BACKOFF_MS << flight.polls.min(8));
        let wait_ms = asked_ms.map_or(backoff_ms, |asked| asked.clamp(backoff_ms, KEY_LIFE_MS));
        (flight.in_doubt, flight.polls) = (true, flight.polls + 1);
        self.live.flights.put(position, flight, Leg::Resting { until: self.now.uptime + wait_ms });
    }
}
