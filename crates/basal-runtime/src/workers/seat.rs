//! The work of one tenant, and the conversation with the worker that does it.
//!
//! A seat exists before it has a worker: its frames wait in the outbox. Nothing that a worker says
//! is trusted; it may speak only of the turn that it owes next.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use basal_core::journal::{Call, End, NoteKind};
use basal_core::{
    Activation, ActivationId, Code, Delivery, Failure, FlowNumber, Install, InstallNumber, Json,
    Report, RunNumber,
};
use basal_proto::{self as proto, FromWorker, Rejection, Start, ToWorker, encode};
use basal_store::StoreError;

use super::{Check, Reports};
use crate::desk::Desk;
use crate::handle::Answer;
use crate::seams::WorkerId;

/// The CPU time that compiling a script may take.
const CHECK_CPU_MS: u64 = 5_000;

/// Whom a worker serves. It never serves another.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Tenant {
    Flow(FlowNumber),
    /// One run that was there when a worker died.
    Alone(RunNumber),
    /// An agent or the operator, for code that nobody has approved.
    Author(Option<String>),
}

pub(super) struct Guest {
    pub purpose: Purpose,
    turns_owed: usize,
    /// How many of the turns to come were taken before, by an earlier activation.
    replayed_turns: usize,
    cpu_limit: Duration,
    /// CPU time that the watchdog saw it spend in long turns: new ones, and replayed ones.
    cpu_spent: [Duration; 2],
}

pub(super) enum Purpose {
    Run(ActivationId),
    Check(Answer<Json>),
    /// Dropped by the core, with turns that the worker has yet to answer.
    Released,
}

/// Why a worker has to go.
pub(super) enum Ruin {
    /// The cause is known, so none of the guests that remain is suspected.
    Explained,
    Unexplained(String),
}

#[derive(Default)]
pub(super) struct Seat {
    pub worker: Option<WorkerId>,
    pub outbox: Vec<u8>,
    pub guests: BTreeMap<proto::ActivationId, Guest>,
    /// The turns that the worker owes, in the order that it must answer them.
    owed: VecDeque<proto::ActivationId>,
    loaded: BTreeSet<InstallNumber>,
    /// The monotonic time at which it got its worker, or lost its last guest.
    pub since: u64,
    /// The worker's CPU time at the watchdog's last round, unless a turn has ended since.
    watched: Option<Duration>,
    stalled_rounds: u32,
}

impl Seat {
    pub fn is_busy(&self) -> bool {
        !self.owed.is_empty()
    }

    pub fn activate(
        &mut self,
        id: proto::ActivationId,
        activation: &Activation,
        desk: &mut Desk,
    ) -> Result<(), StoreError> {
        let install = &activation.install;
        let code = install.number;
        if self.loaded.insert(code) {
            self.load(install, desk)?;
        }
        let limits = &install.grants.manifest.limits;
        self.seat(id, Purpose::Run(activation.id), limits.cpu_ms, activation.replayed_turns);
        let owner = desk.core.flow_by_number(install.flow).and_then(|flow| flow.row.owner.as_ref());
        let owner = Json::of(&serde_json::json!({ "agent_id": owner }));
        let program = activation.program.as_deref();
        let start = Start {
            activation: id,
            code,
            program,
            trigger: if program.is_some() { "null" } else { activation.trigger.text() },
            params: install.grants.binding.instance.as_ref().map_or("{}", |it| it.values.text()),
            owner: owner.text(),
            seed: activation.seed,
            at: activation.started_at,
            cpu_ms: limits.cpu_ms,
            memory_bytes: u64::from(limits.memory_mb) << 20,
            unchecked_calls: activation.unchecked_calls,
        };
        self.ask(id, &ToWorker::Start(start));
        activation.deliveries.iter().for_each(|delivery| self.deliver(id, delivery));
        Ok(())
    }

