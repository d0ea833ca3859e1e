//! Instances of packages and templates: making, upgrading and ending them.
//!
//! An instance is a flow of its agent's. Its installs share the package's code, and need no card.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::{Map, Value, json};

use super::runs::Mail;
use super::{Core, Flow, Install};
use crate::calls::Grants;
use crate::event::{Event, OWN_MODULE};
use crate::journal::End;
use crate::text::excerpt;
use crate::{Change, Failure, FlowNumber, InstallState, Instance, Json, Now, Read, duration};

/// One package's live instances.
#[derive(Debug, Default)]
pub(super) struct Roll {
    all: BTreeSet<FlowNumber>,
    per_agent: BTreeMap<String, u32>,
}

#[derive(Debug)]
pub struct Instantiation<'a> {
    pub package: &'a str,
    /// By default the approved one, and no other will do.
    pub version: Option<u32>,
    pub agent: &'a str,
    pub values: &'a Map<String, Value>,
    /// For a template, and only for one.
    pub lifetime_ms: Option<u64>,
    pub generation: Option<u64>,
}

#[derive(Debug)]
pub struct Instantiated {
    pub flow: FlowNumber,
    pub new: bool,
    pub previous_version: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Ending {
    /// By its script or its one due time. The runs that have started go on.
    Done,
    Stopped,
    Expired,
}

pub(super) fn expired() -> End {
    End::Cancelled(Failure::new("expired", "its instance has expired"))
}

impl Core {
    /// The approved version of a package.
    pub fn package(&self, id: &str, version: Option<u32>) -> Result<Arc<Install>, Failure> {
        let approved = self.flow(id).ok().and_then(|flow| flow.approved.clone());
        let Some(package) = approved.filter(|it| it.is_package()) else {
            let message = format!("no package or template `{}` is approved", excerpt(id));
            return Err(Failure::new("package_unknown", message));
        };
        let approved = package.grants.manifest.version;
        if version.is_some_and(|version| version != approved) {
            let message = format!("the approved version of {id} is {approved}");
            return Err(Failure::new("package_version_conflict", message));
        }
        Ok(package)
    }

    /// Asking twice gives the same instance, and never shortens its life.
    pub fn instantiate(
        &mut self,
        now: Now,
        asked: Instantiation,
        resolve: &mut dyn FnMut(&str) -> Result<String, Failure>,
    ) -> Result<Instantiated, Failure> {
        self.expire_instances(now);
        let package = self.package(asked.package, asked.version)?;
        let grants = package.grants.narrow(asked.agent, asked.values, now.wall, resolve)?;
        let known = self.flow(&grants.manifest.id).ok();
        let live = known.and_then(|flow| flow.approved.as_ref());
        let previous_version = live.map(|install| install.grants.manifest.version);
        let before = known.and_then(|flow| flow.row.instance.clone()).unwrap_or_default();
        let generation = asked.generation.unwrap_or(before.generation);
        if let Some(flow) = known.filter(|_| generation < before.generation) {
            return Ok(Instantiated { flow: flow.row.number, new: false, previous_version });
        }
        let new = live.is_none();
        let until =
            lifetime(&package, asked.lifetime_ms)?.map(|ms| now.wall.saturating_add_unsigned(ms));
        let expires_at = until.max(before.expires_at.filter(|_| !new));
        self.check_denied(Some(asked.agent), &grants)?;
        if new {
            self.check_room(&package, asked.agent)?;
            check_due(&grants, now, expires_at)?;
        }

        let flow = self.flow_or_new(&grants.manifest.id, Some(asked.agent.to_owned()));
        let instance = Instance { package: package.flow, expires_at, generation, seq: before.seq };
        self.expiries.remove(&(before.expires_at.unwrap_or_default(), flow));
        self.flow_mut(flow).row.instance = Some(instance);
        let is_upgraded = self.move_to(now, flow, &package, grants);
        self.enter_instance(flow);
        if new {
            self.tell(now, flow, "flow_instance_created");
        } else if expires_at != before.expires_at {
            self.tell(now, flow, "flow_instance_extended");
        }
        self.save_flow(flow);
        Ok(Instantiated { flow, new, previous_version: previous_version.filter(|_| is_upgraded) })
    }

    /// Stops an instance and its runs, unless a later request has been made. Says whether it was live.
    pub fn stop_instance(&mut self, now: Now, flow: FlowNumber, generation: Option<u64>) -> bool {
        let Some(instance) = &mut self.flow_mut(flow).row.instance else { return false };
        if generation.is_some_and(|asked| asked < instance.generation) {
            return false;
        }
        instance.generation = generation.unwrap_or(instance.generation);
        self.end_instance(now, flow, Ending::Stopped)
    }

