//! What a flow and a run have spent on models. A try counts at its reservation until it is settled.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Price, usd};
use crate::manifest::LlmGrant;
use crate::{Failure, Position, duration};

/// A rolling window is kept in this many parts, each of which counts until all of it is past.
const PARTS: u64 = 64;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Amount {
    pub tokens: u64,
    pub nano_usd: u64,
}

/// The reservation for one try: the most that it can cost, and the windows that it counts in.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub model: String,
    pub price: Option<Price>,
    pub amount: Amount,
    tokens_until: i64,
    usd_until: i64,
}

/// A flow's, across its versions. Times are Unix milliseconds.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Spent {
    tokens: u64,
    /// The end of the fixed window that `tokens` is of.
    tokens_until: i64,
    /// By when it stops counting.
    nano_usd: BTreeMap<i64, u64>,
}

impl Spent {
    pub fn is_nothing(&self) -> bool {
        *self == Spent::default()
    }

    /// What counts against the budgets now.
    pub fn at(&self, now: i64) -> Amount {
        let parts = self.nano_usd.range(now.saturating_add(1)..).map(|(_, part)| *part);
        Amount {
            tokens: if now < self.tokens_until { self.tokens } else { 0 },
            nano_usd: parts.fold(0, u64::saturating_add),
        }
    }

    pub fn describe(&self, now: i64, grant: &LlmGrant) -> String {
        let Amount { tokens, nano_usd } = self.at(now);
        let dollars =
            grant.cost.map(|it| format!(", and ${} of ${}", usd(nano_usd), usd(it.nano_usd)));
        format!("{tokens} of {} tokens{}", grant.tokens, dollars.unwrap_or_default())
    }

    /// Takes `amount` from the flow's budgets and the run's, or nothing if one has too little left.
    pub(crate) fn reserve(
        &mut self,
        now: i64,
        grant: &LlmGrant,
        run: Amount,
        route: &super::Route,
        amount: Amount,
    ) -> Result<Hold, Failure> {
        let spent = self.at(now);
        let refuse = |need: String, left: String, budget: String| {
            let message = format!("the call may need {need}, and {left} is left of {budget}");
            Err(Failure::new("budget_exhausted", message))
        };
        let left = grant.tokens.saturating_sub(spent.tokens);
        if amount.tokens > left {
            let budget = format!("`llm.token_cap` in this {}", duration::format(grant.window_ms));
            return refuse(format!("{} tokens", amount.tokens), left.to_string(), budget);
        }
        let budgets = grant.cost.into_iter().flat_map(|cost| {
            [("per_run", cost.per_run, run.nano_usd), ("usd", cost.nano_usd, spent.nano_usd)]
        });
        for (name, budget, used) in budgets {
            let left = budget.saturating_sub(used);
            if amount.nano_usd > left {
                let [need, left] = [amount.nano_usd, left].map(|it| format!("${}", usd(it)));
                return refuse(need, left, format!("`model_cost_usd.{name}`"));
            }
        }

        if now >= self.tokens_until {
            (self.tokens, self.tokens_until) = (0, next_multiple(now, grant.window_ms));
        }
        self.nano_usd.retain(|until, _| now < *until);
        let window_ms = grant.cost.map_or(grant.window_ms, |cost| cost.window_ms);
        let usd_until =
            next_multiple(now.saturating_add_unsigned(window_ms), window_ms.div_ceil(PARTS));
        self.tokens += amount.tokens;
        let part = self.nano_usd.entry(usd_until).or_default();
        *part = part.saturating_add(amount.nano_usd);
        let (model, price, tokens_until) = (route.name.clone(), route.price, self.tokens_until);
        Ok(Hold { model, price, amount, tokens_until, usd_until })
    }

    pub(crate) fn settle(&mut self, hold: &Hold, used: Amount) {
        if self.tokens_until == hold.tokens_until {
            self.tokens = replace(self.tokens, hold.amount.tokens, used.tokens);
        }
        if let Some(part) = self.nano_usd.get_mut(&hold.usd_until) {
            *part = replace(*part, hold.amount.nano_usd, used.nano_usd);
        }
    }
}

