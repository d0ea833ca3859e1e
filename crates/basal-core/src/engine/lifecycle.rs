//! A flow after its approval: disabled and enabled, revoked, uninstalled, restored, and failing.

use serde_json::json;

use super::Core;
use super::runs::Mail;
use crate::calls::DigestAction;
use crate::codemode::is_codemode;
use crate::journal::End;
use crate::{
    Announcement, Change, Disabled, Disabler, Effect, Failure, FlowNumber, InboxItem, InstallState,
    Json, KvSpace, Now, RunId, RunNumber, RunState, Subject, Topic,
};

/// A flow's owner hears when it has failed this often in a row.
const KEEPS_FAILING: u32 = 3;

const WITH_ITS_PACKAGE: &str = "its package was disabled";

fn is_with_its_package(disabled: &Disabled) -> bool {
    disabled.by >= Disabler::Operator && disabled.reason.as_deref() == Some(WITH_ITS_PACKAGE)
}

pub(super) fn revoked() -> End {
    End::Cancelled(Failure::new("revoked", "the flow's approval was revoked"))
}

impl Core {
    /// Its runs in flight go on, and no other starts. Says whether that is a change.
    pub fn disable(
        &mut self,
        now: Now,
        number: FlowNumber,
        by: Disabler,
        reason: Option<String>,
    ) -> bool {
        let mut disabled = Disabled { by, reason, at: now.wall, card_id: None, own: None };
        let row = &mut self.flow_mut(number).row;
        let was_enabled = row.disabled.is_none();
        // While its package is off, an instance's own switch is kept beneath the package's.
        if let Some(shared) = row.disabled.as_mut().filter(|it| is_with_its_package(it)) {
            if shared.own.as_ref().is_none_or(|own| own.by < by) {
                shared.own = Some(disabled.into());
                self.save_flow(number);
            }
            return false;
        }
        // The stronger word stands, so that an owner cannot undo another's.
        if row.disabled.as_ref().is_some_and(|was| was.by >= by) {
            return false;
        }
        self.close_disabled_card(number);
        if by == Disabler::RateLimit {
            let (id, reason) =
                (&self.flows[&number].row.id, disabled.reason.clone().unwrap_or_default());
            let told = Announcement::new(now, Topic::Disabled, id, format!("{id} was disabled"));
            self.out.warn(Announcement { body: reason.clone(), ..told.clone() });
            let id = format!("d{number}-{}-{:012x}", now.uptime, self.tag);
            disabled.card_id = Some(id.clone());
            let told = Announcement { kind: Topic::Card, body: reason.clone(), ..told };
            self.out.raise(id, number, Subject::Disabled { reason }, Some(told), now);
        }
        self.switch(now, number, Some(disabled));
        for instance in self.instances_of(number) {
            self.close_disabled_card(instance);
            let own = match self.flows[&instance].row.disabled.clone() {
                Some(shared) if is_with_its_package(&shared) => shared.own,
                own => own.map(Box::new),
            };
            let (by, reason) = (by.max(Disabler::Operator), Some(WITH_ITS_PACKAGE.to_owned()));
            self.switch(
                now,
                instance,
                Some(Disabled { by, reason, at: now.wall, card_id: None, own }),
            );
        }
        was_enabled
    }

    /// Due times that passed meanwhile do not fire. Says whether that is a change.
    pub fn enable(&mut self, now: Now, number: FlowNumber, by: Disabler) -> Result<bool, Failure> {
        let Some(disabled) = &self.flows[&number].row.disabled else { return Ok(false) };
        if by == Disabler::Owner && disabled.by != Disabler::Owner {
            let message = "only the operator may enable a flow that its owner did not disable";
            return Err(Failure::new("not_permitted", message));
        }
        self.close_disabled_card(number);
        self.switch(now, number, None);
        for instance in self.instances_of(number) {
            if let Some(shared) =
                self.flows[&instance].row.disabled.clone().filter(is_with_its_package)
            {
                self.switch(now, instance, shared.own.map(|own| *own));
            }
        }
        Ok(true)
    }

    fn switch(&mut self, now: Now, number: FlowNumber, disabled: Option<Disabled>) {
        let is_enabled = disabled.is_none();
        if is_enabled {
            self.pass_due_times(now, number);
            self.flow_mut(number).rate = Default::default();
        }
        let flow = self.flow_mut(number);
        flow.remember_filters(now);
        flow.row.disabled = disabled;
        self.save_flow(number);
        match is_enabled {
            true => self.fill_slots(now, number),
            false => self.out.effects.push(Effect::Halted),
        }
    }

    /// Withdraws the approval, and stops every unfinished run. No call is authorised after it.
    pub fn revoke(&mut self, now: Now, number: FlowNumber) -> bool {
        if self.flows[&number].row.instance.is_some() {
            return self.stop_instance(now, number, None);
        }
        for instance in self.instances_of(number) {
            self.stop_instance(now, instance, None);
        }
        self.flow_mut(number).remember_filters(now);
        let revoked = self.flow_mut(number).approved.take();
        self.flow_mut(number).row.allowed.clear();
        let state = InstallState::Revoked;
        self.out.changes.extend(
            revoked.as_ref().map(|it| Change::InstallDecided { install: it.number, state }),
        );
        self.save_flow(number);
        let end = self::revoked();
        for run in self.flows[&number].runs().collect::<Vec<_>>() {
            self.post(now, run, Mail::Stop(end.clone()));
        }
        revoked.is_some()
    }

