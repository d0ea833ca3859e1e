//! A template's parameters, and the placeholders where they stand.
//!
//! A placeholder is filled in as text, and the result is read as any manifest is. Filled with its
//! bounds, that is the most an instance can do, and what the operator approves.

use std::ops::Range;

use serde_json::Value;

use super::decode::duration_up_to;
use super::param::{Bounds, Param};
use crate::Json;
use crate::shape::{Node, Problem};
use crate::text::{excerpt, nearest};

pub(super) const PLACEHOLDER: &str = "$params.";
const MAX_PARAMS: usize = 16;
pub(super) const MAX_LIFETIME_MS: u64 = 3_650 * 86_400_000;

/// Where a placeholder may stand, and for which types.
const PLACES: &[(&str, &[&str])] = &[
    ("fs.read[]", &["path"]),
    ("fs.write[]", &["path"]),
    ("git.read[]", &["repo"]),
    (HOST, &["url"]),
    ("trigger.schedule.interval", &["duration"]),
    (AT, &["timestamp"]),
    (MATCH, &["string", "enum"]),
];
const HOST: &str = "net.fetch[].host";
pub(crate) const AT: &str = "trigger.schedule.at";
const MATCH: &str = "trigger.events[].match";

#[derive(Debug, Clone, PartialEq)]
pub struct Template {
    pub params: Vec<Param>,
    pub max_per_agent: u32,
    pub max_live: Option<u32>,
    pub max_lifetime_ms: u64,
    /// The manifest as it was written.
    pub(super) document: String,
    /// In the document's order.
    pub(super) holes: Vec<Hole>,
    /// `fs.read`, `fs.write` and `git.read`, with their placeholders.
    pub(crate) roots: [Vec<String>; 3],
}

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Hole {
    param: usize,
    pub place: &'static str,
    span: Range<usize>,
    /// What is written once for each value: the placeholder, or for a host its whole grant.
    unit: Range<usize>,
}

impl Template {
    pub(super) fn read(document: &str) -> Result<Option<Template>, Problem> {
        let root = Node::root(document);
        let (params, quotas) = match (field(root, "params"), field(root, "template")) {
            (None, None) => return find_holes(root, root, "", &[], &mut Vec::new()).map(|()| None),
            (Some(params), None) => {
                return Err(params.problem("`params` needs the field `template`"));
            }
            (params, Some(quotas)) => (params, quotas),
        };
        let mut read: Vec<Param> = Vec::new();
        for entry in params.map(Node::entries).transpose()?.unwrap_or_default() {
            if read.len() == MAX_PARAMS || read.iter().any(|earlier| earlier.name == entry.name) {
                return Err(entry
                    .key
                    .problem(format!("a template has up to {MAX_PARAMS} parameters, each once")));
            }
            read.push(Param::read(entry)?);
        }
        let mut holes = Vec::new();
        find_holes(root, root, "", &read, &mut holes)?;
        let quotas = quotas.object(&["max_per_agent", "max_live", "max_lifetime"], &[])?;
        let roots = [("fs", "read"), ("fs", "write"), ("git", "read")].map(|(section, list)| {
            let items = field(root, section).and_then(|it| field(it, list)?.array().ok());
            items.into_iter().flatten().filter_map(|item| item.string().ok()).collect()
        });
        Ok(Some(Template {
            params: read,
            max_per_agent: quotas.required("max_per_agent")?.integer(1..=1_000_000)?,
            max_live: quotas.optional("max_live", |node| node.integer(1..=1_000_000))?,
            max_lifetime_ms: duration_up_to(quotas.required("max_lifetime")?, MAX_LIFETIME_MS)?,
            document: document.to_owned(),
            holes,
            roots,
        }))
    }

