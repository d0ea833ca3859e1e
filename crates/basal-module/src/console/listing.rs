//! Source code on a page: highlighted, whole or as a diff.

use std::time::{Duration, Instant};

use basal_core::text::escape_lines;
use basal_runtime::ops::review::File;
use maud::{Markup, html};
use similar::{Algorithm, ChangeTag, capture_diff_slices_deadline, group_diff_ops};

use crate::words::word;

const KEYWORDS: &str = "async await break case catch class const continue default delete do else enum extends false \
    finally for function if in instanceof interface let new null of return static super switch this throw true try \
    typeof undefined var void while yield";

/// After this, the diff is still right, and no longer the shortest.
const DIFF_WITHIN: Duration = Duration::from_millis(200);

/// Every byte of the file is shown, whatever its tokens say. They only choose colours.
fn lines(file: &File) -> Vec<Markup> {
    let (mut tokens, mut start) = (file.tokens.iter().peekable(), 0);
    let lines = file.text.split_inclusive('\n').map(|whole| {
        let line = whole.strip_suffix("\r\n").or(whole.strip_suffix('\n')).unwrap_or(whole);
        let within = |offset: usize| line.floor_char_boundary(offset.saturating_sub(start));
        let (mut pieces, mut shown) = (Vec::new(), 0);
        while let Some(&&(from, to, kind)) = tokens.peek().filter(|it| it.0 < start + whole.len()) {
            let from = within(from).max(shown);
            let end = within(to).max(from);
            pieces.push(html! { (plain(&line[shown..from])) span class=(word(&kind)) { (escape_lines(&line[from..end])) } });
            shown = end;
            if to > start + whole.len() {
                break;
            }
            tokens.next();
        }
        start += whole.len();
        let rest = &line[shown..];
        html! {
            @for piece in pieces { (piece) }
            @if file.name.ends_with(".json") { (escape_lines(rest)) } @else { (plain(rest)) }
        }
    });
    lines.collect()
}

fn plain(code: &str) -> Markup {
    let is_sign = |it: char| !it.is_alphanumeric() && !"_$.".contains(it);
    html! {
        @for piece in code.split_inclusive(is_sign) {
            @let name = piece.trim_end_matches(is_sign);
            @if KEYWORDS.split(' ').any(|it| it == name) { span.keyword { (name) } } @else { (escape_lines(name)) }
            (escape_lines(&piece[name.len()..]))
        }
    }
}

pub fn whole(file: &File) -> Markup {
    html! {
        figure.code {
            figcaption { (file.name) }
            @for (index, line) in lines(file).iter().enumerate() { div { i { (index + 1) } code { (line) } } }
        }
    }
}

/// Nothing if the two are the same.
pub fn diff(old: Option<&File>, new: Option<&File>) -> Markup {
    let [old_text, new_text] =
        [old, new].map(|file| file.map_or(Vec::new(), |it| it.text.lines().collect()));
    let steps = capture_diff_slices_deadline(
        Algorithm::Myers,
        &old_text,
        &new_text,
        Some(Instant::now() + DIFF_WITHIN),
    );
    let (hunks, [old_lines, new_lines]) =
        (group_diff_ops(steps, 2), [old, new].map(|file| file.map(lines).unwrap_or_default()));
    html! {
        @if let Some(file) = new.or(old).filter(|_| !hunks.is_empty()) {
            figure.code.diff {
                figcaption { (file.name) }
                @for hunk in &hunks {
                    section {
                        @for change in hunk.iter().flat_map(|step| step.iter_changes(&old_text, &new_text)) {
                            @let (from, to) = (change.old_index().unwrap_or(0), change.new_index().unwrap_or(0));
                            @match change.tag() {
                                ChangeTag::Delete => div.removed { i { (from + 1) " −" } code { (old_lines[from]) } },
                                ChangeTag::Insert => div.added { i { (to + 1) " +" } code { (new_lines[to]) } },
                                ChangeTag::Equal => div { i { (to + 1) "  " } code { (new_lines[to]) } },
                            }
                        }
                    }
                }
            }
        }
    }
}

#[test]
fn no_token_hides_or_unescapes_any_text() {
    use basal_core::calls::lint::TokenKind::Comment;
    for tokens in
        [vec![], vec![(1, 9, Comment)], vec![(9, 2, Comment), (0, 1, Comment), (3, 999, Comment)]]
    {
        let file = File { name: "flow.js".into(), text: "é<b>\r\nif\r\u{202e}\n".into(), tokens };
        let text = |line: Markup| line.0.split(['<', '>']).step_by(2).collect::<String>();
        assert_eq!(
            lines(&file).into_iter().map(text).collect::<Vec<_>>(),
            ["é&lt;b&gt;", r"if\r\u{202e}"]
        );
    }
}
