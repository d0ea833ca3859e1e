//! Text for people: showing what a flow wrote without letting it hide or rearrange anything.

use std::borrow::Cow;

/// One line, with control, invisible and direction-changing characters shown as escapes.
pub fn escape(text: &str) -> Cow<'_, str> {
    escape_where(text, |character, _| is_hidden(character))
}

/// Like [`escape`], but line ends (LF or CRLF) and tabs stay.
pub fn escape_lines(text: &str) -> Cow<'_, str> {
    escape_where(text, |character, rest| {
        is_hidden(character) && !rest.starts_with(['\n', '\t']) && !rest.starts_with("\r\n")
    })
}

fn escape_where(text: &str, hidden: impl Fn(char, &str) -> bool) -> Cow<'_, str> {
    let (mut shown, mut copied) = (String::new(), 0);
    for (at, character) in text.char_indices() {
        if hidden(character, &text[at..]) {
            shown.push_str(&text[copied..at]);
            shown.extend(character.escape_default());
            copied = at + character.len_utf8();
        }
    }
    if copied == 0 { text.into() } else { (shown + &text[copied..]).into() }
}

/// Unicode's controls, line and paragraph separators, and default-ignorable code points.
pub fn is_hidden(character: char) -> bool {
    character.is_control()
        || matches!(character,
            '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}'..='\u{1160}' | '\u{17b4}'..='\u{17b5}'
            | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}'
            | '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}'
            | '\u{ffa0}' | '\u{fff0}'..='\u{fffb}' | '\u{1bca0}'..='\u{1bca3}'
            | '\u{1d173}'..='\u{1d17a}' | '\u{e0000}'..='\u{e0fff}')
}

/// Without the byte-order mark that some editors save.
pub fn without_mark(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

/// The line, and the column in characters, of a byte. Both count from 1.
pub fn place(text: &str, offset: usize) -> (usize, usize) {
    let before = &text[..text.floor_char_boundary(offset)];
    (before.split('\n').count(), before.chars().rev().take_while(|it| *it != '\n').count() + 1)
}

/// The candidate that `name` is most like.
pub fn nearest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    candidates.into_iter().min_by(|a, b| likeness(name, b).total_cmp(&likeness(name, a)))
}

/// From 0 to 1.
pub(crate) fn likeness(name: &str, candidate: &str) -> f64 {
    strsim::jaro_winkler(&excerpt(name).to_lowercase(), &candidate.to_lowercase())
}

/// Input as a message quotes it: escaped, and cut short if it is long.
pub fn excerpt(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(200) {
        Some((cut, _)) => format!("{}...", escape(&text[..cut])).into(),
        None => escape(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_a_terminal_would_hide_is_shown() {
        assert_eq!(escape("é 日本 \"a\\b\""), "é 日本 \"a\\b\"");
        assert_eq!(escape("a\n\u{1b}[2K\u{202e}b\u{200b}c"), r"a\n\u{1b}[2K\u{202e}b\u{200b}c");
        assert_eq!(escape("\u{9b}\u{e0041}"), r"\u{9b}\u{e0041}");
    }

    #[test]
    fn line_ends_stay_but_a_lone_carriage_return_does_not() {
        assert_eq!(escape_lines("a\r\n\tb\nc\rd\u{2028}"), "a\r\n\tb\nc\\rd\\u{2028}");
    }

    #[test]
    fn long_input_is_quoted_in_part() {
        assert_eq!(excerpt(&"é".repeat(200)), "é".repeat(200));
        assert_eq!(excerpt(&"é".repeat(201)), "é".repeat(200) + "...");
    }
}
