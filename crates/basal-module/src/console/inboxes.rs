//! What agents have yet to read. Looking here marks nothing as read.

use basal_core::text::{escape, escape_lines};
use basal_core::{Failure, InboxItem, StatusLine};
use basal_runtime::ops::inbox::Inbox;
use maud::html;
use serde_json::json;

use super::page::{self, Page, badge};
use super::visit::{ROWS, Visit, link_to};
use crate::words::{Item, time};

pub async fn list(visit: &Visit<'_>) -> Result<Page, Failure> {
    let inboxes: Vec<Inbox> = visit.op("inbox.list", &visit.page()).await?;
    let body = html! {
        @if inboxes.is_empty() { (page::empty("No agent has an unread item or a status line.")) }
        ul.rows {
            @for Inbox { agent, unread } in inboxes.iter().take(ROWS as usize) {
                li { div { a.row href=(link_to("inbox", agent)) { (agent) } span.quiet { (unread) " unread" } } }
            }
        }
        (visit.pager(ROWS, inboxes.len() > ROWS as usize))
    };
    Page::live("Inboxes", body)
}

pub async fn one(visit: &Visit<'_>) -> Result<Page, Failure> {
    let agent = visit.field("id");
    let statuses: Vec<StatusLine> = visit.op("inbox.status", &json!({ "agent": agent })).await?;
    let items: Vec<InboxItem> =
        visit.op("inbox.read", &json!({"agent": agent, "page": visit.page()})).await?;
    let body = html! {
        @for status in &statuses { p { span.quiet { "Status from " (status.flow_id) ": " } (escape(&status.text)) } }
        @if items.is_empty() { (page::empty("No unread items.")) }
        ul.rows {
            @for InboxItem { flow_id, run_id, action, item, at } in items.iter().take(ROWS as usize) {
                @let Item { title, body, links } = item.read().unwrap_or_default();
                li {
                    div { strong { (escape(&title)) } (badge(action)) }
                    p.text { (escape_lines(&body)) }
                    @for link in links { p { code { (escape(&link.url)) } } }
                    p.quiet { a.row href=(link_to("run", run_id)) { (flow_id) } " · " (time(*at)) }
                }
            }
        }
        (visit.pager(ROWS, items.len() > ROWS as usize))
    };
    Page::live(format!("Inbox of {agent}"), body)
}
