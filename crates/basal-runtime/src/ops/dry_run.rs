//! Running a version with no effect: when asked, and for each approval card.

use basal_core::event::Event;
use basal_core::manifest::Manifest;
use basal_core::schedule::{self, iso};
use basal_core::{Failure, FlowRow, Json, duration, no_such_flow};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Asker, Caller, NoParams, invalid, not_permitted, present};
use crate::Handle;
use crate::desk::Desk;
use crate::scratch::{self, Bounds, Candidate, Plan, Trace, TracedRun, Trial};

const MAX_RUNS: usize = 500;
const MAX_WINDOW_MS: u64 = 366 * 86_400_000;

const FOR_CARD: Bounds = Bounds {
    within_ms: 1_000,
    calls_per_run: 50,
    store_mib: 64,
    value_bytes: 512,
    trace_bytes: 16 << 10,
};
const CAPTURING: Bounds = Bounds {
    within_ms: 10_000,
    calls_per_run: 1_000,
    store_mib: 64,
    value_bytes: 16 << 10,
    trace_bytes: 1 << 20,
};
const LIVE: Bounds = Bounds { within_ms: 60_000, ..CAPTURING };

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DryMode {
    #[default]
    Capture,
    Live,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DryRunParams {
    pub flow_id: String,
    /// By default the one that waits for approval, or else the approved one.
    pub version: Option<u32>,
    #[serde(default)]
    pub mode: DryMode,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub trigger: Option<Json>,
    /// In place of `trigger`: each due time in this duration, up to now.
    pub window: Option<String>,
    /// For a template. By default, some within its bounds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub params: Option<Map<String, Value>>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct DryRunView {
    pub flow_id: String,
    pub version: u32,
    pub summary: Summary,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Summary {
    pub mode: DryMode,
    pub window: Option<Window>,
    pub partial: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cut_short: Option<String>,
    pub runs: Vec<TracedRun>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Window {
    pub from: String,
    pub to: String,
}

impl Summary {
    fn new(mode: DryMode, window: Option<Window>, trace: Trace) -> Summary {
        let Trace { runs, partial, cut_short, .. } = trace;
        Summary { mode, window, partial, cut_short, runs }
    }
}

pub(super) async fn dry_run(asker: Asker, params: DryRunParams) -> Result<DryRunView, Failure> {
    let DryRunParams { flow_id, version, mode, trigger, window, params: values } = params;
    if mode == DryMode::Live && asker.caller != Caller::Operator {
        return Err(not_permitted("only the operator may ask for a live dry run"));
    }
    let look = move |desk: &mut Desk, caller: &Caller| {
        let (candidate, now) = (find(desk, caller, &flow_id, version)?, desk.now.wall);
        let id = candidate.grants.manifest.id.clone();
        let resolve = &mut |path: &str| desk.host.resolve_root(path);
        Ok((id, as_instance(candidate, caller.agent(), values, now, resolve)?, now))
    };
    let (flow_id, candidate, now) = asker.look(look).await?;
    let manifest = &candidate.grants.manifest;
    let version = manifest.version;
    let (mut triggers, window) = match (trigger, window) {
        (Some(_), Some(_)) => return Err(invalid("give a trigger or a window, not both")),
        (Some(trigger), None) => (vec![(now, trigger)], None),
        (None, Some(window)) => due_times(manifest, &window, now)?,
        (None, None) => (vec![sample_trigger(manifest, now)], None),
    };
    let has_more = triggers.len() > MAX_RUNS;
    triggers.truncate(MAX_RUNS);
    let trial = match mode {
        DryMode::Capture => capturing(candidate, triggers, CAPTURING),
        DryMode::Live => Trial {
            candidate,
            plan: Plan::Triggers(triggers),
            host: Box::new(scratch::live),
            bounds: LIVE,
        },
    };
    let mut trace = asker.handle.try_out(trial).await?;
    if has_more {
        trace.cut_short(&format!("the window has over {MAX_RUNS} due times"));
    }
    Ok(DryRunView { flow_id, version, summary: Summary::new(mode, window, trace) })
}

/// It does not fail: the card says why there is no trace.
pub(super) async fn for_card(handle: &Handle, candidate: Candidate, now: i64) -> Json {
    let trace = async {
        let candidate = as_instance(candidate, None, None, now, &mut |real| Ok(real.to_owned()))?;
        let triggers = vec![sample_trigger(&candidate.grants.manifest, now)];
        handle.try_out(capturing(candidate, triggers, FOR_CARD)).await
    };
    let trace = trace.await;
    let trace = trace.unwrap_or_else(|failure| Trace {
        runs: Vec::new(),
        partial: true,
        cut_short: Some(failure.message),
        ..Trace::default()
    });
    Json::of(&Summary::new(DryMode::Capture, None, trace))
}

/// A package is tried as one instance of it.
pub(super) fn as_instance(
    candidate: Candidate,
    agent: Option<&str>,
    values: Option<Map<String, Value>>,
    now: i64,
    resolve: &mut dyn FnMut(&str) -> Result<String, Failure>,
) -> Result<Candidate, Failure> {
    if !candidate.grants.binding.package {
        return if values.is_none() {
            Ok(candidate)
        } else {
            Err(invalid("only a template takes `params`"))
        };
    }
    let (agent, package) = (agent.unwrap_or("agent"), &candidate.grants);
    let grants = package.narrow(
        agent,
        &values.unwrap_or_else(|| package.sample_values(now)),
        now,
        resolve,
    )?;
    Ok(Candidate { grants, owner: Some(agent.to_owned()), ..candidate })
}

fn capturing(candidate: Candidate, triggers: Vec<(i64, Json)>, bounds: Bounds) -> Trial {
    Trial { candidate, plan: Plan::Triggers(triggers), host: Box::new(scratch::capture), bounds }
}

pub(super) fn find(
    desk: &mut Desk,
    caller: &Caller,
    flow_id: &str,
    version: Option<u32>,
) -> Result<Candidate, Failure> {
    // Any agent may make instances of an approved template, and so may try it.
    let template =
        desk.core.package(flow_id, version).ok().filter(|it| it.grants.manifest.template.is_some());
    let row = match (caller.flow(desk, flow_id), template) {
        (Err(_), Some(template)) => {
            FlowRow { approved: Some(template.number), ..FlowRow::default() }
        }
        (flow, _) => flow?.row.clone(),
    };
    let number = match version.filter(|_| !row.id.is_empty()) {
        Some(version) => desk.store.installs(row.number, version)?.first().map(|it| it.number),
        None => row.pending.or(row.approved),
    };
    let number = number.ok_or_else(|| {
        let which =
            version.map_or("a pending or approved version".into(), |it| format!("version {it}"));
        Failure::new("not_found", format!("{flow_id} does not have {which}"))
    })?;
    let candidate = Candidate::stored(desk, number)?;
    if candidate.grants.binding.codemode { Err(no_such_flow(flow_id)) } else { Ok(candidate) }
}

type Triggers = Vec<(i64, Json)>;

/// Gives one more than a dry run takes, if there are so many.
fn due_times(
    manifest: &Manifest,
    window: &str,
    now: i64,
) -> Result<(Triggers, Option<Window>), Failure> {
    let ms = duration::parse(window).map_err(|error| invalid(format!("window: {error}")))?;
    if ms > MAX_WINDOW_MS {
        return Err(invalid("a window is at most 366d"));
    }
    let Some(schedule) = manifest.trigger.schedule() else {
        return Err(invalid("a window needs a flow with a schedule; give a trigger instead"));
    };
    let to = now - now.rem_euclid(1_000);
    let from = to.saturating_sub_unsigned(ms);
    let times = std::iter::successors(Some(from), |due| schedule.timing.after(*due)).skip(1);
    let times = times.take_while(|due| *due <= to).take(MAX_RUNS + 1);
    let triggers = times.map(|due| (due, schedule::trigger(due))).collect();
    Ok((triggers, Some(Window { from: iso(from), to: iso(to) })))
}

/// The next due time, an empty event of the first kind that starts the flow, or `{}`.
pub(super) fn sample_trigger(manifest: &Manifest, now: i64) -> (i64, Json) {
    let second = now - now.rem_euclid(1_000);
    if let Some(due) = manifest.trigger.schedule().and_then(|it| it.timing.after(second)) {
        return (due, schedule::trigger(due));
    }
    let empty = Json::of(&NoParams {});
    let Some(first) = manifest.trigger.subscriptions().first() else { return (now, empty) };
    let event = Event {
        module: first.filter.module.clone(),
        name: first.filter.name.clone(),
        version: first.filter.versions.first().copied().unwrap_or(1),
        event_key: "dry-run".into(),
        headers: Default::default(),
        body: empty,
        readers: None,
    };
    (now, Json::of(&serde_json::json!({ "event": event })))
}
