//! Turns TypeScript, and programs as models write them, into the body of an async function.

mod draft;
mod erase;
mod fence;
mod stack;
mod survey;
mod value;

use oxc_allocator::Allocator;
use oxc_ast::ast::Program;
use oxc_parser::{ParseOptions, Parser};
use oxc_span::SourceType;

use crate::failure::{Failure, Place};
use draft::Draft;
pub use draft::Shifts;
pub use survey::survey;

pub const PROGRAM_FILE: &str = "program.js";
pub const NO_IMPORTS: &str = "imports are not available";
pub const TOO_DEEP: &str = "the script is nested too deeply";

/// JavaScript that has each of its source's tokens on the same line.
pub struct Body {
    pub text: String,
    pub shifts: Shifts,
}

/// What is wrong with a source, and at which byte.
struct Flaw {
    at: u32,
    message: String,
}

impl Flaw {
    fn new(at: u32, message: impl Into<String>) -> Self {
        Self { at, message: message.into() }
    }

    fn into_failure(self, file: &str, source: &str) -> Failure {
        let before = &source[..source.floor_char_boundary(self.at as usize)];
        let line = before.matches('\n').count() + 1;
        let column = before.len() - before.rfind('\n').map_or(0, |at| at + 1) + 1;
        let place = Place { file: file.into(), line, column };
        Failure::new("syntax_error", format!("SyntaxError: {} (at {place})", self.message))
    }
}

/// A flow's script without its types.
pub fn typescript(file: &str, source: &str) -> Result<Body, Failure> {
    prepare(file, source, |source| {
        let allocator = Allocator::default();
        let mut draft = Draft::new(source);
        erase::erase(&parse(&allocator, source)?, &mut draft)?;
        Ok(draft.finish())
    })
}

/// A program without its fence and its types, which returns its value.
pub fn program(source: &str) -> Result<Body, Failure> {
    prepare(PROGRAM_FILE, source, |source| {
        let allocator = Allocator::default();
        let is_comment = |at| {
            let Ok(whole) = parse(&allocator, source) else { return false };
            whole
                .comments
                .iter()
                .any(|comment| (comment.span.start..comment.span.end).contains(&at))
        };
        let code = fence::code(source, is_comment)?;
        match parse(&allocator, &code) {
            Ok(program) => returning(&program),
            Err(flaw) => as_expression(&allocator, &code).ok_or(flaw),
        }
    })
}

fn returning(program: &Program) -> Result<Body, Flaw> {
    let mut draft = Draft::new(program.source_text);
    let references = erase::erase(program, &mut draft)?;
    value::give(program, &references, &mut draft)?;
    Ok(draft.finish())
}

/// A lone function with no name, or a lone object, is not a statement.
fn as_expression(allocator: &Allocator, code: &str) -> Option<Body> {
    const EXPORT: &str = "export default ";
    let exported = format!("{EXPORT}{code}");
    let program = parse(allocator, &exported).ok().filter(|program| program.body.len() == 1)?;
    let mut body = returning(&program).ok()?;
    body.shifts.lead_with(EXPORT.len());
    Some(body)
}

fn prepare(
    file: &str,
    source: &str,
    work: impl FnOnce(&str) -> Result<Body, Flaw> + Send,
) -> Result<Body, Failure> {
    let source = source.strip_prefix('\u{feff}').unwrap_or(source);
    stack::with_room_for(source, || work(source)).map_err(|flaw| flaw.into_failure(file, source))
}

fn parse<'a>(allocator: &'a Allocator, source: &'a str) -> Result<Program<'a>, Flaw> {
    parse_as(allocator, source, SourceType::ts())
}

fn parse_as<'a>(
    allocator: &'a Allocator,
    source: &'a str,
    language: SourceType,
) -> Result<Program<'a>, Flaw> {
    let options = ParseOptions { allow_return_outside_function: true, ..ParseOptions::default() };
    // A module may `await` at its top.
    let language = language.with_module(true);
    let parsed = Parser::new(allocator, source, language).with_options(options).parse();
    let Some(error) = parsed.diagnostics.iter().next() else { return Ok(parsed.program) };
    let label = error.labels.iter().find(|label| label.primary()).or(error.labels.first());
    let at = label.map_or(0, |label| label.offset()).min(source.trim_end().len() as u32);
    let mut message = error.message.trim_end_matches('.').to_owned();
    if let Some(help) = &error.help {
        message = format!("{message}; {}", help.trim_end_matches('.'));
    }
    crate::native::shorten(&mut message, 1024);
    Err(Flaw::new(at, message))
}
