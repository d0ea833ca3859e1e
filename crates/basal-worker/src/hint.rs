//! What a program's author should try next.

use crate::failure::Failure;
use crate::source::{NO_IMPORTS, TOO_DEEP};

const USE_TOOLS: &str = "a program reaches the outside only through `tools.MODULE.TOOL(args)`";

/// Globals of other runtimes, and of flows.
const OUTSIDE: &[&str] = &[
    "Bun",
    "Deno",
    "WebSocket",
    "XMLHttpRequest",
    "__dirname",
    "document",
    "fetch",
    "fs",
    "git",
    "kv",
    "localStorage",
    "net",
    "ops",
    "process",
    "sink",
    "window",
];

pub fn add(failure: Failure) -> Failure {
    let Failure::Threw { code, message } = &failure else { return failure };
    let hint = match code.as_str() {
        "syntax_error" if message.contains(NO_IMPORTS) => USE_TOOLS,
        "syntax_error" if message.contains(TOO_DEEP) => "split it into several statements",
        "syntax_error" => {
            "nothing ran; send the body of an async function, in JavaScript or TypeScript"
        }
        "script_error" => match for_error(message) {
            Some(hint) => hint,
            None => return failure,
        },
        _ => return failure,
    };
    Failure::new(code, format!("{message}; hint: {hint}"))
}

fn for_error(message: &str) -> Option<&'static str> {
    if let Some(error) = message.strip_prefix("TypeError: ") {
        let is_misread = ["cannot read property", "not a function", "not iterable"];
        return is_misread
            .iter()
            .any(|words| error.contains(words))
            .then_some("check for a missing `await`, and log the value to see its shape");
    }
    let (name, _) = message.strip_prefix("ReferenceError: ")?.split_once(" is not defined")?;
    Some(match name {
        "require" => "imports are not available; use `tools.MODULE.TOOL(args)`",
        "module" | "exports" => "use `return` to give the program's value",
        "setInterval" | "setImmediate" => "use `sleep`, `setTimeout` or `waitFor`",
        "Buffer" => "use `TextEncoder`, `TextDecoder`, `atob` and `btoa`",
        _ if OUTSIDE.contains(&name) => USE_TOOLS,
        _ => "declare it first; no program sees another's variables, and tools are under `tools`",
    })
}
