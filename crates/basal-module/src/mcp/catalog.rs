//! The tools that an agent's programs may call, in as few words as a model needs.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use basal_core::Failure;
use basal_core::manifest::ToolInfo;
use basal_core::text::{excerpt, nearest};
use basal_core::typescript::{declare_tools, key};
use basal_runtime::ops::NoParams;
use basal_runtime::ops::codemode::Tools;
use rmcp::model::{CallToolResult, JsonObject};
use serde::Deserialize;

use super::ops::Ops;
use super::{answer, read};

/// Of one answer of `codemode_tools`. The best match is declared even if it is larger.
const MAX_ANSWER_BYTES: usize = 16 << 10;

/// A search by words declares so many matches, and names the rest.
const MAX_DECLARED: usize = 8;

const MAX_WORDS: usize = 64;

pub struct Catalog {
    tools: Vec<ToolInfo>,
    warnings: Vec<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SearchArgs {
    query: Option<String>,
}

pub async fn search(ops: &Ops, args: JsonObject) -> Result<CallToolResult, Failure> {
    let query = read::<SearchArgs>(args)?.query.unwrap_or_default();
    let catalog = Catalog::read(ops.clone()).await?;
    let warnings = catalog.warnings.iter().map(|it| format!("// Warning: {}\n", excerpt(it)));
    Ok(answer(warnings.collect::<String>() + &catalog.search(&query), None))
}

impl Catalog {
    pub async fn read(ops: Ops) -> Result<Catalog, Failure> {
        let Tools { tools, warnings } = ops.call("codemode.tools", &NoParams {}).await?;
        let tools = tools.into_iter().map(|view| {
            let mut tool = Arc::unwrap_or_clone(view.info);
            if view.asks {
                tool.description += " (Needs approval.)";
            }
            tool
        });
        Ok(Catalog { tools: tools.collect(), warnings })
    }

    /// The most that can be said of the tools in `room` bytes of a JSON string.
    pub fn summary(&self, room: usize) -> String {
        let broken = match self.warnings.len() {
            0 => "",
            _ => "Some modules are unavailable; codemode_tools says why.\n",
        };
        if self.tools.is_empty() {
            return format!("{broken}You have no tools now.");
        }
        let declared = |is_bare| {
            let hint = if is_bare { "codemode_tools describes each of these.\n" } else { "" };
            format!("{broken}{hint}{}", declare_tools(&self.tools, is_bare))
        };
        let fitting = [false, true].into_iter().map(declared).find(|text| size(text) <= room);
        fitting.unwrap_or_else(|| {
            let head = format!("{broken}Get a tool's declaration from codemode_tools first.\n");
            let names = index(&self.tools, room.saturating_sub(size(&head)));
            head + &names
        })
    }

    fn search(&self, query: &str) -> String {
        let query = query.to_lowercase();
        let terms = query.split(|it: char| it.is_whitespace() || it == ',');
        let terms: Vec<_> = terms.filter(|it| !it.is_empty()).take(MAX_WORDS).collect();
        if self.tools.is_empty() {
            return "// You have no tools now.\n".to_owned();
        }
        if terms.is_empty() {
            let fits = |text: &String| text.len() <= MAX_ANSWER_BYTES;
            let whole = Some(declare_tools(&self.tools, false)).filter(fits);
            return whole.unwrap_or_else(|| index(&self.tools, MAX_ANSWER_BYTES));
        }
        let (found, most) = match self.named(&terms) {
            Some(named) => (named, usize::MAX),
            None => (self.ranked(&query), MAX_DECLARED),
        };
        if found.is_empty() {
            let near = nearest(&query, self.tools.iter().map(|info| info.tool.op.as_str()));
            let near = key(near.unwrap_or_default());
            return format!(
                "// Nothing matches. The nearest name is {near}; no query lists all.\n"
            );
        }
        let mut bytes = 0;
        let fits = |tool: &&&ToolInfo| {
            bytes += declare_tools([**tool], false).len();
            bytes <= MAX_ANSWER_BYTES
        };
        let (declared, rest) =
            found.split_at(found.iter().take(most).take_while(fits).count().max(1));
        let mut text = declare_tools(declared.iter().copied(), false);
        if !rest.is_empty() {
            text += "// These also match; ask for them by name.\n";
            text += &index(rest.iter().copied(), MAX_ANSWER_BYTES / 8);
        }
        text
    }

