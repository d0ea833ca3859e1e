//! All that the operator agrees to, and how it differs from what they agreed to before.

use basal_core::card::{Approval, Permission};
use basal_core::text::{escape, excerpt};
use basal_core::{Failure, Json};
use basal_runtime::ops::cards::CardView;
use basal_runtime::ops::dry_run::Summary;
use basal_runtime::ops::review::{File, Review, ReviewParams};
use maud::{Markup, html};

use super::page::{Page, badge};
use super::visit::Visit;
use super::{flows, listing};

pub async fn page(visit: &Visit<'_>, card: CardView) -> Result<Page, Failure> {
    let CardView { card_id, flow_id, title, dry_run, .. } = card;
    let asked =
        ReviewParams { flow_id: flow_id.clone(), approved: false, card_id: Some(card_id.clone()) };
    let new: Review = visit.op("flow.review", &asked).await?;
    let old = flows::approved(visit, &flows::find(visit, &flow_id).await?).await?;
    let fields = [("id", &*card_id), ("code_hash", &new.card.code_hash)];
    let buttons = html! {
        button.primary name="option" value="approve" { "Approve version " (new.card.version) }
        button name="option" value="reject" { "Reject" }
    };
    let body = html! {
        (terms(&new.card, old.as_ref().map(|it| &it.card)))
        @if let Some(old) = &old {
            h2 { "Changes since version " (old.card.version) }
            @for file in &new.files { (listing::diff(namesake(old, file), Some(file))) }
            @for file in old.files.iter().filter(|it| namesake(&new, it).is_none()) { (listing::diff(Some(file), None)) }
        }
        (files(&new))
        (trace(dry_run.as_ref()))
        section.decision {
            p { "You approve exactly these bytes:" br; code.hash { (new.card.code_hash) } }
            (visit.form("card", &fields, buttons))
        }
    };
    Page::still(title, body)
}

fn namesake<'a>(review: &'a Review, file: &File) -> Option<&'a File> {
    review.files.iter().find(|it| it.name == file.name)
}

/// The card's text is escaped already.
pub fn terms(card: &Approval, old: Option<&Approval>) -> Markup {
    let [now, before] = [Some(card), old].map(|card| card.map(promises));
    let (now, is_new) = (now.unwrap_or_default(), |group: usize, it| {
        before.as_ref().is_some_and(|all| !all[group].contains(it))
    });
    let dropped = before.iter().flat_map(|all| all[1].iter()).filter(|it| !now[1].contains(it));
    html! {
        figure.quote {
            figcaption { "Its author says" }
            @if let Some(title) = &card.title { p { strong { (title) } } }
            p.text { (card.purpose) }
            @if let Some(text) = &card.explanation { p.text { (text) } }
            @if let Some(text) = &card.changes { p.text { "Changes: " (text) } }
        }
        @for warning in &card.warnings { p.warning { strong { "Warning: " } (escape(&warning.detail)) } }
        dl.terms {
            @for (group, label) in ["Runs", "May", "Instances", "Raised limits"].into_iter().enumerate().filter(|it| it.0 == 1 || !now[it.0].is_empty()) {
                dt { (label) }
                dd { ul {
                    @for promise in &now[group] {
                        li.widened[is_new(group, promise)] {
                            (promise.allows)
                            @if is_new(group, promise) { " " span.badge.new { "new or changed" } }
                            @if let Some(what) = &promise.after_crash { br; span.quiet { "After a crash, " (what) "." } }
                        }
                    }
                    @if group == 1 { li { "keep its own state, and nothing else" } }
                } }
            }
            @if dropped.clone().next().is_some() { dt { "No longer" } dd { ul { @for it in dropped { li { (it.allows) } } } } }
            @if let Some(spent) = &card.spent { dt { "Spent" } dd { (spent) } }
        }
    }
}

fn promises(card: &Approval) -> [Vec<Permission>; 4] {
    let plain = |lines: &[String]| {
        lines
            .iter()
            .map(|it| Permission {
                allows: it.trim_start_matches("- ").to_owned(),
                after_crash: None,
            })
            .collect()
    };
    [
        plain(std::slice::from_ref(&card.runs)),
        card.grants.clone(),
        plain(&card.instances),
        plain(&card.raised_limits),
    ]
}

pub fn files(review: &Review) -> Markup {
    html! {
        h2 { "Code" }
        @if let Some((manifest, sources)) = review.files.split_last() {
            @for file in sources { (listing::whole(file)) }
            details #manifest { summary { "The manifest" } (listing::whole(manifest)) }
        }
    }
}

fn trace(summary: Option<&Json>) -> Markup {
    let Some(summary) = summary.and_then(|it| it.read::<Summary>().ok()) else { return html! {} };
    html! {
        h2 { "Dry run" }
        p.quiet { "One run with nothing sent. The grants above are what limit the flow: a script can tell that it is in a dry run." }
        @for run in &summary.runs {
            ol.trace start="0" {
                @for call in &run.calls {
                    li {
                        code { strong { (excerpt(&call.op)) } " " (escape(call.args.text())) } " "
                        @if let Some(error) = &call.error { span.badge { (excerpt(&error.code)) } } @else { (badge(&call.state)) }
                    }
                }
            }
            p {
                @match (&run.error, &run.result) {
                    (Some(error), _) if error.code == "captured" => "It stopped there, since it needs a real answer.",
                    (Some(error), _) => { "It failed: " (escape(&error.message)) },
                    (_, Some(result)) => { "It returned " code { (escape(result.text())) } },
                    _ => "It did not end.",
                }
            }
        }
        @if let Some(why) = &summary.cut_short { p { "It was cut short: " (escape(why)) } }
    }
}