    /// The places that a parameter narrows.
    pub fn places(&self, name: &str) -> Vec<&'static str> {
        let holes = self.holes.iter().filter(|hole| self.params[hole.param].name == name);
        holes.map(|hole| hole.place.trim_end_matches("[]")).collect()
    }

    pub(super) fn widest(&self) -> String {
        self.fill(|param| match &param.bounds {
            Bounds::Path { under } | Bounds::Repo { under } => under.clone(),
            Bounds::Url { hosts } => hosts.clone(),
            Bounds::Duration { min, .. } => vec![min.clone()],
            Bounds::Timestamp { .. } => vec![crate::schedule::iso(0)],
            _ => vec!["*".to_owned()],
        })
    }

    /// `values` have been checked.
    pub(super) fn narrowed(&self, values: &Value) -> String {
        self.fill(|param| vec![param.in_manifest(&values[&param.name])])
    }

    fn fill(&self, texts: impl Fn(&Param) -> Vec<String>) -> String {
        let (document, mut filled, mut copied) = (&self.document, String::new(), 0);
        for Hole { param, span, unit, .. } in &self.holes {
            let (before, after) =
                (&document[unit.start..span.start], &document[span.end..unit.end]);
            let texts = texts(&self.params[*param]).into_iter().enumerate();
            // Copies take no lines, so that an error's line is the author's.
            let units = texts.map(|(index, text)| {
                let unit = format!("{before}{}{after}", Json::of(&text));
                if index == 0 { unit } else { unit.replace('\n', " ") }
            });
            filled += &document[copied..unit.start];
            filled += &units.collect::<Vec<_>>().join(",");
            copied = unit.end;
        }
        filled + &document[copied..]
    }
}

fn field<'a>(node: Node<'a>, name: &str) -> Option<Node<'a>> {
    let entry = node.entries().ok()?.into_iter().find(|entry| entry.name == name);
    entry.map(|entry| entry.value).filter(|value| value.text != "null")
}

fn find_holes(
    node: Node,
    parent: Node,
    path: &str,
    params: &[Param],
    holes: &mut Vec<Hole>,
) -> Result<(), Problem> {
    // No field is this deep, and whoever reads the manifest says so.
    if path.len() > 64 {
        return Ok(());
    }
    if node.text.starts_with('[') {
        let (items, path) = (node.array()?, format!("{path}[]"));
        return items.into_iter().try_for_each(|item| find_holes(item, node, &path, params, holes));
    }
    if node.text.starts_with('{') {
        return node.entries()?.into_iter().try_for_each(|entry| {
            let path = match path {
                "" => entry.name,
                MATCH => format!("{MATCH}.*"),
                _ => format!("{path}.{}", entry.name),
            };
            find_holes(entry.value, node, &path, params, holes)
        });
    }
    let text = if node.is_string() { node.string().unwrap_or_default() } else { String::new() };
    let is_prose = matches!(path, "purpose" | "title" | "explanation" | "changes");
    if !text.contains(PLACEHOLDER) || is_prose {
        return Ok(());
    }
    let invalid =
        |why: String| Err(Problem { code: "template_placeholder_invalid", ..node.problem(why) });
    let name = text.strip_prefix(PLACEHOLDER).unwrap_or(&text);
    let Some(param) = params.iter().position(|param| param.name == name) else {
        let near = nearest(name, params.iter().map(|param| param.name.as_str()));
        let hint = near.map_or("there are no `params`".to_owned(), |near| {
            format!("a placeholder is a whole string, such as \"{PLACEHOLDER}{near}\"")
        });
        return invalid(format!("`{}` names no parameter; {hint}", excerpt(&text)));
    };
    let kind = params[param].bounds.kind();
    let mut places = PLACES.iter().filter(|(_, kinds)| kinds.contains(&kind)).map(|it| it.0);
    let here = path.strip_suffix(".*").unwrap_or(path);
    let unit = if here == HOST { parent.span() } else { node.span() };
    let is_apart = holes.last().is_none_or(|last| last.unit.end <= unit.start);
    let Some(place) = places.clone().find(|place| *place == here && is_apart) else {
        let allowed = places
            .next()
            .map_or("nowhere".to_owned(), |it| format!("only in a place such as `{it}`"));
        return invalid(format!("a parameter of type `{kind}` may stand {allowed}"));
    };
    holes.push(Hole { param, place, span: node.span(), unit });
    Ok(())
}