    /// Frees the id of a flow that was revoked, and drops its state. Its ended runs can still be seen.
    pub fn uninstall(&mut self, number: FlowNumber) -> Result<(), Failure> {
        let (id, unsettled) =
            (self.flows[&number].row.id.clone(), self.flows[&number].runs().count());
        if unsettled > 0 {
            let message = format!(
                "{id} is revoked, but {unsettled} of its runs have effects to settle; see \
                 `ck-basal runs --flow {id}`, then uninstall it again"
            );
            return Err(Failure::new("unsettled", message));
        }
        self.close_pending(number, InstallState::Stale);
        self.close_disabled_card(number);
        self.flow_numbers.remove(&id);
        let row = &mut self.flow_mut(number).row;
        row.uninstalled = true;
        let epochs = std::mem::take(&mut row.epochs).into_iter();
        let spaces =
            epochs.map(|epoch| KvSpace { flow: number, epoch }).chain([KvSpace::notices(number)]);
        self.out.changes.extend(spaces.map(|space| Change::KvDropped { space }));
        self.out.changes.push(Change::StatusesDropped { flow_id: id });
        self.save_flow(number);
        Ok(())
    }

    /// This store is a copy from the past, and the world has moved on.
    pub fn restored(&mut self, now: Now) {
        let reason = "the store was restored from a backup";
        // Programs start only when an agent sends them, and instances follow their packages.
        let flows = self.flows().filter(|it| !is_codemode(&it.row.id) && it.row.instance.is_none());
        for number in flows.map(|flow| flow.row.number).collect::<Vec<_>>() {
            self.disable(now, number, Disabler::Restore, Some(reason.to_owned()));
        }
        let message =
            format!("{reason} in which this run was unfinished; it may have gone further");
        for run in self.runs.keys().copied().collect::<Vec<_>>() {
            self.post(now, run, Mail::Abandon(End::Stopped(Failure::new("restored", &message))));
        }
    }

    pub fn cancel(&mut self, now: Now, run: RunNumber) {
        let end = End::Cancelled(Failure::new("cancelled", "the run was cancelled"));
        self.post(now, run, Mail::Stop(end));
    }

    /// The operator hears of the first failure in a row, an owner of a flow that keeps failing, and
    /// each of them again when it succeeds.
    pub(super) fn count_end(&mut self, now: Now, number: FlowNumber, run_id: RunId, end: &End) {
        let row = &mut self.flow_mut(number).row;
        let (id, before) = (row.id.clone(), row.failures);
        row.failures = match end.state() {
            RunState::Succeeded => 0,
            RunState::Failed => before.saturating_add(1),
            _ => before,
        };
        let (owner, after) = (row.owner.clone(), row.failures);
        if after == before {
            return;
        }
        self.save_flow(number);
        let (title, body) = match end.clone().into_outcome() {
            Ok(_) => {
                (format!("{id} works again"), format!("It had failed {before} times in a row."))
            }
            Err(error) if after == 1 => {
                (format!("{id} failed"), format!("{:.1000}", error.message))
            }
            Err(error) => (format!("{id} keeps failing"), format!("{:.1000}", error.message)),
        };
        let tells_owner = after == KEEPS_FAILING || after == 0 && before >= KEEPS_FAILING;
        if let Some(owner) = owner.filter(|_| tells_owner) {
            let kind = if after == 0 { "recovered" } else { "failing" };
            let code = end.clone().into_outcome().err().map(|error| error.code);
            let data = json!({"kind": kind, "failures": after.max(before), "code": code});
            let item = Json::of(&json!({"title": title, "body": body, "data": data}));
            let item = InboxItem {
                flow_id: id.clone(),
                run_id,
                action: DigestAction::Wake,
                item,
                at: now.wall,
            };
            self.out.post(owner, item, None);
        }
        if after <= 1 {
            let told = Announcement::new(now, Topic::Failed, &id, title);
            self.out.announce(Announcement { body, run_id: Some(run_id), ..told });
        }
    }

    /// Drops the values of each epoch that neither the approved version nor a run has.
    pub(super) fn drop_old_state(&mut self, number: FlowNumber) {
        let flow = &self.flows[&number];
        let Some(approved) = flow.approved.as_ref().filter(|_| flow.row.epochs.len() > 1) else {
            return;
        };
        let is_used = |epoch: u32| {
            approved.kv().epoch == epoch
                || flow.runs().any(|run| self.runs[&run].install.kv().epoch == epoch)
        };
        let unused: Vec<u32> = flow.row.epochs.iter().copied().filter(|it| !is_used(*it)).collect();
        for epoch in unused {
            self.flow_mut(number).row.epochs.remove(&epoch);
            self.out.changes.push(Change::KvDropped { space: KvSpace { flow: number, epoch } });
            self.save_flow(number);
        }
    }

    /// The flow stays as it is, and the question is closed.
    pub fn close_disabled_card(&mut self, number: FlowNumber) {
        let disabled = self.flow_mut(number).row.disabled.as_mut();
        if let Some(card_id) = disabled.and_then(|disabled| disabled.card_id.take()) {
            self.out.changes.push(Change::CardClosed { card_id });
            self.save_flow(number);
        }
    }
}
