//! Installing a version, and the operator's decision on it.

use std::sync::Arc;

use super::{Core, Flow, Install};
use crate::calls::Grants;
use crate::manifest::{Manifest, Tool};
use crate::text::excerpt;
use crate::{
    Announcement, Change, Code, Failure, FlowNumber, FlowRow, InstallRow, InstallState, Json, Now,
    Subject, Topic,
};

/// A version that someone wants installed.
#[derive(Debug)]
pub struct Submission {
    pub code: Code,
    pub grants: Grants,
    /// The agent that sent it; none for the operator.
    pub author: Option<String>,
    /// The flow's earlier installs with the same version number, newest first.
    pub earlier: Vec<InstallRow>,
    /// Ask again even if the operator has rejected exactly this.
    pub ask_again: bool,
    /// The trace for its card.
    pub dry_run: Option<Json>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Installed {
    pub card_id: String,
    pub state: InstallState,
    pub new: bool,
}

impl Core {
    pub fn install(&mut self, now: Now, submission: Submission) -> Result<Installed, Failure> {
        self.check_denied(submission.author.as_deref(), &submission.grants)?;
        if let Some(known) = self.known_install(&submission)? {
            return Ok(Installed {
                card_id: known.card_id.clone(),
                state: known.state,
                new: false,
            });
        }
        let Submission { code, grants, author, dry_run, .. } = submission;
        let flow = self.flow_or_new(&grants.manifest.id, author);
        self.close_pending(flow, InstallState::Stale);

        self.last.install += 1;
        let number = self.last.install;
        let card_id = format!("c{number}-{:012x}", self.tag);
        let install = Install {
            number,
            flow,
            code_hash: code.hash.clone(),
            card_id: card_id.clone(),
            grants,
        };
        let Manifest { id, version, purpose, .. } = &install.grants.manifest;
        let title = format!("{id}, version {version}, waits for your approval");
        let told = Announcement {
            body: purpose.clone(),
            ..Announcement::new(now, Topic::Card, id, title)
        };
        self.out
            .changes
            .extend([Change::CodeSaved(code), Change::InstallSaved(install.pending_row())]);
        self.out.raise(
            card_id.clone(),
            flow,
            Subject::Approval { install: number, dry_run },
            Some(told),
            now,
        );
        self.flow_mut(flow).pending = Some(Arc::new(install));
        self.save_flow(flow);
        Ok(Installed { card_id, state: InstallState::Pending, new: true })
    }

    pub fn would_raise_card(&self, submission: &Submission) -> Result<bool, Failure> {
        Ok(self.known_install(submission)?.is_none())
    }

    /// Approves the pending install if it is the one the operator saw: these bytes and, if given,
    /// this card. Gives the approved install.
    pub fn approve(
        &mut self,
        now: Now,
        flow_id: &str,
        code_hash: &str,
        card_id: Option<&str>,
    ) -> Result<Arc<Install>, Failure> {
        let flow = self.flow(flow_id)?;
        let seen = |install: &Arc<Install>| {
            install.code_hash == code_hash && card_id.is_none_or(|id| id == install.card_id)
        };
        let Some(install) = flow.pending.clone().filter(seen) else {
            return flow.approved.clone().filter(seen).ok_or_else(|| not_pending(flow));
        };
        self.close_pending(install.flow, InstallState::Approved);
        self.adopt(now, install.clone());
        self.upgrade_instances(now, &install);
        Ok(install)
    }

    /// Makes this the version that the flow's new runs have.
    pub(super) fn adopt(&mut self, now: Now, install: Arc<Install>) {
        let number = install.flow;
        let flow = self.flow_mut(number);
        flow.remember_filters(now);
        // A schedule keeps its position through a version that leaves its times as they were.
        let schedules = [flow.schedule(), install.grants.manifest.trigger.schedule()];
        let [old, new] = schedules.map(|schedule| schedule.map(|it| &it.timing));
        if old != new {
            flow.row.position = schedules[1].map_or(now.wall, |it| it.start(now.wall));
        }
        flow.row.first_approved_at.get_or_insert(now.wall);
        flow.row.epochs.insert(install.kv().epoch);
        self.replace_approved(install);
        self.fill_slots(now, number);
        self.drop_old_state(number);
    }

    /// Records an install that needs no card, of code that is stored.
    pub(super) fn install_approved(
        &mut self,
        flow: FlowNumber,
        code_hash: String,
        grants: Grants,
    ) -> Arc<Install> {
        self.last.install += 1;
        let install =
            Install { number: self.last.install, flow, code_hash, card_id: String::new(), grants };
        let row = InstallRow { state: InstallState::Approved, ..install.pending_row() };
        self.out.changes.push(Change::InstallSaved(row));
        Arc::new(install)
    }

