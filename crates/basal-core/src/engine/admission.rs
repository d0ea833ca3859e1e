//! Turning a trigger into a run, once, and starting runs in order as slots come free.

use super::Core;
use super::runs::Run;
use crate::journal::{Entry, Record};
use crate::run::Pace;
use crate::{Change, Deadline, Failure, FlowNumber, Json, Now, RunId, RunRow, RunState, Status};

#[derive(Debug)]
pub struct Admission {
    pub flow: FlowNumber,
    pub trigger: Json,
    pub key: Option<String>,
    /// The run that this trigger already has, as the store says.
    pub known: Option<RunId>,
}

impl Core {
    pub fn admit(&mut self, now: Now, admission: Admission) -> Result<RunId, Failure> {
        let Admission { flow, trigger, key, known } = admission;
        if let Some(known) = known {
            return Ok(known);
        }
        let install = self.flows[&flow].approved.clone().ok_or_else(|| {
            let id = &self.flows[&flow].row.id;
            Failure::new("not_approved", format!("{id} has no approved version; approve one first"))
        })?;

        self.last.run += 1;
        let id = RunId { number: self.last.run, tag: self.tag };
        let deadline = Deadline::Paused { left_ms: install.grants.manifest.deadline_ms };
        let mut status = Status { state: RunState::Queued, deadline, wake_at: None };
        let starts = self.flows[&flow].queued.is_empty() && self.has_free_slot(flow);
        if starts {
            status.state = RunState::Running;
            status.deadline = deadline.counting(true, now.uptime);
        }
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

        self.runs.insert(id.number, Run::new(row, install));
        if starts {
            self.flow_mut(flow).started.insert(id.number);
            self.journal_read(now, id.number, &[entry]).expect("one admission is a whole journal");
        } else {
            self.flow_mut(flow).queued.insert(id.number);
        }
        Ok(id)
    }

    pub(super) fn fill_slots(&mut self, now: Now, number: FlowNumber) {
        while self.has_free_slot(number)
            && let Some(run) = self.flow_mut(number).queued.pop_first()
        {
            self.flow_mut(number).started.insert(run);
            self.touch(now, run);
        }
    }

    fn has_free_slot(&self, number: FlowNumber) -> bool {
        let flow = &self.flows[&number];
        let slots = flow.approved.as_ref().map_or(0, |it| it.grants.manifest.concurrency);
        self.awake.pace(number) == Pace::Going && flow.started.len() < slots as usize
    }

    fn seed(&self, run: RunId) -> [u8; 16] {
        let hash = blake3::keyed_hash(&self.entropy, &run.number.to_le_bytes());
        *hash.as_bytes().first_chunk().expect("a hash is longer than a seed")
    }
}
