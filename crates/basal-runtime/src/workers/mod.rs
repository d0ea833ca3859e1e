//! The pool of worker processes: who gets one, and what follows when one dies.

mod child;
mod seat;
mod supply;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use basal_core::journal::End;
use basal_core::{ActivationId, Failure, Order, Report, RunNumber};
use basal_store::StoreError;

use crate::desk::Desk;
use crate::handle::Answer;
use crate::seams::{Processes, WorkerId};
use child::{Child, Role, unavailable};
pub(crate) use seat::script_name;
use seat::{Purpose, Ruin, Seat, Tenant};

/// A run whose own worker dies this often has failed.
const MAX_DEATHS_ALONE: u32 = 3;

pub(crate) type Reports = VecDeque<(ActivationId, Report)>;

/// A script to compile and not run.
pub(crate) struct Check {
    pub author: Option<String>,
    pub script: String,
    pub file: String,
    /// It is only to be read.
    pub surveys: bool,
    pub answer: Answer<basal_core::Json>,
}

#[derive(Debug, Clone, serde::Serialize, serde::Deserialize)]
pub struct WorkersHealth {
    pub count: usize,
    /// What every worker has shown before it was given a script.
    pub confinement: Vec<basal_proto::Layer>,
    /// Why the last try at starting one failed, if it did.
    pub trouble: Option<String>,
}

pub(crate) struct Workers {
    /// For the core, in order.
    reports: Reports,
    processes: Box<dyn Processes>,
    children: BTreeMap<WorkerId, Child>,
    seats: BTreeMap<Tenant, Seat>,
    /// Seats without a worker, longest waiting first.
    unserved: VecDeque<Tenant>,
    /// Seats that have been given frames or lost a guest since the last [`Self::tend`].
    stirred: BTreeSet<Tenant>,
    /// Where each activation is, and its number there.
    placed: BTreeMap<ActivationId, (Tenant, basal_proto::ActivationId)>,
    /// Runs that were there when a worker died, and how often one has died under them alone.
    suspects: BTreeMap<RunNumber, u32>,
    /// Numbers workers and guests.
    serial: u64,
    supply: supply::Supply,
}

impl Workers {
    pub fn new(processes: Box<dyn Processes>, keeps_spare: bool) -> Workers {
        Workers {
            reports: Reports::new(),
            processes,
            children: BTreeMap::new(),
            seats: BTreeMap::new(),
            unserved: VecDeque::new(),
            stirred: BTreeSet::new(),
            placed: BTreeMap::new(),
            suspects: BTreeMap::new(),
            serial: 0,
            supply: supply::Supply::new(keeps_spare),
        }
    }

    pub fn obey(&mut self, order: Order, desk: &mut Desk) -> Result<(), StoreError> {
        match order {
            Order::Activate(activation) => {
                let run = activation.id.run;
                let tenant = match self.suspects.contains_key(&run) {
                    true => Tenant::Alone(run),
                    false => Tenant::Flow(activation.install.flow),
                };
                let (guest, seat) = self.seat_for(&tenant);
                seat.activate(guest, &activation, desk)?;
                self.placed.insert(activation.id, (tenant, guest));
            }
            Order::Deliver(activation, delivery) => {
                if let Some((guest, seat)) = self.seat_of(activation) {
                    seat.deliver(guest, &delivery);
                }
            }
            Order::Release(activation) => {
                if let Some((guest, seat)) = self.seat_of(activation) {
                    seat.release(guest);
                }
                self.placed.remove(&activation);
            }
        }
        Ok(())
    }

    pub fn check(&mut self, check: Check) {
        let (guest, seat) = self.seat_for(&Tenant::Author(check.author.clone()));
        seat.check(guest, check);
        self.supply.hurry();
    }

    pub fn read(&mut self, now: u64, worker: WorkerId, bytes: &[u8]) {
        // A worker that was given up on has no entry, so what it still says changes nothing.
        let Some(child) = self.children.get_mut(&worker) else { return };
        child.decoder.push(bytes);
        match &child.role {
            Role::Starting { .. } => match child.greet() {
                Ok(true) => self.supply.started(),
                Ok(false) => {}
                Err(refusal) => self.failed_to_start(now, worker, refusal),
            },
            Role::Spare => self.failed_to_start(now, worker, unavailable("a worker spoke unasked")),
            Role::Serving(tenant) => {
                let tenant = tenant.clone();
                let seat = self.seats.get_mut(&tenant).expect("a worker goes with its seat");
                self.stirred.insert(tenant.clone());
                let ruin = loop {
                    match child.decoder.next_frame() {
                        Ok(None) => return,
                        Ok(Some(frame)) => match seat.hear(frame, &mut self.reports) {
                            Ok(()) => {}
                            Err(ruin) => break ruin,
                        },
                        Err(error) => break Ruin::Unexplained(error.to_string()),
                    }
                };
                self.vacate(&tenant, ruin);
            }
        }
    }

