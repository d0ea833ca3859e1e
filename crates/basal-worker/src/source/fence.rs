//! Finds a program in Markdown.

use std::borrow::Cow;

use oxc_span::Span;

use super::{Draft, Flaw};

const FENCE: &str = "```";
const LANGUAGES: &[&str] = &["js", "javascript", "mjs", "jsx", "node", "ts", "typescript", "tsx"];

struct Block<'a> {
    language: &'a str,
    code: Span,
}

/// `source` with all but its block of code blanked, if it has one.
pub fn code(source: &str, is_comment: impl Fn(u32) -> bool) -> Result<Cow<'_, str>, Flaw> {
    let Some(first) = next_fence(source, 0).filter(|at| !is_comment(*at as u32)) else {
        return Ok(source.into());
    };
    let mut blocks = blocks(source, first);
    if blocks.iter().any(|block| is_script(block.language)) {
        blocks.retain(|block| is_script(block.language));
    } else {
        blocks.retain(|block| block.language.is_empty());
    }
    let code = match &blocks[..] {
        [block] => block.code,
        [] => return Err(Flaw::new(first as u32, "no fenced block is JavaScript or TypeScript")),
        [_, second, ..] => {
            return Err(Flaw::new(second.code.start, "send one block of code, not several"));
        }
    };
    let mut draft = Draft::new(source);
    draft.blank(Span::new(0, code.start));
    draft.blank(Span::new(code.end, source.len() as u32));
    Ok(draft.finish().text.into())
}

fn is_script(language: &str) -> bool {
    LANGUAGES.iter().any(|known| known.eq_ignore_ascii_case(language))
}

/// The next fence that starts its line.
fn next_fence(source: &str, from: usize) -> Option<usize> {
    source[from..].match_indices(FENCE).map(|(at, _)| from + at).find(|at| {
        let before = source[..*at].trim_end_matches([' ', '\t']);
        before.is_empty() || before.ends_with('\n')
    })
}

fn blocks(source: &str, first: usize) -> Vec<Block<'_>> {
    let (mut blocks, mut open) = (Vec::new(), Some(first));
    while let Some(at) = open {
        let rest = source[at..].trim_start_matches('`').trim_start_matches([' ', '\t']);
        let line = rest.lines().next().unwrap_or_default();
        let word = line.split(char::is_whitespace).next().unwrap_or_default();
        // A block on one line has code where another has its language.
        let (language, skipped) = match (line.contains(FENCE), is_script(word)) {
            (false, _) => (word, line.len()),
            (true, true) => (word, word.len()),
            (true, false) => ("", 0),
        };
        let start = source.len() - rest.len() + skipped;
        let close = next_fence(source, start);
        let end = close.unwrap_or_else(|| {
            source[start..].rfind(FENCE).map_or(source.len(), |offset| start + offset)
        });
        blocks.push(Block { language, code: Span::new(start as u32, end as u32) });
        open = close.and_then(|close| next_fence(source, close + FENCE.len()));
    }
    blocks
}
