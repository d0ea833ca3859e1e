//! Turns the body of an async function into bytecode.
//!
//! Only the realm made here has a compiler, and no script runs in it. So `eval` and the
//! constructor behind each kind of function have nothing to call.

use std::ffi::CString;

use rquickjs::context::intrinsic::{Eval, RegExpCompiler};
use rquickjs::{Context, Runtime};

use crate::budget::STACK_BYTES;
use crate::failure::{self, Failure, Thrown};
use crate::ffi::Bytecode;

const MEMORY_BYTES: usize = 512 << 20;

/// Each wrapper puts two lines before the script. QuickJS takes a first line of 0 to mean 1.
const FIRST_LINE: i32 = -1;

/// Compiles `source` to a program whose value is the script's function.
pub fn compile(name: &str, source: &str) -> Result<Bytecode, Failure> {
    let source = source.strip_prefix('\u{feff}').unwrap_or(source);
    let (comment, body) = source.strip_prefix("#!").map_or(("", source), |rest| ("//", rest));
    let file = CString::new(name.replace('\0', "")).unwrap_or_default();
    let context = compiler().map_err(|error| Failure::new("script_error", error.to_string()))?;
    context.with(|ctx| {
        let within = |before: &str, after: &str| {
            let program = format!("\n{before}\n{comment}{body}\n{after}");
            Bytecode::compile(&ctx, &file, FIRST_LINE, &program)
                .map_err(|error| syntax_error(failure::caught(&ctx, error), source))
        };
        // Suppose that the script closes its function early. After a method only `,` or `}` may
        // follow, and after a declaration neither may. So one of these two refuses it.
        let bytecode = within("({ async flow() {", "} }).flow")?;
        within("async function flow() {", "}")?;
        Ok(bytecode)
    })
}

fn compiler() -> rquickjs::Result<Context> {
    let runtime = Runtime::new()?;
    runtime.set_max_stack_size(STACK_BYTES);
    runtime.set_memory_limit(MEMORY_BYTES);
    Context::custom::<(Eval, RegExpCompiler)>(&runtime)
}

fn syntax_error(mut thrown: Thrown, source: &str) -> Failure {
    let last_line = source.lines().count().max(1);
    if thrown.is_stack_overflow() {
        thrown.summary = "SyntaxError: the script is nested too deeply".into();
    } else if let Some(place) = &mut thrown.place
        && place.line > last_line
    {
        // The compiler stumbled on the wrapper, which the author has never seen.
        place.line = last_line;
        place.column = source.lines().last().map_or(0, str::len) + 1;
        thrown.summary =
            "SyntaxError: unexpected end of the script; check that its brackets pair up".into();
    }
    Failure::new("syntax_error", thrown.placed(&thrown.summary))
}
