//! A core, and the least that can stand in for its driver and store.

use std::collections::BTreeMap;
use std::mem;

use basal_core::calls::{Dispatch, Grants, Kv, Local};
use basal_core::journal::{Call, End, Entry, Record};
use basal_core::manifest::Manifest;
use basal_core::reply::{HttpResponse, Reply, WriteStep};
use basal_core::*;
use serde_json::{Value, json};

pub const START: Now = Now { wall: 1_800_000_000_000, uptime: 1_000 };

pub fn json(value: Value) -> Json {
    Json::of(&value)
}

pub fn call(op: &str, args: Value) -> Call {
    Call { op: op.into(), args: json(args) }
}

fn fetch(host: &str, method: &str) -> Call {
    call(
        "net.fetch",
        json!({"url": format!("https://{host}.example/"), "options": {"method": method}}),
    )
}

pub fn query() -> Call {
    fetch("plain", "GET")
}

pub fn mutation() -> Call {
    fetch("plain", "POST")
}

pub fn keyed() -> Call {
    fetch("keyed", "POST")
}

pub fn rejecting() -> Call {
    fetch("rejecting", "POST")
}

pub fn write() -> Call {
    call("fs.write", json!({"path": "/out/file", "text": ""}))
}

pub fn sleep(ms: u64) -> Call {
    call("sleep", json!({ "duration": ms }))
}

pub fn done(value: Value) -> Reply {
    Reply::Done(Ok(json(value)))
}

pub fn staged() -> Reply {
    Reply::Write(WriteStep::Staged)
}

/// A response with no body, and with these headers.
pub fn status(status: u16, headers: &[(&str, &str)]) -> Reply {
    let headers = headers.iter().map(|(name, it)| (name.to_string(), it.to_string())).collect();
    Reply::Http(HttpResponse { status, headers, body: Ok(String::new()) }.into())
}

pub fn broken() -> Failure {
    Failure::new("net_failed", "broken")
}

pub struct Rig {
    pub core: Core,
    pub now: Now,
    /// Every change so far.
    pub changes: Vec<Change>,
    pub orders: Vec<Order>,
    pub effects: Vec<Effect>,
    /// How long the journal was at each read of one.
    pub read_at_entry: Vec<usize>,
    installs: BTreeMap<InstallNumber, std::sync::Arc<Install>>,
}

impl Rig {
    pub fn empty() -> Rig {
        let core = Core::recover(START, Snapshot::default(), [1; 32], serving(), BTreeMap::new());
        let (changes, orders, effects, read_at_entry, installs) = Default::default();
        Rig { core, now: START, changes, orders, effects, read_at_entry, installs }
    }

    /// With the flow `f` approved. `fields` go over its manifest.
    pub fn with(fields: Value) -> Rig {
        let mut rig = Rig::empty();
        rig.deploy(fields);
        rig
    }

    /// Installs and approves a version that is new.
    pub fn deploy(&mut self, fields: Value) {
        let submission = Submission { earlier: Vec::new(), ..self.submission(fields, "") };
        let (id, hash) = (submission.grants.manifest.id.clone(), submission.code.hash.clone());
        self.install(submission).unwrap();
        self.input(|core, now| core.approve(now, &id, &hash, None)).unwrap();
    }

    /// With one run whose script is on its first turn.
    pub fn running() -> (Rig, RunId, ActivationId) {
        let mut rig = Rig::with(json!({}));
        let run = rig.admit();
        let activation = rig.activation().id;
        (rig, run, activation)
    }

    /// With one run whose script has made these calls and waits.
    pub fn after(calls: impl IntoIterator<Item = Call>) -> (Rig, RunId, ActivationId) {
        let (mut rig, run, activation) = Rig::running();
        rig.turn(activation, calls);
        (rig, run, activation)
    }

