//! Whether basal is well, and which flows are busy or in trouble.

use basal_core::Failure;
use basal_core::text::escape;
use basal_runtime::ops::NoParams;
use basal_runtime::ops::upkeep::{FlowHealth, Health};
use maud::html;

use super::page::{self, Page};
use super::visit::{ROWS, Visit, link_to};
use crate::words::word;

const COUNTS: [&str; 6] =
    ["Running", "Waiting", "Queued", "Need you", "Failed in a row", "Refused"];

fn counts(flow: &FlowHealth) -> [u64; 6] {
    let needs_you = flow.needs_reconcile + flow.needs_approval;
    let [a, b, c, d] = [flow.running, flow.waiting, flow.backlog, needs_you].map(|it| it as u64);
    [a, b, c, d, flow.failures_in_a_row.into(), flow.refused]
}

pub async fn page(visit: &Visit<'_>) -> Result<Page, Failure> {
    let Health { flows, workers, failing_channels, .. } =
        visit.op("flow.health", &NoParams {}).await?;
    let busy: Vec<_> = visit.page().of(flows.iter().filter(|it| counts(it) != [0; 6])).collect();
    let layers: Vec<_> = workers.confinement.iter().map(word).collect();
    let body = html! {
        @if let Some(trouble) = &workers.trouble { p.warning.bad { "No worker starts: " (escape(trouble)) } }
        @for it in &failing_channels { p.warning { (escape(&it.channel)) " is not delivering: " (escape(&it.error)) } }
        dl.tiles {
            div { dt { "Flows" } dd { (flows.len()) } }
            div { dt { "Workers" } dd { (workers.count) } }
            @for (at, name) in COUNTS.iter().enumerate().take(4) {
                div { dt { (name) } dd { (flows.iter().map(|it| counts(it)[at]).sum::<u64>()) } }
            }
        }
        @if !layers.is_empty() { p.quiet { "Each worker has shown its confinement: " (layers.join(", ")) "." } }
        h2 { "Flows that are busy or in trouble" }
        @if busy.is_empty() { (page::empty("None.")) } @else {
            div.scrolls { table {
                thead { tr { th { "Flow" } @for name in COUNTS { th { (name) } } } }
                @for flow in busy.iter().take(ROWS as usize) {
                    tr { td { a.row href=(link_to("flow", &flow.flow_id)) { (flow.flow_id) } } @for count in counts(flow) { td { (count) } } }
                }
            } }
        }
        (visit.pager(ROWS, busy.len() > ROWS as usize))
    };
    Page::live("Health", body)
}
