//! A program's result as a `tool-result/v1` body. It is built as text, which keeps large integers.

use basal_core::Json;
use basal_runtime::ops::codemode::ProgramView;
use cortexkit_role_tool_provider::result::{MAX_MODEL_VISIBLE_BYTES, held_reasons};
use serde::Serialize;
use serde_json::{Value, json};

const CUT: &str = "\n[cut]\n";
const HELD: &str = "The program is still running. Its result will follow; do not send it again.";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Body<'a> {
    structured_content: &'a ProgramView,
    #[serde(flatten)]
    rest: Value,
}

/// For a program that has not ended, a held reply.
pub fn body(program: &ProgramView) -> Json {
    let text = if program.status.is_final() { fit(program.to_string()) } else { HELD.to_owned() };
    let mut rest = json!({"content": [{"type": "text", "text": text}]});
    if !program.status.is_final() {
        rest["held"] = json!({"reason": held_reasons::RUNNING});
    } else if let Some(error) = &program.error {
        // A module's own code may be spelt in any way, and this one must be snake case.
        let is_word =
            |word: &str| !word.is_empty() && word.bytes().all(|it| it.is_ascii_lowercase());
        let code = if error.code.split('_').all(is_word) { &error.code } else { "failed" };
        (rest["isError"], rest["errorCode"]) = (true.into(), code.into());
    }
    Json::of(&Body { structured_content: program, rest })
}

/// The middle is console output. The value comes before it, and what was already done after it.
fn fit(mut text: String) -> String {
    if text.len() > MAX_MODEL_VISIBLE_BYTES {
        let half = (MAX_MODEL_VISIBLE_BYTES - CUT.len()) / 2;
        text.replace_range(
            text.floor_char_boundary(half)..text.ceil_char_boundary(text.len() - half),
            CUT,
        );
    }
    text
}

#[test]
fn a_long_text_keeps_its_ends() {
    let text = fit(format!("a{}z", "é".repeat(MAX_MODEL_VISIBLE_BYTES)));
    assert!(text.len() <= MAX_MODEL_VISIBLE_BYTES && text.starts_with('a') && text.ends_with('z'));
    assert_eq!(fit("short".into()), "short");
}