    pub fn submission(&self, fields: Value, script: &str) -> Submission {
        let methods = ["GET", "POST"];
        let mut manifest = json!({
            "id": "f", "version": 1, "purpose": "A test.", "trigger": {"manual": {}},
            "fs": {"write": ["/out"]}, "sinks": [{"agent": "me", "digest_max": "wake"}], "status": ["me"],
            "net": {"fetch": [
                {"host": "plain.example", "methods": methods},
                {"host": "keyed.example", "methods": methods, "idempotency_header": "key"},
                {"host": "rejecting.example", "methods": methods, "on_unknown": "reject"},
            ]},
        });
        manifest.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let text = manifest.to_string();
        let manifest = Manifest::parse(&text).unwrap();
        let binding = manifest.bind(None, |path| Ok(path.replace('~', "/home"))).unwrap();
        let mut earlier: Vec<InstallRow> = Vec::new();
        for change in &self.changes {
            match change {
                Change::InstallSaved(row) if row.version == manifest.version => {
                    earlier.insert(0, row.clone())
                }
                Change::InstallDecided { install, state } => {
                    earlier
                        .iter_mut()
                        .filter(|row| row.number == *install)
                        .for_each(|row| row.state = *state);
                }
                _ => {}
            }
        }
        let code = Code::new(script.into(), text, Default::default());
        Submission {
            code,
            grants: Grants { manifest, binding },
            author: None,
            earlier,
            ask_again: false,
            dry_run: None,
        }
    }

    pub fn install(&mut self, submission: Submission) -> Result<Installed, Failure> {
        self.input(|core, now| core.install(now, submission))
    }

    pub fn approve(&mut self, hash: &str) -> Result<InstallNumber, Failure> {
        self.input(|core, now| core.approve(now, "f", hash, None)).map(|install| install.number)
    }

    pub fn admission(&self) -> Admission {
        Admission {
            flow: 1,
            trigger: json(json!("trigger")),
            key: None,
            known: None,
            source: Source::Hand,
        }
    }

    pub fn admit(&mut self) -> RunId {
        let admission = self.admission();
        self.input(|core, now| core.admit(now, admission)).unwrap()
    }

    /// Gives the core one input, and answers its reads.
    pub fn input<T>(&mut self, input: impl FnOnce(&mut Core, Now) -> T) -> T {
        let result = input(&mut self.core, self.now);
        loop {
            self.changes.append(&mut self.core.out.changes);
            match self.core.out.reads.pop_front() {
                None => break,
                Some(Read::Journal(run)) => {
                    self.read_at_entry.push(self.entries(run).len());
                    self.core.journal_read(self.now, run, &self.entries(run)).unwrap();
                }
                Some(Read::Local(call)) => {
                    let found = self.find(call.space, &call.local);
                    self.core.local_read(self.now, call, found);
                }
                Some(Read::Event(search)) => {
                    let found = self.changes.iter().find_map(|change| match change {
                        Change::EventKept { number, last_run, event, at } => {
                            let is_new = *number > search.after && *last_run >= search.run;
                            (is_new && self.core.may_take(&search, *number, event)).then(|| {
                                event::KeptEvent { number: *number, event: event.clone(), at: *at }
                            })
                        }
                        _ => None,
                    });
                    self.core.event_read(self.now, search, found);
                }
                Some(Read::Publication(event)) => {
                    panic!("this rig has no instances, yet {event:?}")
                }
                Some(Read::Receipt(admission)) => {
                    let known = self.receipt(admission.flow, admission.key.as_ref().unwrap());
                    drop(self.core.admit(self.now, Admission { known, ..admission }));
                }
            }
        }
        self.orders.append(&mut self.core.out.orders);
        self.effects.append(&mut self.core.out.effects);
        let installs = self.core.flows().flat_map(|flow| [&flow.approved, &flow.pending]).flatten();
        self.installs.extend(installs.map(|install| (install.number, install.clone())));
        result
    }

    pub fn report(&mut self, activation: ActivationId, report: Report) {
        self.input(|core, now| core.report(now, activation, report));
    }

    pub fn turn(&mut self, activation: ActivationId, calls: impl IntoIterator<Item = Call>) {
        calls.into_iter().for_each(|call| self.report(activation, Report::Call(call)));
        self.report(activation, Report::Idle);
    }

