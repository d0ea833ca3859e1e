//! Reads JSON field by field, for manifests and call arguments alike.
//!
//! A value stays a slice of its document, so it keeps its bytes and knows where it is. Field names
//! are only worked out for an error.

use std::fmt;
use std::ops::{Range, RangeInclusive};

use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use crate::text::{excerpt, nearest};
use crate::{Failure, Json, duration};

/// What is wrong with one value of a document.
#[derive(Debug)]
pub(crate) struct Problem {
    pub offset: usize,
    /// Such as `net.fetch[0].host`; empty for the whole document.
    pub field: String,
    pub message: String,
    /// For a manifest.
    pub code: &'static str,
}

impl Problem {
    pub fn with_code(self, code: &str) -> Failure {
        match self.field.as_str() {
            "" => Failure::new(code, self.message),
            field => Failure::new(code, format!("`{field}`: {}", self.message)),
        }
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Failure {
        problem.with_code("invalid_arguments")
    }
}

/// One value within a well-formed document.
#[derive(Clone, Copy)]
pub(crate) struct Node<'a> {
    document: &'a str,
    pub text: &'a str,
}

pub(crate) struct Entry<'a> {
    pub name: String,
    pub key: Node<'a>,
    pub value: Node<'a>,
}

/// An object whose field names have been checked.
pub(crate) struct Object<'a> {
    node: Node<'a>,
    entries: Vec<Entry<'a>>,
}

impl<'a> Node<'a> {
    /// `document` must be well-formed JSON.
    pub fn root(document: &'a str) -> Node<'a> {
        Node { document, text: document.trim() }
    }

    fn child(self, raw: &'a RawValue) -> Node<'a> {
        Node { text: raw.get(), ..self }
    }

    pub fn span(self) -> Range<usize> {
        let start = self.text.as_ptr().addr() - self.document.as_ptr().addr();
        start..start + self.text.len()
    }

    pub fn problem(self, message: impl fmt::Display) -> Problem {
        let offset = self.span().start;
        let field = Node::root(self.document).path_to(offset);
        let field = field.strip_prefix('.').unwrap_or(&field).to_owned();
        Problem { offset, field, message: message.to_string(), code: "invalid_manifest" }
    }

    fn path_to(self, offset: usize) -> String {
        for (key, value) in self.pairs().unwrap_or_default() {
            if (key.span().start..value.span().end).contains(&offset) {
                let name = excerpt(&key.text[1..key.text.len() - 1]);
                return format!(".{name}{}", value.path_to(offset));
            }
        }
        for (index, item) in self.items().unwrap_or_default().into_iter().enumerate() {
            if item.span().contains(&offset) {
                return format!("[{index}]{}", item.path_to(offset));
            }
        }
        String::new()
    }

    pub fn expected(self, what: impl fmt::Display) -> Problem {
        self.problem(format!("expected {what}, found {}", excerpt(self.text)))
    }

    /// For a part of the interface that is known, but which this build cannot honour.
    fn unsupported(self, what: &str) -> Problem {
        self.problem(format!("{} is not supported by this build of basal", excerpt(what)))
    }

    pub fn is_string(self) -> bool {
        self.text.starts_with('"')
    }

    pub fn json(self) -> Result<Json, Failure> {
        Ok(Json::parse(self.text)?)
    }

    pub fn string(self) -> Result<String, Problem> {
        let what = if self.is_string() { "text without a lone surrogate" } else { "a string" };
        serde_json::from_str(self.text).map_err(|_| self.expected(what))
    }

    pub fn boolean(self) -> Result<bool, Problem> {
        self.text.parse().map_err(|_| self.expected("true or false"))
    }

    pub fn number(self) -> Option<f64> {
        self.text.parse().ok()
    }

    pub fn integer(self, range: RangeInclusive<u32>) -> Result<u32, Problem> {
        self.text.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            self.expected(format!("a whole number from {} to {}", range.start(), range.end()))
        })
    }

    pub fn duration_ms(self) -> Result<u64, Problem> {
        duration::parse(&self.string().unwrap_or_default())
            .map_err(|error| self.problem(format!("{error}; found {}", excerpt(self.text))))
    }

