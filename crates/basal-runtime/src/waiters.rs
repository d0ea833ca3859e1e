//! Callers that wait for a run to end or to need the operator.

use std::collections::{BTreeMap, BTreeSet};

use basal_core::{Core, Effect, Failure, RunId, RunNumber};
use basal_store::StoreError;

use crate::desk::Desk;
use crate::handle::Answer;
use crate::views::RunView;

#[derive(Default)]
pub(crate) struct Waiters {
    waiting: BTreeMap<RunNumber, Vec<(RunId, Answer<RunView>)>>,
    /// Those whose run may have come to rest.
    stirred: BTreeSet<RunNumber>,
}

impl Waiters {
    pub fn add(&mut self, run: RunId, answer: Answer<RunView>) {
        let waiters = self.waiting.entry(run.number).or_default();
        waiters.retain(|(_, answer)| !answer.is_closed());
        waiters.push((run, answer));
        self.stirred.insert(run.number);
    }

    pub fn stir_all(&mut self) {
        self.stirred.extend(self.waiting.keys());
    }

    /// Says whether anyone is to be answered once the core's effects are committed.
    pub fn any_due(&mut self, core: &Core) -> bool {
        if core.out.effects.iter().any(|effect| matches!(effect, Effect::Halted)) {
            self.stir_all();
        }
        for effect in &core.out.effects {
            if let Effect::Ended(run) = effect {
                self.stirred.insert(*run);
            }
        }
        self.stirred.retain(|run| self.waiting.contains_key(run) && core.is_at_rest(*run));
        !self.stirred.is_empty()
    }

    pub fn answer_due(&mut self, desk: &mut Desk) {
        while let Some(run) = self.stirred.pop_first() {
            for (run, answer) in self.waiting.remove(&run).unwrap_or_default() {
                let _ = answer.send(view(desk, run));
            }
        }
    }
}

/// A run is waited for from its admission on, and a store that fails may not have kept that.
fn view(desk: &mut Desk, id: RunId) -> Result<RunView, Failure> {
    let lost = || StoreError::Unavailable("it failed before the run was recorded".into());
    let run = desk.store.run(id)?.ok_or_else(lost)?;
    Ok(RunView::of(desk, run))
}
