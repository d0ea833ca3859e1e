//! Callers that wait for a run to end or to need the operator.

use std::collections::{BTreeMap, BTreeSet};

use basal_core::{Core, Effect, Failure, Position, RunId, RunNumber};
use basal_store::StoreError;

use crate::desk::Desk;
use crate::handle::Answer;
use crate::views::RunView;

/// How a caller waits.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Patience {
    /// After this long it takes the run as it stands.
    pub within_ms: Option<u64>,
    /// It knows of the card that the run is parked on now, and waits for what follows.
    pub knows_card: bool,
    /// It wants the run's calls and logs.
    pub whole: bool,
}

struct Waiter {
    run: RunId,
    answer: Answer<RunView>,
    /// On the monotonic clock. The store's uptime goes back when a commit is lost.
    until: Option<u64>,
    known_card: Option<Position>,
    whole: bool,
}

impl Waiter {
    fn is_due(&self, core: &Core, monotonic: u64) -> bool {
        let run = self.run.number;
        self.until.is_some_and(|until| until <= monotonic)
            || core.is_at_rest(run)
                && (self.known_card.is_none() || self.known_card != core.parked_on(run))
    }
}

#[derive(Default)]
pub(crate) struct Waiters {
    waiting: BTreeMap<RunNumber, Vec<Waiter>>,
    /// Those whose run may have come to rest.
    stirred: BTreeSet<RunNumber>,
    timeouts: BTreeSet<(u64, RunNumber)>,
}

impl Waiters {
    pub fn add(
        &mut self,
        core: &Core,
        monotonic: u64,
        run: RunId,
        patience: Patience,
        answer: Answer<RunView>,
    ) {
        let until = patience.within_ms.map(|ms| monotonic + ms);
        // Nobody is told of a card until the run's other calls have come back.
        let knows_card = patience.knows_card && core.is_at_rest(run.number);
        let known_card = core.parked_on(run.number).filter(|_| knows_card);
        let waiters = self.waiting.entry(run.number).or_default();
        waiters.retain(|waiter| !waiter.answer.is_closed());
        waiters.push(Waiter { run, answer, until, known_card, whole: patience.whole });
        self.timeouts.extend(until.map(|until| (until, run.number)));
        self.stirred.insert(run.number);
    }

    pub fn stir_all(&mut self) {
        self.stirred.extend(self.waiting.keys());
    }

    /// On the monotonic clock.
    pub fn next_alarm(&self) -> Option<u64> {
        self.timeouts.first().map(|(until, _)| *until)
    }

    /// Says whether anyone is to be answered once the core's effects are committed.
    pub fn any_due(&mut self, core: &Core, monotonic: u64) -> bool {
        if core.out.effects.iter().any(|effect| matches!(effect, Effect::Halted)) {
            self.stir_all();
        }
        for effect in &core.out.effects {
            if let Effect::Ended(run) = effect {
                self.stirred.insert(*run);
            }
        }
        let overdue = self.timeouts.extract_if(..=(monotonic, RunNumber::MAX), |_| true);
        self.stirred.extend(overdue.map(|(_, run)| run));
        let is_due = |waiters: &Vec<Waiter>| waiters.iter().any(|it| it.is_due(core, monotonic));
        self.stirred.retain(|run| self.waiting.get(run).is_some_and(is_due));
        !self.stirred.is_empty()
    }

    pub fn answer_due(&mut self, desk: &mut Desk, monotonic: u64) {
        while let Some(run) = self.stirred.pop_first() {
            let mut waiters = self.waiting.remove(&run).unwrap_or_default();
            let due: Vec<_> =
                waiters.extract_if(.., |it| it.is_due(desk.core, monotonic)).collect();
            for waiter in due {
                waiter.until.inspect(|until| _ = self.timeouts.remove(&(*until, run)));
                let _ = waiter.answer.send(view(desk, waiter.run, waiter.whole));
            }
            if !waiters.is_empty() {
                self.timeouts.extend(waiters.iter().filter_map(|it| Some((it.until?, run))));
                self.waiting.insert(run, waiters);
            }
        }
    }
}

/// A run is waited for from its admission on, and a store that fails may not have kept that.
fn view(desk: &mut Desk, id: RunId, whole: bool) -> Result<RunView, Failure> {
    let lost = || StoreError::Unavailable("it failed before the run was recorded".into());
    let run = desk.store.run(id)?.ok_or_else(lost)?;
    let view = RunView::of(desk, run);
    if whole { view.with_journal(desk) } else { Ok(view) }
}
