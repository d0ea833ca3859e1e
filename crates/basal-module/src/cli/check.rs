//! The verbs `check` and `types`.

use std::path::Path;

use basal_core::Failure;
use basal_core::calls::declarations_with;
use basal_core::manifest::OpGrant;
use basal_core::text::{escape, excerpt, without_mark};
use basal_runtime::ops::NoParams;
use basal_runtime::ops::codemode::Tools;
use basal_runtime::ops::review::{Review, ReviewParams};
use serde_json::json;

use super::terminal::{self, WARY};
use super::{Report, flows, say};
use crate::client::Client;
use crate::folder::Folder;
use crate::io_failure;

pub const DECLARATIONS: &str = "basal.d.ts";

pub async fn check(client: &Client, dir: &Path) -> Result<Report, Failure> {
    let installed = match flows::install_in_scratch(client, dir).await {
        Ok(installed) => installed,
        Err(failure) => {
            let quoted = quote(dir, &failure.message);
            let report = Report::of_failure(failure);
            quoted.into_iter().for_each(|it| say(it.trim_end()));
            return Ok(report);
        }
    };
    let params = ReviewParams { flow_id: installed.flow_id.clone(), ..Default::default() };
    let card = client.op::<Review>("flow.review", &params).await?.card;
    let mut text = String::new();
    for warning in &card.warnings {
        let quoted = quote(dir, &warning.detail).unwrap_or_default();
        text +=
            &format!("{} {}\n{quoted}", terminal::out(WARY, "warning:"), escape(&warning.detail));
    }
    text +=
        &format!("{}, version {}, is valid\nhash {}\n", card.flow_id, card.version, card.code_hash);
    let checked = json!({
        "flow_id": card.flow_id, "version": card.version, "code_hash": card.code_hash, "warnings": card.warnings,
    });
    Ok(Report::new(&checked, text))
}

/// The line of the flow that a message names as `FILE:LINE:COLUMN`, with a mark under the column.
fn quote(dir: &Path, message: &str) -> Option<String> {
    const BEFORE: usize = 80;
    let place = message.rsplit_once(" (at ").map_or(message, |(_, place)| place);
    let mut parts = place.split([':', ')']);
    let file = parts.next().filter(|it| !it.contains("..") && Path::new(it).is_relative())?;
    let (number, column): (usize, usize) =
        (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
    let text = std::fs::read_to_string(dir.join(file)).ok()?;
    let line = without_mark(&text).lines().nth(number.checked_sub(1)?)?.replace('\t', " ");
    let shown: String = line.chars().skip(column.saturating_sub(BEFORE)).collect();
    let before: String = shown.chars().take(column.min(BEFORE).saturating_sub(1)).collect();
    let indent = escape(&before).chars().count();
    Some(format!("{number:>5} | {}\n{:5} | {:indent$}^\n", excerpt(&shown), "", ""))
}

pub async fn types(client: &Client, dir: &Path) -> Result<Report, Failure> {
    let grants = Folder::read(dir)?.manifest.ops;
    let mut offered = Tools { tools: Vec::new(), warnings: Vec::new() };
    if !grants.is_empty() {
        client.use_scratch()?;
        offered = client.op("codemode.tools", &NoParams {}).await?;
    }
    let find = |OpGrant { module, op, .. }: &OpGrant| {
        let tool = offered
            .tools
            .iter()
            .find(|it| (&it.info.tool.module, &it.info.tool.op) == (module, op));
        tool.map(|it| &*it.info).ok_or_else(|| {
            let why: String = offered.warnings.iter().map(|it| format!("; {it}")).collect();
            Failure::new("not_found", format!("no module offers {module}/{}{why}", excerpt(op)))
        })
    };
    let (ops, path) =
        (grants.iter().map(find).collect::<Result<Vec<_>, _>>()?, dir.join(DECLARATIONS));
    std::fs::write(&path, declarations_with(&ops))
        .map_err(io_failure(format!("write {}", path.display())))?;
    let text = format!("Wrote {}. Ops typed: {}.", path.display(), ops.len());
    Ok(Report::new(&json!({"path": path.to_string_lossy(), "ops": ops.len()}), text))
}
