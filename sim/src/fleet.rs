//! Puts some plans under a fleet's core, on a shared bus, or both.

use fastrand::Rng;

use crate::Plan;
use crate::flow::{Flow, Statement};
use crate::plan::{Action, Step};
use crate::trigger::On;

const MISHAPS: [u8; 4] = [0, 10, 30, 50];
const OUTAGES_MS: [u64; 3] = [50, 15_000, 600_000];

pub fn join(mut plan: Plan, seed: u64) -> Plan {
    let mut random = Rng::with_seed(seed);
    let has = |test: fn(&Action) -> bool| plan.steps.iter().any(|step| test(&step.action));
    if has(|it| matches!(it, Action::Submit(_))) || plan.flows.iter().any(|it| it.is_template) {
        return plan;
    }
    // A restored copy has forgotten events that the bus will not deliver again.
    let may_share = has(|it| matches!(it, Action::Emit(_))) && !has(|it| *it == Action::Restore);
    let relays = random.u8(..4) == 0;
    let shares_bus = may_share && random.u8(..5) < 3;
    if relays {
        relay(&mut plan, &mut random);
    }
    if shares_bus {
        share_bus(&mut plan, &mut random);
    }
    if relays || shares_bus {
        plan.settings.mishaps = MISHAPS[random.usize(..MISHAPS.len())];
    }
    plan
}

fn relay(plan: &mut Plan, random: &mut Rng) {
    plan.settings.relays = true;
    for flow in plan.flows.iter_mut().filter(|flow| !flow.is_endless()) {
        let sink = if random.bool() { Statement::Digest } else { Statement::Status };
        flow.script.insert(random.usize(..=flow.script.len()), sink);
    }
    // Late in the plan, since the flow may get no approval again until the end.
    if let Some(flow) = plan.flows.first().filter(|flow| flow.on.is_some() && random.bool()) {
        let place = random.usize(plan.steps.len() / 2..=plan.steps.len());
        plan.steps.insert(place, Action::Withdraw(flow.id.clone()).into());
    }
    for Step { action, .. } in &mut plan.steps {
        match action {
            Action::Revoke(flow) if random.u8(..4) > 0 => *action = Action::Withdraw(flow.clone()),
            _ => {}
        }
    }
}

fn share_bus(plan: &mut Plan, random: &mut Rng) {
    plan.settings.shares_bus = true;
    // Events come late to a flow that was off.
    let listener = plan.flows.iter().find(|flow| matches!(flow.on, Some(On::Push(_))));
    if let Some(Flow { id, .. }) = listener {
        let emits = (0..6).map(|number| Action::Emit(1_000 + number));
        let actions = [Action::Outage(15_000), Action::Disable(id.clone())].into_iter();
        let actions = actions.chain(emits).chain([Action::Enable(id.clone())]);
        plan.steps.extend(actions.map(|action| Step { after_ms: 100, action }));
    }
    // Not always, since it also brings back an event that was wrongly lost.
    if random.u8(..4) == 0 {
        plan.steps.push(Step { after_ms: 100, action: Action::Redeliver });
    }
    for _ in 0..random.u8(..3) {
        let outage = Action::Outage(OUTAGES_MS[random.usize(..OUTAGES_MS.len())]);
        plan.steps.insert(random.usize(..plan.steps.len()), outage.into());
    }
}
