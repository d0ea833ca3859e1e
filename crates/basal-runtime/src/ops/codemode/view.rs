//! A program's run as its agent sees it: as data, and as text written for a model.

use std::fmt;

use basal_core::calls::Class;
use basal_core::codemode::{MAX_CARD_ARGS_BYTES, MAX_VALUE_BYTES, Permit, Program, cut};
use basal_core::text::excerpt;
use basal_core::{Json, RunId, RunState};
use serde::{Deserialize, Serialize};

use crate::views::{CallState, ErrorView, RunView, What};

const MAX_MESSAGE_CHARACTERS: usize = 4_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ProgramView {
    pub run_id: RunId,
    pub status: Status,
    /// Also absent for `null`.
    pub value: Option<Json>,
    /// Whether `value` is less than what the program returned.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cut: bool,
    pub output: String,
    pub calls: Vec<ToolCall>,
    pub warnings: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<ErrorView>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub card: Option<CardRef>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    Completed,
    Failed,
    Running,
    NeedsApproval,
    Cancelled,
    BudgetExhausted,
}

impl Status {
    pub fn is_final(self) -> bool {
        !matches!(self, Status::Running | Status::NeedsApproval)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ToolCall {
    /// `module/tool`, or in a fleet `tool`.
    pub tool: String,
    pub outcome: CallState,
    /// 0 while it is open.
    pub duration_ms: u64,
    /// It is not a query.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub changes: bool,
}

/// The card that the operator must answer.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct CardRef {
    pub card_id: String,
    pub title: String,
    pub options: Vec<String>,
}

impl ProgramView {
    pub(crate) fn of(run: RunView, Program { limits, mut warnings, .. }: Program) -> ProgramView {
        let spent = run.error.as_ref().is_some_and(|error| error.code == "budget_exhausted");
        let status = match run.state {
            RunState::Succeeded => Status::Completed,
            RunState::Failed if spent => Status::BudgetExhausted,
            RunState::Failed => Status::Failed,
            RunState::Cancelled => Status::Cancelled,
            RunState::NeedsApproval => Status::NeedsApproval,
            _ => Status::Running,
        };
        let less = run.result.as_ref().and_then(|value| cut(value, MAX_VALUE_BYTES));
        if let Some(whole) = run.result.as_ref().filter(|_| less.is_some()) {
            warnings.push(format!(
                "the value was cut from {} bytes to at most {MAX_VALUE_BYTES}: strings lost their \
                 ends, and arrays and objects their last members",
                whole.text().len()
            ));
        }
        let mut output = run.logs.as_deref().unwrap_or_default().join("\n");
        if output.len() as u64 > limits.output_bytes {
            let (whole, most) = (output.len(), limits.output_bytes);
            warnings.push(format!("the console output was cut from {whole} bytes to {most}"));
            output.truncate(output.floor_char_boundary(most as usize));
        }
        let mut left = run.calls.iter().flatten().filter(|it| it.op.contains('/') && it.outlived);
        if let Some(call) = left.next().filter(|_| status == Status::Completed) {
            warnings.push(format!(
                "{} lost a race, and the program returned before it had answered; it was not \
                 undone, and the code after it never ran",
                excerpt(&call.op)
            ));
        }
        let asked = run.card_id.clone().zip(run.calls.iter().flatten().last());
        let card = asked.map(|(card_id, call)| CardRef {
            card_id,
            title: match cut(&call.args, MAX_CARD_ARGS_BYTES) {
                Some(less) => format!("Call {} with {less} (cut)?", excerpt(&call.op)),
                None => format!("Call {} with {}?", excerpt(&call.op), call.args),
            },
            options: Permit::NAMED.map(|(name, _)| name.to_owned()).into(),
        });
        let calls = tool_calls(&run);
        let error = run.error.map(|ErrorView { code, message }| ErrorView {
            code,
            message: format!("{message:.MAX_MESSAGE_CHARACTERS$}"),
        });
        let (run_id, cut, value) = (run.run_id, less.is_some(), less.or(run.result));
        ProgramView { run_id, status, value, cut, output, calls, warnings, error, card }
    }
}

fn tool_calls(run: &RunView) -> Vec<ToolCall> {
    let calls = run.calls.as_deref().unwrap_or_default();
    let mut spans = vec![(0, 0); calls.len()];
    for moment in run.timeline.iter().flatten() {
        match moment.what {
            What::Issued { position } => spans[position as usize] = (moment.at, moment.at),
            What::Closed { position } => spans[position as usize].1 = moment.at,
            _ => {}
        }
    }
    let of_tools = calls.iter().zip(spans).filter(|(call, _)| call.op.contains('/'));
    let views = of_tools.map(|(call, (issued, closed))| {
        let in_doubt = call.error.as_ref().is_some_and(|error| error.code == "outcome_unknown");
        ToolCall {
            tool: call.op.trim_start_matches('/').to_owned(),
            outcome: if in_doubt { CallState::Unknown } else { call.state },
            duration_ms: closed.abs_diff(issued),
            changes: matches!(call.class, Class::Keyed | Class::Mutation),
        }
    });
    views.collect()
}

impl fmt::Display for ProgramView {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let collect = format!(r#"codemode_result({{"run_id": "{}"}})"#, self.run_id);
        match (&self.error, &self.card, self.status) {
            (Some(ErrorView { code, message }), ..) => write!(out, "Error ({code}): {message}")?,
            (_, Some(CardRef { card_id, title, .. }), _) => write!(
                out,
                "The program is paused until a person answers: {title}\nAsk them to run \
                 `ck-basal answer {card_id} once` (or `run`, `always`, `no`). Then call {collect}."
            )?,
            (.., Status::Running) => write!(out, "The program is still running. Call {collect}.")?,
            _ => write!(out, "{}", self.value.as_ref().map_or("null", Json::text))?,
        }
        if !self.output.is_empty() {
            write!(out, "\n\nConsole:\n{}", self.output)?;
        }
        // A model that fixes its program and sends it again must know what it has already done.
        if self.error.is_some() {
            self.list(out, CallState::Ok, "Already done, so do not repeat")?;
        }
        self.list(out, CallState::Error, "Failed")?;
        self.list(out, CallState::Unknown, "May have happened, so look before you repeat")?;
        self.warnings.iter().try_for_each(|warning| write!(out, "\n\nWarning: {warning}"))
    }
}

impl ProgramView {
    fn list(&self, out: &mut fmt::Formatter, outcome: CallState, heading: &str) -> fmt::Result {
        let calls: Vec<_> =
            self.calls.iter().filter(|it| it.changes && it.outcome == outcome).collect();
        let groups = calls.chunk_by(|a, b| a.tool == b.tool);
        let names: Vec<_> = groups.map(|it| format!("{} ×{}", it[0].tool, it.len())).collect();
        if names.is_empty() { Ok(()) } else { write!(out, "\n\n{heading}: {}", names.join(", ")) }
    }
}
