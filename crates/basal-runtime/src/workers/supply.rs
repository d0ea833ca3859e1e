//! Keeping seats supplied with workers: starting, sharing out, watching and retiring them.

use std::mem;

use basal_core::{Failure, earlier};

use super::Workers;
use super::child::{Child, Role, unavailable};
use super::seat::{Purpose, Ruin, Tenant};
use crate::seams::WorkerId;

const MAX_WORKERS: usize = 64;

/// So that the runs of one dead worker cannot take every other flow's place.
const MAX_ALONE: usize = 8;

/// Starting a process blocks the driver for a moment, so they start a few at a time.
const MAX_STARTING: usize = 4;

const WATCHDOG_ROUND_MS: u64 = 200;

/// A worker that neither speaks nor computes for this many rounds is ended.
const MAX_SILENT_ROUNDS: u32 = 50;

/// A worker without guests is kept this long for its tenant's next run.
const KEPT_IDLE_MS: u64 = 30_000;

/// While seats wait, a worker whose runs are between turns is theirs for at least this long.
const SLICE_MS: u64 = 2_000;

const FIRST_RETRY_MS: u64 = 50;
const LAST_RETRY_MS: u64 = 5_000;

/// Times are monotonic.
pub(super) struct Supply {
    keeps_spare: bool,
    /// After a failed start: when to try again, and how long that wait was.
    backoff: Option<(u64, u64)>,
    pub trouble: Option<String>,
    watchdog_at: Option<u64>,
    retires_at: Option<u64>,
}

impl Supply {
    pub fn new(keeps_spare: bool) -> Supply {
        Supply { keeps_spare, backoff: None, trouble: None, watchdog_at: None, retires_at: None }
    }

    pub fn started(&mut self) {
        (self.backoff, self.trouble) = (None, None);
    }

    /// A caller is waiting, so try at once.
    pub fn hurry(&mut self) {
        self.backoff = self.backoff.map(|(_, waited)| (0, waited));
    }
}

impl Workers {
    /// Does what is due and writes the frames that wait. Says whether there are reports.
    pub fn tend(&mut self, now: u64) -> bool {
        if self.supply.watchdog_at.take_if(|at| *at <= now).is_some() {
            self.watch(now);
        }
        if self.supply.retires_at.take_if(|at| *at <= now).is_some() {
            self.retire(now);
        }
        self.share_out(now);
        while let Some(tenant) = self.stirred.pop_first() {
            self.flush(now, &tenant);
        }
        self.start(now);
        !self.reports.is_empty()
    }

    pub fn next_alarm(&self) -> Option<u64> {
        let retry =
            self.supply.backoff.filter(|_| !self.unserved.is_empty() && self.lacks_worker());
        let Supply { watchdog_at, retires_at, .. } = self.supply;
        earlier(earlier(watchdog_at, retires_at), retry.map(|(at, _)| at))
    }

    pub(super) fn failed_to_start(&mut self, now: u64, worker: WorkerId, failure: Failure) {
        self.children.remove(&worker);
        let waited = self.supply.backoff.map_or(0, |(_, waited)| waited);
        let wait = (waited * 2).clamp(FIRST_RETRY_MS, LAST_RETRY_MS);
        self.supply.backoff = Some((now + wait, wait));
        self.supply.trouble = Some(failure.message.clone());

        // Runs can wait for a later try. A caller should hear now.
        let authors = self.unserved.iter().filter(|tenant| matches!(tenant, Tenant::Author(_)));
        let authors: Vec<Tenant> = authors.cloned().collect();
        if waited == 0 && authors.is_empty() {
            tracing::error!("{failure}");
        }
        for tenant in authors {
            let seat = self.seats.get_mut(&tenant).expect("a waiting tenant has a seat");
            for guest in mem::take(&mut seat.guests).into_values() {
                if let Purpose::Check(answer) = guest.purpose {
                    let _ = answer.send(Err(failure.clone()));
                }
            }
            self.vacate(&tenant, Ruin::Explained);
        }
    }

    fn flush(&mut self, now: u64, tenant: &Tenant) {
        let Some(seat) = self.seats.get_mut(tenant) else { return };
        let child = seat.worker.and_then(|worker| self.children.get_mut(&worker));
        let (busy, empty) = (seat.is_busy(), seat.guests.is_empty());
        if let Some(child) = child
            && !seat.outbox.is_empty()
        {
            child.pipe.write(mem::take(&mut seat.outbox));
        }
        if empty && matches!(tenant, Tenant::Alone(_)) {
            self.vacate(tenant, Ruin::Explained);
        } else if empty {
            seat.since = now;
            self.supply.retires_at.get_or_insert(now + KEPT_IDLE_MS);
        } else if busy {
            self.supply.watchdog_at.get_or_insert(now + WATCHDOG_ROUND_MS);
        }
    }

