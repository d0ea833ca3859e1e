//! A run's activations: starting them, checking their replay, and taking their calls.

use std::collections::{BTreeMap, VecDeque};

use super::Step;
use crate::calls::{Action, Class, authorize};
use crate::codemode::Program;
use crate::journal::{Call, End, Entry, Journal, NoteKind, OpenCall, Phase, Record};
use crate::{Activation, ActivationId, Delivery, Failure, Json, Order, Position, Read};

/// A replay loads the whole journal, so a journal has a size.
const MAX_JOURNAL_BYTES: usize = 256 << 20;

/// A worker stops well short of this. It is here for one that lies.
const MAX_NOTES: u32 = 20_000;

/// How long a waiting run keeps its activation: longer the more a replay would cost, so that the
/// time spent replaying stays a small share of the time spent waiting.
const LINGER_MS: u64 = 5_000;
const LINGER_MS_PER_CALL: u64 = 100;

/// What became of an activation.
#[derive(Debug, Clone, PartialEq)]
pub enum Report {
    Call(Call),
    Clear(Position),
    Note(NoteKind, String),
    /// A wait for an event has lost a race, or is wanted again.
    Suspend {
        position: Position,
        is_suspended: bool,
    },
    /// The next call is the same as this one, which has lost a race.
    Retry(Position),
    /// It has finished one turn: the start, or a delivery.
    Idle,
    Ended(End),
    /// Its worker is gone, through no fault of the run.
    Lost,
}

#[derive(Debug)]
pub(super) enum Script {
    /// `has_mail` is false only if a replay would end where the script already stood.
    Absent {
        has_mail: bool,
    },
    /// Its journal is being read for a replay.
    Reading,
    Active(Active),
}

#[derive(Debug)]
pub(super) struct Active {
    id: ActivationId,
    turns_owed: usize,
    /// It has reported part of a turn, and not its end.
    is_mid_turn: bool,
    /// The journal's calls that the script has yet to issue again.
    expected: VecDeque<Call>,
    /// By wait: whether it should be suspended. The journal follows once the script is idle, since a
    /// replay passes through states that the journal has left behind.
    suspensions: BTreeMap<Position, bool>,
    /// What [`Report::Retry`] has said of the next call.
    retries: Option<Position>,
    notes: u32,
    max_tool_calls: u64,
    lingers_until: Option<u64>,
}

impl Script {
    pub fn is_idle(&self) -> bool {
        match self {
            Script::Absent { has_mail } => !has_mail,
            Script::Reading => false,
            Script::Active(active) => active.turns_owed == 0,
        }
    }

    pub fn is_mid_turn(&self) -> bool {
        matches!(self, Script::Active(active) if active.is_mid_turn)
    }

    pub fn lingers_until(&self) -> Option<u64> {
        match self {
            Script::Active(active) => active.lingers_until,
            _ => None,
        }
    }

    /// Notes a new outcome, and gives the activation to deliver it to if there is one.
    pub fn take_mail(&mut self) -> Option<ActivationId> {
        match self {
            Script::Absent { has_mail } => *has_mail = true,
            Script::Reading => {}
            Script::Active(active) => {
                active.turns_owed += 1;
                active.lingers_until = None;
                return Some(active.id);
            }
        }
        None
    }
}

/// A journal, arranged for a replay.
#[derive(Debug)]
pub(super) struct History {
    trigger: Json,
    seed: [u8; 16],
    started_at: Option<i64>,
    calls: VecDeque<Call>,
    deliveries: Vec<Delivery>,
    /// The deliveries that came before the last call.
    replayed_turns: usize,
    /// Known from the first activation that checks arguments: how many calls came before it.
    pub unchecked_calls: Option<Position>,
}

impl History {
    pub fn of(entries: &[Entry]) -> Option<History> {
        let (Entry { record: Record::Admitted { trigger, seed }, .. }, rest) =
            entries.split_first()?
        else {
            return None;
        };
        let mut history = History {
            trigger: trigger.clone(),
            seed: *seed,
            started_at: None,
            calls: VecDeque::new(),
            deliveries: Vec::new(),
            replayed_turns: 0,
            unchecked_calls: None,
        };
        rest.iter().for_each(|entry| history.push(entry));
        Some(history)
    }

