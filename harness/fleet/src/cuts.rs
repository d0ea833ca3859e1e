//! One story from install to digest, with basal killed at each step of it in turn.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use crate::fleet::{Fleet, on_paid};
use crate::world::{AGENT_NAME, Cut};
use crate::{same, text, until};

const SCRIPT: &str = r#"
const { cart } = trigger.event.body;
await ops.call("shop", "order", { cart });
const { text } = await llm({ prompt: cart });
await sink.digest("ALF", { title: cart, body: text });
return text;
"#;

/// Each request of basal's in the story, and which of that op's it is.
const STEPS: &[(&str, u32)] = &[
    ("agent.list", 1),
    ("flow.install_request", 1),
    ("flow.install_status", 1),
    ("flow.install_status", 2),
    ("flow.install_status", 3),
    ("events_get", 1),
    ("order", 1),
    ("route.select", 1),
    ("session.send", 1),
    ("run.result", 1),
    ("route.set_decision_outcome", 1),
    ("sink.digest", 1),
];
/// Those that follow a cut at `order`.
const LATER_STEPS: &[&str] = &["consent.request", "consent.answers", "consent.ack"];
/// For the others, a request that is lost is no different from an answer that is.
const EFFECTS: &[&str] =
    &["flow.install_request", "order", "session.send", "sink.digest", "consent.request"];

pub async fn run(basal: &Path) -> Result<Value> {
    let ways = |op, nth| {
        let both = [true, false].into_iter().filter(move |it| *it || EFFECTS.contains(&op));
        both.map(move |is_applied| Cut { op, nth, is_applied })
    };
    let mut plans = vec![Vec::new()];
    plans.extend(STEPS.iter().flat_map(|&(op, nth)| ways(op, nth)).map(|cut| vec![cut]));
    let later = LATER_STEPS.iter().flat_map(|op| ways(op, 1));
    plans.extend(later.map(|cut| vec![Cut { op: "order", nth: 1, is_applied: false }, cut]));

    let fleet = Fleet::start(basal).await?;
    for (number, cuts) in plans.iter().enumerate() {
        fleet.world.state().cuts = cuts.clone();
        fleet
            .judge(story(&fleet, &format!("order-{number}")).await)
            .with_context(|| format!("{cuts:?}"))?;
    }
    Ok(json!({"cuts": plans.iter().map(Vec::len).sum::<usize>()}))
}

async fn story(fleet: &Fleet, id: &str) -> Result<()> {
    let world = &fleet.world;
    let fields = json!({
        "trigger": on_paid(id), "sinks": [{"agent": AGENT_NAME, "digest_max": "wake"}],
        "ops": [{"module": "shop", "op": "order"}],
        "llm": {"iq": 50, "token_cap": {"tokens": 100_000, "window": "1d"}, "max_output": 100},
    });
    fleet.deploy(id, fields, SCRIPT).await?;
    for copy in ["", ".again"] {
        fleet.announce(id, id, &format!("{id}{copy}"), &json!({ "cart": id }).to_string()).await?;
    }

    let orders = || world.seen("order", |it| it["cart"] == id);
    // The person looks, and tells the truth, even while basal is down.
    let person = async {
        loop {
            for card in world.seen("consent.request", |it| it["scope"]["flow_id"] == id) {
                let card = &card.params["dedup_key"];
                let choice = ["not_applied", "applied"][orders().len().min(1)];
                let answers = &mut world.state().answers;
                if answers.iter().all(|it| it["elicitation_id"] != *card) {
                    answers.push(json!({"elicitation_id": card, "state": "answered", "answered_choice_id": choice}));
                }
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    let ended = until("the run", async || {
        Ok(fleet.runs(id).await?.into_iter().find(|run| !run["ended_at"].is_null()))
    });
    let run = tokio::select! { run = ended => run?, never = person => never };
    fleet.drained().await?;
    until("every cut to land", async || Ok(world.state().cuts.is_empty().then_some(()))).await?;

    same(
        &json!([run["state"], run["result"], run["error"]]),
        json!(["succeeded", "Thank you", null]),
    )?;
    let counts = [
        world.seen("flow.install_request", |it| it["flow_install"]["flow_id"] == id).len(),
        fleet.runs(id).await?.len(),
        orders().len(),
        world.seen("session.send", |it| it["prompt"] == id).len(),
        world.seen("sink.digest", |it| it["flow_id"] == id && it["item"]["title"] == id).len(),
    ];
    ensure!(counts == [1; 5], "cards, runs, orders, model runs and digests: {counts:?}");
    ensure!(
        text(&orders()[0].stamp["scope"]["attributes"]["flow_id"]) == id,
        "not on the flow's scope"
    );
    Ok(())
}
