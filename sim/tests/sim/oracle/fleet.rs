//! The same for a fleet's core and a shared bus.

use super::*;

/// The digest is sent twice, the sleep makes a second activation, and the event comes by the bus.
const PLAN: &str = r#"{
  "settings": {"relays": true, "shares_bus": true},
  "flows": [{"id": "a", "version": 1, "on": {"push": null}, "script": [
    {"sleep": 20000}, "digest", "status"
  ]}],
  "steps": [
    {"do": {"deploy": "a@1"}},
    {"do": {"emit": 0}},
    {"after_ms": 1000, "do": {"inject": {"fault": "reply_lost", "at": "effect"}}}
  ]
}"#;

const DIGEST: usize = 1;

#[rustfmt::skip]
pub const LIES: &[Lie] = {
    use Invariant::{Bus, Events, Local, Sinks, Vouching};
    use Observation::*;
    &[
        (Vouching, "without a fresh yes", |it| it.0.retain(|it| !matches!(it.what, Vouched { .. }))),
        (Vouching, "without a fresh yes", |it| *last!(it, Vouched { is_approved, .. } => is_approved) = false),
        (Vouching, "without a fresh yes", |it| *last!(it, Vouched { question, .. } => question) = 1),
        (Vouching, "without a fresh yes", |it| last!(it, Questioned { trigger, .. } => trigger).push('!')),
        (Vouching, "without a fresh yes", |it| {
            let at = it.0.iter().rposition(|it| matches!(it.what, Vouched { .. })).unwrap();
            it.0.insert(at, Event { what: Opening, ..it.0[at] });
        }),
        (Vouching, "nobody withdrew", |it| it.fail("revoked")),

        (Sinks, "a power cut would forget it", |it| last!(it, Relayed(it) => it).is_durable = false),
        (Sinks, "was relayed again as", |it| last!(it, Relayed(it) if it.call.ends_with("#1") => it).bytes.push('!')),
        (Sinks, "was relayed again as", |it| last!(it, Relayed(it) if it.call.ends_with("#1") => it).key.push('!')),
        (Sinks, "share the key", |it| each!(it, Relayed(it) => it).for_each(|it| it.key = "k".into())),
        (Sinks, "took effect twice", |it| it.repeat(|it| matches!(it, Sunk { .. }))),
        (Sinks, "never gave", |it| it.0.retain(|it| !matches!(it.what, Sunk { .. }))),
        (Sinks, "took effect, and is `cancelled`", |it| it.call(DIGEST).state = "cancelled".into()),
        (Sinks, "no journal has the sinks", |it| it.run().calls.truncate(DIGEST)),
        (Local, "no journal has the item", |it| {
            let item = json!({"run_id": it.run().run_id, "item": it.call(DIGEST).args["item"]});
            it.remains().inbox.push(item);
        }),

        (Bus, "never reached the bus", |it| it.0.retain(|it| !matches!(it.what, Published { .. }))),
        (Bus, "was never taken in", |it| it.0.retain(|it| !matches!(it.what, Acknowledged { .. }))),
        (Bus, "never came from the bus", |it| it.0.retain(|it| !matches!(it.what, Delivered { .. }))),
        (Events, "started no run", |it| it.remains().runs.clear()),
        (Events, "started 2 runs", |it| {
            let run = it.run().clone();
            it.remains().runs.push(run);
        }),
    ]
};

#[test]
fn the_invariants_of_a_fleet_object_to_each_history_that_breaks_them() {
    objects_to_each(&History::of(PLAN), LIES);
}
