//! What a person must hear of: basal's own cards, mirrored to the fleet's consent module, and
//! notices to the owners of flows that fail.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use basal_core::{Card, Failure, InboxItem, STOPPED_UNANSWERED, Subject};
use basal_runtime::link::Link;
use basal_runtime::ops::inbox::Inbox;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::keep_up;
use crate::subc::door::Inside;
use crate::subc::peers::{CORE, Miss, TIMED_OUT, UNREADABLE, Way};
use crate::subc::{decode, op};

/// By card: its [`Mirror`].
const MIRRORS: &str = "consent/card/";
const CURSOR: &str = "consent/cursor";
/// The consent module does not call back.
const POLL: Duration = Duration::from_secs(1);
const DECLINE: (&str, &str, &str) = ("decline", "Leave it for now", "decline");

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Mirror {
    elicitation_id: String,
    /// The person chose to leave it, and is not asked again.
    is_declined: bool,
}

/// What all cards have. The last option is the default.
pub fn envelope(
    kind: &str,
    flow_id: &str,
    title: &str,
    prompt: &str,
    options: &[(&str, &str, &str)],
) -> Value {
    let option = |(id, label, effect): &_| json!({"id": id, "label": label, "effect": effect});
    json!({
        "kind": kind, "title": title, "prompt": prompt,
        "options": options.iter().map(option).collect::<Value>(),
        "default": options.last().map(|it| it.0), "urgency": "normal", "on_expiry": "deny",
        "material_damage": false, "late_execution": "notify_only",
        "target": {"kind": "flow", "label": flow_id}, "expires_in_ms": 86_400_000,
    })
}

/// The request for a card of a kind that the consent module knows. Options keep basal's names.
fn request(link: &mut Link, card: &Card) -> Result<Option<Value>, Failure> {
    let Some(flow) = link.flow_by_number(card.flow) else { return Ok(None) };
    let (flow_id, approved) = (flow.row.id.clone(), flow.approved.clone());
    let (title, prompt, options, about) = match (&card.subject, approved) {
        (Subject::Reconcile { call, op, reason }, _) => {
            let run = link.run(call.run)?;
            let about = json!({
                "flow_id": flow_id, "decision": "reconcile", "version": run.version,
                "run_id": call.run, "run_admitted_at_ms": run.admitted_at, "op": op,
                "call_key": call.run.key(call.position), "attempts": call.attempt,
                "unknown_reason": unknown_reason(reason),
            });
            let mut options = vec![
                ("applied", "It happened; go on without its result", "choose"),
                ("not_applied", "It did not; send it again", "choose"),
                ("fail", "Fail the call", "choose"),
                DECLINE,
            ];
            let mut prompt = format!("{op}: {reason}");
            // A consent card takes no text, and a script cannot do without a fetch's response.
            if op == "net.fetch" {
                options.remove(0);
                prompt += &format!(". If it happened: ck-basal answer {} applied", card.id);
            }
            (format!("Did a call of {flow_id} happen?"), prompt, options, about)
        }
        (Subject::Disabled { reason }, Some(install)) => {
            let manifest = &install.grants.manifest;
            let about = json!({
                "flow_id": flow_id, "decision": "reenable", "version": manifest.version,
                "disabled_at_ms": card.raised_at, "disabled_reason": "run_limit_saturated",
                "limit": manifest.limits.runs_per_minute, "window_ms": 60_000,
                "saturated_windows": 3,
            });
            let options = vec![("enable", "Enable it", "choose"), DECLINE];
            (format!("Enable {flow_id} again?"), reason.clone(), options, about)
        }
        _ => return Ok(None),
    };
    let mut request = envelope("flow_decision", &flow_id, &title, &prompt, &options);
    request["scope"] = json!({ "flow_id": flow_id });
    request["dedup_key"] = format!("flow_decision:{}", card.id).into();
    request["flow_decision"] = about;
    Ok(Some(request))
}

