//! The verbs `test`, `export` and `replay`.

use std::fs;
use std::path::{Path, PathBuf};

use basal_core::text::{escape, escape_lines, excerpt};
use basal_core::{Failure, json_file};
use basal_runtime::ops::replay::{NEEDS_EDITING, Replayed};
use basal_runtime::ops::runs::RunParams;
use basal_runtime::ops::testing::{TestParams, Tested};
use basal_runtime::scratch::case::Case;
use serde::Serialize;
use serde_json::json;

use super::terminal::{self, BAD, GOOD, during};
use super::{Exit, Report, flows, say};
use crate::client::Client;

#[derive(Serialize)]
struct Named {
    name: String,
    #[serde(flatten)]
    tested: Tested,
}

pub async fn test(client: &Client, dir: &Path) -> Result<Report, Failure> {
    let flow_id = flows::install_in_scratch(client, dir).await?.flow_id;
    let mut results = Vec::new();
    for (path, case) in cases(&dir.join("tests"))? {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        let params = TestParams { flow_id: flow_id.clone(), case };
        let tested =
            during(&format!("Testing {}", escape(&name)), client.op("flow.test", &params)).await;
        let in_file =
            |it: Failure| Failure { message: format!("{}: {}", path.display(), it.message), ..it };
        results.push(Named { name, tested: tested.map_err(in_file)? });
    }
    let failed = results.iter().filter(|it| !it.tested.passed).count();
    let passed = results.len() - failed;
    let text = format!(
        "{}\n{passed} passed, {failed} failed.",
        results.iter().map(lines).collect::<String>()
    );
    let all = json!({"flow_id": flow_id, "passed": passed, "failed": failed, "cases": results});
    Ok(Report::new(&all, text).exit(if failed > 0 { Exit::Failed } else { Exit::Done }))
}

fn cases(folder: &Path) -> Result<Vec<(PathBuf, Case)>, Failure> {
    let invalid = |path: &Path, why: String| {
        Failure::new("invalid_flow", format!("{}: {why}", path.display()))
    };
    let paths = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
    let is_case = |path: &PathBuf| {
        let is_hidden = path.file_name().is_some_and(|it| it.as_encoded_bytes().starts_with(b"."));
        !is_hidden && path.extension().is_some_and(|it| it.eq_ignore_ascii_case("json"))
    };
    let mut paths: Vec<_> = paths.filter(is_case).collect();
    if paths.is_empty() {
        return Err(invalid(
            folder,
            "it has no test case; `ck-basal export RUN` prints one to save there".into(),
        ));
    }
    paths.sort();
    let read = |path: PathBuf| {
        let case = fs::read(&path).map_err(|error| error.to_string()).and_then(|it| json_file(&it));
        Ok((path.clone(), case.map_err(|why| invalid(&path, why))?))
    };
    paths.into_iter().map(read).collect()
}

fn lines(Named { name, tested }: &Named) -> String {
    let Tested { cuts, all_cuts, .. } = tested;
    let mut details = Vec::new();
    let head = match &tested.failure {
        None if cuts < all_cuts => format!(
            "{} {}, and from {cuts} of {all_cuts} crash cuts",
            terminal::out(GOOD, "ok    "),
            escape(name)
        ),
        None => format!(
            "{} {}, and from every crash cut ({cuts})",
            terminal::out(GOOD, "ok    "),
            escape(name)
        ),
        Some(failure) => {
            details.extend(escape_lines(failure).lines().map(str::to_owned));
            details.extend(tested.logs.iter().map(|line| format!("log: {}", excerpt(line))));
            format!("{} {}", terminal::out(BAD, "FAILED"), escape(name))
        }
    };
    for (doubts, what) in [
        (&tested.needs_operator, "would need you"),
        (&tested.rejects_unknown, "would reject as outcome_unknown"),
    ] {
        details.extend(doubts.iter().map(|it| {
            format!(
                "after a crash, call {} {what}: {} {}",
                it.position,
                excerpt(&it.op),
                excerpt(it.args.text())
            )
        }));
    }
    format!("{head}\n{}", details.iter().map(|line| format!("       {line}\n")).collect::<String>())
}

pub async fn export(client: &Client, run_id: String) -> Result<Report, Failure> {
    let case: Case = during("Exporting", client.op("run.export", &RunParams { run_id })).await?;
    case.about.iter().filter(|it| it.contains(NEEDS_EDITING)).for_each(|it| say(escape_lines(it)));
    Ok(Report::new(&case, crate::words::pretty(&basal_core::Json::of(&case))))
}

pub async fn replay(client: &Client, run_id: String) -> Result<Report, Failure> {
    let replayed: Replayed =
        during("Replaying", client.op("run.replay", &RunParams { run_id })).await?;
    let Replayed { run_id, calls, .. } = &replayed;
    Ok(match &replayed.mismatch {
        None => Report::new(
            &replayed,
            format!(
                "Run {run_id} replays as its journal has it. Calls compared: {calls}. Nothing was sent."
            ),
        ),
        Some(why) => {
            Report::new(&replayed, format!("Run {run_id} does not replay: {}", escape(why)))
                .exit(Exit::Failed)
        }
    })
}
