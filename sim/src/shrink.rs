//! Making a plan as small as it can be while it still breaks the same invariant.
//!
//! It edits the plan's JSON and keeps what still reads as a plan, so a new step, statement or
//! setting shrinks with no work here.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::oracle::{Invariant, judge};
use crate::plan::Action;
use crate::{Plan, execute};

/// Far more than a plan of a hundred steps needs.
const MAX_EXECUTIONS: u32 = 20_000;

/// How many points a fault is moved over, to let a step before it go.
const MAX_SKIP: u32 = 12;

struct Shrinker {
    best: Plan,
    invariant: Invariant,
    executions: u32,
}

pub fn shrink(plan: &Plan, invariant: Invariant) -> Plan {
    let mut shrinker = Shrinker { best: plan.clone(), invariant, executions: 0 };
    while shrinker.drop_steps() || shrinker.simplify("") || shrinker.drop_step_and_aim_again() {}
    shrinker.best
}

impl Shrinker {
    fn accept(&mut self, plan: Plan) -> bool {
        if plan == self.best || self.executions >= MAX_EXECUTIONS {
            return false;
        }
        self.executions += 1;
        let still_fails =
            judge(&execute(&plan).history).iter().any(|it| it.invariant == self.invariant);
        if still_fails {
            self.best = plan;
        }
        still_fails
    }

    fn drop_steps(&mut self) -> bool {
        let before = self.best.steps.len();
        let mut width = before;
        while width > 0 {
            let mut end = self.best.steps.len();
            while end > 0 {
                let start = end.saturating_sub(width);
                let mut plan = self.best.clone();
                plan.steps.drain(start..end);
                self.accept(plan);
                end = start;
            }
            width /= 2;
        }
        self.best.steps.len() < before
    }

    /// Tries simpler values at this JSON pointer, and then within it.
    fn simplify(&mut self, pointer: &str) -> bool {
        let mut has_shrunk = false;
        loop {
            let whole = json!(self.best);
            let Some(value) = whole.pointer(pointer) else { return has_shrunk };
            let is_accepted = simpler(value).into_iter().any(|simpler| {
                let mut whole = whole.clone();
                *whole.pointer_mut(pointer).expect("it was just found") = simpler;
                // Dropping a field can make a plan longer, where the default is written out.
                let is_shorter = |plan: &Plan| size(plan) < size(&self.best);
                Plan::deserialize(whole).ok().filter(is_shorter).is_some_and(|it| self.accept(it))
            });
            if is_accepted {
                has_shrunk = true;
                continue;
            }
            let children: Vec<String> = match value {
                Value::Array(items) => (0..items.len()).map(|index| index.to_string()).collect(),
                Value::Object(fields) => fields.keys().cloned().collect(),
                _ => Vec::new(),
            };
            for child in children {
                has_shrunk |= self.simplify(&format!("{pointer}/{child}"));
            }
            return has_shrunk;
        }
    }

    /// Some steps only pass the time until a fault's point comes. They can go if it moves.
    fn drop_step_and_aim_again(&mut self) -> bool {
        let steps = self.best.steps.len();
        for (dropped, aimed) in (0..steps).flat_map(|one| (1..steps).map(move |it| (one, it - 1))) {
            for skip in 0..MAX_SKIP {
                let mut plan = self.best.clone();
                plan.steps.remove(dropped);
                let Action::Inject(injection) = &mut plan.steps[aimed].action else { break };
                injection.skip = skip;
                if self.accept(plan) {
                    return true;
                }
            }
        }
        false
    }
}

/// The length of a plan's text, and then the sum of its numbers.
fn size(plan: &Plan) -> (usize, u128) {
    let text = plan.to_text();
    let numbers =
        text.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse::<u128>().ok());
    (text.len(), numbers.sum())
}

fn simpler(value: &Value) -> Vec<Value> {
    match value {
        Value::Number(number) => {
            let number = number.as_u64().unwrap_or(0);
            let near = (number < 64).then(|| number.saturating_sub(1));
            [0, number / 2].into_iter().chain(near).map(Value::from).collect()
        }
        Value::Array(items) => {
            let replaced = |index: usize, with: &[Value]| {
                Value::from([&items[..index], with, &items[index + 1..]].concat())
            };
            let indices = || (0..items.len()).rev();
            let without = indices().map(|index| replaced(index, &[]));
            // A loop or a branch gives way to its body.
            let opened = indices().flat_map(|index| {
                lists_within(&items[index]).into_iter().map(move |body| replaced(index, body))
            });
            without.chain(opened).collect()
        }
        Value::Object(fields) => {
            let without = |name| {
                let mut fields = fields.clone();
                fields.shift_remove(name);
                Value::Object(fields)
            };
            fields.keys().map(without).collect()
        }
        _ => Vec::new(),
    }
}

fn lists_within(value: &Value) -> Vec<&[Value]> {
    match value {
        Value::Array(items) => {
            [&items[..]].into_iter().chain(items.iter().flat_map(lists_within)).collect()
        }
        Value::Object(fields) => fields.values().flat_map(lists_within).collect(),
        _ => Vec::new(),
    }
}
