//! Flows as the fleet writes them, and what surrounds them: roles, revocation, events and drains.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use crate::fleet::{As, Fleet, on_paid};
use crate::world::{AGENT, CORE, Cut};
use crate::{list, now_ms, same, text, until};

pub async fn run(basal: &Path) -> Result<Value> {
    let mut fleet = Fleet::start(basal).await?;
    let checks = async {
        let fleet = &mut fleet;
        let done = [
            roles(fleet).await?,
            audience(fleet).await?,
            template(fleet).await?,
            notices_and_rooms(fleet).await?,
            models(fleet).await?,
            keyed(fleet).await?,
            revocation(fleet).await?,
            failing(fleet).await?,
            events(fleet).await?,
            drain(fleet).await?,
            draining_target(fleet).await?,
            upgrade(fleet).await?,
        ];
        Ok(json!({"styles": done.len()}))
    };
    let outcome = checks.await;
    fleet.judge(outcome)
}

async fn roles(fleet: &Fleet) -> Result<()> {
    for (caller, method, code) in [
        (As::Local, "flow.list", "operator_attestation_required"),
        (As::Stranger, "flow.list", "not_permitted"),
        (As::Agent, "flow.health", "not_permitted"),
        (As::Core, "card.list", "not_permitted"),
        (As::Operator, "flow.approve", "unknown_op"),
    ] {
        same(&fleet.op(caller, method, json!({})).await?, code.into())?;
    }
    let foreign = json!({"status": ["someone-else"]});
    same(
        &fleet.install(As::Agent, "foreign", foreign.clone(), "").await?,
        "foreign_agent_target".into(),
    )?;
    for (caller, id, fields, author) in [
        (As::Local, "by-local", foreign, json!({"local": true})),
        (As::Operator, "by-operator", json!({}), json!({"operator": true})),
        (As::Agent, "by-agent", json!({}), json!({"scope": "head"})),
    ] {
        same(&fleet.install(caller, id, fields, "").await?["state"], "pending".into())?;
        let cards =
            fleet.world.seen("flow.install_request", |it| it["flow_install"]["flow_id"] == id);
        same(&cards[0].params["flow_install"]["author"], author)?;
    }
    same(
        &fleet.install(As::Local, "by-agent", json!({"version": 2}), "").await?,
        "flow_id_taken".into(),
    )?;

    // A hint is only a hint, and an answer that has none is found at the next start.
    let state = async |id| {
        let listed = fleet.op(As::Operator, "flow.list", json!({"flow_ids": [id]})).await?;
        anyhow::Ok(listed["flows"][0]["state"].clone())
    };
    fleet
        .op(As::Core, "flow.install_decided", json!({"flow_id": "by-local", "version": 1}))
        .await?;
    same(&state("by-local").await?, "unapproved".into())?;
    fleet.decide("by-local", "active");
    fleet.world.kill_basal()?;
    until("the approval", async || Ok((state("by-local").await? == "enabled").then_some(()))).await
}

async fn audience(fleet: &Fleet) -> Result<()> {
    let claims = json!([{"agent": AGENT, "source_kind": "github"}]);
    let fields = json!({
        "audience": {"kind": "global"}, "facts": {"targets": ["$audience"]}, "claims": claims,
        "sinks": [{"agent": "$audience", "digest_max": "wake", "break_through": true}],
        "status": ["$audience"], "board_read": ["$audience"],
        "ops": [{"module": CORE, "op": "board.read"}, {"module": "shop", "op": "stock"}],
    });
    let script = r#"
        const { boards } = await ops.call("prefrontal-core", "board.read", { limit: 5, stamp: {} });
        const { agent_id } = await facts(boards[0].agent_id, { fields: ["activity"] });
        const item = { title: "Idle", body: "", links: [{ kind: "work", id: "w1" }] };
        const gated = await sink.digest(agent_id, item, "wake", { replace_key: "k" }).catch((e) => e.data.code);
        return [
          gated,
          (await sink.digest(agent_id, item, "piggyback")).disposition,
          (await sink.status(agent_id, "Watching")).disposition,
          await ops.call("shop", "stock", {}),
        ];"#;
    fleet.deploy("everyone", fields, script).await?;
    let expected = json!(["digest_replace_key_unsupported", "stored", "published", {"left": 3}]);
    same(&fleet.run("everyone").await?["result"], expected)?;
    let health = fleet.op(As::Core, "flow.health", json!({})).await?;
    let own = list(&health["flows"]).iter().find(|flow| flow["flow_id"] == "everyone");
    same(own.map_or(&Value::Null, |flow| &flow["claims"]), claims)
}

