//! TypeScript declarations of all that a script can use.

use super::TABLE;
use crate::manifest::ToolInfo;
use crate::typescript::declare_ops;

/// The globals that the worker answers itself.
const LOCAL_GLOBALS: &str = include_str!("local_globals.d.ts");

const HEADER: &str = "// The globals of a basal flow. Use with `\"lib\": [\"es2024\"]`, and no DOM.\n\
                      // Generated: `ck-basal types DIR` writes it again, with the flow's ops.\n\n";

/// The text of `basal.d.ts`.
pub fn declarations() -> String {
    declarations_with(&[])
}

/// The same, with an `ops.call` that takes only these ops, if there are any.
pub fn declarations_with(ops: &[&ToolInfo]) -> String {
    let (aliases, overloads) = declare_ops(ops);
    let is_typed = |name| name == "ops.call" && !ops.is_empty();
    let calls =
        TABLE.iter().map(|it| (it.name, if is_typed(it.name) { &overloads } else { it.signature }));
    let calls: Vec<_> = calls.collect();
    let globals = members(&calls, "").into_iter().map(|member| format!("declare const {member}\n"));
    HEADER.to_owned() + &aliases + &globals.collect::<String>() + LOCAL_GLOBALS
}

/// One member for each first part of these dotted names, with its type.
fn members(calls: &[(&str, &str)], indent: &str) -> Vec<String> {
    let holder = |call: &(&str, &str)| call.0.split('.').next().map(str::to_owned);
    let member = |group: &[(&str, &str)]| {
        let (name, signature) = group[0];
        let Some((holder, _)) = name.split_once('.') else {
            return format!("{name}: {signature};\n");
        };
        let inner: Vec<_> =
            group.iter().map(|(name, it)| (&name[holder.len() + 1..], *it)).collect();
        let deeper = format!("{indent}  ");
        let lines = members(&inner, &deeper).into_iter().map(|member| deeper.clone() + &member);
        format!("{holder}: {{\n{}{indent}}};\n", lines.collect::<String>())
    };
    calls.chunk_by(|a, b| holder(a) == holder(b)).map(member).collect()
}

#[test]
fn dotted_names_become_nested_members() {
    let calls = [("a.b", "B"), ("a.c.d", "D"), ("e", "E")];
    assert_eq!(members(&calls, ""), ["a: {\n  b: B;\n  c: {\n    d: D;\n  };\n};\n", "e: E;\n"]);
    assert!(declarations().contains("declare const kv: {\n  get: "));
}
