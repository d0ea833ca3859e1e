//! Due times and events: which flows they start, and which waiting runs they wake.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::admission::{Admission, Source};
use super::runs::Mail;
use super::{Core, Flow};
use crate::event::{Event, RECEIPTS_KEPT_MS};
use crate::{Change, Failure, FlowNumber, Json, Listened, Now, Position, Read, RunId, RunNumber};

/// How many changes of its filters a flow remembers.
const MAX_LISTENED: usize = 100;

/// An event, and what the store knows that bears on it.
#[derive(Debug)]
pub struct Publication {
    pub event: Event,
    /// Now, unless the publisher says otherwise.
    pub published_at: Option<i64>,
    pub seen: Seen,
    /// The runs that it has started, among its [`Core::subscribers`].
    pub receipts: BTreeMap<FlowNumber, RunId>,
    /// The open waits whose filters it matches, each run's in order.
    pub waits: Vec<(RunNumber, Position)>,
}

/// Whether an event has come before.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Seen {
    Never,
    /// Waiting runs have had it, but some flow's backlog refused it.
    InPart,
    Wholly,
}

impl Seen {
    /// The receipts that say so belong to no flow.
    pub const FLOW: FlowNumber = 0;

    pub fn key(self, event: &Event) -> String {
        let mark = if self == Seen::Wholly { 'v' } else { 'p' };
        format!("{}/{mark}{}", event.receipt(), event.version)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Published {
    pub duplicate: bool,
    /// Those that it has started, now or before.
    pub runs: Vec<RunId>,
}

/// The receipt of a due time. People's keys begin with `:`, and events' with a name.
pub fn due_key(due: i64) -> String {
    format!("@{due}")
}

impl Core {
    /// The flows that have an approved version with a trigger for events of this module and name.
    pub fn subscribers(&self, event: &Event) -> Vec<FlowNumber> {
        let topic = (event.module.clone(), event.name.clone());
        self.subscribers.get(&topic).into_iter().flatten().copied().collect()
    }

    pub fn publish(&mut self, now: Now, publication: Publication) -> Result<Published, Failure> {
        let Publication { event, published_at, seen, receipts, waits } = publication;
        let at = published_at.unwrap_or(now.wall).min(now.wall);
        if at < now.wall - RECEIPTS_KEPT_MS {
            let message =
                "the event is over 30 days old, so basal cannot tell whether it has had it";
            return Err(Failure::new("event_too_old", message));
        }
        if seen == Seen::Wholly {
            return Ok(Published { duplicate: true, runs: receipts.into_values().collect() });
        }
        // Before it starts any run, so that no run can wait for its own trigger.
        if seen == Seen::Never {
            self.offer(now, &event, waits);
        }

        let trigger = Json::of(&BTreeMap::from([("event", event.shown())]));
        let (mut runs, mut refusal) = (Vec::new(), None);
        for flow in self.subscribers(&event) {
            let Some(source) = self.flows[&flow].wants(now, &event, at, published_at.is_some())
            else {
                continue;
            };
            let (key, known) = (Some(event.receipt()), receipts.get(&flow).copied());
            match self.admit(now, Admission { flow, trigger: trigger.clone(), key, known, source })
            {
                Ok(run) => runs.push(run),
                Err(failure) => refusal = Some(failure),
            }
        }
        let seen_now = if refusal.is_some() { Seen::InPart } else { Seen::Wholly };
        if seen_now != seen {
            let (key, run) = (seen_now.key(&event), RunId { number: 0, tag: 0 });
            self.out.changes.push(Change::KeyUsed { flow: Seen::FLOW, key, run, at: now.wall });
        }
        refusal.map_or(Ok(Published { duplicate: false, runs }), Err)
    }

    /// Keeps an event for the unfinished runs that may wait for it, and gives it to those that do.
    fn offer(&mut self, now: Now, event: &Event, waits: Vec<(RunNumber, Position)>) {
        if self.awaiting(event).next().is_none() {
            return;
        }
        self.last.event += 1;
        let (number, last_run) = (self.last.event, self.last.run);
        self.out.changes.push(Change::EventKept {
            number,
            last_run,
            event: event.clone(),
            at: now.wall,
        });
        let shown = event.shown();
        for (run, position) in waits {
            if self.may_read(run, event) {
                self.post(now, run, Mail::Event { position, number, event: shown.clone() });
            }
        }
    }

    /// The flows with a run that may wait for events of this module and name.
    fn awaiting(&self, event: &Event) -> impl Iterator<Item = FlowNumber> {
        let flows = self.awaited.get(&(event.module.clone(), event.name.clone()));
        flows.into_iter().flat_map(|flows| flows.keys().copied())
    }

    /// The flows that an event published `at` would start, or whose runs may wait for it.
    pub fn listeners(&self, now: Now, event: &Event, at: i64) -> BTreeSet<FlowNumber> {
        let wants = |flow: &FlowNumber| self.flows[flow].wants(now, event, at, true).is_some();
        self.subscribers(event).into_iter().filter(wants).chain(self.awaiting(event)).collect()
    }

    pub(super) fn fire_schedules(&mut self, now: Now) {
        while let Some(&(due, number)) = self.due.first()
            && due <= now.wall
        {
            for (due, trigger) in self.pass_due_times(now, number) {
                let (key, source) = (Some(due_key(due)), Source::World { expires_at: None });
                let admission = Admission { flow: number, trigger, key, known: None, source };
                self.out.reads.push_back(Read::Receipt(admission));
            }
            self.save_flow(number);
        }
    }

    /// Moves a flow's schedule up to now, and gives what it owed.
    pub(super) fn pass_due_times(&mut self, now: Now, number: FlowNumber) -> Vec<(i64, Json)> {
        let flow = self.flow_mut(number);
        let Some(schedule) = flow.schedule() else { return Vec::new() };
        let owed = schedule.owed(flow.row.position, now.wall);
        flow.row.position = owed.position;
        owed.fires
    }

    /// Enters a flow's next due time and its subscriptions, as its row and version now have them.
    pub(super) fn index(&mut self, number: FlowNumber) {
        let fires = self.awake.all && !self.awake.draining;
        let flow = self.flows.get_mut(&number).expect("the flow is known");
        let due = flow.next_due().filter(|_| fires);
        if let Some(old) = std::mem::replace(&mut flow.due, due) {
            self.due.remove(&(old, number));
        }
        self.due.extend(due.map(|due| (due, number)));

        let triggers =
            flow.runnable().into_iter().flat_map(|it| it.grants.manifest.trigger.subscriptions());
        for it in triggers {
            let topic = (it.filter.module.clone(), it.filter.name.clone());
            self.subscribers.entry(topic).or_default().insert(number);
        }
    }
}

impl Flow {
    /// The schedule of its approved version.
    pub fn schedule(&self) -> Option<&crate::schedule::Schedule> {
        self.runnable()?.grants.manifest.trigger.schedule()
    }

    pub fn next_due(&self) -> Option<i64> {
        self.schedule().filter(|_| self.row.disabled.is_none())?.timing.after(self.row.position)
    }

    /// Call it before anything that changes which events start the flow.
    pub(super) fn remember_filters(&mut self, now: Now) {
        if self.row.first_approved_at.is_none() {
            return;
        }
        let live = self.runnable().filter(|_| self.listens()).into_iter();
        let subscriptions = live.flat_map(|it| it.grants.manifest.trigger.subscriptions());
        let filters: Vec<_> = subscriptions.map(|it| it.filter.clone()).collect();
        let listened = &mut self.row.listened;
        listened.retain(|it| (now.wall - RECEIPTS_KEPT_MS..=now.wall).contains(&it.until));
        listened.pop_if(|last| last.filters == filters);
        listened.push(Listened { until: now.wall, filters });
        listened.drain(..listened.len().saturating_sub(MAX_LISTENED));
    }

    /// Whether it would have taken the event at the time of its publishing.
    fn listened_for(&self, now: Now, event: &Event, at: i64) -> bool {
        // An entry from the future was made before the clock was set back.
        let then = self.row.listened.iter().find(|it| (at + 1..=now.wall).contains(&it.until));
        Some(at) >= self.row.first_approved_at
            && then.is_none_or(|then| then.filters.iter().any(|filter| filter.matches(event)))
    }

    /// How this flow takes an event that was published `at`, if it does.
    fn wants(&self, now: Now, event: &Event, at: i64, is_dated: bool) -> Option<Source> {
        if !self.listens()
            || !event.is_for(self.row.number)
            || self.row.has_expired(now)
            || is_dated && !self.listened_for(now, event, at)
        {
            return None;
        }
        let subscriptions = self.runnable()?.grants.manifest.trigger.subscriptions().iter();
        let matching = subscriptions.filter(|it| it.filter.matches(event));
        let expiries = matching.map(|it| it.max_age_ms.map(|age| at.saturating_add_unsigned(age)));
        let expires_at = expiries.max_by_key(|expiry| expiry.unwrap_or(i64::MAX))?;
        expires_at.is_none_or(|at| now.wall <= at).then_some(Source::World { expires_at })
    }
}
