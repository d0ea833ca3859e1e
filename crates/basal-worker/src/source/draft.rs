//! Edits to a source that move no token to another line.

use oxc_span::Span;

use super::Body;

/// Offsets are always those of the source: insertions wait until the end.
pub struct Draft {
    bytes: Vec<u8>,
    insertions: Vec<(u32, String)>,
}

/// Where text was inserted, in the order to undo it, so that an error can give the source's column.
#[derive(Default, Clone)]
pub struct Shifts(Vec<Shift>);

#[derive(Clone)]
struct Shift {
    line: usize,
    column: usize,
    bytes: usize,
}

impl Shifts {
    /// Records that the text which was edited had `bytes` before the source.
    pub fn lead_with(&mut self, bytes: usize) {
        self.0.push(Shift { line: 1, column: 1, bytes });
    }

    pub fn source_column(&self, line: usize, mut column: usize) -> usize {
        for shift in self.0.iter().filter(|shift| shift.line == line) {
            if column > shift.column {
                column = column.saturating_sub(shift.bytes).max(shift.column);
            }
        }
        column
    }
}

impl Draft {
    pub fn new(source: &str) -> Self {
        Self { bytes: source.into(), insertions: Vec::new() }
    }

    pub fn blank(&mut self, span: Span) {
        for byte in &mut self.bytes[span.start as usize..span.end as usize] {
            if !matches!(byte, b'\n' | b'\r') {
                *byte = b' ';
            }
        }
    }

    /// Leaves a semicolon, so that what stood before and after does not join up.
    pub fn remove(&mut self, span: Span) {
        self.blank(span);
        self.put(span.start, b';');
    }

    pub fn put(&mut self, at: u32, sign: u8) {
        self.bytes[at as usize] = sign;
    }

    pub fn is_blank(&self, at: u32) -> bool {
        self.bytes[at as usize] == b' '
    }

    /// `text` has no line break. Insertions at one offset keep their order.
    pub fn insert(&mut self, at: u32, text: impl Into<String>) {
        self.insertions.push((at, text.into()));
    }

    pub fn append(&mut self, text: &str) {
        self.insert(self.bytes.len() as u32, format!(";{text}"));
    }

    /// The first `word` in `span`, which must hold only keywords and signs.
    pub fn find(&self, span: Span, word: &str) -> Option<Span> {
        let mut windows = self.bytes[span.start as usize..span.end as usize].windows(word.len());
        let offset = windows.position(|window| window == word.as_bytes())?;
        Some(Span::sized(span.start + offset as u32, word.len() as u32))
    }

    pub fn blank_word(&mut self, span: Span, word: &str) {
        if let Some(found) = self.find(span, word) {
            self.blank(found);
        }
    }

    pub fn finish(mut self) -> Body {
        self.insertions.sort_by_key(|(at, _)| *at);
        let (mut text, mut shifts) = (Vec::with_capacity(self.bytes.len()), Vec::new());
        let (mut copied, mut line, mut column) = (0, 1, 1);
        for (at, insertion) in &self.insertions {
            let before = &self.bytes[copied..*at as usize];
            for byte in before {
                (line, column) = if *byte == b'\n' { (line + 1, 1) } else { (line, column + 1) };
            }
            text.extend_from_slice(before);
            text.extend_from_slice(insertion.as_bytes());
            shifts.push(Shift { line, column, bytes: insertion.len() });
            copied = *at as usize;
        }
        text.extend_from_slice(&self.bytes[copied..]);
        let text = String::from_utf8(text).expect("edits cover whole characters");
        Body { text, shifts: Shifts(shifts) }
    }
}
