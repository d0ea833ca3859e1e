//! The flows, and one flow.

use basal_core::codemode::is_codemode;
use basal_core::text::{escape, excerpt};
use basal_core::{Failure, Json, no_such_flow};
use basal_runtime::ops::flows::{FlowList, FlowState, FlowView, ListParams};
use basal_runtime::ops::review::{Review, ReviewParams};
use basal_runtime::ops::upkeep::Budgets;
use basal_runtime::views::RunView;
use maud::{Markup, html};
use serde_json::json;

use super::page::{self, Page, badge};
use super::visit::{ROWS, Visit, link, link_to};
use super::{approval, runs};
use crate::words::{time, word};

pub async fn list(visit: &Visit<'_>) -> Result<Page, Failure> {
    let query = visit.given("q").unwrap_or_default().to_owned();
    let params = ListParams { flow_ids: None, query, page: visit.page(), details: true };
    let FlowList { flows, .. } = visit.op("flow.list", &params).await?;
    let body = html! {
        form.filters { input type="search" name="q" value=(visit.field("q")) placeholder="Part of an id" aria-label="Part of an id"; button { "Filter" } }
        @if flows.is_empty() { (page::empty("No flows. ck-basal install DIR adds one.")) }
        ul.rows {
            @for flow in flows.iter().take(ROWS as usize) {
                li {
                    div { a.row href=(link_to("flow", &flow.flow_id)) { (flow.flow_id) } (standing(flow)) (recent(flow)) }
                    @if let Some(details) = &flow.details { p.clip { (excerpt(&details.purpose)) } }
                    (facts(flow))
                }
            }
        }
        (visit.pager(ROWS, flows.len() > ROWS as usize))
    };
    Page::live("Flows", body)
}

fn standing(flow: &FlowView) -> Markup {
    html! {
        (badge(&flow.state))
        @if flow.needs_reconcile { span.badge.needs_reconcile { "a run needs you" } }
        @if let Some(version) = flow.pending_version { span.badge.new { "version " (version) " waits" } }
    }
}

fn recent(flow: &FlowView) -> Markup {
    html! {
        span.recent {
            @for run in flow.details.iter().flat_map(|it| it.recent.iter().rev()) {
                @let label = format!("{} {}", run.run_id, word(&run.state));
                a class=(word(&run.state)) href=(link_to("run", run.run_id)) title=(label) aria-label=(label) tabindex="-1" {}
            }
        }
    }
}

fn facts(flow: &FlowView) -> Markup {
    let details = flow.details.as_ref();
    let facts = [
        flow.approved_version.map(|it| format!("version {it}")),
        flow.next_due.map(|at| format!("next due {}", time(at))),
        details.and_then(|it| it.expires_at).map(|at| format!("expires {}", time(at))),
        details.and_then(|it| it.budgets.as_ref()).map(|Budgets { spent, tokens, usd }| {
            let dollars = usd.map(|usd| format!(", ${:.2} of ${usd:.2}", spent.usd));
            format!("spent {} of {tokens} tokens{}", spent.tokens, dollars.unwrap_or_default())
        }),
        flow.disabled
            .as_ref()
            .and_then(|it| it.reason.as_ref())
            .map(|why| format!("disabled: {}", escape(why))),
    ];
    html! { p.quiet { (facts.into_iter().flatten().collect::<Vec<_>>().join(" · ")) } }
}

pub async fn find(visit: &Visit<'_>, id: &str) -> Result<FlowView, Failure> {
    let params =
        ListParams { flow_ids: Some(vec![id.to_owned()]), details: true, ..Default::default() };
    visit.op::<FlowList>("flow.list", &params).await?.flows.pop().ok_or_else(|| no_such_flow(id))
}

pub async fn approved(visit: &Visit<'_>, flow: &FlowView) -> Result<Option<Review>, Failure> {
    if flow.approved_version.is_none() || is_codemode(&flow.flow_id) {
        return Ok(None);
    }
    visit
        .op(
            "flow.review",
            &ReviewParams { flow_id: flow.flow_id.clone(), approved: true, card_id: None },
        )
        .await
}

pub async fn one(visit: &Visit<'_>) -> Result<Page, Failure> {
    let flow = find(visit, visit.field("id")).await?;
    let (review, id) = (approved(visit, &flow).await?, &*flow.flow_id);
    let runs: Vec<RunView> = visit.op("run.list", &json!({"flow_id": id, "limit": 10})).await?;
    let switch = match flow.state {
        FlowState::Enabled => html! { button name="to" value="disable" { "Disable" } },
        FlowState::Disabled => html! { button name="to" value="enable" { "Enable" } },
        _ => html! {},
    };
    let body = html! {
        div.bar { (standing(&flow)) (facts(&flow)) (visit.form("flow", &[("id", id)], switch)) }
        @if let Some(review) = &review { (approval::terms(&review.card, None)) }
        h2 { "Recent runs" }
        (runs::table(&runs))
        p { a href=(link("runs", &[("flow", id)])) { "All its runs" } }
        @if let Some(review) = &review { (approval::files(review)) }
    };
    Page::live(id, body)
}

pub async fn switch(visit: &Visit<'_>) -> Result<String, Failure> {
    let op = if visit.field("to") == "enable" { "flow.enable" } else { "flow.disable" };
    visit.op::<Json>(op, &json!({ "flow_id": visit.field("id") })).await?;
    Ok(link_to("flow", visit.field("id")))
}