async fn template(fleet: &Fleet) -> Result<()> {
    let manifest = json!({
        "id": "timer", "version": 1, "purpose": "End a wait.", "sinks": [{"kind": "wait"}],
        "params": {"at": {"type": "timestamp", "max_ahead": "1d"}},
        "template": {"max_per_agent": 2, "max_lifetime": "1d"},
        "trigger": {"schedule": {"at": "$params.at"}},
    });
    let package = json!({"manifest": manifest.to_string(), "script": "await sink.wait.resolve('met', 'Time');"});
    let hash = fleet.op(As::Core, "package.register", package).await?["code_hash"].clone();
    let install = json!({"state": "active", "version": 1, "code_hash": hash});
    fleet.world.state().installs.insert("timer".into(), install);
    let wanted =
        json!({"template": "timer", "params": {"at": now_ms() + 3_000}, "expires_in": "1h"});
    let id = fleet.op(As::Agent, "flow.instantiate", wanted).await?["flow_id"].clone();
    until("the instance to end", async || {
        let live = fleet.op(As::Core, "flow.instance.live", json!({})).await?;
        Ok((live["instances"] == json!([])).then_some(()))
    })
    .await?;
    let resolved = fleet.world.seen("sink.wait_resolve", |it| it["stamp"]["flow_id"] == id);
    same(&resolved.iter().map(|it| it.params["note"].clone()).collect(), json!(["Time"]))
}

async fn notices_and_rooms(fleet: &Fleet) -> Result<()> {
    let sinks = json!([{"kind": "notice", "severity_max": "attention"}, {"kind": "room", "room_id": "rm_1", "mentions": true}]);
    let script = r#"return [
        (await sink.notice.send({ title: "Full", severity: "attention", key: "disk" })).outcome,
        (await sink.notice.resolve({ key: "disk" })).state,
        (await sink.room.post("rm_1", "Done", { mentions: ["ALF"] })).seq,
        await sink.room.post("rm_2", "Done").catch((error) => error.data.code),
    ];"#;
    fleet
        .deploy(
            "teller",
            json!({"audience": {"kind": "agent", "id": AGENT}, "sinks": sinks}),
            script,
        )
        .await?;
    same(&fleet.run("teller").await?["result"], json!(["sent", "resolved", 1, "denied"]))
}

async fn models(fleet: &Fleet) -> Result<()> {
    let grant = json!({"iq": 70, "eq": 20, "token_cap": {"tokens": 100_000, "window": "1d"}, "max_output": 50});
    fleet
        .deploy("judge", json!({ "llm": grant }), "return classify('Which?', ['a', 'b']);")
        .await?;
    let run = fleet.run("judge").await?;
    let shown = fleet.op(As::Agent, "run.show", json!({"run_id": run["run_id"]})).await?;
    same(&json!([run["result"], shown["spent"]]), json!(["b", {"tokens": 10, "usd": 0.013}]))?;
    same(
        &fleet.world.seen("route.select", |_| true)[0].params["requirements"],
        json!({"iq": 70, "eq": 20}),
    )
}

/// The config says that this tool honours its key, so a kill leaves nothing to ask.
async fn keyed(fleet: &Fleet) -> Result<()> {
    let fields = json!({"ops": [{"module": "shop", "op": "touch"}]});
    fleet.deploy("toucher", fields, "return ops.call('shop', 'touch', {});").await?;
    fleet.world.state().cuts.push(Cut { op: "touch", nth: 1, is_applied: true });
    let once = json!({"flow_id": "toucher", "key": "k", "wait": true});
    let run = fleet.op(As::Operator, "flow.trigger", once).await?;
    let (touches, cuts) =
        (fleet.world.seen("touch", |_| true).len(), fleet.world.state().cuts.len());
    same(&json!([run["state"], touches, cuts]), json!(["succeeded", 1, 0]))
}

/// With no hint: the check before the activation finds it.
async fn revocation(fleet: &Fleet) -> Result<()> {
    fleet.deploy("brief", json!({}), "return 1;").await?;
    same(&fleet.run("brief").await?["result"], 1.into())?;
    fleet.decide("brief", "revoked");
    same(&fleet.run("brief").await?["error"]["code"], "revoked".into())?;
    same(&fleet.run("brief").await?, "not_approved".into())
}

