//! From a JSON Schema to a TypeScript type. Whatever a type cannot say is left to the schema check.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::{comment, key, literal};

/// Deeper parts are `unknown`. No part is written more often than this, so the text is linear.
const MAX_DEPTH: usize = 24;

const KINDS: [&str; 7] = ["string", "number", "integer", "boolean", "object", "array", "null"];

/// What a comment says of a field besides its description.
const NOTED: [&str; 5] = ["default", "format", "pattern", "minimum", "maximum"];

/// Writes types, and gathers the aliases that their `$ref`s become.
pub struct Types {
    is_bare: bool,
    aliases: String,
    uses_of_name: BTreeMap<String, usize>,
}

impl Types {
    /// Bare types have no comments.
    pub fn new(is_bare: bool) -> Types {
        Types { is_bare, aliases: String::new(), uses_of_name: BTreeMap::new() }
    }

    /// The type of the values that `schema` allows, for a line indented by `level` steps.
    pub fn of(&mut self, schema: &Value, level: usize) -> String {
        let mut walk =
            Walk { types: self, root: schema, aliases: BTreeMap::new(), waiting: Vec::new() };
        let written =
            walk.write(schema, Place { depth: 0, level, is_nested: true, in_tuple: false });
        while let Some(pointer) = walk.waiting.pop() {
            walk.define(&pointer, 0);
        }
        written.text
    }

    /// The declarations that the types written so far need.
    pub fn aliases(&self) -> &str {
        &self.aliases
    }

    /// With a `$`, it can be neither a keyword nor one of the language's own types.
    fn fresh_name(&mut self, pointer: &str) -> String {
        let last = pointer.rsplit('/').next().unwrap_or_default();
        let word: String = last.chars().filter(char::is_ascii_alphanumeric).take(40).collect();
        let name = format!("${}", if word.is_empty() { "Root" } else { &word });
        let uses = self.uses_of_name.entry(name.clone()).or_default();
        *uses += 1;
        if *uses == 1 { name } else { format!("{name}_{uses}") }
    }
}

struct Walk<'a> {
    types: &'a mut Types,
    root: &'a Value,
    /// By JSON pointer.
    aliases: BTreeMap<String, (String, Progress)>,
    waiting: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
enum Progress {
    Named,
    Begun,
    Defined,
}

#[derive(Clone, Copy)]
struct Place {
    depth: usize,
    level: usize,
    /// Within an object or an array, which is where an alias may name itself.
    is_nested: bool,
    /// The compiler may resolve a tuple at once, with the arrays in it, so these do not nest.
    in_tuple: bool,
}

impl Place {
    fn nested(self) -> Place {
        Place { is_nested: true, ..self }
    }
}

struct Type {
    text: String,
    /// A union or an intersection.
    is_compound: bool,
}

impl Type {
    fn simple(text: impl Into<String>) -> Type {
        Type { text: text.into(), is_compound: false }
    }

    fn operand(self) -> String {
        if self.is_compound { format!("({})", self.text) } else { self.text }
    }

    fn union(mut variants: Vec<Type>) -> Type {
        let mut seen = BTreeSet::new();
        variants.retain(|variant| seen.insert(variant.text.clone()));
        if variants.len() < 2 {
            return variants.pop().unwrap_or(Type::simple("never"));
        }
        let texts: Vec<_> = variants.into_iter().map(|variant| variant.text).collect();
        Type { text: texts.join(" | "), is_compound: true }
    }

    fn intersection(mut parts: Vec<Type>) -> Type {
        parts.retain(|part| part.text != "unknown");
        if parts.len() < 2 {
            return parts.pop().unwrap_or(Type::simple("unknown"));
        }
        let texts: Vec<_> = parts.into_iter().map(Type::operand).collect();
        Type { text: texts.join(" & "), is_compound: true }
    }
}

