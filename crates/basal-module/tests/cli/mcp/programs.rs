//! What programs get from a real server.

use serde_json::json;

use super::client::CURRENT;
use super::{AGENTS, place, value};
use crate::support::text;

#[test]
fn over_either_transport_every_page_and_every_odd_name_is_reachable() {
    let (place, shop) = place();
    let code = r#"
        const { shop } = tools;
        const odd = [shop["get-stock"], shop.get_stock, shop["docs.create"], shop.docs_create, shop.delete];
        const reports = Array.from({ length: 96 }, (_, n) => shop[`report_${n + 5}`]);
        const said = await Promise.all([...odd, ...reports].map((tool) => tool({})));
        return [...said.slice(0, 5), said.at(-1), new Set(said).size];"#;
    let expected =
        json!(["get-stock", "get-stock", "docs.create", "docs.create", "delete", "report_100", 99]);
    for module in [shop.on_stdio(), shop.on_http()] {
        place.configure(&(module + AGENTS));
        let mut client = place.mcp("ann");
        assert_eq!(value(client.run(code)), expected);
        assert_eq!(
            client.flow("codemode.tools", json!({}))["result"]["tools"].as_array().unwrap().len(),
            101
        );
        client.leave();
    }
    assert!(shop.calls().iter().all(|call| call["revision"] == CURRENT));
}

#[test]
fn each_kind_of_result_is_unwrapped() {
    let (place, _shop) = place();
    let code = r#"
        const said = (text) => [{ type: "text", text }];
        const answer = (result) => tools.shop.answer({ result });
        const failed = { content: said("no"), structuredContent: { why: 3 }, isError: true };
        return [
          await answer({ content: said('{"a": 1}') }),
          await answer({ content: [], structuredContent: { b: 2 } }),
          await answer({ content: said("plain") }),
          await answer(failed).catch((error) => [error.message, error.data.why]),
        ];"#;
    assert_eq!(value(place.mcp("ann").run(code)), json!([{"a": 1}, {"b": 2}, "plain", ["no", 3]]));
}

#[test]
fn a_mistake_gets_a_hint_and_sends_nothing() {
    let (place, shop) = place();
    let mut client = place.mcp("ann");
    for (code, hint) in [
        ("await tools.shop.get_stok({})", "stock"),
        ("await tools.shp.pay({})", "shop"),
        ("await tools.shop.pay({ n: 'one' })", "integer"),
    ] {
        let program = client.run(code);
        assert_eq!(program["status"], "failed");
        assert!(text(&program["error"]["message"]).contains(hint), "{program}");
    }
    assert_eq!(shop.calls().len(), 0);
    let unawaited = client
        .call("codemode", json!({"code": "return [1, 2].map((n) => tools.shop.answer({ n }))"}));
    assert!(text(&unawaited["content"][0]["text"]).contains("await"), "{unawaited}");
}

#[test]
fn a_large_value_is_cut_and_the_program_still_succeeds() {
    let (place, shop) = place();
    let code = "await tools.shop.pay({}); return { ok: true, text: 'x'.repeat(70_000) };";
    let program = place.mcp("ann").run(code);
    assert!(program["warnings"].to_string().contains("cut"), "{}", program["warnings"]);
    let cut = value(program);
    assert!(cut["ok"] == true && text(&cut["text"]).starts_with("xxx"));
    assert!(cut.to_string().len() <= 16 << 10 && shop.count("pay") == 1);
}

#[test]
fn a_number_that_json_libraries_cannot_hold_is_still_in_the_text() {
    let (place, _shop) = place();
    let result = place.mcp("ann").call("codemode", json!({"code": "return 10n ** 400n"}));
    assert_eq!(result["structuredContent"]["status"], "completed");
    assert!(text(&result["content"][0]["text"]).contains(&"0".repeat(400)));
}

#[test]
fn a_denied_tool_is_out_of_reach() {
    let (place, shop) = place();
    let mut client = place.mcp("bob");
    for code in ["await tools.shop.delete({})", "await ops.call('shop', 'delete', {})"] {
        assert_eq!(client.run(code)["status"], "failed");
        assert_eq!(
            client.flow("codemode.run", json!({"code": code}))["result"]["status"],
            "failed"
        );
    }
    let manifest = json!({
        "id": "around", "version": 1, "purpose": "A test.", "trigger": {"manual": {}},
        "ops": [{"module": "shop", "op": "delete"}],
    });
    let installed =
        client.flow("flow.install", json!({"script": "return 1", "manifest": manifest}));
    assert_eq!(installed["error"]["code"], "denied", "{installed}");
    assert_eq!((shop.calls().len(), place.call(&["cards"]).ok()), (0, json!([])));
}
