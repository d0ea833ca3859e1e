use super::Checked;
use super::facts::Facts;
use crate::history::Observation;

pub const PROMISE: &str = "A capturing dry run reaches no host, and a live one only reads.";

pub fn check(facts: &Facts) -> Checked {
    for (at, what) in facts.events() {
        let Observation::SentByDryRun { request } = what else { continue };
        let (method, target) = (&request.method, &request.target);
        require!(request.is_read(), at, "a dry run sent the write {method} {target}");
        let mut asks = facts.asks_of("flow.dry_run");
        let is_live = asks.any(|ask| ask.at < at && ask.params["mode"] == "live");
        require!(is_live, at, "a capturing dry run sent {method} {target}");
    }
    Ok(())
}
