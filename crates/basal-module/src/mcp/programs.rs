//! `codemode` and `codemode_result`: following a program for as long as one call may last.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use basal_core::Failure;
use basal_runtime::ops::codemode::{ProgramView, Status};
use rmcp::RoleServer;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, JsonObject, ProgressNotificationParam,
    RequestId,
};
use rmcp::service::RequestContext;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::consent::{self, Way};
use super::ops::Ops;
use super::{Door, MAX_WAIT, answer, read};

/// A short program ends within the op that starts it. Until that answers, nothing can cancel the run.
const FIRST_WAIT_MS: u64 = 50;

const PROGRESS_EVERY: Duration = Duration::from_secs(1);

/// The library ends a request alike when it is cancelled and when its client has gone. Only in the
/// first case does a notice follow, at once.
const NOTICE_WITHIN: Duration = Duration::from_millis(500);

type Context = RequestContext<RoleServer>;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct RunArgs {
    code: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    description: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    limits: Option<Value>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CollectArgs {
    run_id: String,
    cancel: Option<bool>,
}

/// The calls that follow a program, by the id under which the client may cancel them.
#[derive(Default)]
pub struct Cancellations(Mutex<HashMap<RequestId, Weak<Notify>>>);

impl Cancellations {
    fn expect(&self, request: &RequestId) -> Arc<Notify> {
        let mut calls = self.0.lock().expect("nothing panics while it is held");
        calls.retain(|_, notice| notice.strong_count() > 0);
        let notice = Arc::default();
        calls.insert(request.clone(), Arc::downgrade(&notice));
        notice
    }

    pub fn note(&self, request: &RequestId) {
        let calls = self.0.lock().expect("nothing panics while it is held");
        calls.get(request).and_then(Weak::upgrade).iter().for_each(|notice| notice.notify_one());
    }
}

pub async fn run(
    door: &Door,
    args: JsonObject,
    call: &CallToolRequestParams,
    context: &Context,
) -> Result<CallToolResponse, Failure> {
    let follower = Follower::new(door, context);
    if let Some(run_id) = &call.request_state {
        return follower.resume(run_id, call).await;
    }
    let mut params = json!(read::<RunArgs>(args)?);
    (params["wait_ms"], params["ack"]) = (FIRST_WAIT_MS.into(), false.into());
    door.agent.deliveries.settled().await;
    let view = door.agent.ops.call("codemode.run", &params).await?;
    follower.follow(view, None).await
}

pub async fn collect(
    door: &Door,
    args: JsonObject,
    call: &CallToolRequestParams,
    context: &Context,
) -> Result<CallToolResponse, Failure> {
    let (follower, ops) = (Follower::new(door, context), &door.agent.ops);
    if let Some(run_id) = &call.request_state {
        return follower.resume(run_id, call).await;
    }
    let CollectArgs { run_id, cancel: cancels } = read(args)?;
    if cancels == Some(true) {
        cancel(ops, &run_id).await?;
    }
    let view = look(ops, &run_id, Duration::ZERO).await?;
    // The agent has been told of this card, and has come to wait for its answer.
    let told = card_id(&view).map(str::to_owned);
    follower.follow(view, told).await
}

struct Follower<'a> {
    ops: &'a Ops,
    context: &'a Context,
    way: Option<Way>,
    notice: Arc<Notify>,
    began: Instant,
}

