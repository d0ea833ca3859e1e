//! Turns the body of an async function into bytecode.
//!
//! Only the realm made here has a compiler, and no script runs in it. So `eval` and the
//! constructor behind each kind of function have nothing to call.

use std::ffi::{CStr, CString};

use basal_proto::{LIBRARY_FOLDER, TYPESCRIPT_FILE};
use rquickjs::context::intrinsic::{Eval, RegExpCompiler};
use rquickjs::{Context, Runtime};

use crate::budget::STACK_BYTES;
use crate::failure::{self, Failure, Thrown};
use crate::ffi::{self, Bytecode};
use crate::globals::require::Libraries;
use crate::source::{self, Body, PROGRAM_FILE, Shifts, TOO_DEEP};

const MEMORY_BYTES: usize = 512 << 20;

type Wrapper = [&'static str; 2];
const METHOD: Wrapper = ["({ async flow() {", "} }).flow"];
const DECLARATION: Wrapper = ["async function flow() {", "}"];
const LIBRARY_METHOD: Wrapper = ["({ library(module, exports) {", "} }).library"];
const LIBRARY_DECLARATION: Wrapper = ["function library(module, exports) {", "}"];

/// Each wrapper puts two lines before the script. QuickJS takes a first line of 0 to mean 1.
const FIRST_LINE: i32 = -1;

/// Running `code` gives the script's function.
pub struct Script {
    pub code: Bytecode,
    pub shifts: Shifts,
    pub libraries: Libraries,
}

/// It keeps nothing of what it compiles.
pub struct Compiler(Context);

impl Compiler {
    pub fn new() -> Result<Self, Failure> {
        let context = Runtime::new().and_then(|runtime| {
            runtime.set_max_stack_size(STACK_BYTES);
            runtime.set_memory_limit(MEMORY_BYTES);
            Context::custom::<(Eval, RegExpCompiler)>(&runtime)
        });
        context.map(Self).map_err(|error| Failure::new("script_error", error.to_string()))
    }

    pub fn flow(&self, name: &str, source: &str) -> Result<Script, Failure> {
        let source = source.strip_prefix('\u{feff}').unwrap_or(source);
        let body = if name == TYPESCRIPT_FILE {
            source::typescript(name, source)?
        } else {
            let text = source.strip_prefix("#!").map_or(source.into(), |rest| format!("//{rest}"));
            Body { text, shifts: Shifts::default() }
        };
        // Suppose that the script closes its function early. After a method only `,` or `}` may
        // follow, and after a declaration neither may. So one of these two refuses it.
        let [method, declaration] = match name.starts_with(LIBRARY_FOLDER) {
            true => [LIBRARY_METHOD, LIBRARY_DECLARATION],
            false => [METHOD, DECLARATION],
        };
        let code = self.within(name, method, &body)?;
        self.within(name, declaration, &body)?;
        Ok(Script { code, shifts: body.shifts, libraries: Libraries::new() })
    }

    /// The parser has seen that its brackets pair up, so once is enough.
    pub fn program(&self, source: &str) -> Result<Script, Failure> {
        let body = source::program(source)?;
        Ok(Script {
            code: self.within(PROGRAM_FILE, METHOD, &body)?,
            shifts: body.shifts,
            libraries: Libraries::new(),
        })
    }

    /// A script of the worker's own. Running it gives its last value.
    pub fn embedded(&self, file: &CStr, source: &str) -> Result<Bytecode, Failure> {
        self.0.with(|ctx| {
            ffi::anchor_stack(&ctx);
            Bytecode::compile(&ctx, file, 1, source).map_err(|it| failure::caught(&ctx, it).into())
        })
    }

    fn within(
        &self,
        name: &str,
        [before, after]: Wrapper,
        body: &Body,
    ) -> Result<Bytecode, Failure> {
        let file = CString::new(name.replace('\0', "")).unwrap_or_default();
        let program = format!("\n{before}\n{}\n{after}", body.text);
        self.0.with(|ctx| {
            ffi::anchor_stack(&ctx);
            Bytecode::compile(&ctx, &file, FIRST_LINE, &program).map_err(|error| {
                let mut thrown = failure::caught(&ctx, error);
                if let Some(place) = &mut thrown.place {
                    place.column = body.shifts.source_column(place.line, place.column);
                }
                syntax_error(thrown, &body.text)
            })
        })
    }
}

fn syntax_error(mut thrown: Thrown, source: &str) -> Failure {
    let last_line = source.lines().count().max(1);
    if thrown.is_stack_overflow() {
        thrown.summary = format!("SyntaxError: {TOO_DEEP}");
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
