//! Installing a version, and deciding its card.

use std::collections::BTreeSet;

use basal_core::calls::Grants;
use basal_core::card::{Approval, Warning};
use basal_core::manifest::{Binding, Libraries, Manifest, Tool, is_agent_name};
use basal_core::{
    Code, Failure, Flow, FlowRow, Install, InstallState, Json, Subject, Submission, code_hash,
    model,
};
use basal_proto::library_file;
use serde::{Deserialize, Serialize};

use super::{Asker, Caller, UNVERIFIED, dry_run, not_permitted};
use crate::Settings;
use crate::desk::Desk;
use crate::scratch::Candidate;
use crate::workers::script_name;

pub const MAX_SCRIPT_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct InstallParams {
    pub script: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub typescript: bool,
    /// Its exact text.
    pub manifest: String,
    /// Those of its `imports` that no pack has.
    #[serde(default, skip_serializing_if = "Libraries::is_empty")]
    pub libraries: Libraries,
    /// Of the listed pack that it comes from, which holds it to reading.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
    /// The agent that the operator installs for.
    pub author: Option<String>,
    /// Where `./` roots start.
    pub cwd: Option<String>,
    /// Take the next version number if this one is used.
    #[serde(default)]
    pub bump: bool,
    /// Raise a new card even if exactly this was rejected.
    #[serde(default)]
    pub ask_again: bool,
    /// Allow an op that changes a module whose events start the flow.
    #[serde(default)]
    pub loop_override: bool,
    /// It is to run as one instance for each agent. A manifest with `$self` or `template` always is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub package: bool,
    /// Raise the card without a trace, and so run nothing.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skip_dry_run: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct InstallView {
    pub flow_id: String,
    pub version: u32,
    pub code_hash: String,
    pub card_id: String,
    pub state: InstallState,
    pub new: bool,
    pub warnings: Vec<Warning>,
    pub dry_run: Option<Json>,
    pub card: Approval,
    /// The manifest as installed, if `bump` changed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifest: Option<String>,
}

/// Decodes a flow's manifest and checks its size: all that needs neither store nor worker.
pub fn decode(script: &str, manifest: &str) -> Result<Manifest, Failure> {
    check_size("the script", script)?;
    Manifest::parse(manifest).map_err(Failure::from)
}

fn check_size(what: &str, source: &str) -> Result<(), Failure> {
    if source.len() > MAX_SCRIPT_BYTES {
        let message = format!("{what} is {} bytes; it may be at most 1 MiB", source.len());
        return Err(Failure::new("invalid_script", message));
    }
    Ok(())
}

pub(super) async fn install(asker: Asker, params: InstallParams) -> Result<InstallView, Failure> {
    let is_package = params.package;
    check_and_store(asker, params).await.map_err(|failure| match &*failure.code {
        "version_conflict" if is_package => {
            Failure { code: "package_version_conflict".into(), ..failure }
        }
        _ => failure,
    })
}

async fn check_and_store(asker: Asker, mut params: InstallParams) -> Result<InstallView, Failure> {
    let manifest =
        decode(&params.script, &params.manifest)?.in_namespace(params.namespace.as_deref());
    let author = author(&asker.caller, &params)?;
    check_targets(&asker, &manifest).await?;
    if !manifest.imports.is_empty() || !params.libraries.is_empty() {
        let (manifest, given) = (manifest.clone(), params.libraries);
        params.libraries =
            asker.look(move |desk, _| manifest.libraries(given, &desk.settings.libraries)).await?;
    }
    let libraries = params.libraries.iter().map(|(name, source)| (library_file(name), source));
    for (file, source) in libraries.chain([(script_name(params.typescript).into(), &params.script)])
    {
        check_size(&file, source)?;
        asker.handle.check(asker.caller.agent().map(str::to_owned), file, source.clone()).await?;
    }

    let mut catalog = Vec::new();
    for module in manifest.ops.iter().map(|it| it.module.clone()).collect::<BTreeSet<_>>() {
        catalog.extend(asker.handle.host(move |host| host.catalog(&module)).await?.await?);
    }
    let ops = manifest.bind_ops(&catalog, params.loop_override)?;
    if params.namespace.is_some() {
        manifest.check_read_only(&ops)?;
    }

    // Installing the same thing twice is installing it once, so a repeated request is safe.
    let mut request = Request { params, manifest, author, ops, dry_run: None };
    loop {
        let asked = request.clone();
        match asker.look(|desk, _| submit(desk, asked)).await? {
            Submitted::Installed(view) => return Ok(*view),
            Submitted::NeedsTrace(candidate, now) => {
                request.dry_run = Some(dry_run::for_card(&asker.handle, *candidate, now).await);
            }
        }
    }
}

