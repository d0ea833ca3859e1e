//! Putting a program's permission card to the person at the client. The answer counts as the
//! operator's, so it is taken only where the config says `elicit`, and only for the card in a view
//! that the engine gave this agent.

use basal_core::Failure;
use basal_core::text::escape_lines;
use basal_runtime::ops::cards::AnswerParams;
use basal_runtime::ops::codemode::{CardRef, ProgramView, Status};
use rmcp::RoleServer;
use rmcp::model::{
    CancelledNotificationParam, ElicitRequest, InputRequest, InputRequiredResult, RequestId,
    ServerRequest,
};
use rmcp::service::{Peer, PeerRequestOptions, RequestContext};
use serde_json::{Value, json};

use super::Agent;
use super::ops::Ops;

const MEANINGS: &str = "once: this call. run: this tool, for the rest of this program. \
                        always: this tool, from now on. no: refuse the call.";

/// How a client is asked.
#[derive(Clone, Copy)]
pub enum Way {
    /// By a request of our own, while its call waits.
    Request,
    /// From revision 2026-07-28: by the call's result. The call then comes again with the answer.
    Result,
}

impl Way {
    pub fn of(agent: &Agent, context: &RequestContext<RoleServer>) -> Option<Way> {
        let has_forms = context.client_capabilities()?.elicitation?.supports_form();
        let has_session = context.protocol_version()?.has_initialize();
        (agent.elicits && has_forms).then_some(if has_session { Way::Request } else { Way::Result })
    }
}

/// Answers the view's card, unless the person chose nothing that it offers.
pub async fn apply(ops: &Ops, view: &ProgramView, reply: &Value) -> Result<bool, Failure> {
    let option = match reply["action"].as_str() {
        Some("accept") => reply["content"]["answer"].as_str().unwrap_or_default(),
        Some("decline") => "no",
        _ => return Ok(false),
    };
    let Some(card) = card(view).filter(|card| card.options.iter().any(|it| it == option)) else {
        return Ok(false);
    };
    let params =
        AnswerParams { card_id: card.card_id.clone(), option: option.to_owned(), result: None };
    match ops.answer_card(&params).await {
        // A card that is gone was answered somewhere else first.
        Err(failure) if failure.code != "not_found" => Err(failure),
        _ => Ok(true),
    }
}

pub fn card(view: &ProgramView) -> Option<&CardRef> {
    view.card.as_ref().filter(|_| view.status == Status::NeedsApproval)
}

pub fn input_required(view: &ProgramView) -> InputRequiredResult {
    let ask = |card: &CardRef| (card.card_id.clone(), InputRequest::Elicitation(question(card)));
    let questions = card(view).map(ask).into_iter().collect();
    InputRequiredResult::new(Some(questions), Some(view.run_id.to_string()))
}

/// The client's reply, or `null`. Dropping this withdraws the question.
pub async fn request(context: &RequestContext<RoleServer>, view: &ProgramView) -> Value {
    let Some(card) = card(view) else { return Value::Null };
    let (request, peer) = (ServerRequest::ElicitRequest(question(card)), &context.peer);
    let Ok(sent) = peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await
    else {
        return Value::Null;
    };
    let mut open = Open { peer: peer.clone(), id: Some(sent.id.clone()) };
    let reply = sent.await_response().await;
    open.id = None;
    reply.map_or(Value::Null, |reply| json!(reply))
}

struct Open {
    peer: Peer<RoleServer>,
    id: Option<RequestId>,
}

impl Drop for Open {
    fn drop(&mut self) {
        if let Some(id) = self.id.take() {
            let (peer, notice) =
                (self.peer.clone(), CancelledNotificationParam::new(Some(id), None));
            tokio::spawn(async move { peer.notify_cancelled(notice).await });
        }
    }
}

fn question(card: &CardRef) -> ElicitRequest {
    let answer =
        json!({"type": "string", "title": "Allow", "description": MEANINGS, "enum": card.options});
    let params = json!({
        "mode": "form",
        "message": escape_lines(&card.title),
        "requestedSchema": {"type": "object", "properties": {"answer": answer}, "required": ["answer"]},
    });
    ElicitRequest::new(serde_json::from_value(params).expect("it is a form"))
}
