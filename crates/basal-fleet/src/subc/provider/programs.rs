//! Running a program under a scope that core opens for it, and withdrawing one.

use std::sync::Arc;
use std::time::Duration;

use basal_core::codemode::{Limits, Program};
use basal_core::event::RECEIPTS_KEPT_MS;
use basal_core::manifest::Tool;
use basal_core::{Failure, Json, RunId, tagged_hash};
use basal_runtime::Handle;
use basal_runtime::link::Link;
use basal_runtime::ops::Caller;
use cortexkit_role_tool_provider::call::ToolCallRequest;
use cortexkit_role_tool_provider::errors;
use cortexkit_role_tool_provider::scope::ScopeIdentity;
use cortexkit_role_tool_provider::withdraw::{
    CallerProblem, CarrierResolution, StartedOutcome, WithdrawAnswer, answers, check_record_scope,
    parse_withdraw_request, resolve_carrier,
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use subc_protocol::ErrorBody;

use super::{GivenUp, Provider, TOOL, late, result};
use crate::subc::calls::Context;
use crate::subc::door::refusal;
use crate::subc::op;
use crate::subc::peers::{CORE, Way};
use crate::subc::stamp::Stamp;

/// By run: an [`Open`].
const OPEN: &str = "program/open/";
/// How long a caller who can take a held reply waits for the result itself.
const HOLD_AFTER: Duration = Duration::from_secs(25);
/// A scope outlasts its program's time limit, which does not count while basal is stopped.
const SCOPE_MARGIN_MS: u64 = 600_000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Arguments {
    code: String,
    description: Option<String>,
    limits: Option<Limits>,
}

/// A call that has a key. It is kept for as long as the key names its run.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Call {
    pub run: RunId,
    pub carrier: String,
    pub call_key: String,
    pub scope: ScopeIdentity,
    /// Its first reply was held, so its result goes to the late results.
    pub is_held: bool,
    /// The first answer to `tool.withdraw`, which is also every later one.
    pub withdrawal: Option<Json>,
}

/// A program whose scope has yet to be closed.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Open {
    run: RunId,
    /// What core knows its scope by.
    name: String,
    epoch: u64,
    /// The note that has its [`Call`].
    call: Option<String>,
}

fn note_of(carrier: &str, call_key: &str) -> String {
    format!("program/call/{}", tagged_hash("basal-call-v1", &[carrier, call_key]))
}

impl Provider {
    pub(super) async fn run(
        self: &Arc<Self>,
        stamp: &Stamp,
        agent: String,
        Arguments { code, description, limits }: Arguments,
        call_key: Option<String>,
        given_up: impl Future<Output = GivenUp>,
    ) -> Result<Json, ErrorBody> {
        let limits = limits.unwrap_or_default();
        let program = Program { code, description, limits, ..Program::default() };
        program.check().map_err(|it| errors::invalid_request("arguments", it.message))?;
        let note = call_key.as_ref().map(|key| note_of(&stamp.principal, key));
        let run = match self.call(note.clone()).await.map_err(refusal)? {
            Some(call) if Some(&call.scope) == stamp.scope.as_ref() => call.run,
            Some(_) => {
                return Err(errors::invalid_request("call_key", "it was used in another scope"));
            }
            None => self.start(stamp, agent.clone(), program, call_key).await.map_err(refusal)?,
        };

        let (note, params) = (note.filter(|_| stamp.takes_held_replies), json!({ "run_id": run }));
        tokio::select! {
            ended = op(&self.handle, "run.wait", &params) => drop(ended.map_err(refusal)?),
            () = tokio::time::sleep(HOLD_AFTER), if note.is_some() => {}
            why = given_up => {
                if why == GivenUp::Gone {
                    return Err(ErrorBody::new("internal", "the program goes on without its caller"));
                }
                op(&self.handle, "codemode.cancel", &params).await.map_err(refusal)?;
                return Err(ErrorBody::new("cancelled", "the program was cancelled"));
            }
        }
        // In one commit, so that the program cannot end between the look and the mark.
        let answer = self.handle.link(move |link| {
            let program = link.program(run)?;
            if let Some(note) = note.filter(|_| !program.status.is_final()) {
                amend(link, note, |_, call| {
                    call.is_held = true;
                    Ok(())
                })?;
            }
            Ok(result::body(&program))
        });
        let answer = answer.await.map_err(refusal)?;
        // Without a key, the same code is the same run until its result has been given.
        let handle = self.handle.clone();
        tokio::spawn(async move {
            handle.op(Caller::Agent(agent), None, "codemode.ack", Json::of(&params)).await
        });
        Ok(answer)
    }

    async fn call(&self, note: Option<String>) -> Result<Option<Call>, Failure> {
        let Some(note) = note else { return Ok(None) };
        self.handle.link(move |link| link.note(&note)).await
    }

