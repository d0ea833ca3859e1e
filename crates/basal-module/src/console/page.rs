//! The frame around every page, and the pieces that several use.
//!
//! maud escapes markup. What a screen would hide or reorder is escaped here, or by the card.

use basal_core::text::{escape, escape_lines};
use basal_core::{Failure, Json};
use basal_runtime::ops::upkeep::Pulse;
use maud::{DOCTYPE, Markup, html};
use serde::Serialize;

use super::visit::Visit;
use crate::words::{pretty, word};

const SECTIONS: [(&str, &str); 5] = [
    ("cards", "Cards"),
    ("flows", "Flows"),
    ("runs", "Runs"),
    ("inboxes", "Inboxes"),
    ("health", "Health"),
];

const MAX_SHOWN_BYTES: usize = 16 << 10;

pub struct Page {
    title: String,
    body: Markup,
    is_live: bool,
}

pub fn asset(name: &str) -> Option<(&'static str, &'static str)> {
    match name {
        "style.css" => Some(("text/css; charset=utf-8", include_str!("style.css"))),
        "live.js" => Some(("text/javascript; charset=utf-8", include_str!("live.js"))),
        "icon.svg" => Some(("image/svg+xml", include_str!("icon.svg"))),
        _ => None,
    }
}

impl Page {
    pub fn live(title: impl AsRef<str>, body: Markup) -> Result<Page, Failure> {
        Ok(Page { title: escape(title.as_ref()).into_owned(), body, is_live: true })
    }

    /// For a decision: what is on the screen must not change under the pointer.
    pub fn still(title: impl AsRef<str>, body: Markup) -> Result<Page, Failure> {
        Page::live(title, body).map(|page| Page { is_live: false, ..page })
    }

    pub fn whole(self, visit: &Visit, Pulse { pulse, cards }: Pulse) -> String {
        let is_here = |section: &str| !visit.name.is_empty() && section.starts_with(visit.name);
        let body = html! {
            a.skip href="#main" { "Skip to the content" }
            header {
                span.brand { "basal" }
                nav #sections aria-label="Sections" {
                    @for (name, label) in SECTIONS {
                        a href=(name) aria-current=[is_here(name).then_some("page")] {
                            (label)
                            @if name == "cards" && cards > 0 { " " span.count { (cards) } }
                        }
                    }
                }
                (visit.form("sign-out", &[], html! { button.plain { "Sign out" } }))
            }
            p #offline .warning hidden { "basal does not answer, so this page may be out of date." }
            main #main data-pulse=[self.is_live.then_some(pulse)] { h1 { (self.title) } (self.body) }
            footer { kbd { "1" } "–" kbd { "5" } " sections · " kbd { "j" } " " kbd { "k" } " rows · " kbd { "n" } " " kbd { "p" } " pages · " kbd { "/" } " filter" }
        };
        document(&self.title, body)
    }
}

fn document(title: &str, body: Markup) -> String {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · basal" }
                link rel="icon" href="/console/icon.svg";
                link rel="stylesheet" href="/console/style.css";
                script type="module" src="/console/live.js" {}
            }
            body { (body) }
        }
    };
    document.into_string()
}

pub fn signed_out() -> String {
    let body = html! {
        main {
            h1 { "Sign in to basal" }
            p { "Run this where the daemon runs, and open the link that it prints. A link works once." }
            pre { "ck-basal console" }
        }
    };
    document("Sign in", body)
}

pub fn of_failure(failure: &Failure) -> Page {
    let body = html! { p.warning { (escape_lines(&failure.message)) } p { a href="cards" { "Back to the cards" } } };
    Page { title: "Nothing was done".to_owned(), body, is_live: false }
}

/// A state, in its colour.
pub fn badge(state: &impl Serialize) -> Markup {
    let name = word(state);
    html! { span class={ "badge " (name) } { (name.replace('_', " ")) } }
}

pub fn exact(value: &Json) -> Markup {
    html! { pre { (pretty(value)) } }
}

pub fn value(value: &Json) -> Markup {
    match value.text().len() {
        ..=MAX_SHOWN_BYTES => exact(value),
        bytes => html! {
            pre { (escape(&value.text()[..value.text().floor_char_boundary(MAX_SHOWN_BYTES)])) "…" }
            p.quiet { "The start of " (bytes) " bytes. " code { "ck-basal show RUN --json" } " has them all." }
        },
    }
}

pub fn empty(text: &str) -> Markup {
    html! { p.empty { (text) } }
}
