//! TypeScript declarations of all that a script can use.

use super::TABLE;

/// The globals that the worker answers itself.
const LOCAL_GLOBALS: &str = include_str!("local_globals.d.ts");

const HEADER: &str = "// The globals of a basal flow. Use with `\"lib\": [\"es2024\"]`, and no DOM.\n\
                      // Generated: `UPDATE_DOCS=1 cargo test -p basal-module` writes it again.\n\n";

/// The text of `basal.d.ts`.
pub fn declarations() -> String {
    let calls = TABLE.iter().map(|call| {
        let signature = call.signature;
        match call.name.rsplit_once('.') {
            Some((holder, name)) => (Some(holder), format!("{name}: {signature};\n")),
            None => (None, format!("{}: {signature};\n", call.name)),
        }
    });
    let mut text = HEADER.to_owned();
    for group in calls.collect::<Vec<_>>().chunk_by(|a, b| a.0 == b.0) {
        let members = group.iter().map(|(_, member)| member.as_str());
        match group[0].0 {
            Some(holder) => {
                text.extend(["declare const ", holder, ": {\n"]);
                text.extend(members.flat_map(|member| ["  ", member]));
                text.push_str("};\n");
            }
            None => text.extend(members.flat_map(|member| ["declare const ", member])),
        }
        text.push('\n');
    }
    text + LOCAL_GLOBALS
}
