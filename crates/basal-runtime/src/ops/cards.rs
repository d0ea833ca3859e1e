//! The operator's open questions, and answering any of them by its id.

use basal_core::card::Approval;
use basal_core::codemode::Permit;
use basal_core::{CallId, Card, Disabler, Failure, Json, Subject, Verdict};
use serde::{Deserialize, Serialize};

use super::runs::ONLY_APPLIED;
use super::{Asker, invalid, present};
use crate::Page;
use crate::desk::Desk;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CardView {
    pub card_id: String,
    pub kind: CardKind,
    pub flow_id: String,
    pub raised_at: i64,
    pub title: String,
    pub options: Vec<String>,
    /// The call that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub call: Option<CallId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Approval>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dry_run: Option<Json>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CardKind {
    Approval,
    Reconcile,
    Ask,
    Permit,
    Disabled,
}

fn view(desk: &mut Desk, Card { id, flow, raised_at, subject }: Card) -> Result<CardView, Failure> {
    let row = desk.core.flow_by_number(flow).map(|flow| flow.row.clone()).unwrap_or_default();
    let words = |words: &[&str]| words.iter().map(|word| (*word).to_owned()).collect();
    let (mut approval, mut dry_run) = (None, None);
    let (kind, title, options, call) = match subject {
        Subject::Approval { install, dry_run: trace } => {
            dry_run = trace;
            let install = desk.store.install(install)?;
            let code = desk.store.code(&install.code_hash)?;
            let card = Approval::new(&install.grants, &code);
            let card =
                approval.insert(card.replacing(&row, &install.grants.manifest, desk.now.wall));
            let title = format!("Approve version {} of {}?", card.version, row.id);
            (CardKind::Approval, title, words(&["approve", "reject"]), None)
        }
        Subject::Reconcile { call, op, reason } => {
            let CallId { run, position, .. } = call;
            let title =
                format!("Did call {position} ({op}) of run {run} happen? It is in doubt: {reason}");
            (CardKind::Reconcile, title, words(&["applied", "not_applied", "fail"]), Some(call))
        }
        Subject::Ask { call, title, options } => (CardKind::Ask, title, options, Some(call)),
        Subject::Permit { call, tool, args, is_whole } => {
            let agent = row.owner.unwrap_or_default();
            let rest = if is_whole {
                String::new()
            } else {
                format!(" (cut; `ck-basal show {}` has the rest)", call.run)
            };
            let title = format!("May {agent} call {} with {args}{rest}?", tool.name());
            (CardKind::Permit, title, words(&Permit::NAMED.map(|it| it.0)), Some(call))
        }
        Subject::Disabled { reason } => {
            let title = format!("Enable {} again? It was disabled: {reason}", row.id);
            (CardKind::Disabled, title, words(&["enable", "keep_disabled"]), None)
        }
    };
    Ok(CardView {
        card_id: id,
        kind,
        flow_id: row.id,
        raised_at,
        title,
        options,
        call,
        approval,
        dry_run,
    })
}

pub(super) async fn list(asker: Asker, page: Page) -> Result<Vec<CardView>, Failure> {
    asker
        .look(move |desk, _| {
            desk.store.cards(page)?.into_iter().map(|card| view(desk, card)).collect()
        })
        .await
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ShowParams {
    pub card_id: String,
}

pub(super) async fn show(asker: Asker, params: ShowParams) -> Result<CardView, Failure> {
    asker.look(move |desk, _| find(desk, &params.card_id).and_then(|card| view(desk, card))).await
}

pub(super) fn find(desk: &mut Desk, id: &str) -> Result<Card, Failure> {
    let gone =
        || Failure::new("not_found", "no open card has that id; `ck-basal cards` lists them");
    desk.store.card(id)?.ok_or_else(gone)
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AnswerParams {
    pub card_id: String,
    pub option: String,
    /// What the script gets for a call that was `applied`.
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub result: Option<Json>,
}

pub(super) async fn answer(asker: Asker, params: AnswerParams) -> Result<AnswerParams, Failure> {
    asker
        .change(move |desk, _| {
            let card = find(desk, &params.card_id)?;
            let (flow, subject, now) = (card.flow, card.subject.clone(), desk.now);
            let CardView { kind, flow_id, options, call, approval, .. } = view(desk, card)?;
            if !options.contains(&params.option) {
                return Err(invalid(format!("the options are {}", Json::of(&options))));
            }
            if params.result.is_some()
                && (kind, &*params.option) != (CardKind::Reconcile, "applied")
            {
                return Err(invalid(ONLY_APPLIED));
            }
            let core = &mut *desk.core;
            let permit = Permit::NAMED.into_iter().find(|(name, _)| *name == params.option);
            if let (Subject::Permit { call, tool, .. }, Some((_, permit))) = (subject, permit) {
                core.permit(now, call, tool, permit);
                return Ok(params);
            }
            match (kind, call, approval, params.option.as_str()) {
                (_, _, Some(card), "approve") => {
                    core.approve(now, &flow_id, &card.code_hash, Some(&params.card_id))?;
                }
                (_, _, Some(_), _) => drop(core.reject(&flow_id)?),
                (CardKind::Ask, Some(call), _, option) => core.answer(now, call, option),
                (_, Some(call), _, "applied") => {
                    core.reconcile(now, call, Verdict::Applied(params.result.clone()))?
                }
                (_, Some(call), _, "not_applied") => {
                    core.reconcile(now, call, Verdict::NotApplied)?
                }
                (_, Some(call), _, _) => core.reconcile(now, call, Verdict::Fail)?,
                (_, _, _, "enable") => drop(core.enable(now, flow, Disabler::Operator)?),
                _ => core.close_disabled_card(flow),
            }
            Ok(params)
        })
        .await
}