    fn load(&mut self, install: &Install, desk: &mut Desk) -> Result<(), StoreError> {
        let code = install.number;
        if install.is_codemode() {
            let mut tools: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
            for tool in &install.grants.binding.ops {
                tools.entry(&tool.module).or_default().push(&tool.op);
            }
            encode(&ToWorker::Toolbox { code, tools: Json::of(&tools).text() }, &mut self.outbox);
        } else {
            let Code { script: source, libraries, .. } = &desk.store.code(&install.code_hash)?;
            let name = script_name(install.grants.binding.typescript);
            encode(&ToWorker::Load { code, name, source }, &mut self.outbox);
            for (name, source) in libraries {
                encode(&ToWorker::Library { code, name, source }, &mut self.outbox);
            }
        }
        Ok(())
    }

    pub fn check(&mut self, id: proto::ActivationId, check: Check) {
        self.seat(id, Purpose::Check(check.answer), CHECK_CPU_MS, 0);
        let (activation, name, source) = (id, &*check.file, &*check.script);
        match check.surveys {
            true => self.ask(id, &ToWorker::Survey { activation, name, source }),
            false => self.ask(id, &ToWorker::Check { activation, name, source }),
        }
    }

    pub fn deliver(&mut self, id: proto::ActivationId, delivery: &Delivery) {
        let outcome = match &delivery.outcome {
            Ok(value) => Ok(value.text()),
            Err(Failure { code, message, data }) => {
                Err(Rejection { code, message, data: data.as_ref().map(Json::text) })
            }
        };
        let Delivery { position, at, .. } = *delivery;
        self.ask(id, &ToWorker::Deliver { activation: id, position, at, outcome });
    }

    pub fn release(&mut self, id: proto::ActivationId) {
        let Some(guest) = self.guests.get_mut(&id) else { return };
        encode(&ToWorker::Drop { activation: id }, &mut self.outbox);
        guest.purpose = Purpose::Released;
        if guest.turns_owed == 0 {
            self.guests.remove(&id);
        }
    }

    pub fn hear(&mut self, frame: FromWorker, reports: &mut Reports) -> Result<(), Ruin> {
        let (id, report) = report_of(frame).map_err(Ruin::Unexplained)?;
        let guest = self.guests.get_mut(&id).filter(|_| self.owed.front() == Some(&id));
        let guest = guest.ok_or_else(|| Ruin::Unexplained("it spoke out of turn".into()))?;
        if let Report::Idle | Report::Ended(_) = report {
            self.owed.pop_front();
            guest.turns_owed -= 1;
            guest.replayed_turns = guest.replayed_turns.saturating_sub(1);
            (self.watched, self.stalled_rounds) = (None, 0);
        }
        match (report, &guest.purpose) {
            (Report::Ended(end), _) => {
                // A worker that reports a spent budget exits.
                let exits = end.is_stop();
                self.end(id, end, reports);
                if exits {
                    return Err(Ruin::Explained);
                }
            }
            (report, Purpose::Run(activation)) => reports.push_back((*activation, report)),
            (_, Purpose::Check(_)) => return Err(Ruin::Unexplained("it ran a check".into())),
            (_, Purpose::Released) if guest.turns_owed == 0 => drop(self.guests.remove(&id)),
            (_, Purpose::Released) => {}
        }
        Ok(())
    }

    /// One round of the watchdog, which stops what QuickJS's own interrupts cannot. It counts CPU
    /// time and rounds, never the wall clock, so a busy or suspended machine fails no run.
    pub fn watch(
        &mut self,
        cpu: Duration,
        max_stalled_rounds: u32,
        reports: &mut Reports,
    ) -> Result<(), Ruin> {
        let Some(&id) = self.owed.front() else { return Ok(()) };
        let Some(spent) = self.watched.replace(cpu).map(|before| cpu.saturating_sub(before)) else {
            return Ok(());
        };
        self.stalled_rounds = if spent.is_zero() { self.stalled_rounds + 1 } else { 0 };
        if self.stalled_rounds >= max_stalled_rounds {
            return Err(Ruin::Unexplained("it stopped answering".into()));
        }
        let guest = self.guests.get_mut(&id).expect("a guest stays while it is owed a turn");
        if let Purpose::Released = guest.purpose {
            return Err(Ruin::Explained);
        }
        // The interrupt count, which is the same on replay, should get there first.
        let (clock, limit) = match guest.replayed_turns {
            0 => (&mut guest.cpu_spent[0], guest.cpu_limit * 3 / 2),
            _ => (&mut guest.cpu_spent[1], guest.cpu_limit * 4),
        };
        *clock += spent;
        if *clock <= limit {
            return Ok(());
        }
        if guest.turns_owed < self.owed.len() {
            // An answer may be waiting in the worker's buffer behind the turn that runs away.
            return Err(Ruin::Unexplained("one of its runs would not stop".into()));
        }
        let message = format!(
            "the script used more than its {:?} of CPU and was killed; raise `limits.cpu` in the \
             manifest",
            guest.cpu_limit
        );
        self.end(id, End::Stopped(Failure::new("budget_exhausted", message)), reports);
        Err(Ruin::Explained)
    }

