//! The questions that wait for the operator, and their answers.

use basal_core::text::escape;
use basal_core::{CallId, Failure, Json};
use basal_runtime::ops::cards::{CardKind, CardView};
use basal_runtime::ops::runs::ReconcileParams;
use basal_runtime::views::RunView;
use maud::{Markup, html};
use serde_json::json;

use super::approval;
use super::page::{self, Page, badge};
use super::visit::{ROWS, Visit, link_to};
use crate::words::time;

pub async fn list(visit: &Visit<'_>) -> Result<Page, Failure> {
    let cards: Vec<CardView> = visit.op("card.list", &visit.page()).await?;
    let body = html! {
        @if cards.is_empty() { (page::empty("Nothing waits for you.")) }
        ul.rows {
            @for card in cards.iter().take(ROWS as usize) {
                li {
                    div { a.row href=(link_to("card", &card.card_id)) { (basal_core::text::excerpt(&card.title)) } (badge(&card.kind)) }
                    @if let Some(approval) = &card.approval { p.clip { (approval.purpose) } }
                    p.quiet { (card.flow_id) " · " (time(card.raised_at)) }
                }
            }
        }
        (visit.pager(ROWS, cards.len() > ROWS as usize))
    };
    Page::live("Cards", body)
}

async fn find(visit: &Visit<'_>) -> Result<CardView, Failure> {
    let gone = |it: Failure| Failure {
        message: "This card has been answered, withdrawn or replaced.".into(),
        ..it
    };
    let card = visit.op("card.show", &json!({ "card_id": visit.field("id") })).await;
    card.map_err(|it| if it.code == "not_found" { gone(it) } else { it })
}

pub async fn one(visit: &Visit<'_>) -> Result<Page, Failure> {
    let card = find(visit).await?;
    let mut shown = None;
    if let Some(CallId { run, position, .. }) = card.call.filter(|_| card.kind != CardKind::Ask) {
        let run: RunView = visit.op("run.show", &json!({ "run_id": run })).await?;
        shown = run.calls.unwrap_or_default().into_iter().nth(position as usize);
    }
    let (title, choices) = match card.kind {
        CardKind::Approval => return approval::page(visit, card).await,
        CardKind::Reconcile => (
            "Did this call happen?",
            verdicts(visit, &card, shown.as_ref().map_or("", |it| &it.op)),
        ),
        CardKind::Ask => ("A flow asks you", options(visit, &card)),
        CardKind::Permit => ("May this call be made?", options(visit, &card)),
        CardKind::Disabled => ("A flow was disabled", options(visit, &card)),
    };
    let body = html! {
        p.quiet {
            a href=(link_to("flow", &card.flow_id)) { (card.flow_id) } " · " (time(card.raised_at))
            @if let Some(call) = card.call { " · " a href=(link_to("run", call.run)) { "run " (call.run) } }
        }
        @match shown.as_ref().and_then(|call| call.error.as_ref()) {
            Some(why) => p.lead { "basal cannot tell: " (escape(&why.message)) "." },
            None => p.lead { (escape(&card.title)) },
        }
        @if let Some(call) = &shown {
            h2 { "The exact call: " code { (escape(&call.op)) } }
            (page::exact(&call.args))
        }
        (choices)
    };
    Page::still(title, body)
}

/// By their number, since a form would change the line ends in an option's text.
fn options(visit: &Visit, card: &CardView) -> Markup {
    let buttons = html! {
        @for (index, option) in card.options.iter().enumerate() {
            @let label = if card.kind == CardKind::Ask { escape(option).into_owned() } else { option.replace('_', " ") };
            button name="choice" value=(index) { (label) }
        }
    };
    html! { section.decision { (visit.form("card", &[("id", &card.card_id)], buttons)) } }
}

fn verdicts(visit: &Visit, card: &CardView, op: &str) -> Markup {
    let choice = |option: &str, label: &str, about: Markup| {
        let controls = html! { (about) button name="option" value=(option) { (label) } };
        visit.form("card", &[("id", &card.card_id)], controls)
    };
    let result = html! {
        p { "If it happened, the run goes on without sending it again." }
        @if op != "fs.write" {
            @let example = if op == "net.fetch" { basal_core::EXAMPLE_RESPONSE } else { r#"{"id": 7}"# };
            label { "What the script gets for it, as JSON" textarea name="result" rows="2" placeholder=(example) {} }
        }
    };
    html! {
        h2 { "Find out from the receiver, and then choose" }
        section.choices {
            (choice("applied", "It happened", result))
            (choice("not_applied", "It never arrived", html! { p { "If it never arrived, it is sent again. Be sure: otherwise its effect is repeated." } }))
            (choice("fail", "Fail the call", html! { p { "If you cannot tell, it is not sent again, and rejects in the script as " code { "outcome_unknown" } "." } }))
        }
    }
}

/// Gives the page to show next.
pub async fn answer(visit: &Visit<'_>) -> Result<String, Failure> {
    let card = find(visit).await?;
    let chosen =
        visit.field("choice").parse().ok().and_then(|index: usize| card.options.get(index));
    let option = chosen.map_or(visit.field("option"), String::as_str);
    let invalid = |why: String| Failure::new("invalid_arguments", why);
    let (op, params) = match (card.kind, card.call) {
        // The hash is the one that was on the screen.
        (CardKind::Approval, _) if option == "approve" => {
            let params = json!({"flow_id": card.flow_id, "card_id": card.card_id, "code_hash": visit.field("code_hash")});
            ("flow.approve", Json::of(&params))
        }
        (CardKind::Reconcile, Some(CallId { run, position, attempt })) => {
            let result = visit.given("result").map(Json::parse).transpose()?;
            let outcome =
                serde_json::from_value(option.into()).map_err(|it| invalid(it.to_string()))?;
            let params = ReconcileParams {
                run_id: run.to_string(),
                position,
                attempt: Some(attempt),
                outcome,
                result,
            };
            ("flow.reconcile", Json::of(&params))
        }
        _ => ("card.answer", Json::of(&json!({"card_id": card.card_id, "option": option}))),
    };
    visit.op::<Json>(op, &params).await?;
    Ok(card.call.map_or_else(|| link_to("flow", &card.flow_id), |call| link_to("run", call.run)))
}
