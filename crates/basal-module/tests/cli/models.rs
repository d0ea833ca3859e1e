//! Model calls in both wire families, to a provider whose answers the test writes by hand.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::support::{Place, Request, Running, Server, text};

const RUN: &[&str] = &["run", "test", "--yes", "--bump"];
const KEY: &str = "sk-test-5f0c1d9e7b2a";

/// Its tool `look` notes each call in `calls`, and answers with the argument `id`.
const TOOLS: &str = r#"
while read -r line; do
  id=$(printf %s "$line" | sed -n 's/^{"jsonrpc":"2.0","id":\([0-9]*\).*/\1/p')
  case "$line" in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"t","version":"1"}}' ;;
    *'"tools/list"'*) result='{"tools":[{"name":"look","description":"Looks.","inputSchema":{"type":"object"}}]}' ;;
    *'"tools/call"'*) asked=$(printf %s "$line" | sed 's/.*"arguments":{"id":\([0-9]*\).*/\1/')
      echo "$asked" >> "$1"; result="{\"content\":[{\"type\":\"text\",\"text\":\"saw $asked\"}]}" ;;
    *) [ -z "$id" ] || printf '{"jsonrpc":"2.0","id":%s,"error":{"code":-32601,"message":"no"}}\n' "$id"; continue ;;
  esac
  printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$result"
done"#;

#[derive(Clone, Copy, PartialEq)]
enum Api {
    OpenAi,
    Anthropic,
}
use Api::{Anthropic, OpenAi};

struct Setup {
    api: Api,
    place: Place,
    server: Server,
}

fn grant(tokens: u32) -> Value {
    let cap = json!({"tokens": tokens, "window": "366d"});
    json!({"llm": {"iq": 40, "token_cap": cap, "max_output": 500, "tools": true}})
}

impl Setup {
    /// `extra` ends the model's entry in the config.
    fn new(api: Api, extra: &str) -> Setup {
        let (place, server) = (Place::new(), Server::start());
        let (name, path) = if api == OpenAi { ("openai", "/v1/") } else { ("anthropic", "") };
        let entry = |model: &str, iq: u32| {
            let origin = &server.origin;
            format!(
                "[[models]]\napi = '{name}'\nurl = '{origin}{path}'\nmodel = '{model}'\niq = {iq}\n"
            )
        };
        place.write("tools.sh", TOOLS);
        let args = json!([place.path("tools.sh"), place.path("calls")]);
        let (weak, able) = (entry("weak", 39), entry("able", 40));
        place
            .configure(&format!("[modules.m]\ncommand = 'sh'\nargs = {args}\n{weak}{able}{extra}"));
        Setup { api, place, server }
    }

    fn start(&self, script: &str) -> Running {
        self.start_with(grant(100_000), script)
    }

    fn start_with(&self, fields: Value, script: &str) -> Running {
        self.place.flow("test", fields, script);
        Running::start(
            self.place.command(RUN).arg("--json").env("TEST_KEY", KEY).env("BASAL_LOG", "trace"),
        )
    }

    fn next(&self) -> (Request, Value) {
        let path = if self.api == OpenAi { "/v1/chat/completions" } else { "/v1/messages" };
        let request = self.server.expect(path);
        let body = serde_json::from_str(&request.body).unwrap();
        (request, body)
    }

    /// An answer of 30 tokens in and 7 out. A call is its id, its name and its arguments.
    fn answer(&self, said: &str, calls: &[(Option<&str>, &str, &str)]) -> Value {
        if self.api == OpenAi {
            let call = |(id, name, args): &_| json!({"id": id, "type": "function", "function": {"name": name, "arguments": args}});
            let calls: Vec<_> = calls.iter().map(call).collect();
            let message = json!({"content": said, "refusal": null, "tool_calls": calls, "reasoning_content": "Hm."});
            let usage = json!({"prompt_tokens": 30, "completion_tokens": 5, "total_tokens": 37});
            return json!({"choices": [{"message": message, "finish_reason": "stop"}], "usage": usage});
        }
        let mut content = vec![
            json!({"type": "thinking", "thinking": "Hm.", "signature": "s"}),
            json!({"type": "text", "text": said, "citations": null}),
        ];
        content.extend(calls.iter().map(|&(id, name, args)| {
            let input = serde_json::from_str(args).unwrap_or(json!(args));
            json!({"type": "tool_use", "id": id, "name": name, "input": input})
        }));
        let usage = json!({"input_tokens": 10, "cache_read_input_tokens": 15, "cache_creation_input_tokens": 5, "output_tokens": 7});
        json!({"content": content, "stop_reason": "end_turn", "usage": usage})
    }

