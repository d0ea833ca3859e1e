//! A run's journal as rows, with a bar for the time that each call was open.

use std::collections::BTreeMap;

use basal_core::calls::Class;
use basal_core::text::{escape, escape_lines, excerpt};
use basal_runtime::views::{CallView, Moment, RunView, What};
use maud::{Markup, html};

use super::page::{self, badge};
use super::visit::Visit;
use crate::words::{time, word};

const ROWS: u32 = 200;
/// A bar's place is in thousandths of the run.
const WIDTH: i64 = 1_000;
const NARROWEST: i64 = 8;

pub fn span(ms: i64) -> String {
    match ms {
        ..1_000 => format!("{ms} ms"),
        1_000..120_000 => format!("{:.1} s", ms as f64 / 1e3),
        120_000..7_200_000 => format!("{} min", ms / 60_000),
        _ => format!("{:.1} h", ms as f64 / 3.6e6),
    }
}

pub fn timeline(visit: &Visit, run: &RunView) -> Markup {
    let moments = run.timeline.as_deref().unwrap_or_default();
    let closed = moments.iter().filter_map(|it| match it.what {
        What::Closed { position } => Some((position, it.at)),
        _ => None,
    });
    let closed: BTreeMap<_, _> = closed.collect();
    let began = moments.first().map_or(run.admitted_at, |it| it.at);
    let whole = (run.ended_at.max(moments.last().map(|it| it.at)).unwrap_or(began) - began).max(1);
    let place = |at: i64| (at - began) * (WIDTH - NARROWEST) / whole;

    let is_row = |(_, it): &(usize, &Moment)| {
        !matches!(it.what, What::Closed { .. } | What::StepEnded { .. })
    };
    let mut rows = moments.iter().enumerate().filter(is_row).skip(visit.page().offset as usize);
    let shown: Vec<_> = rows.by_ref().take(ROWS as usize).collect();
    html! {
        @if moments.is_empty() { (page::empty("It has not started.")) }
        ol.timeline {
            @for (index, Moment { at, what }) in shown {
                li {
                    span.at { "+" (span(at - began)) }
                    @if let What::Issued { position } = what {
                        @let end = closed.get(position).copied();
                        @let bar = (place(*at), end.map_or(WIDTH - NARROWEST, place) - place(*at) + NARROWEST);
                        @if let Some(it) = run.calls.as_ref().and_then(|calls| calls.get(*position as usize)) {
                            (call(it, bar, end.map(|end| end - at)))
                        }
                    } @else { (note(run, what, index)) }
                }
            }
        }
        (visit.pager(ROWS, rows.next().is_some()))
    }
}

fn call(call: &CallView, (x, width): (i64, i64), took: Option<i64>) -> Markup {
    let waits = call.class == Class::Local
        && matches!(&*call.op, "sleep" | "setTimeout" | "ask" | "waitForEvent");
    html! {
        details id={ "call-" (call.position) } {
            summary.row {
                code.clip { strong { "#" (call.position) " " (excerpt(&call.op)) } " " (excerpt(call.args.text())) }
                svg viewBox={ "0 0 " (WIDTH) " 10" } preserveAspectRatio="none" aria-hidden="true" {
                    rect class={ (word(&call.state)) @if waits { " wait" } } x=(x) width=(width) height="10" {}
                }
                span.quiet.took { @if let Some(ms) = took { (span(ms)) } }
                (badge(&call.state))
            }
            p.quiet { "Class " (word(&call.class)) ", attempt " (call.attempt) @if let Some(model) = &call.model { ", model " (escape(model)) } }
            (page::value(&call.args))
            @if let Some(result) = &call.result { p.quiet { "Result" } (page::value(result)) }
            @if let Some(error) = &call.error { p.warning.bad.text { strong { (escape(&error.code)) ": " } (escape_lines(&error.message)) } }
        }
    }
}

fn note(run: &RunView, what: &What, index: usize) -> Markup {
    html! {
        @match what {
            What::Activated if index == 0 => p.event { "Started" },
            What::Activated => p.event.restart { "Resumed from the journal" },
            What::Unknown { position } => p.event.restart { "The outcome of #" (position) " became unknown" },
            What::NotApplied { position } => p.event { "You said that #" (position) " never arrived" },
            What::Deferred { position, until } => p.event { "#" (position) " waits until " (time(*until)) },
            What::StepBegan { name } => p.event { "Step: " strong { (excerpt(name)) } },
            What::Logged { level, line } => {
                @let text = run.logs.as_ref().and_then(|logs| logs.get(*line)).map_or("", String::as_str);
                p.text { span.badge { (word(level)) } " " code { (escape_lines(text)) } }
            },
            What::Issued { .. } | What::Closed { .. } | What::StepEnded { .. } => {},
        }
    }
}
