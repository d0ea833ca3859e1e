//! The same for models.

use basal_sim::history::Prompt;

use super::*;

const PLAN: &str = r#"{
  "flows": [{"id": "a", "version": 1, "budget": {"dollars_per_run": 9000}, "script": ["agent"]}],
  "steps": [{"do": {"deploy": "a@1"}}, {"do": {"trigger": {"flow": "a"}}}]
}"#;

impl History {
    fn prompt(&mut self) -> &mut Prompt {
        last!(self, Observation::Prompted(prompt) => prompt)
    }

    fn bill(&mut self) -> &mut u64 {
        last!(self, Observation::Billed { tokens, .. } => tokens)
    }
}

#[rustfmt::skip]
pub const LIES: &[Lie] = {
    use Invariant::Budgets;
    use Observation::Prompted;
    &[
        (Budgets, "would lose a reservation", |it| it.repeat(|it| matches!(it, Prompted(_)))),
        (Budgets, "has its answer", |it| it.prompt().is_answered = true),
        (Budgets, "and then to other", |it| {
            let again = Prompt { model: "other".into(), reservations: 2, ..it.prompt().clone() };
            it.add(Prompted(again));
        }),
        (Budgets, "before its time", |it| it.prompt().not_before = i64::MAX),
        (Budgets, "heard of an unknown", |it| it.prompt().results.push("outcome_unknown".into())),
        (Budgets, "passed /model_cost_usd/per_run", |it| *it.bill() = 9_000),
        (Budgets, "passed /model_cost_usd/usd", |it| *it.bill() = 2_000_000_000),
        (Budgets, "passed /llm/token_cap", |it| *it.bill() = 5_000_000_000),
        (Budgets, "was billed", |it| *it.bill() += 1),
        (Budgets, "tokens, for", |it| *it.bill() -= 1),
        (Budgets, "and their flows", |it| it.remains().spent.clear()),
    ]
};

#[test]
fn the_budgets_invariant_objects_to_each_history_that_breaks_it() {
    objects_to_each(&History::of(PLAN), LIES);
}