    /// Gives spare workers to the seats that have waited longest, making room where there is none.
    fn share_out(&mut self, now: u64) {
        while let Some(index) = self.next_unserved() {
            let spare = self.children.iter_mut().find(|(_, it)| matches!(it.role, Role::Spare));
            let Some((&worker, child)) = spare else { break };
            let tenant = self.unserved.remove(index).expect("the index was just found");
            let seat = self.seats.get_mut(&tenant).expect("a waiting tenant has a seat");
            (seat.worker, seat.since) = (Some(worker), now);
            child.role = Role::Serving(tenant.clone());
            self.stirred.insert(tenant);
        }
        if self.unserved.is_empty() {
            return self.end_surplus();
        }
        self.supply.watchdog_at.get_or_insert(now + WATCHDOG_ROUND_MS);
        if self.next_unserved().is_none() {
            self.make_room(now, |tenant| matches!(tenant, Tenant::Alone(_)));
        }
        while self.children.len() >= MAX_WORKERS
            && self.lacks_worker()
            && self.make_room(now, |_| true)
        {}
    }

    /// Ends the workers that were started for seats which have gone since.
    fn end_surplus(&mut self) {
        let unused = self.children.iter().filter(|(_, it)| !matches!(it.role, Role::Serving(_)));
        let surplus: Vec<WorkerId> =
            unused.map(|(worker, _)| *worker).skip(usize::from(self.supply.keeps_spare)).collect();
        surplus.iter().for_each(|worker| drop(self.children.remove(worker)));
    }

    fn next_unserved(&self) -> Option<usize> {
        if self.unserved.is_empty() {
            return None;
        }
        let alone = self.serving().filter(|tenant| matches!(tenant, Tenant::Alone(_))).count();
        self.unserved.iter().position(|it| alone < MAX_ALONE || !matches!(it, Tenant::Alone(_)))
    }

    /// Ends the worker that will be missed least: one without guests, else one that has had its
    /// share of time and owes nothing. Its runs replay when they next have mail.
    fn make_room(&mut self, now: u64, among: impl Fn(&Tenant) -> bool) -> bool {
        let seats = self.serving().filter(|tenant| among(tenant)).map(|it| (it, &self.seats[it]));
        let spared = seats
            .filter(|(_, seat)| !seat.is_busy())
            .filter(|(_, seat)| seat.guests.is_empty() || seat.since + SLICE_MS <= now)
            .min_by_key(|(_, seat)| (!seat.guests.is_empty(), seat.since));
        let Some(tenant) = spared.map(|(tenant, _)| tenant.clone()) else { return false };
        self.vacate(&tenant, Ruin::Explained);
        true
    }

    pub(super) fn serving(&self) -> impl Iterator<Item = &Tenant> {
        self.children.values().filter_map(|child| match &child.role {
            Role::Serving(tenant) => Some(tenant),
            _ => None,
        })
    }

    fn lacks_worker(&self) -> bool {
        let waiting = self.next_unserved().map_or(0, |_| self.unserved.len());
        let wanted = MAX_STARTING.min(waiting + usize::from(self.supply.keeps_spare));
        self.children.len() - self.serving().count() < wanted
    }

    fn start(&mut self, now: u64) {
        while self.children.len() < MAX_WORKERS
            && self.supply.backoff.is_none_or(|(at, _)| at <= now)
            && self.lacks_worker()
        {
            self.serial += 1;
            match self.processes.spawn(self.serial) {
                Ok((process, pipe)) => {
                    let (decoder, role) = (Default::default(), Role::Starting { rounds: 0 });
                    self.children.insert(self.serial, Child { process, pipe, decoder, role });
                    self.supply.watchdog_at.get_or_insert(now + WATCHDOG_ROUND_MS);
                }
                Err(error) => self.failed_to_start(now, self.serial, unavailable(error)),
            }
        }
    }

    fn watch(&mut self, now: u64) {
        for worker in self.children.keys().copied().collect::<Vec<_>>() {
            let Some(child) = self.children.get_mut(&worker) else { continue };
            match &mut child.role {
                Role::Spare => continue,
                Role::Starting { rounds } if *rounds >= MAX_SILENT_ROUNDS => {
                    let silent = unavailable("ck-basal-worker started and then said nothing");
                    self.failed_to_start(now, worker, silent);
                }
                Role::Starting { rounds } => *rounds += 1,
                Role::Serving(tenant) => {
                    let tenant = tenant.clone();
                    let seat = self.seats.get_mut(&tenant).expect("a worker goes with its seat");
                    if !seat.is_busy() {
                        continue;
                    }
                    let cpu = child.process.cpu_time();
                    if let Err(ruin) = seat.watch(cpu, MAX_SILENT_ROUNDS, &mut self.reports) {
                        self.vacate(&tenant, ruin);
                    }
                }
            }
            self.supply.watchdog_at = Some(now + WATCHDOG_ROUND_MS);
        }
    }

    fn retire(&mut self, now: u64) {
        let idle = self.seats.iter().filter(|(_, seat)| seat.guests.is_empty());
        let idle: Vec<_> = idle.map(|(it, seat)| (it.clone(), seat.since + KEPT_IDLE_MS)).collect();
        for (tenant, retires_at) in idle {
            if retires_at <= now {
                self.vacate(&tenant, Ruin::Explained);
            } else {
                self.supply.retires_at = earlier(self.supply.retires_at, Some(retires_at));
            }
        }
    }
}