#[derive(Clone)]
struct Request {
    params: InstallParams,
    manifest: Manifest,
    author: Option<String>,
    ops: Vec<Tool>,
    dry_run: Option<Json>,
}

enum Submitted {
    Installed(Box<InstallView>),
    /// Nothing is recorded until the card can be raised with its trace.
    NeedsTrace(Box<Candidate>, i64),
}

fn submit(desk: &mut Desk, request: Request) -> Result<Submitted, Failure> {
    let Request { params, mut manifest, author, ops, dry_run } = request;
    let InstallParams { script, typescript, manifest: mut text, cwd, bump, ask_again, .. } = params;
    let relayed = desk.settings.relays;
    if !relayed {
        manifest.check_standalone()?;
    }
    // Whoever vouches for a flow approves its bytes alone, and those do not say where `./` is.
    let cwd = cwd.filter(|_| !relayed);
    let binding = manifest.bind(cwd.as_deref(), |path| desk.host.resolve_root(path))?;
    let package = params.package || manifest.needs_instance();
    if package {
        manifest.check_package()?;
    }
    let namespace = params.namespace;
    let binding = Binding { ops, typescript, package, namespace, relayed, ..binding };
    check_placement(desk.settings, &manifest, &binding)?;
    let bumped = if bump { free_version(desk, &manifest, &script, &text)? } else { None };
    if let Some(version) = bumped {
        (manifest.version, text) = (version, Manifest::with_version(&text, version));
    }
    let (flow_id, version) = (manifest.id.clone(), manifest.version);
    let (earlier, row) = match desk.core.flow(&flow_id) {
        Ok(Flow { row, .. }) => (desk.store.installs(row.number, version)?, row.clone()),
        Err(_) => (Vec::new(), FlowRow { owner: author.clone(), ..FlowRow::default() }),
    };
    if relayed && earlier.iter().any(|row| row.binding != binding) {
        let message = format!(
            "version {version} of {flow_id} was installed with other roots, classes or language; \
             raise `version` in the manifest"
        );
        return Err(Failure::new("version_conflict", message));
    }
    manifest.llm.iter().try_for_each(|grant| model::route(&desk.core.models, grant).map(drop))?;
    let grants = Grants { manifest, binding };
    let manifest = bumped.map(|_| text.clone());
    let code = Code::new(script, text, params.libraries);
    let code_hash = code.hash.clone();
    let card = Approval::new(&grants, &code).replacing(&row, &grants.manifest, desk.now.wall);
    let lacks_trace = dry_run.is_none() && !params.skip_dry_run;
    let mut trace = dry_run.clone();
    let submission = Submission { code, grants, author, earlier, ask_again, dry_run };
    if lacks_trace && desk.core.would_raise_card(&submission)? {
        let Submission { code, grants, .. } = submission;
        return Ok(Submitted::NeedsTrace(
            Box::new(Candidate {
                code,
                grants,
                owner: row.owner,
                models: desk.core.models.clone(),
            }),
            desk.now.wall,
        ));
    }
    let installed = desk.core.install(desk.now, submission)?;
    if !installed.new {
        trace = match desk.store.card(&installed.card_id)?.map(|card| card.subject) {
            Some(Subject::Approval { dry_run, .. }) => dry_run,
            _ => None,
        };
    }
    Ok(Submitted::Installed(Box::new(InstallView {
        flow_id,
        version,
        code_hash,
        card_id: installed.card_id,
        state: installed.state,
        new: installed.new,
        warnings: card.warnings.clone(),
        dry_run: trace,
        card,
        manifest,
    })))
}