    pub fn choice<T: Copy>(self, choices: &[(&str, T)]) -> Result<T, Problem> {
        let given = self.string()?;
        let chosen = choices.iter().find(|(name, _)| *name == given).map(|&(_, value)| value);
        chosen.ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| format!("\"{name}\"")).collect();
            self.expected(format!("one of {}", names.join(", ")))
        })
    }

    fn items(self) -> Option<Vec<Node<'a>>> {
        let items: Vec<&RawValue> = serde_json::from_str(self.text).ok()?;
        Some(items.into_iter().map(|item| self.child(item)).collect())
    }

    pub fn array(self) -> Result<Vec<Node<'a>>, Problem> {
        self.items().ok_or_else(|| self.expected("an array"))
    }

    fn pairs(self) -> Option<Vec<(Node<'a>, Node<'a>)>> {
        serde_json::Deserializer::from_str(self.text).deserialize_map(Pairs(self)).ok()
    }

    /// The entries of an object whose names are the writer's own choice.
    pub fn entries(self) -> Result<Vec<Entry<'a>>, Problem> {
        let pairs = self.pairs().ok_or_else(|| self.expected("an object"))?;
        pairs
            .into_iter()
            .map(|(key, value)| Ok(Entry { name: key.string()?, key, value }))
            .collect()
    }

    /// An object with no field but the `known` ones. Those in `unsupported` are refused by name.
    pub fn object(self, known: &[&str], unsupported: &[&str]) -> Result<Object<'a>, Problem> {
        let entries = self.entries()?;
        for (index, Entry { name, key, .. }) in entries.iter().enumerate() {
            if unsupported.contains(&name.as_str()) {
                return Err(key.unsupported(&format!("`{name}`")));
            }
            if !known.contains(&name.as_str()) {
                return Err(key.problem(match nearest(name, known.iter().copied()) {
                    Some(valid) => format!("unknown field; the nearest valid name is `{valid}`"),
                    None => "unknown field; this object takes none".to_owned(),
                }));
            }
            if entries[..index].iter().any(|earlier| earlier.name == *name) {
                return Err(key.problem("duplicate key; keep only one"));
            }
        }
        Ok(Object { node: self, entries })
    }
}

impl<'a> Object<'a> {
    fn find(&self, name: &str) -> Option<Node<'a>> {
        self.entries.iter().find(|entry| entry.name == name).map(|entry| entry.value)
    }

    pub fn required(&self, name: &str) -> Result<Node<'a>, Problem> {
        self.find(name).ok_or_else(|| self.node.problem(format!("`{name}` is missing")))
    }

    /// An optional field. `null` counts as absent.
    pub fn get(&self, name: &str) -> Option<Node<'a>> {
        self.find(name).filter(|node| node.text != "null")
    }

    pub fn optional<T, E>(
        &self,
        name: &str,
        read: impl FnOnce(Node<'a>) -> Result<T, E>,
    ) -> Result<Option<T>, E> {
        self.get(name).map(read).transpose()
    }

    /// An optional array; absent, it is empty.
    pub fn list<T>(
        &self,
        name: &str,
        read: impl FnMut(Node<'a>) -> Result<T, Problem>,
    ) -> Result<Vec<T>, Problem> {
        self.optional(name, Node::array)?.unwrap_or_default().into_iter().map(read).collect()
    }

    /// An optional object; absent, it has no fields.
    pub fn section(
        &self,
        name: &str,
        known: &[&str],
        unsupported: &[&str],
    ) -> Result<Object<'a>, Problem> {
        match self.get(name) {
            Some(node) => node.object(known, unsupported),
            None => Ok(Object { node: self.node, entries: Vec::new() }),
        }
    }
}

/// Collects an object's keys and values in order, duplicates included.
struct Pairs<'a>(Node<'a>);

impl<'a> Visitor<'a> for Pairs<'a> {
    type Value = Vec<(Node<'a>, Node<'a>)>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<Self::Value, M::Error> {
        let mut pairs = Vec::new();
        while let Some((key, value)) = map.next_entry()? {
            pairs.push((self.0.child(key), self.0.child(value)));
        }
        Ok(pairs)
    }
}
