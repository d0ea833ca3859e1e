//! No argument, and no part of one, is dropped on its way to the parent.

use basal_proto::{Start, ToWorker};

use crate::parent::*;

/// The first thing that the worker says of `call`: the call, or why it was refused.
fn said(call: &str) -> String {
    run(&format!("await {call};")).remove(0)
}

#[test]
fn a_value_that_json_would_lose_is_refused_by_name() {
    for (value, cause) in [
        ("new Map([[1, 2]])", "an instance of Map"),
        ("new Set([1])", "an instance of Set"),
        ("new Uint8Array(1)", "an instance of Uint8Array"),
        ("new ArrayBuffer(1)", "an instance of ArrayBuffer"),
        ("new URLSearchParams('a=1')", "an instance of URLSearchParams"),
        ("/a/", "an instance of RegExp"),
        ("[1].values()", "an instance of"),
        ("new (class Order { #id = 1; })()", "an instance of Order"),
        ("Promise.resolve()", "a promise that was not awaited"),
        ("() => 1", "a function"),
        ("Symbol()", "a function or a symbol"),
        ("NaN", "NaN"),
        ("-1 / 0", "-Infinity"),
        ("new Date('no')", "an invalid Date"),
    ] {
        for call in [
            format!("kv.set('k', [{{ deep: {value} }}])"),
            format!("ops.call('m', 'op', {{ deep: {value} }})"),
            format!("net.fetch('u', {{ body: {{ deep: {value} }} }})"),
            format!("llm({{ deep: {value} }})"),
        ] {
            let line = said(&call);
            assert!(line.starts_with("invalid_arguments: "), "{call}: {line}");
            assert!(line.contains(&format!("`deep` is {cause}")), "{call}: {line}");
        }
        let line =
            Parent::toolbox().program(&format!("await tools.shop.delete({{ deep: {value} }})"));
        assert!(line[0].contains(&format!("`deep` is {cause}")), "{line:?}");
    }
}

#[test]
fn a_value_that_has_a_json_form_crosses_whole() {
    for (value, json) in [
        (
            "{ a: undefined, b: null, c: 1.5, d: 1n << 70n }",
            r#"{"b":null,"c":1.5,"d":1180591620717411303424}"#,
        ),
        ("[new Date(0), new URL('http://a/')]", r#"["1970-01-01T00:00:00.000Z","http://a/"]"#),
        (
            "[{}, Object.create(null), new Proxy({ a: 1 }, {}), Object('s')]",
            r#"[{},{},{"a":1},"s"]"#,
        ),
        ("new (class { id = 1; })()", r#"{"id":1}"#),
        (
            "Object.assign(new TypeError('no'), { status: 4 })",
            r#"{"name":"TypeError","message":"no","status":4}"#,
        ),
    ] {
        assert_eq!(said(&format!("kv.get({value})")), format!(r#"call kv.get {{"key":{json}}}"#));
    }
}

#[test]
fn a_result_keeps_its_collections_and_errors() {
    assert_ends(&[
        ("return { m: new Map([['a', 1]]), s: new Set([2]) }", r#"{"m":[["a",1]],"s":[2]}"#),
        (
            "return [new Uint8Array([181, 0]), new Error('no')]",
            r#"[[181,0],{"name":"Error","message":"no"}]"#,
        ),
    ]);
    for value in ["[Promise.resolve(1)]", "new ArrayBuffer(1)"] {
        assert!(run(&format!("return {value}"))[0].starts_with("invalid_result: "), "{value}");
    }
}

#[test]
fn a_form_or_bytes_are_sent_as_a_body() {
    for (body, text, encoding) in [
        ("new URLSearchParams({ a: 'b c', d: 'é' })", "a=b+c&d=%C3%A9", "form"),
        ("new Uint8Array([181, 0, 255])", "tQD/", "base64"),
        ("new Uint8Array([181, 0, 255]).buffer", "tQD/", "base64"),
        ("new DataView(new Uint8Array([1, 181, 0, 255, 1]).buffer, 1, 3)", "tQD/", "base64"),
    ] {
        let options = format!(r#"{{"body":"{text}","retry":0,"bodyEncoding":"{encoding}"}}"#);
        assert_eq!(
            said(&format!("net.fetch('u', {{ body: {body}, retry: 0 }})")),
            format!(r#"call net.fetch {{"url":"u","options":{options}}}"#)
        );
    }
}

#[test]
fn an_extra_argument_is_refused() {
    for call in [
        "ops.call('m', 'op', {}, { for: 'x' })",
        "kv.get('k', 'default')",
        "sleep(1, 2)",
        "classify('text', ['a'], { temperature: 0 })",
        "step('name', () => 1, { retries: 3 })",
    ] {
        assert!(said(call).contains("would not use argument"), "{call}: {}", said(call));
    }
    assert!(said("setTimeout(() => {}, '5s')").contains("takes milliseconds"));
    for call in ["kv.get('k', undefined)", "['k'].map(kv.get)[0]"] {
        assert_eq!(said(call), r#"call kv.get {"key":"k"}"#);
    }
}

#[test]
fn a_match_that_would_take_any_event_by_mistake_is_refused() {
    for value in ["undefined", "'*'"] {
        let line = said(&format!("waitForEvent({{ match: {{ order: {value} }} }})"));
        assert!(
            line.starts_with("invalid_arguments: ") && line.contains("`match.order`"),
            "{line}"
        );
    }
    assert!(
        said("waitForEvent({ match: { order: { equals: '*' }, repo: 'a/*' } })")
            .starts_with("call")
    );
}

#[test]
fn calls_that_were_journaled_unchecked_replay_as_they_were_written() {
    let mut parent = Parent::load(
        "net.fetch('u', { body: new URLSearchParams('a=1'), retry: NaN }, 'extra');
         await kv.get(new Set());",
    );
    let lines = parent.send(ToWorker::Start(Start { unchecked_calls: 1, ..start(1) }));
    assert_eq!(lines[0], r#"call net.fetch {"url":"u","options":{"body":{},"retry":null}}"#);
    assert!(lines[1].contains("an instance of Set"), "{lines:?}");
}
