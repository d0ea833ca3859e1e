//! Turning a trigger into a run, once, and starting runs in order as slots come free.

use super::rate::Pressure;
use super::runs::Run;
use super::{Core, Flow};
use crate::journal::{End, Entry, Record};
use crate::run::Pace;
use crate::{
    Announcement, Change, Deadline, Disabler, Effect, Failure, FlowNumber, Json, Now, RunId,
    RunRow, RunState, Status, Topic,
};

/// The most runs that one flow may have queued.
pub const MAX_BACKLOG: usize = 10_000;

#[derive(Debug, Clone, PartialEq)]
pub struct Admission {
    pub flow: FlowNumber,
    pub trigger: Json,
    pub key: Option<String>,
    /// The run that this trigger already has, as the store says.
    pub known: Option<RunId>,
    pub source: Source,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// A caller, who hears a refusal and can try later.
    Hand,
    /// A due time or an event. Past the rate limit it waits in the backlog, though no longer than
    /// until `expires_at`.
    World { expires_at: Option<i64> },
}

impl Core {
    pub fn admit(&mut self, now: Now, admission: Admission) -> Result<RunId, Failure> {
        self.admit_within(now, admission, u64::MAX)
    }

    /// Admits a run that has at most `within_ms` of its version's deadline.
    pub(super) fn admit_within(
        &mut self,
        now: Now,
        admission: Admission,
        within_ms: u64,
    ) -> Result<RunId, Failure> {
        let Admission { flow, trigger, key, known, source } = admission;
        if let Some(known) = known {
            return Ok(known);
        }
        let install = self.flows[&flow].approved.clone().ok_or_else(|| {
            let id = &self.flows[&flow].row.id;
            Failure::new("not_approved", format!("{id} has no approved version; approve one first"))
        })?;
        let Flow { row, .. } = &self.flows[&flow];
        if install.is_package() || row.has_expired(now) {
            let why = if install.is_package() {
                "is a package, and only its instances run"
            } else {
                "has expired"
            };
            return Err(Failure::new("not_approved", format!("{} {why}", row.id)));
        }
        self.make_way(now, flow, source)?;

        self.last.run += 1;
        let id = RunId { number: self.last.run, tag: self.tag };
        let deadline =
            Deadline::Paused { left_ms: install.grants.manifest.deadline_ms.min(within_ms) };
        let starts = self.flows[&flow].queued.is_empty() && self.take_slot(now, flow);
        let status = match (starts, source) {
            (true, _) => Status {
                state: RunState::Running,
                deadline: deadline.counting(true, now.uptime),
                wake_at: None,
            },
            (false, Source::Hand) => Status { state: RunState::Queued, deadline, wake_at: None },
            (false, Source::World { expires_at }) => {
                Status { state: RunState::Queued, deadline, wake_at: expires_at }
            }
        };
        let row = RunRow { id, flow, install: install.number, status };
        let entry =
            Entry { at: now.wall, record: Record::Admitted { trigger, seed: self.seed(id) } };
        self.out.changes.push(Change::RunAdmitted { run: row, at: now.wall });
        self.out.changes.push(Change::Journaled { run: id.number, entry: entry.clone() });
        self.out.changes.extend(key.map(|key| Change::KeyUsed {
            flow,
            key,
            run: id,
            at: now.wall,
        }));

        self.enrol(Run::new(row, install));
        if starts {
            self.journal_read(now, id.number, &[entry]).expect("one admission is a whole journal");
        }
        Ok(id)
    }

    /// Refuses a trigger that the flow's state, rate or backlog has no place for.
    fn make_way(&mut self, now: Now, number: FlowNumber, source: Source) -> Result<(), Failure> {
        let flow = self.flow_mut(number);
        let (id, limit) = (flow.row.id.clone(), flow.runs_per_minute());
        if flow.row.disabled.is_some() && (source == Source::Hand || !flow.listens()) {
            let message = format!("{id} is disabled; `ck-basal enable {id}` lets it run again");
            return Err(Failure::new("flow_disabled", message));
        }
        let pressure = flow.rate.arrive(now.uptime, limit);
        let refusal = if flow.queued.len() >= MAX_BACKLOG {
            let message =
                format!("{id} has {MAX_BACKLOG} runs queued, and takes no more until some end");
            Some(Failure::new("backlog_full", message))
        } else if pressure != Pressure::Within && source == Source::Hand {
            let message = format!(
                "{id} is at its limit of {limit} a minute; wait, or raise \
                 `limits.runs_per_minute` in the manifest"
            );
            Some(Failure::new("rate_limited", message))
        } else {
            None
        };
        if pressure == Pressure::NewlyOver && source != Source::Hand {
            let title = format!("{id} is over its limit of {limit} runs a minute");
            let body = "Its runs queue. To keep up, raise `limits.runs_per_minute`.".to_owned();
            self.out
                .warn(Announcement { body, ..Announcement::new(now, Topic::Notice, &id, title) });
        }
        // Only an agent's flow is disabled. The operator's goes on at its limit.
        if pressure == Pressure::OverForTooLong && self.flows[&number].row.owner.is_some() {
            let reason =
                format!("it was over its {limit} runs a minute for three minutes in a row");
            self.disable(now, number, Disabler::RateLimit, Some(reason));
        }
        let Some(refusal) = refusal else { return Ok(()) };
        self.flow_mut(number).row.refused += 1;
        self.save_flow(number);
        Err(refusal)
    }

    pub(super) fn fill_slots(&mut self, now: Now, flow: FlowNumber) {
        self.upgrade_queued(flow);
        while let Some(&run) = self.flows[&flow].queued.first() {
            let is_going = self.awake.pace(flow) == Pace::Going;
            if is_going && self.runs[&run].expires_at().is_some_and(|at| at < now.wall) {
                let message = "its event passed `max_age` before the run could start";
                self.retire(now, run, End::Cancelled(Failure::new("expired", message)));
            } else if self.take_slot(now, flow) {
                self.flow_mut(flow).give_slot(run);
                self.touch(now, run);
            } else {
                // With fewer slots than before, a run's end can leave only halted ones ahead.
                if self.is_at_rest(run) {
                    self.out.effects.push(Effect::Halted);
                }
                break;
            }
        }
    }

    /// Says whether a run may start now, and if so counts it against the rate limit.
    fn take_slot(&mut self, now: Now, number: FlowNumber) -> bool {
        let is_going = self.awake.pace(number) == Pace::Going;
        let flow = self.flow_mut(number);
        let slots = flow.approved.as_ref().map_or(0, |it| it.grants.manifest.concurrency);
        if !is_going || flow.row.disabled.is_some() || flow.started.len() >= slots as usize {
            return false;
        }
        let starts = flow.rate.start(now.uptime, flow.runs_per_minute());
        let ends_at = flow.rate.ends_at;
        if !starts {
            self.throttled.insert((ends_at, number));
        }
        starts
    }

    fn seed(&self, run: RunId) -> [u8; 16] {
        let hash = blake3::keyed_hash(&self.entropy, &run.number.to_le_bytes());
        self.fixed_seed
            .unwrap_or(*hash.as_bytes().first_chunk().expect("a hash is longer than a seed"))
    }
}
