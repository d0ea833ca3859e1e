//! Codemode as an agent's runner calls it: on a run's scope, with a held reply, across a kill.

use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

use crate::fleet::{AGENT_SCOPE, As, Fleet};
use crate::{list, same, until};

pub async fn run(basal: &Path) -> Result<Value> {
    let fleet = Fleet::start(basal).await?;
    let checks = async {
        let done = [
            plain(&fleet).await?,
            withdrawn(&fleet).await?,
            orphaned(&fleet).await?,
            held(&fleet).await?,
        ];
        until("every scope to be closed", async || {
            let [opened, closed] = ["open", "close"]
                .map(|it| fleet.world.seen(&format!("codemode.run_scope.{it}"), |_| true));
            let is_closed = |id| closed.iter().any(|it| it.params["run_id"] == id);
            Ok(opened.iter().all(|it| is_closed(it.params["run_id"].clone())).then_some(()))
        })
        .await?;
        Ok(json!({"programs": done.len()}))
    };
    fleet.judge(checks.await)
}

/// Gives the reply, or the code of the refusal.
async fn call(fleet: &Fleet, by: &str, scope: Option<&str>, body: Value) -> Result<Value> {
    let how =
        json!({"tool": true, "scope": scope, "capabilities": ["held-reply/v1", "tool-result/v1"]});
    let answer = fleet.send(Some(by), how, body).await?;
    Ok(answer.get("ok").unwrap_or(&answer["error"]["code"]).clone())
}

async fn ask(fleet: &Fleet, name: &str, arguments: Value) -> Result<Value> {
    call(fleet, "broca", Some(AGENT_SCOPE), json!({"name": name, "arguments": arguments})).await
}

fn program(code: &str, key: Option<&str>) -> Value {
    json!({"name": "codemode", "arguments": {"code": code}, "call_key": key})
}

async fn plain(fleet: &Fleet) -> Result<()> {
    let code =
        "await tools.shop_order({ cart: 'plain' }); return (await tools.shop_price({})).price * 2;";
    for key in [Some("one"), Some("one"), None, None] {
        let result = call(fleet, "broca", Some(AGENT_SCOPE), program(code, key)).await?;
        let (text, data) = (&result["content"][0]["text"], &result["structuredContent"]);
        same(
            &json!([text, data["value"], data["calls"][0]["tool"]]),
            json!(["14", 14, "shop_order"]),
        )?;
    }
    let orders = fleet.world.seen("order", |it| it["cart"] == "plain");
    same(
        &orders.iter().map(|it| it.stamp["scope"]["attributes"]["run_id"].is_string()).collect(),
        json!([true, true, true]),
    )?;

    let failed =
        call(fleet, "broca", Some(AGENT_SCOPE), program("await tools.shop_oder({})", None)).await?;
    same(&json!([failed["isError"], failed["errorCode"]]), json!([true, "not_found"]))?;
    fleet.world.scope("nested", json!({"agent_id": "a", "run_id": "nested"})).await?;
    same(&call(fleet, "broca", None, program("1", None)).await?, "not_permitted".into())?;
    // The daemon itself keeps a program's scope away from a module that does not ask for it.
    anyhow::ensure!(
        call(fleet, "broca", Some("nested"), program("1", None)).await.is_err(),
        "a program ran one"
    );
    Ok(())
}

async fn withdrawn(fleet: &Fleet) -> Result<()> {
    let code = "await tools.shop_order({ cart: 'begun' }); await sleep(20000); await tools.shop_order({ cart: 'begun' });";
    let orders = || fleet.world.seen("order", |it| it["cart"] == "begun").len();
    let withdrawing = async {
        until("the first order", async || Ok((orders() > 0).then_some(()))).await?;
        ask(fleet, "tool.withdraw", json!({"call_key": "begun"})).await
    };
    let (result, answer) = tokio::try_join!(
        call(fleet, "broca", Some(AGENT_SCOPE), program(code, Some("begun"))),
        withdrawing
    )?;
    same(
        &json!([answer["answer"], result["errorCode"], orders()]),
        json!(["already_started", "cancelled", 1]),
    )?;
    let ended = ask(fleet, "tool.withdraw", json!({"call_key": "one"})).await?;
    same(
        &json!([ended["answer"], ended["result"]["structuredContent"]["value"]]),
        json!(["completed", 14]),
    )
}

/// The caller dies, and comes back with the same request.
async fn orphaned(fleet: &Fleet) -> Result<()> {
    let code = "await tools.shop_order({ cart: 'orphan' }); await sleep(2000); return 3;";
    let orders = || fleet.world.seen("order", |it| it["cart"] == "orphan").len();
    let send = || call(fleet, "broca", Some(AGENT_SCOPE), program(code, None));
    let restart = async {
        until("the order", async || Ok((orders() > 0).then_some(()))).await?;
        anyhow::Ok(fleet.world.consumer.supervisor_restart("broca", Some(0)).await?)
    };
    let (lost, restarted) = tokio::join!(send(), restart);
    anyhow::ensure!(lost.is_err() && restarted.is_ok(), "the caller lived: {lost:?}");
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    same(&json!([send().await?["structuredContent"]["value"], orders()]), json!([3, 1]))
}

async fn held(fleet: &Fleet) -> Result<()> {
    let code = "const buy = () => tools.shop_order({ cart: 'long' }); await buy(); await sleep(28000); await buy(); return 5;";
    let first = call(fleet, "broca", Some(AGENT_SCOPE), program(code, Some("long"))).await?;
    same(&first["held"], json!({"reason": "running"}))?;
    let stale = ask(fleet, "late_results", json!({"since": null})).await?["cursor"].clone();
    fleet.world.kill_basal()?;
    fleet.op(As::Operator, "flow.list", json!({})).await?;
    let page = until("the late result", async || {
        let page = ask(fleet, "late_results", json!({"since": null})).await?;
        Ok((!list(&page["entries"]).is_empty()).then_some(page))
    });
    let page = page.await?;
    let (entry, orders) =
        (&page["entries"][0], fleet.world.seen("order", |it| it["cart"] == "long").len());
    let found = json!([
        entry["kind"],
        entry["call_key"],
        entry["custodian"],
        entry["result"]["structuredContent"]["value"],
        orders
    ]);
    same(&found, json!(["result", "long", "reserved:broca", 5, 2]))?;

    same(
        &ask(fleet, "late_results", json!({ "since": stale })).await?,
        "cursor_incarnation_changed".into(),
    )?;
    let by_another =
        call(fleet, "shop", Some(AGENT_SCOPE), json!({"name": "late_results", "arguments": {}}))
            .await?;
    same(&by_another["entries"], json!([]))?;
    same(
        &ask(fleet, "late_results", json!({"since": page["cursor"]})).await?["entries"],
        json!([]),
    )?;
    ask(fleet, "late_results.ack", json!({"through": page["cursor"]})).await?;
    same(&ask(fleet, "late_results", json!({"since": null})).await?["entries"], json!([]))
}