    /// A package's live instances.
    pub fn instances_of(&self, package: FlowNumber) -> Vec<FlowNumber> {
        self.rolls.get(&package).into_iter().flat_map(|roll| roll.all.iter().copied()).collect()
    }

    fn check_room(&self, package: &Install, agent: &str) -> Result<(), Failure> {
        let Flow { row, .. } = &self.flows[&package.flow];
        if row.disabled.is_some() {
            return Err(Failure::new("flow_disabled", format!("{} is disabled", row.id)));
        }
        let template = package.grants.manifest.template.as_ref();
        let Some((template, roll)) = template.zip(self.rolls.get(&package.flow)) else {
            return Ok(());
        };
        let own = roll.per_agent.get(agent).copied().unwrap_or(0);
        let limit = if own >= template.max_per_agent {
            format!("{} for each agent; end one of yours", template.max_per_agent)
        } else if template.max_live.is_some_and(|most| roll.all.len() >= most as usize) {
            format!("{} in all", roll.all.len())
        } else {
            return Ok(());
        };
        Err(Failure::new(
            "instance_limit_reached",
            format!("{} is at its limit of {limit}", row.id),
        ))
    }

    /// Puts an instance on a version of its package, and says whether it was not on it.
    fn move_to(&mut self, now: Now, flow: FlowNumber, package: &Install, grants: Grants) -> bool {
        let is_same = |it: &Arc<Install>| it.code_hash == package.code_hash && it.grants == grants;
        if self.flows[&flow].approved.as_ref().is_some_and(is_same) {
            return false;
        }
        let install = self.install_approved(flow, package.code_hash.clone(), grants);
        self.adopt(now, install);
        true
    }

    /// A template has a new version. The operator's bounds are now its, so an instance outside them ends.
    pub(super) fn upgrade_instances(&mut self, now: Now, package: &Install) {
        let Some(template) = &package.grants.manifest.template else { return };
        let latest = now.wall.saturating_add_unsigned(template.max_lifetime_ms);
        for flow in self.instances_of(package.flow) {
            let Flow { approved, row, .. } = &self.flows[&flow];
            let narrowing = approved.as_ref().and_then(|it| it.grants.binding.instance.as_ref());
            let grants = narrowing.and_then(|it| {
                let is_real = &mut |path: &str| Ok(path.to_owned());
                package.grants.narrow(&it.agent, &it.values.read().ok()?, now.wall, is_real).ok()
            });
            let Some(grants) = grants.filter(|it| it.manifest.id == row.id) else {
                self.end_instance(now, flow, Ending::Stopped);
                continue;
            };
            if let Some(instance) = &mut self.flow_mut(flow).row.instance
                && let Some(at) = instance.expires_at.filter(|at| *at > latest)
            {
                instance.expires_at = Some(latest);
                self.expiries.remove(&(at, flow));
                self.expiries.insert((latest, flow));
            }
            self.move_to(now, flow, package, grants);
        }
    }

    /// Counts an instance against its package's quotas if it is live, and books its expiry.
    pub(super) fn enter_instance(&mut self, number: FlowNumber) {
        let Flow { row, approved, .. } = &self.flows[&number];
        let Some((instance, agent)) = row.instance.as_ref().zip(row.owner.as_ref()) else { return };
        self.last_seq = self.last_seq.max(instance.seq);
        self.expiries
            .extend(instance.expires_at.filter(|_| !row.uninstalled).map(|at| (at, number)));
        let roll = self.rolls.entry(instance.package).or_default();
        if approved.is_some() && roll.all.insert(number) {
            *roll.per_agent.entry(agent.clone()).or_default() += 1;
        }
    }

    pub(super) fn expire_instances(&mut self, now: Now) {
        while let Some(&(at, flow)) = self.expiries.first()
            && at <= now.wall
        {
            self.expiries.pop_first();
            self.end_instance(now, flow, Ending::Expired);
        }
    }