    pub fn push(&mut self, &Entry { at, ref record }: &Entry) {
        match record {
            Record::ActivatedInFormat1 => drop(self.started_at.get_or_insert(at)),
            Record::Activated => {
                self.started_at.get_or_insert(at);
                self.unchecked_calls.get_or_insert(self.calls.len() as Position);
            }
            Record::Intent { call, .. } => {
                self.calls.push_back(call.clone());
                self.replayed_turns = self.deliveries.len();
            }
            Record::Outcome { position, outcome } => {
                self.deliveries.push(Delivery {
                    position: *position,
                    at,
                    outcome: outcome.clone(),
                });
            }
            _ => {}
        }
    }
}

impl Step<'_> {
    /// The journal that [`Self::tend_script`] asked for has been read.
    pub fn reread(&mut self, entries: &[Entry]) {
        self.live.history = History::of(entries);
        self.live.script = Script::Absent { has_mail: true };
    }

    pub fn report(&mut self, activation: ActivationId, report: Report) {
        let journal = &self.live.journal;
        let Script::Active(active) = &mut self.live.script else { return };
        if active.id != activation {
            return;
        }
        let position = journal.calls - active.expected.len() as Position;
        active.is_mid_turn = report != Report::Idle;
        match report {
            Report::Call(call) => match active.expected.pop_front() {
                None if call.is_of_tool() && journal.tool_calls >= active.max_tool_calls => {
                    let limit = active.max_tool_calls;
                    self.exhaust(format!("the program tried more than its {limit} tool calls"));
                }
                None => self.issue(call),
                Some(recorded) if recorded == call => active.retries = None,
                Some(recorded) => self.mismatch(position, &recorded, &describe(&call)),
            },
            Report::Clear(position) => {
                let open = journal.open.get(&position);
                if open.is_some_and(|open| matches!(open.phase, Phase::Timer { .. })) {
                    self.record(Record::Cancelled { position });
                }
            }
            Report::Note(kind, text) => {
                active.notes += 1;
                if active.notes > MAX_NOTES || journal.bytes > MAX_JOURNAL_BYTES {
                    self.exhaust("the run wrote more log lines than a journal holds".into());
                } else if active.notes > journal.notes {
                    self.record(Record::Note { kind, text });
                }
            }
            Report::Suspend { position, is_suspended } => {
                if journal.open.contains_key(&position) {
                    active.suspensions.insert(position, is_suspended);
                }
            }
            Report::Retry(lost) => active.retries = Some(lost).filter(|lost| *lost < position),
            Report::Idle => {
                active.turns_owed = active.turns_owed.saturating_sub(1);
                if active.turns_owed > 0 {
                    return;
                }
                if let Some(recorded) = active.expected.pop_front() {
                    return self.mismatch(position, &recorded, "no call");
                }
                for (position, is_suspended) in std::mem::take(&mut active.suspensions) {
                    self.suspend(position, is_suspended);
                }
            }
            Report::Ended(end) => match (active.expected.pop_front(), end) {
                (Some(recorded), End::Returned(_)) => self.mismatch(position, &recorded, "no call"),
                (Some(recorded), End::Threw(error)) => {
                    self.mismatch(position, &recorded, &format!("no call, but threw: {error}"));
                }
                (_, end) => self.end(end),
            },
            Report::Lost => self.live.script = Script::Absent { has_mail: active.turns_owed > 0 },
        }
    }

    /// Frees the run's activation, if it has one.
    pub fn release(&mut self) {
        if let Script::Active(active) = &self.live.script {
            self.out.orders.push(Order::Release(active.id));
            self.live.script = Script::Absent { has_mail: active.turns_owed > 0 };
        }
    }

    /// Gives the run an activation if it has mail, and takes it away if it has long to wait.
    pub(super) fn tend_script(&mut self) {
        if !self.may_begin() || self.live.journal.end.is_some() {
            // A word given before a halt says nothing of the time after it.
            self.live.vouch = Default::default();
            return self.release();
        }
        let waiting = self.live.script.is_idle() && self.only_waits();
        match &mut self.live.script {
            Script::Absent { has_mail: true } => self.activate(),
            Script::Active(active) if waiting => {
                let journal = &self.live.journal;
                let linger = LINGER_MS + LINGER_MS_PER_CALL * u64::from(journal.calls);
                let until = *active.lingers_until.get_or_insert(self.now.uptime + linger);
                // An event or an answer can come at any moment, and a timer only at its time.
                let is_timer = |open: &OpenCall| {
                    matches!(open.phase, Phase::Timer { .. } | Phase::Suspended { .. })
                };
                let wait = journal.next_timer().map(|(due, _)| due.abs_diff(self.now.wall));
                let is_long = wait.is_some_and(|wait| wait > linger)
                    && journal.open.values().rev().all(is_timer);
                if until <= self.now.uptime || is_long {
                    self.release();
                }
            }
            _ => {}
        }
    }

    fn activate(&mut self) {
        if !self.is_vouched_for() {
            return;
        }
        let Some(history) = self.live.history.take() else {
            self.live.script = Script::Reading;
            return self.out.reads.push_back(Read::Journal(self.id.number));
        };
        self.record(Record::Activated);
        self.live.vouch = Default::default();
        *self.activations += 1;
        let id = ActivationId { run: self.id.number, serial: *self.activations };
        let program = self.install.is_codemode().then(|| Program::of(&history.trigger));
        let unchecked_calls = history.unchecked_calls.unwrap_or(history.calls.len() as Position);
        self.live.script = Script::Active(Active {
            id,
            is_mid_turn: false,
            turns_owed: 1 + history.deliveries.len(),
            expected: history.calls,
            suspensions: BTreeMap::new(),
            retries: None,
            notes: 0,
            max_tool_calls: program.as_ref().map_or(u64::MAX, |it| it.limits.tool_calls),
            lingers_until: None,
        });
        self.out.orders.push(Order::Activate(Activation {
            id,
            install: self.install.clone(),
            trigger: history.trigger,
            program: program.map(|program| program.code),
            seed: history.seed,
            started_at: history.started_at.unwrap_or(self.live.journal.last_at),
            deliveries: history.deliveries,
            replayed_turns: history.replayed_turns,
            unchecked_calls,
        }));
    }

    fn issue(&mut self, call: Call) {
        let limit = self.install.grants.manifest.limits.calls_per_run;
        if self.live.journal.calls >= limit {
            return self.exhaust(format!(
                "the run made more than {limit} calls; raise `limits.calls_per_run` in the manifest"
            ));
        }
        if self.live.journal.bytes > MAX_JOURNAL_BYTES {
            return self.exhaust("the run's calls and results passed 256 MiB in all".into());
        }
        match self.authorize(&call).and_then(|it| self.live.journal.talks.check(&call).map(|()| it))
        {
            Ok(Action::Local(local)) => self.issue_local(call, local),
            Ok(Action::Remote(remote)) => self.issue_or_ask(call, remote),
            Err(refusal) => self.refuse(call, refusal),
        }
    }

    pub(super) fn authorize(&self, call: &Call) -> Result<Action, Failure> {
        self.check_denied(&call.op)?;
        authorize(&self.install.grants, &call.op, &call.args)
    }

    /// Journals a call's intent and gives its position.
    pub(super) fn intend(&mut self, call: Call, class: Class, phase: Phase) -> Position {
        let Journal { calls: position, ref keys, ref open, .. } = self.live.journal;
        let lost = match &mut self.live.script {
            Script::Active(active) => active.retries.take(),
            _ => None,
        };
        let reused = match (class, lost) {
            (Class::Keyed, Some(lost)) => Some(keys.of_lost(lost, open.get(&lost))),
            (Class::Keyed, None) => keys.find(&call),
            _ => None,
        };
        self.record(Record::Intent { call, class, phase });
        if let Some(key) = reused {
            self.record(Record::KeySet { position, key });
            // Either of the two may now find the other at work.
            if let Some(lost) = lost.filter(|it| self.live.journal.open.contains_key(it)) {
                self.note_begun(lost);
            }
        }
        position
    }

    pub(super) fn refuse(&mut self, call: Call, refusal: Failure) {
        let position = self.intend(call, Class::Local, Phase::Local);
        self.settle(position, Err(refusal));
    }

    fn exhaust(&mut self, message: String) {
        self.end(End::Stopped(Failure::new("budget_exhausted", message)));
    }

    fn mismatch(&mut self, position: Position, recorded: &Call, issued: &str) {
        let message = format!(
            "the replay went another way at call {position}: the journal has {}, and the script \
             made {issued}",
            describe(recorded)
        );
        self.end(End::Stopped(Failure::new("replay_mismatch", message)));
    }
}

fn describe(call: &Call) -> String {
    format!("{:.200}({:.500})", call.op, call.args.text())
}