    async fn start(
        self: &Arc<Self>,
        stamp: &Stamp,
        agent: String,
        mut program: Program,
        call_key: Option<String>,
    ) -> Result<RunId, Failure> {
        let scope = stamp.scope.clone().expect("an agent is known by its scope");
        let now = self.handle.link(|link| Ok(link.now())).await?;
        let name = format!("cm-{}", crate::subc::random_hex());
        let wanted = json!({
            "agent_id": agent, "run_id": name,
            "invoking_scope": {"ref": scope.scope_ref, "epoch": scope.scope_epoch},
            "expires_at_ms": now.saturating_add_unsigned(program.limits.wall_ms + SCOPE_MARGIN_MS),
        });
        let context: Context =
            self.fleet.peers.ask(Way::to(CORE), "codemode.run_scope.open", &wanted).await?;
        let mut tools = Vec::new();
        for listed in context.catalog.iter().filter(|it| it.op != TOOL) {
            match self.fleet.find(&listed.module, &listed.op).await {
                Ok(Some(found)) => {
                    tools.push(Tool {
                        module: String::new(),
                        op: listed.tool.clone(),
                        ..found.info.tool
                    });
                }
                _ => program.warnings.push(format!("{} is not available now", listed.tool)),
            }
        }
        program.context = Some(Json::of(&context));

        let (carrier, epoch, scope_name) =
            (stamp.principal.clone(), context.scope.epoch, name.clone());
        let started = self.handle.link(move |link| {
            let note = call_key.as_ref().map(|key| note_of(&carrier, key));
            let key = note.clone().unwrap_or_else(|| program.receipt());
            let (run, is_new) = link.start_program(&agent, &tools, &program, key)?;
            let open = is_new.then(|| Open { run, name, epoch, call: note.clone() });
            open.iter().for_each(|open| link.set(format!("{OPEN}{run}"), open, None));
            if let Some((note, call_key)) = note.zip(call_key).filter(|_| is_new) {
                let call = Call { run, carrier, call_key, scope, is_held: false, withdrawal: None };
                link.set(note, &call, Some(RECEIPTS_KEPT_MS));
            }
            Ok((run, open))
        });
        match started.await {
            Ok((run, Some(open))) => {
                tokio::spawn(self.clone().follow(open));
                Ok(run)
            }
            // It was refused, or has joined another request's run, which has a scope of its own.
            joined => {
                self.close(&scope_name, epoch).await;
                joined.map(|(run, _)| run)
            }
        }
    }

    pub(super) async fn follow_open(self: &Arc<Self>) -> Result<(), Failure> {
        for (_, open) in self.handle.link(|link| link.notes(OPEN, "", u32::MAX)).await? {
            tokio::spawn(self.clone().follow(open));
        }
        Ok(())
    }

    /// When a program ends: closes its scope, and files the result of a call that was held.
    async fn follow(self: Arc<Self>, open: Open) {
        let finish = async || {
            let Open { run, call, .. } = open.clone();
            op(&self.handle, "run.wait", &json!({ "run_id": run })).await?;
            self.close(&open.name, open.epoch).await;
            let file = self.handle.link(move |link| {
                let call = call.map(|note| link.note::<Call>(&note)).transpose()?.flatten();
                call.iter()
                    .filter(|call| call.is_held)
                    .try_for_each(|call| late::file(link, call))?;
                link.delete(format!("{OPEN}{run}"));
                Ok(())
            });
            file.await
        };
        while finish().await.is_err_and(|it| ![Handle::STOPPED, "not_found"].contains(&&*it.code)) {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    /// A scope that cannot be closed expires.
    async fn close(&self, name: &str, epoch: u64) {
        let params = json!({"run_id": name, "epoch": epoch});
        let closed =
            self.fleet.peers.manage(Way::to(CORE), "codemode.run_scope.close", &params).await;
        if let Err(miss) = closed {
            tracing::warn!("cannot close the scope of a program: {}", Failure::from(miss));
        }
    }

    pub(super) async fn withdraw(
        &self,
        stamp: &Stamp,
        request: &ToolCallRequest,
    ) -> Result<Json, ErrorBody> {
        let (arguments, scope) = (parse_withdraw_request(request)?, stamp.scope.as_ref());
        let resolved =
            resolve_carrier(&stamp.principal, scope, &arguments).map_err(|it| it.error())?;
        let (CarrierResolution::Carrier(carrier) | CarrierResolution::OwnerAsCarrier(carrier)) =
            &resolved;
        let note = note_of(carrier, &arguments.call_key);
        match (self.call(Some(note.clone())).await.map_err(refusal)?, &resolved) {
            (Some(call), _) => {
                check_record_scope(Some(&call.scope), scope).map_err(|it| it.error())?
            }
            (None, CarrierResolution::Carrier(_)) => {
                return Ok(Json::of(&WithdrawAnswer::UnknownCall.encode()));
            }
            (None, _) => return Err(CallerProblem::CarrierRequired.error()),
        }
        self.handle.link(|link| amend(link, note, stop)).await.map_err(refusal)
    }
}

fn amend<T>(
    link: &mut Link,
    note: String,
    change: impl FnOnce(&mut Link, &mut Call) -> Result<T, Failure>,
) -> Result<T, Failure> {
    let gone = || Failure::new("not_found", "the call is no longer kept");
    let mut call = link.note(&note)?.ok_or_else(gone)?;
    let result = change(link, &mut call)?;
    link.set(note, &call, Some(RECEIPTS_KEPT_MS));
    Ok(result)
}

/// Cancels a program, and says what that proves. One that has called no tool has done nothing.
fn stop(link: &mut Link, call: &mut Call) -> Result<Json, Failure> {
    #[derive(Serialize)]
    struct Completed {
        answer: &'static str,
        result: Json,
        result_retained: bool,
    }
    if let Some(answer) = &call.withdrawal {
        return Ok(answer.clone());
    }
    let program = link.program(call.run)?;
    link.cancel(call.run);
    let answer = if program.status.is_final() {
        let result = result::body(&program);
        Json::of(&Completed { answer: answers::COMPLETED, result, result_retained: true })
    } else if program.calls.is_empty() {
        Json::of(&WithdrawAnswer::Withdrawn.encode())
    } else {
        Json::of(&WithdrawAnswer::AlreadyStarted { outcome: StartedOutcome::Unknown }.encode())
    };
    Ok(call.withdrawal.insert(answer).clone())
}