fn unknown_reason(reason: &str) -> &'static str {
    match reason {
        STOPPED_UNANSWERED => "basal_restarted",
        UNREADABLE => "reply_unreadable",
        _ if reason == TIMED_OUT || reason.contains("in time") => "reply_timeout",
        _ if reason.contains("may have expired") => "retries_exhausted",
        _ => "connection_lost",
    }
}

/// How the store's cards and their mirrors differ, each by the card's id.
#[derive(Default)]
struct Survey {
    unmirrored: Vec<(String, Value)>,
    open: BTreeMap<String, Mirror>,
    closed: Vec<(String, Mirror)>,
    cursor: Option<Value>,
}

fn survey(link: &mut Link) -> Result<Survey, Failure> {
    let mut mirrors: BTreeMap<_, Mirror> = link.notes(MIRRORS, "", u32::MAX)?.into_iter().collect();
    let mut survey = Survey { cursor: link.note(CURSOR)?, ..Survey::default() };
    for card in link.cards()? {
        match mirrors.remove(&[MIRRORS, &card.id].concat()) {
            Some(mirror) if mirror.is_declined => {}
            Some(mirror) => drop(survey.open.insert(card.id, mirror)),
            None => survey.unmirrored.extend(request(link, &card)?.map(|it| (card.id, it))),
        }
    }
    survey.closed.extend(mirrors.into_iter().map(|(key, it)| (key[MIRRORS.len()..].into(), it)));
    Ok(survey)
}

pub async fn keep_in_step(inside: Arc<Inside>) {
    let mut news = inside.handle.news();
    keep_up("decision cards", &inside.handle, async || {
        news.mark_unchanged();
        let survey = inside.handle.link(survey).await?;
        if survey.unmirrored.is_empty() && survey.open.is_empty() && survey.closed.is_empty() {
            let _ = news.changed().await;
        } else {
            mirror(&inside, survey).await?;
        }
        tokio::time::sleep(POLL).await;
        Ok(())
    })
    .await;
}

async fn mirror(inside: &Inside, survey: Survey) -> Result<(), Failure> {
    #[derive(Deserialize)]
    struct Raised {
        elicitation_id: String,
    }
    let peers = &inside.fleet.peers;
    let consent = peers.provider_of("consent/v1").await?;
    let way = Way::to(&consent);
    for (card_id, Mirror { elicitation_id, .. }) in survey.closed {
        let params = json!({ "elicitation_id": elicitation_id });
        unless_refused(peers.manage(way, "consent.withdraw", &params).await)?;
        keep(inside, card_id, None).await?;
    }
    // Raising comes first: a card that was raised just before a crash may have its answer by now,
    // and an answer to a card without a mirror is passed over for good.
    let (mut open, mut refusal) = (survey.open, None);
    for (card_id, request) in survey.unmirrored {
        let Raised { elicitation_id } = match peers.ask(way, "consent.request", &request).await {
            // It has no answer, and must not hold up those of the others.
            Err(Miss::Refused(failure)) => {
                refusal = Some(failure);
                continue;
            }
            raised => raised?,
        };
        let about = &request["flow_decision"];
        if about["decision"] == "reenable" {
            let notice = json!({
                "notice_id": card_id, "flow_id": about["flow_id"], "version": about["version"],
                "kind": "auto_disabled", "consecutive_failures": 0, "error_kind": "rate_limited",
                "phase": "admission", "failing_since_ms": about["disabled_at_ms"], "run_id": null,
                "at_ms": about["disabled_at_ms"],
            });
            notify(inside, &notice).await?;
        }
        let mirror = Mirror { elicitation_id, is_declined: false };
        keep(inside, card_id.clone(), Some(mirror.clone())).await?;
        open.insert(card_id, mirror);
    }
    take_answers(inside, way, &open, survey.cursor).await?;
    refusal.map_or(Ok(()), Err)
}

