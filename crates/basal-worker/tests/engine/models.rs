//! `llm`, `classify` and `runAgent`, against a parent that plays the model and the tools.

use basal_proto::Rejection;
use serde_json::{Value, json};

use crate::parent::{Parent, assert_ends};

const SCHEMA: &str = "\nreturn await llm({ prompt: 'p', schema: {} })";
const CLASSIFY: &str = "\nreturn await classify('t', ['bug', 'Bug', 'Question'])";
const REPAIR: [&str; 2] = [r#"call llm.next {"after":0}"#, "idle"];

fn started(source: &str) -> Parent {
    let mut parent = Parent::load(source);
    assert_eq!(parent.start().len(), 2);
    parent
}

/// An agent whose first answer is awaited at position 1.
fn agent(fields: &str) -> Parent {
    let mut parent = started(&format!("\nreturn await runAgent({{ prompt: 'p', {fields} }})"));
    assert_eq!(parent.deliver(0, Ok("[]")), REPAIR);
    parent
}

fn answer(parent: &mut Parent, position: u32, fields: Value) -> Vec<String> {
    let usage = json!({"input_tokens": 10, "output_tokens": 1});
    let mut answer = json!({"text": "", "stop": "end", "usage": usage});
    answer.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    parent.deliver(position, Ok(&answer.to_string()))
}

fn tool(op: &str, args: &str) -> Value {
    json!({"id": op, "name": op, "args": args, "module": "shop", "op": op})
}

fn rejection(code: &str) -> Result<&'static str, Rejection<'_>> {
    Err(Rejection { code, message: "no", data: None })
}

/// The arguments of the one call that `lines` has.
fn next(lines: &[String]) -> Value {
    assert_eq!(lines[1..], ["idle"]);
    serde_json::from_str(lines[0].strip_prefix("call llm.next ").unwrap()).unwrap()
}

#[track_caller]
fn assert_fails(lines: &[String], start: &str) {
    let [end] = lines else { panic!("{lines:?}") };
    assert!(end.starts_with(start) && end.contains("(at flow.js:2:"), "{end}");
}

#[test]
fn llm_gives_text_even_if_it_is_cut() {
    let mut parent = Parent::load("return llm({ prompt: 'p' })");
    assert_eq!(parent.start(), [r#"call llm {"request":{"prompt":"p"}}"#, "idle"]);
    assert_eq!(
        answer(&mut parent, 0, json!({"text": "hi", "stop": "length", "usage": null})),
        [r#"{"text":"hi","stop":"length","usage":{"input_tokens":0,"output_tokens":0}}"#]
    );
}

#[test]
fn an_answer_that_misses_its_schema_is_repaired_once() {
    let mut parent = started(SCHEMA);
    assert_eq!(answer(&mut parent, 0, json!({"problem": "bad", "usd": 0.1})), REPAIR);
    let usage = r#""usage":{"input_tokens":20,"output_tokens":2,"usd":0.3}"#;
    assert_eq!(
        answer(&mut parent, 1, json!({"text": "null", "value": null, "usd": 0.2})),
        [format!(r#"{{"text":"null","value":null,"stop":"end",{usage}}}"#)]
    );

    for source in [SCHEMA, CLASSIFY] {
        let mut parent = started(source);
        assert_eq!(answer(&mut parent, 0, json!({"text": "bugs", "problem": "bad"})), REPAIR);
        let end = answer(&mut parent, 1, json!({"problem": "worse"}));
        assert_fails(&end, "invalid_model_output: the model's answer will not do: worse");
    }
}

#[test]
fn a_cut_or_refused_answer_under_a_schema_is_not_repaired() {
    for source in [SCHEMA, CLASSIFY] {
        for stop in ["length", "refusal"] {
            let fields = json!({"text": "bug", "stop": stop, "problem": "bad"});
            assert_fails(&answer(&mut started(source), 0, fields), "invalid_model_output");
        }
    }
}

#[test]
fn classify_gives_only_one_of_its_labels() {
    let label = |fields| answer(&mut started(CLASSIFY), 0, fields);
    assert_eq!(label(json!({"value": {"label": "Bug"}})), [r#""Bug""#]);
    assert_eq!(label(json!({"text": "Bug\n", "problem": "bad"})), [r#""Bug""#]);
    assert_eq!(label(json!({"text": " QUESTION ", "problem": "bad"})), [r#""Question""#]);
    assert_fails(&label(json!({"value": {"label": "other"}})), "invalid_model_output");

    let mut parent = started("const all = ['a'], it = classify('t', all); all[0] = 'b'; return it");
    assert_eq!(answer(&mut parent, 0, json!({"text": "b", "problem": "bad"})), REPAIR);
}

#[test]
fn an_agent_runs_its_tools_at_once_and_answers_each_call_in_order() {
    let mut parent = agent("");
    let unknown = json!({"id": "x", "name": "nope", "args": "{}"});
    let calls = [
        tool("a", r#"{"id":9007199254740993}"#),
        unknown,
        tool("b", " "),
        tool("c", "[1]"),
        tool("c", "{"),
        tool("d", "{}"),
    ];
    assert_eq!(
        answer(&mut parent, 1, json!({"calls": calls})),
        [r#"call shop/a {"id":9007199254740993}"#, "call shop/b {}", "call shop/d {}", "idle"]
    );
    assert_eq!(parent.deliver(4, Ok(&json!("x".repeat(32_005)).to_string())), ["idle"]);
    assert_eq!(parent.deliver(3, rejection("tool_error")), ["idle"]);
    let error = |content| json!({"content": content, "is_error": true});
    let results = [
        json!({"content": r#"{"n":1}"#}),
        error("There is no tool named nope."),
        error("tool_error: no"),
        error("Not run: the arguments must be a JSON object."),
        error("Not run: the arguments must be a JSON object."),
        json!({"content": "x".repeat(32_000) + "\n[cut: 5 more characters]"}),
    ];
    assert_eq!(next(&parent.deliver(2, Ok(r#"{"n":1}"#))), json!({"after": 1, "results": results}));
    assert_eq!(
        answer(&mut parent, 5, json!({"text": "ok"})),
        [r#"{"text":"ok","steps":2,"stop":"end","usage":{"input_tokens":20,"output_tokens":2}}"#]
    );
}

#[test]
fn the_calls_of_a_cut_answer_are_not_run() {
    let lines = answer(&mut agent(""), 1, json!({"stop": "length", "calls": [tool("a", "{}")]}));
    assert_eq!(next(&lines)["results"][0]["is_error"], true);
}

#[test]
fn an_unknown_outcome_is_never_shown_to_the_model() {
    for code in ["outcome_unknown", "captured"] {
        let mut parent = agent("");
        answer(&mut parent, 1, json!({"calls": [tool("a", ""), tool("b", "")]}));
        assert_eq!(parent.deliver(2, rejection(code)), ["idle"]);
        assert_fails(&parent.deliver(3, rejection("tool_error")), code);
    }
}

#[test]
fn an_agent_runs_no_tool_of_its_last_step() {
    for (fields, steps) in [("maxSteps: 1", 1), ("", 20)] {
        let (mut parent, calls) = (agent(fields), json!({"calls": [tool("a", "")]}));
        for step in 1..steps {
            assert_eq!(answer(&mut parent, 2 * step - 1, calls.clone())[0], "call shop/a {}");
            assert_eq!(next(&parent.deliver(2 * step, Ok("1")))["after"], 2 * step - 1);
        }
        assert_fails(&answer(&mut parent, 2 * steps - 1, calls), "max_steps");
    }
}

#[test]
fn a_rejection_names_the_line_of_the_script() {
    assert_fails(&started("\nawait llm()").deliver(0, rejection("denied")), "denied");
    assert_fails(&started("\nawait runAgent(null)").deliver(0, rejection("denied")), "denied");
    assert_fails(&agent("").deliver(1, rejection("budget_exhausted")), "budget_exhausted");

    let mut parent = started("Promise.allSettled = 1; await runAgent({})");
    parent.deliver(0, Ok("[]"));
    let end = answer(&mut parent, 1, json!({"calls": [{"name": "nope"}]})).concat();
    assert_eq!(end, "script_error: TypeError: not a function");

    let cyclic = "const a = {}; a.a = a; return llm(a).catch(error => error.data.code)";
    assert_ends(&[(cyclic, r#""invalid_arguments""#)]);
}

#[test]
fn a_script_cannot_find_what_issues_the_calls() {
    let mut parent = started(
        "const found = new Set(), before = Object.getOwnPropertyNames(globalThis).length;
         Error.prepareStackTrace = (_, sites) => sites.forEach(it => found.add(it.getFunction()?.name));
         await runAgent({});
         return [found.has('issue'), Object.getOwnPropertyNames(globalThis).length - before]",
    );
    parent.deliver(0, Ok("[]"));
    assert_eq!(answer(&mut parent, 1, json!({})), ["[false,0]"]);
}