fn next_multiple(time: i64, ms: u64) -> i64 {
    let ms = ms.cast_signed();
    time - time.rem_euclid(ms) + ms
}

fn replace(sum: u64, old: u64, new: u64) -> u64 {
    sum.saturating_sub(old).saturating_add(new)
}

/// A run's, from its journal.
#[derive(Debug, Default)]
pub struct Books {
    /// With the reservations of tries that have had no answer.
    pub spent: Amount,
    /// Each call's last try, and whether that is still to be settled.
    tries: BTreeMap<Position, (Hold, bool)>,
}

impl Books {
    pub fn reserve(&mut self, position: Position, hold: &Hold) {
        self.replace(Amount::default(), hold.amount);
        self.tries.insert(position, (hold.clone(), true));
    }

    pub fn settle(&mut self, position: Position, used: Amount) {
        let Some((hold, is_open @ true)) = self.tries.get_mut(&position) else { return };
        *is_open = false;
        let reserved = hold.amount;
        self.replace(reserved, used);
    }

    /// The model that a call was first routed to.
    pub fn model(&self, position: Position) -> Option<&str> {
        Some(&self.tries.get(&position)?.0.model)
    }

    pub(crate) fn open_hold(&self, position: Position) -> Option<&Hold> {
        self.tries.get(&position).filter(|(_, is_open)| *is_open).map(|(hold, _)| hold)
    }

    fn replace(&mut self, old: Amount, new: Amount) {
        let Amount { tokens, nano_usd } = &mut self.spent;
        *tokens = replace(*tokens, old.tokens, new.tokens);
        *nano_usd = replace(*nano_usd, old.nano_usd, new.nano_usd);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::manifest::CostGrant;
    use crate::model::Route;

    const HOUR: i64 = 3_600_000;

    fn reserve(spent: &mut Spent, now: i64, run: u64, tokens: u64, nano_usd: u64) -> Option<Hold> {
        let window_ms = HOUR.cast_unsigned();
        let cost = Some(CostGrant { per_run: 60, nano_usd: 100, window_ms });
        let grant =
            LlmGrant { iq: 0, eq: 0, tokens: 10, window_ms, max_output: 1, tools: false, cost };
        let route = Route { name: "m".into(), iq: 0, eq: 0, price: None };
        let run = Amount { tokens: 0, nano_usd: run };
        spent.reserve(now, &grant, run, &route, Amount { tokens, nano_usd }).ok()
    }

    #[test]
    fn tokens_count_until_the_fixed_window_ends_and_a_late_answer_frees_none_of_the_next() {
        let spent = &mut Spent::default();
        let first = reserve(spent, HOUR - 2, 0, 6, 0).unwrap();
        assert!(reserve(spent, HOUR - 1, 0, 5, 0).is_none());
        assert!(reserve(spent, HOUR - 1, 0, 4, 0).is_some());
        assert!(reserve(spent, HOUR, 0, 10, 0).is_some());

        spent.settle(&first, Amount::default());

        assert!(reserve(spent, HOUR, 0, 1, 0).is_none());
        assert!(reserve(spent, 0, 0, 1, 0).is_none(), "a clock that steps back frees nothing");
    }

    #[test]
    fn dollars_count_for_a_whole_window_from_each_call_and_within_each_run() {
        let spent = &mut Spent::default();
        assert!(reserve(spent, HOUR - 1, 1, 0, 60).is_none());
        let first = reserve(spent, HOUR - 1, 0, 0, 60).unwrap();
        assert!(reserve(spent, 2 * HOUR - 1, 0, 0, 41).is_none());

        spent.settle(&first, Amount { tokens: 0, nano_usd: 59 });

        assert!(reserve(spent, 2 * HOUR - 1, 0, 0, 41).is_some());
        assert_eq!(spent.at(2 * HOUR).nano_usd, 41);
    }
}