    pub(super) fn check_denied(&self, agent: Option<&str>, grants: &Grants) -> Result<(), Failure> {
        let rules = agent.and_then(|agent| self.rules.get(agent));
        let mut names = grants.binding.ops.iter().map(Tool::name);
        let Some(name) = names.find(|name| rules.is_some_and(|rules| rules.denies(name))) else {
            return Ok(());
        };
        Err(Failure::new(
            "denied",
            format!("{} is denied to this agent, and so to its flows", excerpt(&name)),
        ))
    }

    pub(super) fn replace_approved(&mut self, install: Arc<Install>) {
        let number = install.flow;
        if let Some(replaced) = self.flow_mut(number).approved.replace(install) {
            let (install, state) = (replaced.number, InstallState::Stale);
            self.out.changes.push(Change::InstallDecided { install, state });
        }
        self.save_flow(number);
    }

    pub fn reject(&mut self, flow_id: &str) -> Result<Arc<Install>, Failure> {
        let flow = self.flow(flow_id)?;
        let install = flow.pending.clone().ok_or_else(|| not_pending(flow))?;
        self.close_pending(install.flow, InstallState::Rejected);
        self.save_flow(install.flow);
        Ok(install)
    }

    /// The install that already stands for this submission, if no new card is called for.
    fn known_install<'a>(
        &self,
        submission: &'a Submission,
    ) -> Result<Option<&'a InstallRow>, Failure> {
        let Submission { code, grants, author, earlier, ask_again, .. } = submission;
        let (id, version) = (&grants.manifest.id, grants.manifest.version);
        let Ok(flow) = self.flow(id) else { return Ok(None) };
        if author.is_some() && *author != flow.row.owner {
            let message = format!("the flow id {id:?} belongs to someone else; choose another");
            return Err(Failure::new("flow_id_taken", message));
        }
        let kind = |it: &Grants| (it.binding.package, it.manifest.template.is_some());
        let has_instances = !self.instances_of(flow.row.number).is_empty();
        let is_other = |it: &Arc<Install>| kind(&it.grants) != kind(grants);
        if flow.approved.as_ref().is_some_and(is_other)
            && (has_instances || flow.runs().next().is_some())
        {
            let message = format!(
                "{id} is in use as another kind of flow; revoke it first, or choose another id"
            );
            return Err(Failure::new("flow_id_taken", message));
        }
        // A pack's files are pinned, and basal never writes them.
        let bump = if grants.binding.namespace.is_some() { "" } else { ", or pass --bump" };
        if earlier.iter().any(|row| row.code_hash != code.hash) {
            let message = format!(
                "version {version} of {id} was installed with other bytes; raise `version` in the \
                 manifest{bump}"
            );
            return Err(Failure::new("version_conflict", message));
        }
        let approved = flow.approved.as_ref().map_or(0, |install| install.grants.manifest.version);
        if version < approved {
            let message = format!(
                "version {approved} of {id} is approved, so version {version} cannot be; raise \
                 `version` in the manifest{bump}"
            );
            return Err(Failure::new("version_conflict", message));
        }
        let same = earlier.iter().find(|row| row.binding == grants.binding);
        Ok(same.filter(|row| match row.state {
            InstallState::Pending | InstallState::Approved => true,
            InstallState::Rejected => !ask_again,
            InstallState::Stale | InstallState::Revoked => false,
        }))
    }

    pub(super) fn flow_or_new(&mut self, id: &str, owner: Option<String>) -> FlowNumber {
        *self.flow_numbers.entry(id.to_owned()).or_insert_with(|| {
            self.last.flow += 1;
            let number = self.last.flow;
            let row = FlowRow { number, id: id.to_owned(), owner, ..FlowRow::default() };
            self.flows.insert(number, Flow::new(row));
            number
        })
    }

    pub(super) fn close_pending(&mut self, flow: FlowNumber, state: InstallState) {
        if let Some(pending) = self.flow_mut(flow).pending.take() {
            self.out.changes.extend([
                Change::InstallDecided { install: pending.number, state },
                Change::CardClosed { card_id: pending.card_id.clone() },
            ]);
        }
    }

    pub(super) fn save_flow(&mut self, number: FlowNumber) {
        let flow = self.flow_mut(number);
        flow.row.approved = flow.approved.as_ref().map(|install| install.number);
        flow.row.pending = flow.pending.as_ref().map(|install| install.number);
        let row = flow.row.clone();
        self.out.changes.push(Change::FlowSaved(row));
        self.index(number);
    }
}

fn not_pending(flow: &Flow) -> Failure {
    let id = &flow.row.id;
    match &flow.pending {
        None => Failure::new("stale", format!("{id} has no version that waits for a decision")),
        Some(_) => Failure::new(
            "hash_mismatch",
            format!(
                "that is not the version of {id} that waits for approval; install it again and \
                 read its card"
            ),
        ),
    }
}
