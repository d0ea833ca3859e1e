//! A program's `tools` and `waitFor`.

use crate::parent::{Parent, assert_programs};

#[test]
fn a_tool_is_called_by_its_exact_name_however_it_is_spelt() {
    let cases = [
        ("tools.shop['get-stock']({ id: 1 })", r#"shop/get-stock {"id":1}"#),
        ("tools.shop.get_stock()", "shop/get-stock {}"),
        ("tools.shop.docs_create()", "shop/docs.create {}"),
        ("tools.shop.delete()", "shop/delete {}"),
        ("tools.shop._2fa()", "shop/2fa {}"),
        ("tools.shop.c_d()", "shop/c_d {}"),
        ("const { read } = tools.my_files; read()", "my-files/read {}"),
        // The parent rejects these.
        ("tools.shop.a_b()", "shop/a_b {}"),
        ("tools.my_files.raed()", "my-files/raed {}"),
        ("tools.nope.x()", "nope/x {}"),
        ("tools.foo(1)", "/foo 1"),
    ];
    for (source, call) in cases {
        let mut parent = Parent::toolbox();
        assert_eq!(parent.program(source), [&format!("call {call}"), "idle"]);
        assert_eq!(parent.deliver(0, Ok("7")), ["7"]);
    }
}

#[test]
fn looking_at_tools_calls_nothing() {
    assert_programs(&[
        ("[Object.keys(tools), Object.keys(tools.my_files)]", r#"[["my-files","shop"],["read"]]"#),
        ("['shop' in tools, 'x' in tools.shop, tools.shop === tools.shop]", "[true,false,true]"),
        ("await tools; await tools.shop; await tools.nope; tools", r#"{"my-files":{},"shop":{}}"#),
        ("`${tools} ${tools.shop[Symbol.iterator]}`", r#""[object Object] undefined""#),
        (
            "console.log(tools.my_files, tools.nope)",
            r#"Info {"read":[Function read]} [Function nope]|null"#,
        ),
        (
            "tools.shop.delete({ id: Promise.resolve(1) }).catch(error => error.data.code)",
            r#""invalid_arguments""#,
        ),
    ]);
}

#[test]
fn wait_for_polls_until_its_condition_holds() {
    let mut parent = Parent::toolbox();
    let asked = parent.program("waitFor(() => tools.shop.get_stock())");
    assert_eq!(asked, ["call shop/get-stock {}", "idle"]);
    assert_eq!(parent.deliver(0, Ok("0")), [r#"call sleep {"duration":1000}"#, "idle"]);
    assert_eq!(parent.deliver(1, Ok("null")), asked);
    assert_eq!(parent.deliver(2, Ok("5")), ["5"]);
}

#[test]
fn wait_for_rejects_at_its_timeout_or_with_its_condition() {
    let mut parent = Parent::toolbox();
    let first = parent.program("waitFor(() => false, { timeout: 1500, interval: '1s' })");
    assert_eq!(first, [r#"call sleep {"duration":1000}"#, "idle"]);
    assert_eq!(parent.deliver(0, Ok("null")), [r#"call sleep {"duration":500}"#, "idle"]);
    let end = parent.deliver(1, Ok("null")).concat();
    assert!(end.starts_with("timeout: waitFor") && end.contains("program.js:1:"), "{end}");
    assert_programs(&[
        ("waitFor(() => { throw 3 }).catch(thrown => thrown)", "3"),
        ("try { waitFor(() => 1, { timeout: 'soon' }) } catch (e) { e.name }", r#""TypeError""#),
    ]);
}
