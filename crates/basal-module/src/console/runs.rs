//! The runs, and one run.

use basal_core::text::{escape, escape_lines, excerpt};
use basal_core::{CallId, Failure, Json};
use basal_runtime::views::{CallState, RunView};
use maud::{Markup, html};
use serde_json::json;

use super::page::{self, Page, badge};
use super::timeline::{self, span};
use super::visit::{ROWS, Visit, link_to};
use crate::words::time;

const STATES: [&str; 8] = [
    "queued",
    "running",
    "waiting",
    "needs_reconcile",
    "needs_approval",
    "succeeded",
    "failed",
    "cancelled",
];

pub async fn list(visit: &Visit<'_>) -> Result<Page, Failure> {
    let [flow, state, before] = ["flow", "state", "before"].map(|name| visit.given(name));
    let params = json!({"flow_id": flow, "state": state, "before": before, "limit": ROWS + 1});
    let mut runs: Vec<RunView> = match visit.op("run.list", &params).await {
        Err(failure) if failure.code == "not_found" => Vec::new(),
        runs => runs?,
    };
    let has_more = runs.len() > ROWS as usize;
    runs.truncate(ROWS as usize);
    let body = html! {
        form.filters {
            input type="search" name="flow" value=[flow] placeholder="A flow's id" aria-label="A flow's id";
            select name="state" aria-label="State" {
                option value="" { "any state" }
                @for it in STATES { option value=(it) selected[state == Some(it)] { (it.replace('_', " ")) } }
            }
            button { "Filter" }
        }
        (table(&runs))
        nav.pager aria-label="Pages" {
            @if before.is_some() { a rel="prev" href=(visit.with("before", "")) { "← Newest" } }
            @if let Some(last) = runs.last().filter(|_| has_more) { a rel="next" href=(visit.with("before", &last.run_id.to_string())) { "Older →" } }
        }
    };
    Page::live("Runs", body)
}

pub fn table(runs: &[RunView]) -> Markup {
    if runs.is_empty() {
        return page::empty("No runs.");
    }
    html! {
        table.runs {
            thead { tr { th { "Run" } th { "State" } th { "Flow" } th { "Admitted" } th { "Outcome" } } }
            @for run in runs {
                @let error = run.error.as_ref().map(|it| it.message.as_str());
                tr {
                    td { a.row href=(link_to("run", run.run_id)) { (run.run_id) } }
                    td { (badge(&run.state)) }
                    td { (run.flow_id) " " span.quiet { "v" (run.version) } }
                    td.quiet { (time(run.admitted_at)) }
                    td.clip { code { (excerpt(error.or(run.result.as_ref().map(Json::text)).unwrap_or_default())) } }
                }
            }
        }
    }
}

pub async fn one(visit: &Visit<'_>) -> Result<Page, Failure> {
    let run: RunView = visit.op("run.show", &json!({ "run_id": visit.field("id") })).await?;
    let unknown = run.calls.iter().flatten().filter(|call| call.state == CallState::Unknown);
    let cards = unknown
        .map(|it| CallId { run: run.run_id, position: it.position, attempt: it.attempt }.card_id());
    let body = html! {
        div.bar {
            (badge(&run.state))
            p.quiet {
                a href=(link_to("flow", &run.flow_id)) { (run.flow_id) } " version " (run.version) " · " (time(run.admitted_at))
                @if let Some(at) = run.ended_at { " · took " (span(at - run.admitted_at)) }
                @if let Some(spent) = run.spent { (format!(" · {} tokens, ${:.4}", spent.tokens, spent.usd)) }
            }
        }
        @for card in cards.chain(run.card_id.clone()) {
            p.warning { "This run waits for you. " a href=(link_to("card", card)) { "Open its card" } }
        }
        @if let Some(error) = &run.error { p.warning.bad.text { strong { (escape(&error.code)) ": " } (escape_lines(&error.message)) } }
        @if let Some(trigger) = &run.trigger { details #trigger { summary { "Trigger" } (page::value(trigger)) } }
        h2 { "Timeline" }
        (timeline::timeline(visit, &run))
        @if let Some(result) = &run.result { h2 { "Result" } (page::value(result)) }
    };
    Page::live(format!("Run {}", run.run_id), body)
}