    /// If every term is the name of a tool or of a module, in any spelling that a model might use.
    fn named(&self, terms: &[&str]) -> Option<Vec<&ToolInfo>> {
        let spell = |name: &str| words(&name.to_lowercase()).collect::<Vec<_>>().join("_");
        let terms: Vec<_> = terms.iter().map(|it| spell(it.trim_start_matches("tools."))).collect();
        let names = |info: &ToolInfo| {
            [
                spell(&info.tool.op),
                spell(&info.tool.module),
                spell(&format!("{}/{}", info.tool.module, info.tool.op)),
            ]
        };
        let tools: Vec<_> = self.tools.iter().map(|tool| (tool, names(tool))).collect();
        let is_known = |term| tools.iter().any(|(_, names)| names.contains(term));
        let asked = tools.iter().filter(|(_, names)| names.iter().any(|it| terms.contains(it)));
        terms.iter().all(is_known).then(|| asked.map(|(tool, _)| *tool).collect())
    }

    /// A word counts for more in a name than in a description, and a short name wins a tie.
    fn ranked(&self, query: &str) -> Vec<&ToolInfo> {
        let stem = |word| str::strip_suffix(word, 's').filter(|it| it.len() > 2).unwrap_or(word);
        let stems: Vec<_> = words(query).take(MAX_WORDS).map(stem).collect();
        let score = |info: &ToolInfo| {
            let places = [(&info.tool.op, 3), (&info.tool.module, 1), (&info.description, 1)];
            let found = |(text, weight): (&String, usize)| {
                let text = text.to_lowercase();
                weight * stems.iter().filter(|stem| text.contains(**stem)).count()
            };
            places.into_iter().map(found).sum::<usize>()
        };
        let mut scored: Vec<_> = self.tools.iter().map(|tool| (score(tool), tool)).collect();
        scored.retain(|(score, _)| *score > 0);
        scored.sort_by_key(|(score, info)| (Reverse(*score), info.tool.op.len()));
        scored.into_iter().map(|(_, tool)| tool).collect()
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// As part of a JSON string.
fn size(text: &str) -> usize {
    serde_json::Value::from(text).to_string().len() - 2
}

/// A comment of names, by module. The modules take turns at the room, so a large one hides no other.
fn index<'a>(tools: impl IntoIterator<Item = &'a ToolInfo>, room: usize) -> String {
    let mut counts: BTreeMap<&str, usize> = BTreeMap::new();
    let turn = |info: &'a ToolInfo| {
        let count = counts.entry(&info.tool.module).or_default();
        *count += 1;
        (*count, info)
    };
    let mut turns: Vec<_> = tools.into_iter().map(turn).collect();
    turns.sort_by_key(|(turn, _)| *turn);
    let more = |count: usize| format!("// and {count} more\n");
    let mut room = room.saturating_sub(size(&more(turns.len())));
    let (mut lines, mut left_out) = (BTreeMap::<&str, String>::new(), 0);
    for (_, info) in turns {
        let piece = match lines.contains_key(&*info.tool.module) {
            true => format!(", {}", key(&info.tool.op)),
            false => format!("// {}: {}", key(&info.tool.module), key(&info.tool.op)),
        };
        let line_end = if piece.starts_with(',') { 0 } else { size("\n") };
        match room.checked_sub(size(&piece) + line_end) {
            Some(left) => {
                room = left;
                *lines.entry(&info.tool.module).or_default() += &piece;
            }
            None => left_out += 1,
        }
    }
    let lines = lines.into_values().map(|line| line + "\n");
    lines.chain((left_out > 0).then(|| more(left_out))).collect()
}