    pub fn exited(&mut self, now: u64, worker: WorkerId) {
        match self.children.get(&worker).map(|child| &child.role) {
            None => {}
            Some(Role::Serving(tenant)) => {
                self.vacate(&tenant.clone(), Ruin::Unexplained("it died".into()));
            }
            Some(Role::Starting { .. } | Role::Spare) => {
                let message = "ck-basal-worker ended as it started; install both programs together";
                self.failed_to_start(now, worker, unavailable(message));
            }
        }
    }

    pub fn next_report(&mut self) -> Option<(ActivationId, Report)> {
        let (activation, report) = self.reports.pop_front()?;
        if let Report::Ended(_) | Report::Lost = report {
            self.placed.remove(&activation);
        }
        Some((activation, report))
    }

    pub fn health(&self) -> WorkersHealth {
        let (count, trouble) = (self.children.len(), self.supply.trouble.clone());
        WorkersHealth { count, confinement: basal_proto::Layer::REQUIRED.into(), trouble }
    }

    /// Whether any worker owes an answer.
    pub fn is_busy(&self) -> bool {
        self.seats.values().any(Seat::is_busy)
    }

    pub fn processes(&self) -> &dyn Processes {
        &*self.processes
    }

    /// Whether some worker owes an answer, so that an input or the watchdog's alarm will come.
    pub fn owes_an_answer(&self) -> bool {
        self.serving().any(|tenant| self.seats[tenant].is_busy())
    }

    /// A run has ended.
    pub fn forget(&mut self, run: RunNumber) {
        self.suspects.remove(&run);
    }

    /// Kills every worker that has a run, because the core that ordered them is gone.
    pub fn clear(&mut self) {
        let of_runs = self.seats.keys().filter(|tenant| !matches!(tenant, Tenant::Author(_)));
        for tenant in of_runs.cloned().collect::<Vec<_>>() {
            self.vacate(&tenant, Ruin::Explained);
        }
        self.reports.clear();
        self.placed.clear();
        self.suspects.clear();
    }

    /// A new guest's number, and the seat to put it in.
    fn seat_for(&mut self, tenant: &Tenant) -> (basal_proto::ActivationId, &mut Seat) {
        self.serial += 1;
        self.stirred.insert(tenant.clone());
        let seat = self.seats.entry(tenant.clone()).or_insert_with(|| {
            self.unserved.push_back(tenant.clone());
            Seat::default()
        });
        (self.serial, seat)
    }

    fn seat_of(&mut self, id: ActivationId) -> Option<(basal_proto::ActivationId, &mut Seat)> {
        let (tenant, guest) = self.placed.get(&id)?;
        self.stirred.insert(tenant.clone());
        Some((*guest, self.seats.get_mut(tenant)?))
    }

    /// Ends a seat and its worker. The core gives each run that was there another activation.
    fn vacate(&mut self, tenant: &Tenant, ruin: Ruin) {
        let Some(seat) = self.seats.remove(tenant) else { return };
        match seat.worker {
            Some(worker) => drop(self.children.remove(&worker)),
            None => self.unserved.retain(|waiting| waiting != tenant),
        }
        let cause = match ruin {
            Ruin::Explained => None,
            Ruin::Unexplained(cause) => {
                tracing::warn!("a worker was ended: {cause}");
                Some(cause)
            }
        };
        for guest in seat.guests.into_values() {
            match guest.purpose {
                Purpose::Run(activation) => {
                    let report = self.after_death(activation.run, tenant, cause.as_deref());
                    self.reports.push_back((activation, report));
                }
                Purpose::Check(answer) => {
                    let cause = cause.as_deref().unwrap_or("another script spent its budget");
                    let message = format!("the worker that checked the script failed: {cause}");
                    let _ = answer.send(Err(unavailable(message)));
                }
                Purpose::Released => {}
            }
        }
    }

    fn after_death(&mut self, run: RunNumber, tenant: &Tenant, cause: Option<&str>) -> Report {
        let Some(cause) = cause else { return Report::Lost };
        let deaths = self.suspects.entry(run).or_default();
        *deaths += u32::from(matches!(tenant, Tenant::Alone(_)));
        if *deaths < MAX_DEATHS_ALONE {
            return Report::Lost;
        }
        let message = format!("the run's worker failed {deaths} times with no other run: {cause}");
        Report::Ended(End::Stopped(Failure::new("worker_crashed", message)))
    }
}