    pub fn finish(&mut self, activation: ActivationId) {
        self.report(activation, Report::Ended(End::Returned(Json::null())));
    }

    pub fn reply(&mut self, run: RunId, position: Position, reply: Reply) {
        self.input(|core, now| core.replied(now, CallId { run, position, attempt: 1 }, reply));
    }

    pub fn reconcile(&mut self, call: CallId, verdict: Verdict) -> Result<(), String> {
        self.input(|core, now| core.reconcile(now, call, verdict)).map_err(|error| error.code)
    }

    /// Lets time pass. As in the driver, the core hears of it only if its alarm has rung.
    /// Lets time pass with the process awake, so that each alarm rings at its time.
    pub fn idle(&mut self, ms: u64) {
        let until = self.now.uptime + ms;
        while self.now.uptime < until {
            let next = self.core.next_alarm().uptime.map_or(until, |at| at.min(until));
            self.pass(next - self.now.uptime);
        }
    }

    /// Lets time pass all at once, as for a process that was paused.
    pub fn pass(&mut self, ms: u64) {
        self.now = Now { wall: self.now.wall + ms as i64, uptime: self.now.uptime + ms };
        if self.core.next_alarm().has_rung(self.now) {
            self.input(Core::tick);
        }
    }

    pub fn restart(&mut self) {
        self.restart_with(serving(), []);
    }

    pub fn restart_with<const N: usize>(&mut self, awake: Awake, fates: [(CallId, Fate); N]) {
        let mut snapshot = Snapshot { installs: self.installs.clone(), ..Snapshot::default() };
        let (mut flows, mut runs) = (BTreeMap::new(), BTreeMap::new());
        for change in &self.changes {
            match change {
                Change::FlowSaved(row) => drop(flows.insert(row.number, row.clone())),
                Change::InstallSaved(row) => snapshot.last.install = row.number,
                Change::RunAdmitted { run, .. } => {
                    snapshot.last.run = run.id.number;
                    runs.insert(run.id.number, *run);
                }
                Change::EventKept { number, .. } => snapshot.last.event = *number,
                Change::RunMoved { run, status } => runs.get_mut(run).unwrap().status = *status,
                Change::RunUpgraded { run, install } => {
                    runs.get_mut(run).unwrap().install = *install;
                }
                Change::RunEnded { run, .. } => drop(runs.remove(run)),
                _ => {}
            }
        }
        snapshot.last.flow = flows.len() as u64;
        (snapshot.flows, snapshot.unfinished) =
            (flows.into_values().collect(), runs.into_values().collect());
        (self.orders, self.effects, self.read_at_entry) = Default::default();
        let entropy = [self.changes.len() as u8; 32];
        self.input(|core, now| *core = Core::recover(now, snapshot, entropy, awake, fates.into()));
    }

    /// Takes the orders, which must be one activation.
    #[track_caller]
    pub fn activation(&mut self) -> Activation {
        match &mem::take(&mut self.orders)[..] {
            [Order::Activate(activation)] => activation.clone(),
            orders => panic!("expected one activation, found {orders:?}"),
        }
    }

    /// Takes the orders, and gives what they deliver: the value as text, or the error's code.
    pub fn delivered(&mut self) -> Vec<(Position, String)> {
        let deliveries = mem::take(&mut self.orders).into_iter().flat_map(|order| match order {
            Order::Activate(activation) => activation.deliveries,
            Order::Deliver(_, delivery) => vec![delivery],
            Order::Release(_) => Vec::new(),
        });
        let text =
            |outcome: Outcome| outcome.map_or_else(|error| error.code, |value| value.to_string());
        deliveries.map(|delivery| (delivery.position, text(delivery.outcome))).collect()
    }

    /// Takes the effects, and gives the dispatches among them.
    /// The HTTP status in each outcome that has been delivered.
    pub fn statuses(&mut self) -> Vec<u64> {
        let status = |text: &str| serde_json::from_str::<Value>(text).ok()?["status"].as_u64();
        self.delivered().iter().map(|(_, text)| status(text).expect(text)).collect()
    }