impl Walk<'_> {
    fn write(&mut self, schema: &Value, place: Place) -> Type {
        let schema = match schema {
            Value::Object(schema) if place.depth < MAX_DEPTH => schema,
            Value::Bool(false) => return Type::simple("never"),
            _ => return Type::simple("unknown"),
        };
        let place = Place { depth: place.depth + 1, ..place };
        let mut parts = vec![self.own(schema, place)];
        if let Some(target) = schema.get("$ref").and_then(Value::as_str) {
            parts.push(Type::simple(self.alias(target, place).unwrap_or("unknown".to_owned())));
        }
        parts.extend(list(schema, "allOf").iter().map(|part| self.write(part, place)));
        for variants in [list(schema, "anyOf"), list(schema, "oneOf")] {
            if !variants.is_empty() {
                parts.push(Type::union(variants.iter().map(|it| self.write(it, place)).collect()));
            }
        }
        let whole = Type::intersection(parts);
        match schema.get("nullable") {
            Some(Value::Bool(true)) => Type::union(vec![whole, Type::simple("null")]),
            _ => whole,
        }
    }

    /// What the schema says itself, apart from the schemas that it joins.
    fn own(&mut self, schema: &Map<String, Value>, place: Place) -> Type {
        if let Some(value) = schema.get("const") {
            return Type::simple(literal(value));
        }
        if let Some(Value::Array(values)) = schema.get("enum") {
            return Type::union(values.iter().map(|it| Type::simple(literal(it))).collect());
        }
        let has = |names: &[&str]| names.iter().any(|name| schema.contains_key(*name));
        let has_fields = has(&["properties", "required", "additionalProperties"]);
        let is_allowed = |kind: &&str| match schema.get("type") {
            Some(Value::Array(named)) => named.iter().any(|it| it == kind),
            Some(named) => named == kind,
            None if *kind == "object" => has_fields,
            None => *kind == "array" && has(&["items", "prefixItems"]),
        };
        let kinds: Vec<_> = KINDS.into_iter().filter(is_allowed).collect();
        let only_joins = !has_fields && has(&["$ref", "allOf", "anyOf", "oneOf"]);
        if kinds.is_empty() || kinds == ["object"] && only_joins {
            return Type::simple("unknown");
        }
        let write = |kind| match kind {
            "object" => Type::simple(self.object(schema, place.nested())),
            "array" => Type::simple(self.array(schema, place)),
            "integer" => Type::simple("number"),
            kind => Type::simple(kind),
        };
        Type::union(kinds.into_iter().map(write).collect())
    }

    fn object(&mut self, schema: &Map<String, Value>, place: Place) -> String {
        let inner = Place { level: place.level + 1, ..place };
        let mut required: BTreeSet<_> =
            list(schema, "required").iter().filter_map(Value::as_str).collect();
        let mut members = Vec::new();
        for (name, field) in
            schema.get("properties").and_then(Value::as_object).into_iter().flatten()
        {
            let mark = if required.remove(name.as_str()) { "" } else { "?" };
            let notes = if self.types.is_bare { String::new() } else { notes(field) };
            members
                .push((notes, format!("{}{mark}: {}", key(name), self.write(field, inner).text)));
        }
        members.extend(required.iter().map(|it| (String::new(), format!("{}: unknown", key(it)))));
        let has_patterns = schema.contains_key("patternProperties");
        let others = match schema.get("additionalProperties") {
            Some(others) if members.is_empty() && !has_patterns => {
                Some(self.write(others, inner).text)
            }
            // An index signature must hold for the named fields too.
            None | Some(Value::Bool(false)) if !members.is_empty() && !has_patterns => None,
            _ => Some("unknown".to_owned()),
        };
        members.extend(others.map(|others| (String::new(), format!("[key: string]: {others}"))));
        if members.iter().all(|(notes, member)| notes.is_empty() && !member.contains('\n')) {
            let members: Vec<_> = members.into_iter().map(|(_, member)| member).collect();
            return format!("{{ {} }}", members.join("; "));
        }
        let indent = "  ".repeat(inner.level);
        let line = |(notes, member): (String, String)| {
            format!("{}{indent}{member};\n", comment(&notes, &indent))
        };
        format!("{{\n{}{}}}", members.into_iter().map(line).collect::<String>(), &indent[2..])
    }

    fn array(&mut self, schema: &Map<String, Value>, place: Place) -> String {
        let (first, rest) = match schema.get("items") {
            Some(Value::Array(first)) => (&first[..], schema.get("additionalItems")),
            rest => (list(schema, "prefixItems"), rest),
        };
        let place = Place { in_tuple: place.in_tuple || !first.is_empty(), ..place };
        let place = if place.in_tuple { place } else { place.nested() };
        let rest = self.write(rest.unwrap_or(&Value::Null), place).operand() + "[]";
        if first.is_empty() {
            return rest;
        }
        let least = schema.get("minItems").and_then(Value::as_u64).unwrap_or(0);
        let item = |(index, item)| {
            self.write(item, place).operand() + if index < least { ", " } else { "?, " }
        };
        format!("[{}...{rest}]", (0..).zip(first).map(item).collect::<String>())
    }

    /// Nothing for a target in another document, or one that would be defined as itself.
    fn alias(&mut self, target: &str, place: Place) -> Option<String> {
        let pointer = percent_decoded(target.strip_prefix('#')?);
        self.root.pointer(&pointer)?;
        if !self.aliases.contains_key(&pointer) {
            self.aliases
                .insert(pointer.clone(), (self.types.fresh_name(&pointer), Progress::Named));
            self.waiting.push(pointer.clone());
        }
        if !place.is_nested {
            self.define(&pointer, place.depth);
        }
        let (name, progress) = &self.aliases[&pointer];
        (place.is_nested || *progress == Progress::Defined).then(|| name.clone())
    }

    fn define(&mut self, pointer: &str, depth: usize) {
        let (name, progress) = self.aliases[pointer].clone();
        let Some(schema) = self.root.pointer(pointer).filter(|_| progress == Progress::Named)
        else {
            return;
        };
        self.aliases.insert(pointer.to_owned(), (name.clone(), Progress::Begun));
        let written =
            self.write(schema, Place { depth, level: 0, is_nested: false, in_tuple: false });
        self.types.aliases += &format!("type {name} = {};\n", written.text);
        self.aliases.insert(pointer.to_owned(), (name, Progress::Defined));
    }
}

fn list<'a>(schema: &'a Map<String, Value>, name: &str) -> &'a [Value] {
    schema.get(name).and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

fn notes(field: &Value) -> String {
    let description = field["description"].as_str().unwrap_or_default().to_owned();
    let note = |name: &&str| Some(format!(" @{name} {}", field.get(name)?));
    description + &NOTED.iter().filter_map(note).collect::<String>()
}

/// A form is decoded like a fragment, but for these two characters.
fn percent_decoded(fragment: &str) -> String {
    let form = format!("={}", fragment.replace('+', "%2B").replace('&', "%26"));
    url::form_urlencoded::parse(form.as_bytes()).map(|(_, value)| value).collect()
}