    /// Answers the next request, and gives its body.
    fn reply(&self, answer: &Value) -> Value {
        let (request, body) = self.next();
        request.answer(&answer.to_string());
        body
    }

    fn say(&self, said: &str) -> Value {
        self.reply(&self.answer(said, &[]))
    }

    fn refuse(&self, head: &str, error: Value) {
        self.next().0.answer_with(head, &json!({"error": error}).to_string());
    }
}

fn result(running: Running) -> Value {
    running.answer().ok()["result"].take()
}

#[test]
fn llm_goes_to_the_first_able_model_in_its_family_s_words_and_counts_every_token() {
    for api in [OpenAi, Anthropic] {
        let it =
            Setup::new(api, "key_env = 'TEST_KEY'\nusd_per_million = { input = 2, output = 0.5 }");
        let running =
            it.start("return llm({ prompt: 'Hi.', system: 'Be brief.', temperature: 0.5 });");

        let (request, body) = it.next();
        let headers =
            ["authorization", "x-api-key", "anthropic-version"].map(|it| request.header(it));
        let mut expected = json!({"model": "able", "max_tokens": 500, "temperature": 0.5});
        if api == OpenAi {
            assert_eq!(headers, [Some(&*format!("Bearer {KEY}")), None, None]);
            expected["messages"] = json!([{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi."}]);
        } else {
            assert_eq!(headers, [None, Some(KEY), Some("2023-06-01")]);
            expected["system"] = "Be brief.".into();
            expected["messages"] =
                json!([{"role": "user", "content": [{"type": "text", "text": "Hi."}]}]);
        }
        assert_eq!(body, expected);
        request.answer(&it.answer("Hello.", &[]).to_string());

        let usage = json!({"input_tokens": 30, "output_tokens": 7, "usd": 0.0000635});
        assert_eq!(result(running), json!({"text": "Hello.", "stop": "end", "usage": usage}));
    }
}

#[test]
fn an_answer_says_when_it_was_cut_off_or_refused() {
    for (api, place, reasons) in [
        (OpenAi, "/choices/0/finish_reason", ["length", "content_filter"]),
        (Anthropic, "/stop_reason", ["max_tokens", "refusal"]),
    ] {
        let it = Setup::new(api, "");
        let running = it.start("const ask = async () => (await llm({ prompt: 'p' })).stop; return [await ask(), await ask()];");
        for reason in reasons {
            let mut answer = it.answer("", &[]);
            *answer.pointer_mut(place).unwrap() = reason.into();
            it.reply(&answer);
        }
        assert_eq!(result(running), json!(["length", "refusal"]));
    }
}

#[test]
fn the_config_can_rename_the_bound_and_keep_a_schema_to_words() {
    let it =
        Setup::new(OpenAi, "max_output_field = 'max_completion_tokens'\nstructured_output = false");
    let running = it.start(
        "return (await llm({ prompt: 'p', max_output: 9, schema: { type: 'object' } })).value;",
    );
    let body = it.say("{}");
    let sent = ["max_completion_tokens", "max_tokens", "response_format"].map(|name| &body[name]);
    assert_eq!(json!([sent, result(running)]), json!([[9, null, null], {}]));
}

#[test]
fn a_value_fits_its_schema_after_at_most_one_repair() {
    let schema = json!({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"], "additionalProperties": false});
    let script = format!(
        "const ask = (schema) => llm({{ prompt: 'p', schema }}).then((it) => it.value, (it) => it.data.code);
         return [await ask({schema}), await ask({{ type: 'object', minProperties: 1 }}), await ask({{ type: 7 }})];"
    );
    for api in [OpenAi, Anthropic] {
        let it = Setup::new(api, "");
        let running = it.start(&script);

        let first = it.say(r#"{"n": "one"}"#);
        let repair = it.say("<think>{}</think>Here:\n```json\n{\"n\": 1}\n```");
        let loose = it.say("");
        let after_nothing = it.say("{}");

        assert_eq!(result(running), json!([{"n": 1}, "invalid_model_output", "invalid_arguments"]));
        assert!(it.server.settled().is_empty());
        let told = repair["messages"].as_array().unwrap().last().unwrap().to_string();
        assert!(told.contains("`n` is not of type"), "{told}");
        let system = if api == OpenAi {
            let wanted = json!({"name": "answer", "schema": schema, "strict": true});
            assert_eq!(
                first["response_format"],
                json!({"type": "json_schema", "json_schema": wanted})
            );
            assert_eq!(loose["response_format"]["json_schema"]["strict"], false);
            &first["messages"][0]["content"]
        } else {
            assert_eq!(
                first["output_config"],
                json!({"format": {"type": "json_schema", "schema": schema}})
            );
            assert_eq!(loose.get("output_config"), None);
            assert!(!after_nothing.to_string().contains("assistant"), "{after_nothing}");
            &first["system"]
        };
        assert!(text(system).ends_with(&schema.to_string()), "{system}");
    }
}

#[test]
fn classify_gives_one_of_its_labels_or_rejects() {
    for api in [OpenAi, Anthropic] {
        let it = Setup::new(api, "");
        let running = it.start(
            "const ask = () => classify('It crashes.', ['bug', 'idea']).catch((it) => it.data.code);
             return [await ask(), await ask()];",
        );
        for said in [r#"{"label": "bug"}"#, r#"{"label": "spam"}"#, "Spam, I say."] {
            it.say(said);
        }
        assert_eq!(result(running), json!(["bug", "invalid_model_output"]));
    }
}

#[test]
fn an_agent_s_calls_are_all_answered_whatever_their_ids_names_and_arguments() {
    for api in [OpenAi, Anthropic] {
        let it = Setup::new(api, "");
        let mut fields = grant(100_000);
        fields["ops"] = json!([{"module": "m", "op": "look"}]);
        let running = it.start_with(
            fields,
            "return runAgent({ prompt: 'p', tools: [{ module: 'm', op: 'look' }] });",
        );

        let first = it.reply(&it.answer(
            "",
            &[
                (Some("a"), "m__look", r#"{"id":1}"#),
                (Some("a"), "m__look", r#"{"id":2}"#),
                (None, "m__look", r#"{"id":"#),
                (Some("b"), "no such", "{}"),
            ],
        ));
        let second = it.say("Done.");

        let usage = json!({"input_tokens": 60, "output_tokens": 14});
        assert_eq!(
            result(running),
            json!({"text": "Done.", "steps": 2, "stop": "end", "usage": usage})
        );
        let made = fs::read_to_string(it.place.path("calls")).unwrap();
        assert!(matches!(&*made, "1\n2\n" | "2\n1\n"), "{made}");
        let turns = [
            ("a", "m__look", json!({"id": 1}), "saw 1"),
            ("basal_1_1", "m__look", json!({"id": 2}), "saw 2"),
            ("basal_1_2", "m__look", json!({}), "Not run: the arguments must be a JSON object."),
            ("b", "unknown", json!({}), "There is no tool named no such."),
        ];
        let (mut calls, mut results) = (Vec::new(), Vec::new());
        let schema = json!({"type": "object"});
        let tool = if api == OpenAi {
            for (id, name, args, said) in turns {
                calls.push(json!({"type": "function", "id": id, "function": {"name": name, "arguments": args.to_string()}}));
                results.push(json!({"role": "tool", "tool_call_id": id, "content": said}));
            }
            results.insert(0, json!({"role": "assistant", "content": "", "tool_calls": calls, "reasoning_content": "Hm."}));
            json!({"type": "function", "function": {"name": "m__look", "description": "Looks.", "parameters": schema}})
        } else {
            calls.push(json!({"type": "thinking", "thinking": "Hm.", "signature": "s"}));
            for (id, name, args, said) in turns {
                calls.push(json!({"type": "tool_use", "id": id, "name": name, "input": args}));
                results.push(json!({"type": "tool_result", "tool_use_id": id, "content": said, "is_error": !said.starts_with("saw")}));
            }
            results = vec![
                json!({"role": "assistant", "content": calls}),
                json!({"role": "user", "content": results}),
            ];
            json!({"name": "m__look", "description": "Looks.", "input_schema": schema})
        };
        assert_eq!(first["tools"], json!([tool]));
        assert_eq!(second["messages"].as_array().unwrap()[1..], results);
    }
}

/// Each try reserves about 570 tokens, so the budget lasts only if refusals are given back.
#[test]
fn a_refusal_rejects_at_once_with_its_cause_and_costs_nothing() {
    let it = Setup::new(OpenAi, "");
    let moved = format!("307 Moved\r\nlocation: {}/elsewhere", it.server.origin);
    let refusals = [
        (
            "401 No",
            json!({"type": "authentication_error", "message": "invalid x-api-key"}),
            "model_unauthorized",
        ),
        (
            "400 No",
            json!({"code": "context_length_exceeded", "message": "too much"}),
            "prompt_too_long",
        ),
        (
            "400 No",
            json!({"type": "invalid_request_error", "message": "prompt is too long: 9 > 8"}),
            "prompt_too_long",
        ),
        (
            "429 No",
            json!({"code": "insufficient_quota", "message": "check your plan"}),
            "model_failed",
        ),
        ("404 No", json!({"message": "no such model"}), "model_failed"),
        (&moved, json!({"message": "a redirect"}), "model_failed"),
    ];
    let running = it.start_with(
        grant(600),
        "const all = [];
         while (all.length < 6) all.push(await llm({ prompt: 'p' }).catch((it) => [it.data.code, it.message]));
         return all;",
    );
    refusals.iter().for_each(|(head, error, _)| it.refuse(head, error.clone()));

    for ((_, error, code), got) in refusals.iter().zip(result(running).as_array().unwrap()) {
        assert!(got[0] == *code && text(&got[1]).contains(text(&error["message"])), "{got}");
    }
    assert!(it.server.settled().is_empty());
}

#[test]
fn a_busy_provider_is_asked_again_and_costs_nothing() {
    let it = Setup::new(Anthropic, "");
    let running = it.start_with(grant(600), "return (await llm({ prompt: 'p' })).text;");
    for status in [408, 409, 429, 500, 503, 529] {
        it.refuse(
            &format!("{status} Busy\r\nretry-after-ms: 1.5\r\nretry-after: 9999"),
            json!("busy"),
        );
    }
    it.say("Now.");
    assert_eq!(result(running), "Now.");
}

#[test]
fn a_try_without_an_answer_keeps_its_reservation() {
    for (api, head) in [(OpenAi, Some("504 Late")), (Anthropic, Some("200 OK")), (OpenAi, None)] {
        let it = Setup::new(api, "");
        let running =
            it.start_with(grant(600), "return llm({ prompt: 'p' }).catch((it) => it.data.code);");
        match (it.next().0, head) {
            (request, Some(head)) => request.answer_with(head, "<html>"),
            (request, None) => drop(request),
        }
        assert!(it.server.next_within(Duration::from_millis(1_500)).is_none());
        assert_eq!(result(running), "budget_exhausted");
    }
}

#[test]
fn a_wait_that_the_provider_asked_for_outlasts_a_kill() {
    let it = Setup::new(Anthropic, "");
    let running = it.start("return (await llm({ prompt: 'p' })).text;");
    let (request, first) = it.next();
    let asked = Instant::now();
    request.answer_with("429 Slow\r\nretry-after: 4", "");
    assert!(it.server.next_within(Duration::from_millis(1_500)).is_none());
    it.place.call(&["runs"]).ok();
    running.kill();

    let running = it.place.start(RUN);

    assert_eq!(it.say("At last."), first);
    assert!(asked.elapsed() >= Duration::from_millis(3_990), "{:?}", asked.elapsed());
    assert_eq!(result(running), "At last.");
}

#[test]
fn parallel_calls_cannot_overspend_tokens_or_dollars() {
    let mut dollars = grant(100_000);
    dollars["model_cost_usd"] = json!({"per_run": 1.2, "usd": 100, "window": "1d"});
    for fields in [grant(1_200), dollars] {
        let it = Setup::new(OpenAi, "usd_per_million = { input = 1000, output = 1000 }");
        let running = it.start_with(
            fields,
            "const ask = () => llm({ prompt: 'p' }).then((it) => it.text, (it) => it.data.code);
             return [...(await Promise.all([ask(), ask(), ask()])), await ask()];",
        );
        for (request, _) in [it.next(), it.next()] {
            request.answer(&it.answer("ok", &[]).to_string());
        }
        it.say("later");
        assert_eq!(result(running), json!(["ok", "ok", "budget_exhausted", "later"]));
    }
}

fn holds(path: &Path, secret: &str) -> bool {
    match fs::read_dir(path) {
        Ok(entries) => {
            entries.flatten().any(|it| it.file_name() != "secrets" && holds(&it.path(), secret))
        }
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).contains(secret),
    }
}

#[test]
fn a_key_is_never_stored_or_shown_though_the_provider_repeats_it() {
    for (api, source) in [(OpenAi, "key_env = 'TEST_KEY'"), (Anthropic, "key_secret = 'key'")] {
        let it = Setup::new(api, source);
        it.place.set_secret("key", "bearer", KEY).ok();
        let running = it.start(
            "const ask = () => llm({ prompt: 'p' }).then((it) => it.text, (it) => it.message);
             return [await ask(), await ask()];",
        );
        let answer = it.answer(&format!("It is {KEY}."), &[(Some(KEY), KEY, KEY)]);
        it.next().0.answer(&answer.to_string().replace("Hm.", KEY));
        it.refuse("401 No", json!({"message": format!("{KEY} is wrong")}));

        let run = running.answer().exits(0);
        assert_eq!(run.json["result"][0], "It is [redacted].");
        assert!(text(&run.json["result"][1]).ends_with("[redacted] is wrong"), "{}", run.stdout);
        assert!(!run.stdout.contains(KEY) && !run.stderr.contains(KEY));
        assert!(holds(&it.place.path("home"), "[redacted]") && !holds(&it.place.path("home"), KEY));
    }
}

#[test]
fn a_missing_key_is_named_by_the_call_and_by_doctor() {
    for (source, cause) in
        [("key_env = 'NO_KEY'", "NO_KEY is not set"), ("key_secret = 'key'", "secret set key")]
    {
        let it = Setup::new(OpenAi, source);
        let got = result(
            it.start("return llm({ prompt: 'p' }).catch((it) => [it.data.code, it.message]);"),
        );
        assert!(got[0] == "model_unauthorized" && text(&got[1]).contains(cause), "{got}");
        assert!(it.place.call(&["doctor"]).exits(1).stdout.contains(cause));
        assert!(it.server.settled().is_empty());
    }
}

#[test]
fn with_no_model_install_shows_lines_that_work() {
    let place = Place::new();
    place.flow("test", grant(1_000), "");
    let message = place.call(&["install", "test"]).fails(1, "model_unavailable");
    assert!(message.contains("no model is configured"), "{message}");

    place.configure(&message[message.find("[[models]]").unwrap()..]);

    place.call(&["install", "test"]).ok();
}

#[test]
fn a_mistake_in_a_model_is_refused_with_its_line() {
    let place = Place::new();
    place.configure("");
    let good = "[[models]]\napi = 'openai'\nurl = 'http://127.0.0.1/v1'\nmodel = 'm'\niq = 1\n";
    for (config, line, cause) in [
        (good.replace("openai", "other"), 2, "`anthropic`"),
        (good.replace("//", "//me:hidden@"), 3, "without a user"),
        (good.replace("v1", "v1/chat/completions"), 3, "base URL"),
        (good.replace("= 1", "= 101"), 5, "0 to 100"),
        (format!("{good}key = 'hidden'"), 6, "`key_env`"),
        (format!("{good}key_env = 'sk-hidden'"), 6, "name of a variable"),
        (format!("{good}usd_per_million = {{ input = nan, output = 1 }}"), 6, "a price"),
        (format!("{good}{good}key_env = 'A'\nkey_secret = 'b'"), 6, "only one"),
        (format!("{good}{good}"), 6, "the same `model`"),
    ] {
        place.write("home/config.toml", &config);
        let message = place.call(&["list"]).fails(1, "invalid_config");
        assert!(
            message.contains(&format!("line {line}: ")) && message.contains(cause),
            "{message}"
        );
        assert!(!message.contains("hidden"), "{message}");
    }
}
