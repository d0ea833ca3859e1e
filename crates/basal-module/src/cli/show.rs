//! Answers as text for a person. Whatever a script, an event or a server wrote is escaped.

use std::fmt::Write;

use basal_core::calls::Class;
use basal_core::journal::NoteKind;
use basal_core::text::{escape, escape_lines, excerpt};
use basal_core::{InboxItem, Json, StatusLine};
use basal_runtime::channels::FailingChannel;
use basal_runtime::ops::flows::FlowView;
use basal_runtime::views::{CallState, CallView, RunView, What};
use serde::Deserialize;

use super::terminal::{self, BAD, GOOD};
use crate::words::Item;

pub use crate::words::{time, word};

pub fn failing_channel(failing: &FailingChannel) -> String {
    let FailingChannel { channel, failures_in_a_row, error } = failing;
    format!("{channel} is not delivering ({failures_in_a_row} failed in a row): {}", escape(error))
}

/// A string as its text, and anything else as JSON.
pub fn value(value: &Json) -> String {
    escape_lines(&value.read::<String>().unwrap_or_else(|_| value.to_string())).into_owned()
}

pub fn table<const N: usize>(head: [&str; N], rows: Vec<[String; N]>, if_empty: &str) -> String {
    if rows.is_empty() {
        return if_empty.to_owned();
    }
    let rows: Vec<[String; N]> = [head.map(str::to_owned)].into_iter().chain(rows).collect();
    let widths: [usize; N] =
        std::array::from_fn(|at| rows.iter().map(|row| row[at].chars().count()).max().unwrap_or(0));
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    };
    rows.iter().map(line).collect()
}

pub fn flows(flows: &[FlowView]) -> String {
    let version = |version: Option<u32>| version.map_or("-".to_owned(), |it| it.to_string());
    let row = |flow: &FlowView| {
        let last = flow.last_run.as_ref().map(|run| format!("{} {}", run.run_id, word(&run.state)));
        let note = if flow.needs_reconcile { " (a run needs you)" } else { "" };
        [
            flow.flow_id.clone(),
            word(&flow.state),
            version(flow.approved_version),
            version(flow.pending_version),
            flow.next_due.map_or("-".into(), time),
            last.unwrap_or("-".into()) + note,
        ]
    };
    let head = ["FLOW", "STATE", "APPROVED", "PENDING", "NEXT DUE", "LAST RUN"];
    let mut text =
        table(head, flows.iter().map(row).collect(), "No flows. `ck-basal install DIR` adds one.");
    for flow in flows {
        if let Some(reason) = flow.disabled.as_ref().and_then(|it| it.reason.as_ref()) {
            let _ = write!(text, "\n{} is disabled: {}", flow.flow_id, escape(reason));
        }
    }
    text
}

pub fn run_row(run: &RunView) -> [String; 5] {
    let error = run.error.as_ref().map(|error| error.message.as_str());
    let outcome = error.or(run.result.as_ref().map(Json::text)).unwrap_or_default();
    [
        run.run_id.to_string(),
        format!("{} v{}", run.flow_id, run.version),
        word(&run.state),
        time(run.admitted_at),
        excerpt(outcome).chars().take(60).collect(),
    ]
}

pub fn runs(runs: &[RunView]) -> String {
    table(
        ["RUN", "FLOW", "STATE", "ADMITTED", "OUTCOME"],
        runs.iter().map(run_row).collect(),
        "No runs.",
    )
}

/// What a run said, sent and came to.
pub fn outcome(run: &RunView) -> String {
    #[derive(Deserialize)]
    struct Digest {
        agent: String,
        item: Json,
    }
    let mut text = String::new();
    text.extend(run.logs.iter().flatten().map(|line| indented(line, "| ")));
    let sent = calls(run).filter(|call| call.op == "sink.digest" && call.state == CallState::Ok);
    for Digest { agent, item } in sent.filter_map(|call| call.args.read().ok()) {
        let _ = writeln!(text, "To {}: {}", escape(&agent), digest(&item));
    }
    text + &ending(run)
}