async fn failing(fleet: &Fleet) -> Result<()> {
    let script =
        "const n = await kv.get('n') + 1; await kv.set('n', n); if (n < 4) throw new Error('No');";
    fleet.deploy("flaky", json!({}), script).await?;
    for _ in 0..4 {
        fleet.run("flaky").await?;
    }
    let kinds = until("two notices", async || {
        let notices = fleet.world.seen("flow.owner_notice", |it| it["flow_id"] == "flaky");
        Ok((notices.len() >= 2)
            .then(|| notices.iter().map(|it| it.params["kind"].clone()).collect()))
    });
    same(&kinds.await?, json!(["failing", "recovered"]))
}

async fn events(fleet: &mut Fleet) -> Result<()> {
    for id in ["reader", "barred"] {
        fleet.deploy(id, json!({"trigger": on_paid("both")}), "return trigger.event;").await?;
    }
    let stored = [
        ("private", ("1".to_owned(), Some("barred".to_owned()))),
        ("forged", ("2".to_owned(), None)),
    ];
    fleet.world.state().events.extend(stored.map(|(key, event)| (key.to_owned(), event)));
    for key in ["private", "forged"] {
        fleet.announce("both", key, key, "1").await?;
    }
    fleet.drained().await?;
    let is_renewed = async || Ok(fleet.world.seen("ckbus.credential_renew", |_| true).pop());
    until("a renewed login", is_renewed).await?;
    fleet.broker.restart().await?;
    fleet.announce("both", "later", "later", "3").await?;
    fleet.drained().await?;
    for (id, keys) in [("reader", json!(["later", "private"])), ("barred", json!(["later"]))] {
        let events = until("the runs", async || {
            let results: Vec<_> =
                fleet.runs(id).await?.iter().map(|run| run["result"].clone()).collect();
            Ok(results.iter().all(Value::is_object).then_some(results))
        });
        let events = events.await?;
        same(&events.iter().map(|it| it["event_key"].clone()).collect(), keys)?;
        let expected = json!({
            "module": "till", "name": "cart.paid", "version": 1, "event_key": "later",
            "headers": {"event_key": "later", "to": "both"}, "body": 3,
        });
        same(&events[0], expected)?;
    }
    Ok(())
}

/// A planned restart waits for the effect in flight, so nobody is asked about it.
async fn drain(fleet: &Fleet) -> Result<()> {
    let script = "return ops.call('shop', 'order', { cart: 'slow', takes_ms: 3000 });";
    fleet.deploy("slow", json!({"ops": [{"module": "shop", "op": "order"}]}), script).await?;
    let run = fleet.op(As::Operator, "flow.trigger", json!({"flow_id": "slow"})).await?;
    let orders = || fleet.world.seen("order", |it| it["cart"] == "slow").len();
    until("the order", async || Ok((orders() > 0).then_some(()))).await?;
    let before = fleet.world.basal_pid()?;
    fleet.world.consumer.supervisor_restart("basal", None).await?;
    until("a new process", async || Ok((fleet.world.basal_pid()? != before).then_some(()))).await?;
    let ended = fleet.op(As::Operator, "run.wait", json!({"run_id": text(&run["run_id"])})).await?;
    same(&json!([ended["result"], orders()]), json!([{"ordered": true}, 1]))
}

/// The daemon passes nothing on to a module that drains, so such a call waits for its return.
async fn draining_target(fleet: &Fleet) -> Result<()> {
    let script = "const order = (cart, takes_ms) => ops.call('shop', 'order', { cart, takes_ms });
                  await Promise.all([order('before', 3000), sleep(2000).then(() => order('during', 0))]);";
    fleet.deploy("patient", json!({"ops": [{"module": "shop", "op": "order"}]}), script).await?;
    let orders = |cart| fleet.world.seen("order", |it| it["cart"] == cart).len();
    let restart = async {
        until("the order", async || Ok((orders("before") > 0).then_some(()))).await?;
        anyhow::Ok(fleet.world.consumer.supervisor_restart("shop", None).await?)
    };
    let (run, _) = tokio::try_join!(fleet.run("patient"), restart)?;
    same(&json!([run["state"], orders("before"), orders("during")]), json!(["succeeded", 1, 1]))
}

/// Core has replaced a version, and its hint is late. The flow must not go without one meanwhile.
async fn upgrade(fleet: &Fleet) -> Result<()> {
    fleet.deploy("grown", json!({}), "return 1;").await?;
    fleet.install(As::Agent, "grown", json!({"version": 2}), "return 2;").await?;
    // By then basal's own look at the new card is over.
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    fleet.decide("grown", "active");
    fleet.run("grown").await?;
    same(&fleet.run("grown").await?["result"], 2.into())
}
