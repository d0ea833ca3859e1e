use basal_proto::MAX_VALUE_BYTES;

use crate::parent::{Parent, assert_ends, run};

/// What the script says after it is handed `json` as `value`.
fn given(json: &str, source: &str) -> Vec<String> {
    let mut parent = Parent::load(&format!("const value = await kv.get('a'); {source}"));
    parent.start();
    parent.deliver(0, Ok(json))
}

#[test]
fn an_integer_beyond_two_to_the_53_keeps_its_digits() {
    let json = r#"{"id":9007199254740993,"low":[-123456789012345678901234567890]}"#;
    assert_eq!(given(json, "ops.call('m', 'o', value)")[0], format!("call m/o {json}"));
    assert_eq!(given(json, "return JSON.stringify(value)"), [format!("{json:?}")]);

    let json = r#"[9007199254740992,9007199254740993,1e30,12345678901234567.5,"9007199254740993"]"#;
    let types = r#"["number","bigint","number","number","string"]"#;
    assert_eq!(given(json, "return value.map(item => typeof item)"), [types]);
}

#[test]
fn a_script_s_own_parse_keeps_the_digits_too() {
    assert_ends(&[
        (r#"return JSON.parse('{"id": -9007199254740993}')"#, r#"{"id":-9007199254740993}"#),
        (
            "return JSON.parse('[9007199254740992,9007199254740993,1e30]').map(v => typeof v)",
            r#"["number","bigint","number"]"#,
        ),
        ("return JSON.parse('[1,2]', (k, v) => k ? v * 2 : v)", "[2,4]"),
        (
            "return JSON.parse('[9007199254740993,1.0]', function (k, v, {source}) {
                 return k ? `${typeof v} ${source} ${this.length}` : v })",
            r#"["bigint 9007199254740993 2","number 1.0 2"]"#,
        ),
        (
            "return JSON.parse('[9007199254740993,0]', function (k, v) { this[1] = 1e30; return v })",
            "[9007199254740993,1e+30]",
        ),
        ("return JSON.parse(`[\"${'😀'[0]}\",9007199254740993]`)[0].charCodeAt(0)", "55357"),
        ("return JSON.parse({toString: () => '9007199254740993'}, null)", "9007199254740993"),
        ("try { JSON.parse('[9007199254740993') } catch (e) { return e.name }", r#""SyntaxError""#),
    ]);
}

#[test]
fn a_replacer_sees_a_big_int_as_it_is() {
    assert_ends(&[
        (
            "return JSON.stringify([1n], (_, v) => typeof v === 'bigint' ? `${v}` : v)",
            r#""[\"1\"]""#,
        ),
        ("return JSON.stringify([1n, 2], (_, v) => v === 2 ? 3n : v)", r#""[1,3]""#),
        ("return JSON.stringify({a: 1n, b: 2}, ['a'], 1)", r#""{\n \"a\": 1\n}""#),
    ]);
}

#[test]
fn a_lone_surrogate_becomes_the_replacement_character() {
    assert_ends(&[
        ("return '😀'[0]", "\"\u{fffd}\""),
        ("return {['😀'[1]]: '😀' + '😀'[0]}", "{\"\u{fffd}\":\"😀\u{fffd}\"}"),
        (r"return '\\ud83d'", r#""\\ud83d""#),
    ]);
    let lines = given(r#""\ud83d\ude00\uD83D""#, "return [...value].map(c => c.codePointAt(0))");
    assert_eq!(lines, ["[128512,65533]"]);
}

#[test]
fn keys_keep_their_order_and_proto_is_one_of_them() {
    for number in ["1", "9007199254740993"] {
        let json = format!(r#"{{"z":{number},"__proto__":{{"x":1}},"a":2,"m":3}}"#);
        assert_eq!(given(&json, "return [value, value.x]"), [format!("[{json},null]")]);
    }
}

#[test]
fn results_follow_the_rules_of_json() {
    let cyclic = "invalid_result: the script's result: \
                  a cyclic (circular) structure cannot be written as JSON";
    let function =
        "invalid_result: the script's result: a function or symbol cannot be written as JSON";
    assert_ends(&[
        ("return new Date(0)", r#""1970-01-01T00:00:00.000Z""#),
        ("return [undefined, NaN, {a: undefined}]", "[null,null,{}]"),
        ("return", "null"),
        ("const a = {}; a.a = a; return a", cyclic),
        ("return () => 1", function),
    ]);
}

#[test]
fn a_result_may_reach_each_limit_and_not_pass_it() {
    let nested =
        |depth| run(&format!("let a = '[['; for (let i = {depth}; i--;) a = [a]; return a"));
    assert!(nested(128)[0].starts_with("[[["));
    for depth in [129, 100_000] {
        assert_eq!(nested(depth), ["too_large: the script's result: nested over 128 deep"]);
    }

    let quoted = |bytes: usize| run(&format!("return 'x'.repeat({})", bytes - 2));
    assert_eq!(quoted(MAX_VALUE_BYTES)[0].len(), MAX_VALUE_BYTES);
    assert_eq!(quoted(MAX_VALUE_BYTES + 1), ["too_large: the script's result: over 8 MiB of JSON"]);
}

#[test]
fn arguments_that_cannot_cross_reject_and_take_no_position() {
    let mut parent = Parent::load(
        "const cyclic = []; cyclic.push(cyclic);
         let deep = []; for (let i = 0; i < 128; i++) deep = [deep];
         const half = 'x'.repeat(5 << 20);
         const calls = [kv.get(cyclic), kv.get(deep), kv.set(half, half), ops.call('a/b', 'c'),
                        ops.call('a'), kv.get('fine')];
         return Promise.all(calls.map(call => call.catch(error => error.data.code)))",
    );
    assert_eq!(parent.start(), [r#"call kv.get {"key":"fine"}"#, "idle"]);
    let codes = r#"["invalid_arguments","too_large","too_large","invalid_arguments","invalid_arguments",1]"#;
    assert_eq!(parent.deliver(0, Ok("1")), [codes]);
}
