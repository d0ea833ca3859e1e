//! Packages and templates, and their instances.

use basal_core::manifest::{Narrowing, is_agent_name, is_instance_id};
use basal_core::{
    Admission, Failure, Flow, FlowNumber, InstallState, Instantiation, Json, RunId, Source,
    due_key, duration, schedule,
};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::install::{self, FlowParams, InstallParams, InstallView};
use super::{Asker, Caller, NoParams, invalid, not_permitted};
use crate::desk::Desk;
use crate::views::ErrorView;
use crate::waiters::Patience;

const FIRST_RUN_MS: u64 = 5_000;

#[derive(Debug, Clone, Serialize)]
pub struct Registered {
    pub package: String,
    #[serde(flatten)]
    pub install: InstallView,
}

pub(super) async fn register(asker: Asker, params: InstallParams) -> Result<Registered, Failure> {
    let install = install::install(asker, InstallParams { package: true, ..params }).await?;
    Ok(Registered { package: install.flow_id.clone(), install })
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct GetParams {
    pub package: String,
    /// By default the approved one, or else the one that waits.
    pub version: Option<u32>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct PackageView {
    pub package: String,
    pub version: u32,
    pub script: String,
    pub manifest: String,
    pub code_hash: String,
    pub state: InstallState,
}

pub(super) async fn get(asker: Asker, params: GetParams) -> Result<PackageView, Failure> {
    let GetParams { package, version } = params;
    asker
        .look(move |desk, caller| {
            let unknown =
                || Failure::new("package_unknown", "there is no such package, or version of it");
            let Flow { row, approved, pending, .. } =
                caller.flow(desk, &package).map_err(|_| unknown())?;
            let latest =
                approved.as_ref().or(pending.as_ref()).map(|it| it.grants.manifest.version);
            let (flow, version) = (row.number, version.or(latest).ok_or_else(unknown)?);
            let row = desk.store.installs(flow, version)?.into_iter().find(|it| it.binding.package);
            let row = row.ok_or_else(unknown)?;
            let code = desk.store.code(&row.code_hash)?;
            let (script, manifest, code_hash) = (code.script, code.manifest, code.hash);
            Ok(PackageView { package, version, script, manifest, code_hash, state: row.state })
        })
        .await
}

/// The approved templates, as an agent needs to know them.
pub(super) async fn templates(asker: Asker, _: NoParams) -> Result<Vec<Value>, Failure> {
    let view = |flow: &Flow| {
        let grants = &flow.approved.as_ref().filter(|_| flow.row.disabled.is_none())?.grants;
        let (manifest, template) = (&grants.manifest, grants.manifest.template.as_ref()?);
        let params = template.params.iter().map(|param| {
            let (mut bounds, under) = (json!(param.bounds), grants.binding.under_of(&param.name));
            if !under.is_empty() {
                bounds["under"] = under.iter().map(|root| root.real.as_str()).collect();
            }
            (param.name.clone(), bounds)
        });
        Some(json!({
            "template": flow.row.id, "version": manifest.version, "purpose": manifest.purpose,
            "explanation": manifest.explanation, "params": params.collect::<Map<_, _>>(),
            "max_per_agent": template.max_per_agent, "max_live": template.max_live,
            "max_lifetime": duration::format(template.max_lifetime_ms),
        }))
    };
    asker.look(move |desk, _| Ok(desk.core.flows().filter_map(view).collect())).await
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InstantiateParams {
    pub template: String,
    pub version: Option<u32>,
    #[serde(default)]
    pub params: Map<String, Value>,
    pub expires_in: String,
    pub agent_id: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InstanceView {
    pub flow_id: String,
    pub template: String,
    pub version: u32,
    pub agent_id: String,
    pub params: Json,
    pub expires_at: Option<i64>,
    pub seq: u64,
    /// In the answer to a request for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new: Option<bool>,
    /// Why the first run of a new one failed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_error: Option<ErrorView>,
    /// It has a schedule, and nothing is here to fire it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_daemon: bool,
}

impl InstanceView {
    /// Nothing unless the flow is a live instance.
    fn of(desk: &Desk, flow: &Flow) -> Option<InstanceView> {
        let (instance, grants) = (flow.row.instance.as_ref()?, &flow.approved.as_ref()?.grants);
        let Narrowing { agent, values } = grants.binding.instance.clone()?;
        Some(InstanceView {
            flow_id: flow.row.id.clone(),
            template: desk.core.flow_by_number(instance.package)?.row.id.clone(),
            version: grants.manifest.version,
            agent_id: agent,
            params: values,
            expires_at: instance.expires_at,
            seq: instance.seq,
            new: None,
            first_error: None,
            needs_daemon: flow.schedule().is_some() && desk.settings.mode != crate::Mode::Serve,
        })
    }
}

/// The operator names an agent; an agent can mean only itself.
fn agent(caller: &Caller, named: Option<String>) -> Result<String, Failure> {
    match (caller.agent(), named) {
        (Some(own), Some(named)) if named != own => {
            Err(not_permitted("an agent makes instances only for itself"))
        }
        (Some(own), _) => Ok(own.to_owned()),
        (None, named) => named
            .filter(|it| is_agent_name(it))
            .ok_or_else(|| invalid("`agent_id` must name an agent")),
    }
}

fn make(desk: &mut Desk, asked: Instantiation) -> Result<basal_core::Instantiated, Failure> {
    desk.core.instantiate(desk.now, asked, &mut |path| desk.host.resolve_root(path))
}

fn flow<'a>(desk: &'a Desk, number: FlowNumber) -> &'a Flow {
    desk.core.flow_by_number(number).expect("the core has just named it")
}

pub(super) async fn instantiate(
    asker: Asker,
    params: InstantiateParams,
) -> Result<InstanceView, Failure> {
    let InstantiateParams { template, version, params, expires_in, agent_id } = params;
    let agent = agent(&asker.caller, agent_id)?;
    let lifetime =
        duration::parse(&expires_in).map_err(|why| invalid(format!("`expires_in`: {why}")))?;
    let mut view = asker
        .change(move |desk, _| {
            desk.may_wake()?;
            let (package, agent, values, lifetime_ms) =
                (&*template, &*agent, &params, Some(lifetime));
            let made = make(
                desk,
                Instantiation { package, version, agent, values, lifetime_ms, generation: None },
            )?;
            let view = InstanceView::of(desk, flow(desk, made.flow)).expect("it was just made");
            Ok(InstanceView { new: Some(made.new), ..view })
        })
        .await?;
    if view.new == Some(true) {
        // The instance stands whatever becomes of that run.
        let (flow_id, patience) = (
            view.flow_id.clone(),
            Patience { within_ms: Some(FIRST_RUN_MS), ..Default::default() },
        );
        let first = asker.handle.wait(patience, move |desk| first_run(desk, &flow_id)).await;
        view.first_error = first.ok().and_then(|run| run.error);
    }
    Ok(view)
}

/// A watch has taken its first look by the time its agent hears of it, so it misses no change.
fn first_run(desk: &mut Desk, flow_id: &str) -> Result<RunId, Failure> {
    let flow = desk.core.flow(flow_id)?;
    let due = flow.row.first_approved_at.filter(|_| flow.schedule().is_some_and(|it| it.immediate));
    let (flow, due) = (flow.row.number, due.ok_or_else(|| invalid("it is not due at once"))?);
    let (key, trigger) = (due_key(due), schedule::trigger(due));
    let known = desk.store.receipt(flow, &key)?;
    let run = desk.core.admit(
        desk.now,
        Admission { flow, trigger, key: Some(key), known, source: Source::Hand },
    )?;
    desk.wake(flow)?;
    desk.settle()?;
    Ok(run)
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EnsureParams {
    pub package: String,
    pub version: Option<u32>,
    pub agent_id: String,
    /// A request with a lower one than the last changes nothing.
    pub generation: Option<u64>,
}

pub(super) async fn ensure(asker: Asker, params: EnsureParams) -> Result<Value, Failure> {
    let EnsureParams { package, version, agent_id, generation } = params;
    let agent = agent(&asker.caller, Some(agent_id))?;
    asker
        .change(move |desk, _| {
            let (package, agent, values) = (&*package, &*agent, &Map::new());
            let made = make(desk, Instantiation { package, version, agent, values, lifetime_ms: None, generation })?;
            let flow_id = &flow(desk, made.flow).row.id;
            Ok(json!({"flow_id": flow_id, "new": made.new, "previous_version": made.previous_version}))
        })
        .await
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RemoveParams {
    pub package: String,
    pub agent_id: String,
    pub generation: Option<u64>,
}

pub(super) async fn remove(asker: Asker, params: RemoveParams) -> Result<Value, Failure> {
    let flow_id = basal_core::manifest::instance_id(&params.package, &params.agent_id, None);
    asker
        .change(move |desk, _| {
            let flow = desk.core.flow(&flow_id).ok().map(|flow| flow.row.number);
            let removed =
                flow.is_some_and(|it| desk.core.stop_instance(desk.now, it, params.generation));
            Ok(json!({"flow_id": flow_id, "removed": removed}))
        })
        .await
}

/// One that has ended is gone, as is another agent's, so ending it again is no error.
pub(super) async fn end(
    asker: Asker,
    FlowParams { flow_id }: FlowParams,
) -> Result<Value, Failure> {
    asker
        .change(move |desk, caller| {
            let row = caller.flow(desk, &flow_id).ok().map(|flow| &flow.row);
            if !is_instance_id(&flow_id) || row.is_some_and(|row| row.expires_at().is_none()) {
                return Err(invalid("that is not the id of a template's instance"));
            }
            let ended = row
                .map(|row| row.number)
                .is_some_and(|it| desk.core.stop_instance(desk.now, it, None));
            Ok(json!({"flow_id": flow_id, "ended": ended}))
        })
        .await
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LiveInstances {
    pub instances: Vec<InstanceView>,
}

pub(super) async fn live(asker: Asker, _: NoParams) -> Result<LiveInstances, Failure> {
    asker
        .look(|desk, caller| {
            let own = desk.core.flows().filter(|flow| caller.sees(flow));
            Ok(LiveInstances {
                instances: own.filter_map(|flow| InstanceView::of(desk, flow)).collect(),
            })
        })
        .await
}