pub fn timeline(run: &RunView) -> String {
    let mut text =
        format!("{} v{}, admitted {}\n", run.flow_id, run.version, time(run.admitted_at));
    if let Some(trigger) = &run.trigger {
        let _ = writeln!(text, "trigger {}", excerpt(trigger.text()));
    }
    let call = |position: &u32| run.calls.as_ref().and_then(|calls| calls.get(*position as usize));
    let mut activations = 0;
    for moment in run.timeline.iter().flatten() {
        let what = match &moment.what {
            What::Activated => {
                activations += 1;
                if activations == 1 { "started" } else { "resumed from the journal" }.to_owned()
            }
            What::Issued { position } => call(position).map_or_else(String::new, |call| {
                let (op, args) = (escape(&call.op), excerpt(call.args.text()));
                format!("#{position} {op} [{}] {args}", word(&call.class))
            }),
            What::Closed { position } => call(position).map_or_else(String::new, |call| {
                let error = call.error.as_ref().map(|it| format!("{}: {}", it.code, it.message));
                let outcome = call.result.as_ref().map(Json::text).or(error.as_deref());
                format!(
                    "#{position} {} {}",
                    word(&call.state),
                    excerpt(outcome.unwrap_or_default())
                )
            }),
            What::Unknown { position } => format!("#{position} has an unknown outcome"),
            What::NotApplied { position } => {
                format!("#{position} never arrived, says the operator")
            }
            What::Deferred { position, until } => {
                format!("#{position} waits until {}", time(*until))
            }
            What::Logged { level, line } => {
                let line = run.logs.as_ref().and_then(|logs| logs.get(*line));
                let level = if *level == NoteKind::Info { "log".into() } else { word(level) };
                format!("{level}: {}", escape(line.map_or("", String::as_str)))
            }
            What::StepBegan { name } => format!("step {} began", escape(name)),
            What::StepEnded { name } => format!("step {} ended", escape(name)),
        };
        let seconds = (moment.at - run.admitted_at) as f64 / 1000.0;
        let _ = writeln!(text, "{seconds:>9.3}s  {}", what.trim_end());
    }
    text + &super::transcript::transcript(run) + &ending(run)
}

/// The calls by which a run may have changed something outside itself.
pub fn effects(run: &RunView) -> String {
    let is_effect = |call: &&CallView| {
        matches!(call.class, Class::Keyed | Class::Mutation) || call.op.starts_with("sink.")
    };
    let line = |call: &CallView| {
        let (op, args) = (escape(&call.op), excerpt(call.args.text()));
        format!("  #{} {op} {args}: {}\n", call.position, word(&call.state))
    };
    calls(run).filter(is_effect).map(line).collect()
}

pub fn unknown_calls(run: &RunView) -> String {
    let mut text = String::new();
    for call in calls(run).filter(|call| call.state == CallState::Unknown) {
        let CallView { position, attempt, .. } = call;
        let why = call.error.as_ref().map_or("", |error| &error.message);
        let command = format!("ck-basal reconcile {} {position} --attempt {attempt}", run.run_id);
        let result = match &*call.op {
            "fs.write" => String::new(),
            "net.fetch" => format!(" --result '{}'", basal_core::EXAMPLE_RESPONSE),
            _ => " --result JSON".to_owned(),
        };
        let _ = write!(
            text,
            "\nCall {position} may or may not have happened: {}\n  {} {}\nFind out, then say so:\n  \
             {command} --applied{result}\n  {command} --not-applied\n  {command} --fail\n",
            escape(why),
            escape(&call.op),
            escape(call.args.text()),
        );
    }
    text
}

pub fn inbox(statuses: &[StatusLine], items: &[InboxItem]) -> String {
    let mut text = String::new();
    for status in statuses {
        let _ = writeln!(text, "Status from {}: {}", status.flow_id, escape(&status.text));
    }
    for InboxItem { flow_id, action, item, at, .. } in items {
        let _ = writeln!(text, "{} {flow_id} ({}): {}", time(*at), action.name(), digest(item));
    }
    if items.is_empty() { text + "No unread items." } else { text }
}

pub fn ending(run: &RunView) -> String {
    let style = if run.error.is_some() || run.state.needs_operator() { BAD } else { GOOD };
    let head =
        format!("Run {} {}", run.run_id, terminal::out(style, &word(&run.state).replace('_', " ")));
    match (&run.result, &run.error) {
        (_, Some(error)) => {
            format!("{head} ({}):\n{}", escape(&error.code), indented(&error.message, "  "))
        }
        (Some(result), _) if result.text() != "null" => format!("{head}:\n{}\n", value(result)),
        _ => format!("{head}.\n{}", unknown_calls(run)),
    }
}

fn digest(item: &Json) -> String {
    let Item { title, body, links } = item.read().unwrap_or_default();
    let links: String = links.iter().map(|link| indented(&link.url, "  ")).collect();
    format!("{}\n{}{links}", escape(&title), indented(&body, "  "))
}

fn indented(text: &str, margin: &str) -> String {
    escape_lines(text).lines().map(|line| format!("{margin}{line}\n")).collect()
}

fn calls(run: &RunView) -> impl Iterator<Item = &CallView> {
    run.calls.iter().flatten()
}