    pub fn dispatched(&mut self) -> Vec<(CallId, Dispatch)> {
        let dispatch = |effect| match effect {
            Effect::Dispatch(call, dispatch) => Some((call, dispatch)),
            _ => None,
        };
        mem::take(&mut self.effects).into_iter().filter_map(dispatch).collect()
    }

    pub fn sent(&mut self) -> Vec<Position> {
        self.dispatched().into_iter().map(|(call, _)| call.position).collect()
    }

    pub fn entries(&self, number: RunNumber) -> Vec<Entry> {
        let entry = |change: &Change| match change {
            Change::Journaled { run, entry } if *run == number => Some(entry.clone()),
            _ => None,
        };
        self.changes.iter().filter_map(entry).collect()
    }

    pub fn records(&self, run: RunId) -> Vec<Record> {
        self.entries(run.number).into_iter().map(|entry| entry.record).collect()
    }

    pub fn calls(&self, run: RunId) -> Vec<Call> {
        let call =
            |record| if let Record::Intent { call, .. } = record { Some(call) } else { None };
        self.records(run).into_iter().filter_map(call).collect()
    }

    /// As the store has it.
    pub fn state(&self, id: RunId) -> RunState {
        let state = self.changes.iter().rev().find_map(|change| match change {
            Change::RunAdmitted { run, .. } if run.id == id => Some(run.status.state),
            Change::RunMoved { run, status } if *run == id.number => Some(status.state),
            Change::RunEnded { run, end, .. } if *run == id.number => Some(end.state()),
            _ => None,
        });
        assert_eq!(self.core.state(id.number), state.filter(|state| !state.has_ended()));
        state.unwrap()
    }

    /// Why the run failed, if it has.
    pub fn error(&self, id: RunId) -> Option<Failure> {
        self.changes.iter().find_map(|change| match change {
            Change::RunEnded { run, end, .. } if *run == id.number => {
                end.clone().into_outcome().err()
            }
            _ => None,
        })
    }

    pub fn code(&self, id: RunId) -> String {
        self.error(id).map(|error| error.code).unwrap_or_default()
    }

    pub fn cards(&self) -> Vec<Card> {
        let mut cards = Vec::new();
        for change in &self.changes {
            match change {
                Change::CardRaised(card) => cards.push(card.clone()),
                Change::CardClosed { card_id } => cards.retain(|card| card.id != *card_id),
                _ => {}
            }
        }
        cards
    }

    pub fn receipt(&self, of: FlowNumber, wanted: &str) -> Option<RunId> {
        self.changes.iter().find_map(|change| match change {
            Change::KeyUsed { flow, key, run, .. } if *flow == of && key == wanted => Some(*run),
            _ => None,
        })
    }

    pub fn announced(&self) -> Vec<(Topic, String)> {
        let told = |change: &Change| match change {
            Change::Announced(told) => Some((told.kind, told.title.clone())),
            _ => None,
        };
        // The first is the card of the flow's approval.
        self.changes.iter().filter_map(told).skip(1).collect()
    }

    fn find(&self, within: KvSpace, local: &Local) -> Found {
        let mut all = BTreeMap::new();
        for change in &self.changes {
            match change {
                Change::KvSet { space, key, value, .. } if *space == within => {
                    drop(all.insert(key.clone(), value.clone()))
                }
                Change::KvDeleted { space, key } if *space == within => drop(all.remove(key)),
                _ => {}
            }
        }
        match local {
            Local::Kv(Kv::Get { key } | Kv::Set { key, .. } | Kv::Delete { key })
            | Local::Notice { key, .. } => Found { value: all.remove(key), ..Found::default() },
            _ => Found { keys: all.into_keys().collect(), unread: 2, ..Found::default() },
        }
    }
}

pub fn serving() -> Awake {
    Awake { all: true, ..Awake::default() }
}

pub fn first(run: RunId, position: Position) -> CallId {
    CallId { run, position, attempt: 1 }
}

pub fn outcomes<const N: usize>(all: [(Position, &str); N]) -> Vec<(Position, String)> {
    all.map(|(position, text)| (position, text.to_owned())).into()
}