/// Commits a page of answers, and then acknowledges it. An answer that comes twice finds its card
/// gone, since a later attempt of the same call has another.
async fn take_answers(
    inside: &Inside,
    way: Way<'_>,
    open: &BTreeMap<String, Mirror>,
    since: Option<Value>,
) -> Result<(), Failure> {
    #[derive(Deserialize)]
    struct Answers {
        records: Vec<Record>,
        cursor: Value,
    }
    #[derive(Deserialize)]
    struct Record {
        elicitation_id: String,
        state: String,
        answered_choice_id: Option<String>,
    }
    let Inside { fleet, handle, .. } = inside;
    let since = json!({ "since": since });
    let Answers { records, cursor } = fleet.peers.ask(way, "consent.answers", &since).await?;
    if records.is_empty() {
        return Ok(());
    }
    for Record { elicitation_id, state, answered_choice_id } in records {
        let card = open.iter().find(|(_, mirror)| mirror.elicitation_id == elicitation_id);
        let Some(card_id) = card.map(|(id, _)| id.clone()) else { continue };
        let mirror = match answered_choice_id.filter(|_| state == "answered") {
            // An expired card chooses nothing, and is raised again.
            None => None,
            Some(option) if option == DECLINE.0 => {
                Some(Mirror { elicitation_id, is_declined: true })
            }
            Some(option) => {
                let mut answer = json!({"card_id": card_id, "option": option});
                if option == "applied" {
                    answer["result"] = Value::Null;
                }
                match op(handle, "card.answer", &answer).await {
                    Err(it) if !["not_found", "invalid_arguments"].contains(&&*it.code) => {
                        return Err(it);
                    }
                    _ => None,
                }
            }
        };
        keep(inside, card_id, mirror).await?;
    }
    let params = json!({ "cursor": cursor });
    handle.write_note(CURSOR.to_owned(), Some(cursor), None).await?;
    Ok(fleet.peers.manage(way, "consent.ack", &params).await.map(drop)?)
}

async fn keep(inside: &Inside, card_id: String, mirror: Option<Mirror>) -> Result<(), Failure> {
    inside.handle.write_note([MIRRORS, &card_id].concat(), mirror, None).await
}

/// Sinks are relayed, so all that the store's inboxes hold is basal's own word to owners.
pub async fn tell_owners(inside: Arc<Inside>) {
    let (handle, mut news) = (&inside.handle, inside.handle.news());
    keep_up("owner notices", handle, async || {
        news.mark_unchanged();
        let inboxes: Vec<Inbox> = decode("basal", &op(handle, "inbox.list", &json!({})).await?)?;
        if inboxes.is_empty() {
            let _ = news.changed().await;
        }
        for Inbox { agent, .. } in inboxes {
            let mut first = json!({"agent": agent, "page": {"limit": 1}});
            let items: Vec<InboxItem> = decode("basal", &op(handle, "inbox.read", &first).await?)?;
            for InboxItem { flow_id, run_id, item, at, .. } in items {
                let version =
                    handle.link(move |link| Ok(link.run(run_id).map_or(0, |it| it.version)));
                let data = &item.read::<Value>().unwrap_or_default()["data"];
                let notice = json!({
                    "notice_id": run_id, "flow_id": flow_id, "version": version.await?,
                    "kind": data["kind"], "consecutive_failures": data["failures"],
                    "error_kind": data["code"], "phase": "run", "failing_since_ms": at,
                    "run_id": run_id, "at_ms": at,
                });
                notify(&inside, &notice).await?;
                first["ack"] = true.into();
                op(handle, "inbox.read", &first).await?;
            }
        }
        Ok(())
    })
    .await;
}

async fn notify(inside: &Inside, notice: &Value) -> Result<(), Failure> {
    let peers = &inside.fleet.peers;
    if !peers.core_provides("flow-owner-notice/v1").await? {
        return Ok(());
    }
    unless_refused(peers.manage(Way::to(CORE), "flow.owner_notice", notice).await)
}

/// Asking again would only be refused again.
fn unless_refused<T>(result: Result<T, Miss>) -> Result<(), Failure> {
    match result {
        Err(Miss::Refused(failure)) => tracing::warn!("{failure}"),
        result => drop(result?),
    }
    Ok(())
}
