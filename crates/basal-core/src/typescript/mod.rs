//! TypeScript declarations of tools. Their names, descriptions and schemas are another program's
//! text, which must stay inside its string or comment.

mod schema;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

pub use schema::Types;
use serde_json::Value;

use crate::manifest::ToolInfo;
use crate::text::escape;

/// `declare const tools: {…}`, after the aliases that it needs. A bare one has no comments.
pub fn declare_tools<'a>(tools: impl IntoIterator<Item = &'a ToolInfo>, is_bare: bool) -> String {
    let mut types = Types::new(is_bare);
    let mut modules: BTreeMap<&str, String> = BTreeMap::new();
    for info in tools {
        let members = modules.entry(&info.tool.module).or_default();
        if !is_bare {
            *members += &comment(&info.description, "    ");
        }
        *members += &format!("    {}({};\n", key(&info.tool.op), signature(info, &mut types));
    }
    let module = |(name, members)| format!("  {}: {{\n{members}  }};\n", key(name));
    let modules: String = modules.into_iter().map(module).collect();
    format!("{}declare const tools: {{\n{modules}}};\n", types.aliases())
}

/// The aliases, and the type of an `ops.call` that takes each of these.
pub fn declare_ops(ops: &[&ToolInfo]) -> (String, String) {
    let mut types = Types::new(false);
    let overloads = ops.iter().map(|info| {
        let [module, op] =
            [&info.tool.module, &info.tool.op].map(|name| literal(&name.as_str().into()));
        format!(
            "{}    (module: {module}, op: {op}, {};\n",
            comment(&info.description, "    "),
            signature(info, &mut types)
        )
    });
    let overloads = format!("{{\n{}  }}", overloads.collect::<String>());
    (types.aliases().to_owned(), overloads)
}

/// From `args` on.
fn signature(info: &ToolInfo, types: &mut Types) -> String {
    let input = &info.input_schema;
    let demands = |name: &&str| input.get(name).is_some_and(|it| *it != Value::Array(Vec::new()));
    let is_needed = ["required", "$ref", "allOf", "anyOf", "oneOf"].iter().any(demands);
    let args = types.of(input, 2);
    let result = info.output_schema.as_ref().map_or("any".to_owned(), |it| types.of(it, 2));
    format!("args{}: {args}): Promise<{result}>", if is_needed { "" } else { "?" })
}

/// A member's name, quoted unless it is an identifier. Bare, `new` would declare a constructor.
pub fn key(name: &str) -> String {
    let is_word = name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_' || it == '$');
    match name.chars().next() {
        Some(first) if is_word && !first.is_ascii_digit() && name != "new" => name.to_owned(),
        _ => literal(&name.into()),
    }
}

/// JSON is also the type of exactly that value, once it has no character that ends a line.
fn literal(value: &Value) -> String {
    let text = value.to_string().replace('\u{2028}', r"\u2028").replace('\u{2029}', r"\u2029");
    text.replace('\u{85}', r"\u0085")
}

/// One line, or nothing.
fn comment(text: &str, indent: &str) -> String {
    let words: Vec<_> = text.split_whitespace().collect();
    if words.is_empty() {
        return String::new();
    }
    format!("{indent}/** {} */\n", escape(&words.join(" ")).replace("*/", r"*\/"))
}
