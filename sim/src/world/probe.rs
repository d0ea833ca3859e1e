//! What recovery would find if the parent died now: the real store, opened on a copy of the disk.

use std::cell::RefCell;
use std::io;

use basal_core::journal::{Entry, Phase, Record};
use basal_core::{CallId, RunId, RunNumber};
use basal_store::{Disk, Store, StoreError};
use rusqlite::Connection;
use serde_json::{Value, json};

use super::files::Files;
use super::vfs::{self, Mount};
use super::with;
use crate::history::{Intent, Observation, Prompt};

/// An open copy, and the revision and kind of crash that it was made for.
struct Probe(Store, (u64, bool));

thread_local! {
    static COPY: RefCell<Files> = RefCell::default();
    /// Kept, since all the sends of one commit see the same disk.
    static PROBE: RefCell<Option<Probe>> = const { RefCell::new(None) };
}

pub fn with_copy<T>(work: impl FnOnce(&mut Files) -> T) -> T {
    COPY.with_borrow_mut(work)
}

pub fn forget() {
    PROBE.set(None);
}

struct CopyDisk;

impl Disk for CopyDisk {
    fn connect(&mut self) -> rusqlite::Result<Connection> {
        vfs::connect(Mount::Copy)
    }

    fn files(&mut self) -> io::Result<Box<dyn basal_store::Files>> {
        Ok(Box::new(Mount::Copy))
    }
}

/// Reads the store that a kill, or the worst power cut, would leave, without the damage that faults
/// have done to its files. If that store is refused all the same, the execution ends.
pub fn read<T>(
    power_cut: bool,
    work: impl FnOnce(&mut Store) -> Result<T, StoreError>,
) -> Option<T> {
    let wanted = with(|world| (world.files.revision, power_cut || world.files.is_synced()));
    let read = || {
        let mut probe = match PROBE.take().filter(|probe| probe.1 == wanted) {
            Some(probe) => probe,
            None => {
                COPY.set(with(|world| world.sound_copy(power_cut)));
                Probe(Store::open(&mut CopyDisk)?, wanted)
            }
        };
        let found = work(&mut probe.0)?;
        PROBE.set(Some(probe));
        Ok(found)
    };
    let damaged = |error: StoreError| Observation::Damaged { message: error.to_string() };
    read().map_err(|error| with(|world| world.halt(Some(damaged(error))))).ok()
}

fn journal(call: CallId, power_cut: bool) -> Option<Vec<Entry>> {
    read(power_cut, |store| match store.run(call.run)? {
        Some(_) => store.journal(call.run.number),
        None => Ok(Vec::new()),
    })
}

/// The trigger of a run, as a kill would leave it.
pub fn trigger(run: RunNumber) -> Option<Value> {
    read(false, |store| store.journal(run))?.into_iter().find_map(|entry| match entry.record {
        Record::Admitted { trigger, .. } => Some(json!(trigger)),
        _ => None,
    })
}

/// What a power cut would leave of a model call.
pub fn prompt(call: CallId) -> Prompt {
    let mut prompt = Prompt::default();
    for entry in journal(call, true).unwrap_or_default() {
        match entry.record {
            Record::Reserved { position, .. } if position == call.position => {
                prompt.reservations += 1
            }
            Record::Outcome { position, .. } if position == call.position => {
                prompt.is_answered = true
            }
            Record::Deferred { position, until } if position == call.position => {
                prompt.not_before = until
            }
            _ => {}
        }
    }
    prompt
}

pub fn intent(call: CallId, power_cut: bool) -> Option<Intent> {
    let (mut calls, mut found) = (0, None);
    let (mut attempt, mut phase) = (1, None);
    for entry in journal(call, power_cut)? {
        match entry.record {
            Record::Intent { call: issued, phase: first, .. } => {
                if calls == call.position {
                    (found, phase) = (Some(issued.args), Some(first));
                }
                calls += 1;
            }
            Record::Moved { position, phase: next } if position == call.position => {
                phase = Some(next);
            }
            Record::NotApplied { position } if position == call.position => {
                (attempt, phase) = (attempt + 1, None);
            }
            _ => {}
        }
    }
    Some(Intent {
        position: call.position,
        args: json!(found?),
        attempt,
        in_doubt: matches!(phase, Some(Phase::Sent | Phase::Staged)),
        staged: phase == Some(Phase::Staged),
    })
}

/// What a power cut would leave of the run and the flow that an answer speaks of.
pub fn survivors(request: u64, answer: &Value) -> Option<Observation> {
    // The runs of a duplicate event may have been pruned.
    let started = answer["runs"].as_array().filter(|_| answer["duplicate"] == false);
    let run = started.and_then(|runs| runs.last()).unwrap_or(&answer["run_id"]);
    let run = run.as_str().and_then(|id| id.parse::<RunId>().ok());
    let flow_id = answer["flow_id"].as_str();
    if run.is_none() && flow_id.is_none() || with(|world| world.files.is_synced()) {
        return None;
    }
    read(true, |store| {
        let (mut run_state, mut version, mut approved) = (None, None, None);
        if let Some(run) = run {
            let state = store.run(run)?.map(|run| json!(run.row.status.state));
            run_state = state.as_ref().and_then(Value::as_str).map(str::to_owned);
        } else {
            let snapshot = store.snapshot()?;
            // An id that was freed and taken again has a row for each life.
            if let Some(flow) = snapshot.flows.iter().rfind(|flow| Some(&*flow.id) == flow_id) {
                version = store.highest_install(flow.number)?.map(|install| install.version);
                approved = flow.approved.map(|it| snapshot.installs[&it].grants.manifest.version);
            }
        }
        Ok(Observation::Survives { request, run_state, version, approved })
    })
}