    /// Says whether it was live.
    pub(super) fn end_instance(&mut self, now: Now, number: FlowNumber, how: Ending) -> bool {
        let Flow { row, .. } = &self.flows[&number];
        let Some((instance, agent)) = row.instance.as_ref().zip(row.owner.as_ref()) else {
            return false;
        };
        let roll = self.rolls.entry(instance.package).or_default();
        let was_live = roll.all.remove(&number);
        if was_live {
            roll.per_agent.entry(agent.clone()).and_modify(|count| *count -= 1);
            let is_expired = how == Ending::Expired;
            self.tell(
                now,
                number,
                if is_expired { "flow_instance_expired" } else { "flow_instance_ended" },
            );
        }
        self.flow_mut(number).remember_filters(now);
        let ended = self.flow_mut(number).approved.take();
        let state = InstallState::Revoked;
        self.out
            .changes
            .extend(ended.map(|it| Change::InstallDecided { install: it.number, state }));
        self.save_flow(number);

        let Flow { queued, started, .. } = &self.flows[&number];
        let stopped = queued.iter().chain(started.iter().filter(|_| how != Ending::Done));
        for run in stopped.copied().collect::<Vec<_>>() {
            let ended = || End::Cancelled(Failure::new("cancelled", "its instance has ended"));
            self.post(
                now,
                run,
                Mail::Stop(if how == Ending::Expired { expired() } else { ended() }),
            );
        }
        self.tidy_instance(now, number);
        was_live
    }

    /// Ends an instance whose one due time has had its run, and removes a template's that has ended.
    /// A package's stays, to remember its generation.
    pub(super) fn tidy_instance(&mut self, now: Now, number: FlowNumber) {
        let flow = &self.flows[&number];
        let Some(expires_at) = flow.row.expires_at().filter(|_| !flow.row.uninstalled) else {
            return;
        };
        let has_fired =
            flow.schedule().and_then(|it| it.once_at()).is_some_and(|at| at <= flow.row.position);
        if flow.runs().next().is_some() {
            return;
        }
        if has_fired {
            self.end_instance(now, number, Ending::Done);
        } else if flow.approved.is_none() && self.uninstall(number).is_ok() {
            self.expiries.remove(&(expires_at, number));
        }
    }

    /// The event commits with the change.
    fn tell(&mut self, now: Now, number: FlowNumber, name: &str) {
        self.last_seq += 1;
        let seq = self.last_seq;
        let Flow { row, approved, .. } = self.flows.get_mut(&number).expect("the flow is known");
        let Some(instance) = &mut row.instance else { return };
        instance.seq = seq;
        let (package, expires_at) = (instance.package, instance.expires_at);
        let version = approved.as_ref().map(|install| install.grants.manifest.version);
        let (flow_id, agent_id) = (row.id.clone(), row.owner.clone().unwrap_or_default());
        let template = self.flows[&package].row.id.clone();
        let body = json!({
            "flow_id": flow_id, "template": template, "version": version, "agent_id": agent_id,
            "expires_at": expires_at, "seq": seq, "at": now.wall,
        });
        let headers = [("flow_id", flow_id), ("template", template), ("agent_id", agent_id)];
        self.out.reads.push_back(Read::Publication(Event {
            module: OWN_MODULE.into(),
            name: name.into(),
            version: 1,
            event_key: format!("{seq}-{:012x}", self.tag),
            headers: headers.map(|(name, value)| (name.to_owned(), value)).into(),
            body: Json::of(&body),
            readers: None,
        }));
    }
}

fn lifetime(package: &Install, asked_ms: Option<u64>) -> Result<Option<u64>, Failure> {
    let id = &package.grants.manifest.id;
    let (code, message) = match (&package.grants.manifest.template, asked_ms) {
        (Some(template), Some(ms)) if ms > template.max_lifetime_ms => {
            let most = duration::format(template.max_lifetime_ms);
            ("lifetime_too_long", format!("an instance of {id} lives at most {most}"))
        }
        (Some(_), Some(0)) => ("invalid_arguments", "`expires_in` is at least 1s".to_owned()),
        (Some(_), None) => {
            ("package_unknown", format!("{id} is a template; call flow.instantiate"))
        }
        (None, Some(_)) => {
            ("package_unknown", format!("{id} is no template; call flow.instance.ensure"))
        }
        _ => return Ok(asked_ms),
    };
    Err(Failure::new(code, message))
}

/// An instance that could never fire would only seem to be waiting.
fn check_due(grants: &Grants, now: Now, expires_at: Option<i64>) -> Result<(), Failure> {
    let why = match grants.manifest.trigger.schedule().and_then(|it| it.once_at()) {
        Some(at) if at <= now.wall => "its time has passed",
        Some(at) if Some(at) >= expires_at => "it would expire before its time; raise `expires_in`",
        _ => return Ok(()),
    };
    Err(Failure::new("param_out_of_bounds", format!("the instance would never fire: {why}")))
}