    fn seat(&mut self, id: proto::ActivationId, purpose: Purpose, cpu_ms: u64, replayed: usize) {
        let guest = Guest {
            purpose,
            turns_owed: 0,
            replayed_turns: replayed,
            cpu_limit: Duration::from_millis(cpu_ms),
            cpu_spent: Default::default(),
        };
        self.guests.insert(id, guest);
    }

    fn ask(&mut self, id: proto::ActivationId, frame: &ToWorker) {
        if let Some(guest) = self.guests.get_mut(&id) {
            guest.turns_owed += 1;
            self.owed.push_back(id);
            encode(frame, &mut self.outbox);
        }
    }

    fn end(&mut self, id: proto::ActivationId, end: End, reports: &mut Reports) {
        let Some(guest) = self.guests.remove(&id) else { return };
        if guest.turns_owed > 0 {
            self.owed.retain(|owed| *owed != id);
        }
        match guest.purpose {
            Purpose::Run(activation) => reports.push_back((activation, Report::Ended(end))),
            Purpose::Check(answer) => drop(answer.send(end.into_outcome())),
            Purpose::Released => {}
        }
    }
}

pub fn script_name(typescript: bool) -> &'static str {
    if typescript { proto::TYPESCRIPT_FILE } else { "flow.js" }
}

/// Checks a frame's values and puts it in the core's words.
fn report_of(frame: FromWorker) -> Result<(proto::ActivationId, Report), String> {
    let bad_value = |error| format!("it sent a bad value: {error}");
    Ok(match frame {
        FromWorker::Hello { .. } => return Err("it greeted twice".into()),
        FromWorker::Call { activation, op, args } => {
            let args = Json::parse_arguments(args).map_err(bad_value)?;
            (activation, Report::Call(Call { op: op.into(), args }))
        }
        FromWorker::Clear { activation, position } => (activation, Report::Clear(position)),
        FromWorker::Note { activation, kind, text } => {
            let kind = match kind {
                proto::NoteKind::Debug => NoteKind::Debug,
                proto::NoteKind::Info => NoteKind::Info,
                proto::NoteKind::Warn => NoteKind::Warn,
                proto::NoteKind::Error => NoteKind::Error,
                proto::NoteKind::StepBegan => NoteKind::StepBegan,
                proto::NoteKind::StepEnded => NoteKind::StepEnded,
            };
            (activation, Report::Note(kind, text.to_owned()))
        }
        FromWorker::Suspend { activation, position, is_suspended } => {
            (activation, Report::Suspend { position, is_suspended })
        }
        FromWorker::Retry { activation, position } => (activation, Report::Retry(position)),
        FromWorker::Idle { activation } => (activation, Report::Idle),
        FromWorker::Ended { activation, end } => {
            let end = match end {
                proto::End::Returned(value) => {
                    End::Returned(Json::parse(value).map_err(bad_value)?)
                }
                proto::End::Threw { code, message } => End::Threw(Failure::new(code, message)),
                proto::End::Exhausted { message } => {
                    End::Stopped(Failure::new("budget_exhausted", message))
                }
            };
            (activation, Report::Ended(end))
        }
    })
}
