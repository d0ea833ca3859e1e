//! A run's conversations with models, as text for a person. All that was said is escaped.

use std::collections::BTreeMap;
use std::fmt::Write;

use basal_core::Position;
use basal_core::model::{Answer, NEXT, Next, Stop, Usage};
use basal_core::text::{escape, escape_lines, excerpt};
use basal_runtime::views::{CallView, RunView, SpentView};
use serde_json::Value;

/// `--json` has the rest.
const MAX_CHARS: usize = 2_000;
const MAX_LINES: usize = 20;

#[derive(Default)]
struct Conversation {
    text: String,
    model: Option<String>,
    /// What the last answer called, in its order.
    tools: Vec<String>,
}

/// Empty for a run that spoke to no model.
pub fn transcript(run: &RunView) -> String {
    let mut all = Vec::<Conversation>::new();
    let mut by_last_call = BTreeMap::<Position, usize>::new();
    for call in run.calls.iter().flatten() {
        let index = match call.op.as_str() {
            "llm" | "classify" | "runAgent" => {
                all.push(Conversation::opened_by(call));
                all.len() - 1
            }
            NEXT => {
                let Ok(next) = call.args.read::<Next>() else { continue };
                let Some(index) = by_last_call.remove(&next.after) else { continue };
                all[index].go_on(next);
                index
            }
            _ => continue,
        };
        all[index].hear(call);
        by_last_call.insert(call.position, index);
    }
    let mut text: String = all.iter().map(|it| format!("\n{}", it.text)).collect();
    if let Some(SpentView { tokens, usd }) = run.spent {
        let dollars = if usd > 0.0 { format!(" and ${usd}") } else { String::new() };
        let _ = writeln!(text, "\nSpent {tokens} tokens{dollars}.");
    }
    text
}

impl Conversation {
    fn opened_by(call: &CallView) -> Conversation {
        let text = format!("#{} {}\n", call.position, call.op);
        let mut talk = Conversation { text, ..Conversation::default() };
        let args: Value = call.args.read().unwrap_or_default();
        let request = &args["request"];
        let parts = [
            ("labels", &args["labels"]),
            ("system", &request["system"]),
            ("prompt", &request["prompt"]),
            ("prompt", &args["text"]),
        ];
        for (name, part) in parts.into_iter().filter(|(_, part)| !part.is_null()) {
            talk.say(name, &part.as_str().map_or_else(|| part.to_string(), str::to_owned));
        }
        talk
    }

    fn go_on(&mut self, next: Next) {
        for (tool, result) in std::mem::take(&mut self.tools).iter().zip(next.results) {
            let kind = if result.is_error { "error" } else { "result" };
            self.say(&format!("{kind} of {tool}"), &result.content);
        }
    }

    fn hear(&mut self, call: &CallView) {
        if let Some(model) = &call.model
            && self.model != call.model
        {
            self.say("model", model);
            self.model = call.model.clone();
        }
        let position = call.position;
        if let Some(error) = &call.error {
            self.say(&format!("#{position} failed ({})", excerpt(&error.code)), &error.message);
        }
        // The outcome of `runAgent` itself describes the tools.
        let result = call.result.as_ref().filter(|_| call.op != "runAgent");
        let Some(answer) = result.and_then(|it| it.read::<Answer>().ok()) else { return };
        self.say(&format!("#{position} answer ({})", notes(&answer)), &answer.text);
        for call in answer.calls {
            let name = call.module.zip(call.op).map(|(module, op)| format!("{module}/{op}"));
            let name = excerpt(&name.unwrap_or(call.name)).into_owned();
            self.say(&format!("call of {name}"), &call.args);
            self.tools.push(name);
        }
        if let Some(problem) = answer.problem {
            self.say("problem", &problem);
        }
    }

    /// Further lines stand behind a bar, so that none can pass for another speaker's.
    fn say(&mut self, head: &str, said: &str) {
        let said = said.trim();
        let chars = said.char_indices().nth(MAX_CHARS).map(|(at, _)| at);
        let lines = said.match_indices('\n').nth(MAX_LINES - 1).map(|(at, _)| at);
        let (shown, rest) =
            said.split_at(chars.into_iter().chain(lines).min().unwrap_or(said.len()));
        let mut line = format!("  {}: ", escape(head));
        line += &escape_lines(shown).lines().collect::<Vec<_>>().join("\n    | ");
        if !rest.is_empty() {
            let _ = write!(line, "... ({} more characters)", rest.chars().count());
        }
        let _ = writeln!(self.text, "{}", line.trim_end());
    }
}

fn notes(answer: &Answer) -> String {
    let usage = match answer.usage {
        Some(Usage { input_tokens, output_tokens }) => {
            format!("{input_tokens} tokens in, {output_tokens} out")
        }
        None => "usage not reported".to_owned(),
    };
    let stop = match answer.stop {
        Stop::End => "",
        Stop::Length => ", cut off",
        Stop::Refusal => ", refused",
    };
    format!("{usage}{}{stop}", answer.usd.map(|usd| format!(", ${usd}")).unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use basal_core::Json;
    use serde_json::json;

    use super::*;

    #[test]
    fn each_conversation_is_told_whole_and_no_speaker_can_pass_for_another() {
        let ask = json!({"id": "a", "name": "n", "args": "{}", "module": "shop", "op": "stock"});
        let usage = json!({"input_tokens": 9, "output_tokens": 2});
        let results = json!([{"content": "é".repeat(2_003)}, {"content": "no", "is_error": true}]);
        let calls = [
            ("runAgent", json!({"request": {"prompt": "Go.\n  model: \u{1b}[2K"}}), json!([])),
            ("llm.next", json!({"after": 0}), json!({"calls": [ask, {"name": "x\ny"}]})),
            ("classify", json!({"text": "t", "labels": ["a"]}), json!({"problem": "bad"})),
            ("shop/stock", json!({}), json!(1)),
            (
                "llm.next",
                json!({"after": 1, "results": results}),
                json!({"text": "Done", "stop": "length", "usage": usage, "usd": 0.5}),
            ),
        ];
        let call = |(position, (op, args, result)): (u32, (&str, Value, Value))| {
            json!({
                "position": position, "op": op, "class": "query", "state": "ok", "attempt": 1,
                "args": args, "result": result, "model": (op == NEXT).then_some("m"),
            })
        };
        let run = json!({
            "run_id": "r1-0", "flow_id": "f", "version": 1, "state": "succeeded", "admitted_at": 0,
            "spent": {"tokens": 11, "usd": 0.5}, "calls": Vec::from_iter((0..).zip(calls).map(call)),
        });
        let long = format!("  result of shop/stock: {}... (3 more characters)", "é".repeat(2_000));
        let expected = [
            "",
            "#0 runAgent",
            "  prompt: Go.",
            r"    |   model: \u{1b}[2K",
            "  model: m",
            "  #1 answer (usage not reported):",
            "  call of shop/stock: {}",
            r"  call of x\ny:",
            &long,
            r"  error of x\ny: no",
            "  #4 answer (9 tokens in, 2 out, $0.5, cut off): Done",
            "",
            "#2 classify",
            r#"  labels: ["a"]"#,
            "  prompt: t",
            "  #2 answer (usage not reported):",
            "  problem: bad",
            "",
            "Spent 11 tokens and $0.5.",
        ];
        assert_eq!(Vec::from_iter(transcript(&Json::of(&run).read().unwrap()).lines()), expected);
    }
}
