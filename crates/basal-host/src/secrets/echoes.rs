//! Finding a secret in what a server sent back, so that no script or journal gets it.

use std::ops::Range;

use aho_corasick::AhoCorasick;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};

const REDACTED: &str = "[redacted]";

/// If an escape starts the text: its length, and the bytes that it stands for, put into `out`.
type Unescape = fn(text: &[u8], out: &mut Vec<u8>) -> Option<usize>;

/// Encoders differ in what they escape, so the text is decoded instead of the secret encoded.
/// The outermost layer comes first, with the bytes that its escapes start with.
const LAYERS: [(&[u8], Unescape); 5] =
    [(b"\\", json), (b"&", html), (b"%", percent), (b"%", percent), (b"\r\n", |_, _| Some(1))];

#[derive(Default)]
pub(crate) struct Echoes(Option<AhoCorasick>);

impl Echoes {
    pub fn of(telltales: &[String]) -> Echoes {
        if telltales.is_empty() {
            return Echoes(None);
        }
        let patterns = telltales.iter().flat_map(|it| spellings(it));
        // Header names and hosts arrive in lower case.
        let finder = AhoCorasick::builder().ascii_case_insensitive(true).build(patterns);
        Echoes(Some(finder.expect("secrets are far smaller than the finder's limits")))
    }

    pub fn are_in(&self, text: &str) -> bool {
        self.0.as_ref().is_some_and(|finder| !find(finder, text.as_bytes(), &LAYERS).is_empty())
    }

    pub fn redact(&self, text: String) -> String {
        let Some(finder) = &self.0 else { return text };
        let mut spans = find(finder, text.as_bytes(), &LAYERS);
        if spans.is_empty() {
            return text;
        }
        spans.sort_by_key(|span| span.start);
        let (mut clean, mut copied) = (String::new(), 0);
        for span in spans {
            let start = text.floor_char_boundary(span.start);
            if start >= copied {
                clean.extend([&text[copied..start], REDACTED]);
            }
            copied = copied.max(text.ceil_char_boundary(span.end));
        }
        clean + &text[copied..]
    }
}

fn spellings(secret: &str) -> Vec<String> {
    let mut all = vec![secret.to_owned(), secret.replace(' ', "+")];
    for engine in [STANDARD, URL_SAFE] {
        all.push(engine.encode(secret));
        // Inside longer data it may start at any byte of a group of three. These are the digits
        // that depend on the secret alone.
        for before in 0..3 {
            let digits = engine.encode([&[0; 2][..before], secret.as_bytes()].concat());
            all.push(digits[(before * 8).div_ceil(6)..(before + secret.len()) * 8 / 6].to_owned());
        }
    }
    all.retain(|spelling| !spelling.is_empty());
    all.sort();
    all.dedup();
    all
}

/// Every match in the text as it is, and under each choice of the layers that it has.
fn find(finder: &AhoCorasick, text: &[u8], layers: &[(&[u8], Unescape)]) -> Vec<Range<usize>> {
    let Some((&(starts, unescape), inner)) = layers.split_first() else {
        let mut spans: Vec<Range<usize>> = Vec::new();
        for found in finder.find_overlapping_iter(text) {
            match spans.last_mut().filter(|last| found.start() < last.end) {
                Some(last) => *last = last.start.min(found.start())..found.end(),
                None => spans.push(found.range()),
            }
        }
        return spans;
    };
    let mut spans = find(finder, text, inner);
    // For the end of each escape: its place in the plain text, and in the given one.
    let (mut plain, mut ends) = (Vec::new(), Vec::<(u32, u32)>::new());
    let (mut at, mut copied) = (0, 0);
    while let Some(skipped) = text[at..].iter().position(|byte| starts.contains(byte)) {
        at += skipped;
        plain.extend_from_slice(&text[copied..at]);
        copied = at;
        match unescape(&text[at..], &mut plain) {
            Some(length) => {
                at += length;
                copied = at;
                ends.push((plain.len() as u32, at as u32));
            }
            None => at += 1,
        }
    }
    if !ends.is_empty() {
        plain.extend_from_slice(&text[copied..]);
        // A line end stands for nothing, so one just outside a match is left where it is.
        let place = |at: usize, is_end: bool| {
            let short = usize::from(is_end && starts.contains(&b'\n'));
            let after = ends.partition_point(|end| end.0 as usize + short <= at);
            let (plain, given) = after.checked_sub(1).map_or((0, 0), |last| ends[last]);
            given as usize + (at - plain as usize)
        };
        let found = find(finder, &plain, inner).into_iter();
        spans.extend(found.map(|span| place(span.start, false)..place(span.end, true)));
    }
    spans
}

fn number(digits: &[u8], radix: u32) -> Option<u32> {
    u32::from_str_radix(str::from_utf8(digits).ok().filter(|it| !it.starts_with('+'))?, radix).ok()
}

fn put(character: char, out: &mut Vec<u8>) {
    out.extend(character.encode_utf8(&mut [0; 4]).bytes());
}

fn percent(text: &[u8], out: &mut Vec<u8>) -> Option<usize> {
    out.push(number(text.get(1..3)?, 16)? as u8);
    Some(3)
}

fn json(text: &[u8], out: &mut Vec<u8>) -> Option<usize> {
    let unit = |at: usize| Some(number(text.get(at..at + 6)?.strip_prefix(b"\\u")?, 16)? as u16);
    let (character, length) = match *text.get(1)? {
        byte @ (b'"' | b'\\' | b'/') => (byte.into(), 2),
        b'n' => ('\n', 2),
        b'r' => ('\r', 2),
        _ => {
            let character = char::decode_utf16([unit(0)?, unit(6).unwrap_or(0)]).next()?.ok()?;
            (character, 6 * character.len_utf16())
        }
    };
    put(character, out);
    Some(length)
}

fn html(text: &[u8], out: &mut Vec<u8>) -> Option<usize> {
    let end = text.iter().take(10).position(|byte| *byte == b';')?;
    let character = match &text[1..end] {
        b"amp" => '&',
        b"lt" => '<',
        b"gt" => '>',
        b"quot" => '"',
        b"apos" => '\'',
        [b'#', b'x' | b'X', digits @ ..] => char::from_u32(number(digits, 16)?)?,
        [b'#', digits @ ..] => char::from_u32(number(digits, 10)?)?,
        _ => return None,
    };
    put(character, out);
    Some(end + 1)
}