impl<'a> Follower<'a> {
    fn new(door: &'a Door, context: &'a Context) -> Follower<'a> {
        let (way, notice) = (Way::of(&door.agent, context), door.cancellations.expect(&context.id));
        Follower { ops: &door.agent.ops, context, way, notice, began: Instant::now() }
    }

    /// The call has come again, with the answer to the question that it got.
    async fn resume(
        mut self,
        run_id: &str,
        call: &CallToolRequestParams,
    ) -> Result<CallToolResponse, Failure> {
        let mut view = look(self.ops, run_id, Duration::ZERO).await?;
        let reply = card_id(&view).and_then(|id| call.input_responses.as_ref()?.get(id));
        if let Some(reply) = reply.filter(|_| self.way.is_some()) {
            if !consent::apply(self.ops, &view, reply).await? {
                self.way = None;
            }
            view = look(self.ops, run_id, Duration::ZERO).await?;
        }
        self.follow(view, None).await
    }

    async fn follow(
        self,
        view: ProgramView,
        told: Option<String>,
    ) -> Result<CallToolResponse, Failure> {
        let run_id = view.run_id.to_string();
        tokio::select! {
            biased;
            () = self.context.ct.cancelled() => {}
            answer = self.watch(view, told) => return answer,
        }
        if timeout(NOTICE_WITHIN, self.notice.notified()).await.is_ok() {
            cancel(self.ops, &run_id).await?;
        }
        Err(Failure::new("cancelled", "the client no longer waits for this call"))
    }

    async fn watch(
        &self,
        mut view: ProgramView,
        mut told: Option<String>,
    ) -> Result<CallToolResponse, Failure> {
        let mut deadline = self.began + MAX_WAIT;
        loop {
            match (self.way, card_id(&view)) {
                (Some(Way::Result), Some(_)) => return Ok(consent::input_required(&view).into()),
                (Some(Way::Request), Some(card)) => {
                    // A person is not hurried, and may also answer somewhere else.
                    let reply = tokio::select! {
                        reply = consent::request(self.context, &view) => Some(reply),
                        moved = self.wait(view.clone(), Some(card), None) => moved.map(|_| None)?,
                    };
                    if let Some(reply) = reply
                        && !consent::apply(self.ops, &view, &reply).await?
                    {
                        return Ok(result(&view).into());
                    }
                    (deadline, told) = (Instant::now() + MAX_WAIT, None);
                    view = look(self.ops, &view.run_id.to_string(), Duration::ZERO).await?;
                }
                _ => {
                    view = self.wait(view, told.as_deref(), Some(deadline)).await?;
                    if self.way.is_none() || card_id(&view).is_none() {
                        return Ok(result(&view).into());
                    }
                }
            }
        }
    }

    /// Until the program has ended or has a card other than `told`.
    async fn wait(
        &self,
        mut view: ProgramView,
        told: Option<&str>,
        deadline: Option<Instant>,
    ) -> Result<ProgramView, Failure> {
        let token = self.context.meta.get_progress_token();
        while view.status == Status::Running || told.is_some() && card_id(&view) == told {
            let mut wait = deadline.map_or(MAX_WAIT, |it| it.duration_since(Instant::now()));
            if wait < Duration::from_millis(1) {
                break;
            }
            if let Some(token) = &token {
                wait = wait.min(PROGRESS_EVERY);
                let doing = if card_id(&view).is_some() { "waits for approval" } else { "runs" };
                let message = format!("{} {doing}; calls: {}", view.run_id, view.calls.len());
                let seconds = self.began.elapsed().as_secs_f64();
                let progress = ProgressNotificationParam::new(token.clone(), seconds);
                let _ = self.context.peer.notify_progress(progress.with_message(message)).await;
            }
            view = look(self.ops, &view.run_id.to_string(), wait).await?;
        }
        Ok(view)
    }
}

async fn look(ops: &Ops, run_id: &str, wait: Duration) -> Result<ProgramView, Failure> {
    let params = json!({ "run_id": run_id, "wait_ms": wait.as_millis(), "ack": false });
    ops.call("codemode.result", &params).await
}

async fn cancel(ops: &Ops, run_id: &str) -> Result<(), Failure> {
    ops.call::<serde::de::IgnoredAny>("codemode.cancel", &json!({ "run_id": run_id })).await?;
    Ok(())
}

fn card_id(view: &ProgramView) -> Option<&str> {
    consent::card(view).map(|card| card.card_id.as_str())
}

fn result(view: &ProgramView) -> CallToolResult {
    // A value may be deeper, or a number larger, than the library can hold. The text still has it.
    let structure = serde_json::to_value(view).unwrap_or_else(|_| {
        let mut view = view.clone();
        view.value = None;
        view.warnings.push("the value is only in the text".to_owned());
        json!(view)
    });
    let mut result = answer(view.to_string(), Some(structure));
    let is_well =
        matches!(view.status, Status::Completed | Status::Running | Status::NeedsApproval);
    result.is_error = Some(!is_well);
    result
}