/// Where nodes share a bus, a flow that named none could be on two, and run twice for one event.
/// An instance is on the node that was asked for it.
pub(crate) fn check_placement(
    settings: &Settings,
    manifest: &Manifest,
    binding: &Binding,
) -> Result<(), Failure> {
    let is_free = binding.package || binding.instance.is_some() || binding.codemode;
    let message = match (&manifest.placement, &settings.node) {
        (Some(node), own) if Some(node) != own.as_ref() => format!(
            "the flow is placed on machine:{node}; install it there, or set `node = \"{node}\"` in \
             config.toml"
        ),
        (None, Some(own)) if settings.shares_bus && !is_free => format!(
            "this node shares its events with others, so a flow must name its node; add \
             \"placement\": \"machine:{own}\" to the manifest"
        ),
        _ => return Ok(()),
    };
    Err(Failure::new("placed_elsewhere", message))
}

/// An agent installs as itself.
fn author(caller: &Caller, params: &InstallParams) -> Result<Option<String>, Failure> {
    let Caller::Agent(agent) = caller else {
        if params.namespace.as_deref().is_some_and(|it| !is_agent_name(it)) {
            return Err(super::invalid("`namespace` is not a name"));
        }
        return match &params.author {
            Some(name) if !is_agent_name(name) => {
                Err(super::invalid("`author` is not an agent's name"))
            }
            author => Ok(author.clone()),
        };
    };
    if params.author.as_ref().is_some_and(|author| author != agent)
        || params.ask_again
        || params.loop_override
        || params.skip_dry_run
        || params.namespace.is_some()
    {
        return Err(not_permitted(
            "only the operator may set `author`, `ask_again`, `loop_override`, `namespace` or `skip_dry_run`",
        ));
    }
    Ok(Some(agent.clone()))
}

/// An agent's flow speaks to no other.
async fn check_targets(asker: &Asker, manifest: &Manifest) -> Result<(), Failure> {
    let Some(agent) = asker.caller.agent().filter(|it| *it != UNVERIFIED) else { return Ok(()) };
    let others = || manifest.named_agents().filter(|named| *named != agent);
    if others().next().is_none() {
        return Ok(());
    }
    let own = agent.to_owned();
    let aliases = asker.handle.host(move |host| host.aliases(&own)).await?.await?;
    let Some(other) = others().find(|named| aliases.iter().all(|it| it != named)) else {
        return Ok(());
    };
    let message = format!("{agent} may not install a flow that names the agent {other}");
    Err(Failure::new("foreign_agent_target", message))
}

/// The version that these bytes must have in order to be the flow's newest, if not their own.
fn free_version(
    desk: &mut Desk,
    manifest: &Manifest,
    script: &str,
    text: &str,
) -> Result<Option<u32>, Failure> {
    let Ok(flow) = desk.core.flow(&manifest.id) else { return Ok(None) };
    let Some(highest) = desk.store.highest_install(flow.row.number)? else { return Ok(None) };
    let same =
        code_hash(script, &Manifest::with_version(text, highest.version)) == highest.code_hash;
    let free = highest.version.saturating_add(u32::from(!same));
    Ok((free > manifest.version).then_some(free))
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApproveParams {
    pub flow_id: String,
    pub code_hash: String,
    /// The card that was read, which also fixes the roots.
    pub card_id: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct FlowParams {
    pub flow_id: String,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Decision {
    pub flow_id: String,
    pub version: u32,
    pub code_hash: String,
    pub state: InstallState,
    /// It has a schedule, and nothing is here to fire it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_daemon: bool,
}

impl Decision {
    fn new(install: &Install, state: InstallState) -> Decision {
        let Manifest { id, version, .. } = &install.grants.manifest;
        Decision {
            flow_id: id.clone(),
            version: *version,
            code_hash: install.code_hash.clone(),
            state,
            needs_daemon: false,
        }
    }
}

pub(super) async fn approve(asker: Asker, params: ApproveParams) -> Result<Decision, Failure> {
    let ApproveParams { flow_id, code_hash, card_id } = params;
    asker
        .change(move |desk, _| {
            let install = desk.core.approve(desk.now, &flow_id, &code_hash, card_id.as_deref())?;
            let has_schedule =
                install.grants.manifest.trigger.schedule().is_some() && !install.is_package();
            let needs_daemon = has_schedule && desk.settings.mode != crate::Mode::Serve;
            Ok(Decision { needs_daemon, ..Decision::new(&install, InstallState::Approved) })
        })
        .await
}

pub(super) async fn reject(asker: Asker, params: FlowParams) -> Result<Decision, Failure> {
    asker
        .change(move |desk, _| {
            Ok(Decision::new(&*desk.core.reject(&params.flow_id)?, InstallState::Rejected))
        })
        .await
}
