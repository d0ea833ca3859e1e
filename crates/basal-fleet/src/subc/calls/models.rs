//! Model calls: routing chooses, and broca runs. The request is kept before it leaves, so a later try
//! sends the same bytes and joins the same run.

use std::time::Duration;

use basal_core::calls::{Dispatch, Origin};
use basal_core::model::{Answer, Message, ModelCall, Stop, Usage};
use basal_core::{Failure, Json};
use basal_host::structured::{self, Wanted};
use basal_runtime::Handle;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::subc::Fleet;
use crate::subc::peers::{Miss, Way};

const ROUTING: &str = "prefrontal-routing";
const KEPT_MS: i64 = 7 * 86_400_000;
const FIRST_POLL: Duration = Duration::from_millis(20);
const LAST_POLL: Duration = Duration::from_secs(1);

#[derive(Debug, Clone, Serialize, Deserialize)]
struct Plan {
    decision: String,
    /// The params of `session.send`.
    send: Value,
}

#[derive(Deserialize)]
struct Run {
    #[serde(default)]
    state: String,
    run_id: Option<String>,
    final_message: Option<Said>,
    error: Option<Said>,
    usage: Option<Counts>,
}

#[derive(Deserialize)]
struct Said {
    #[serde(alias = "message")]
    text: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Counts {
    input_tokens: u64,
    cached_input_tokens: u64,
    cache_write_tokens: u64,
    output_tokens: u64,
    reasoning_tokens: u64,
}

impl Run {
    fn is_going(&self) -> bool {
        ["active", "paused", "pending"].contains(&&*self.state)
    }
}

pub async fn ask(
    fleet: &Fleet,
    handle: &Handle,
    origin: &Origin,
    call: &ModelCall,
    dispatch: &Dispatch,
) -> Result<Json, Miss> {
    if !call.opening.tools.is_empty() {
        let message = "the fleet's models are given no tools; `runAgent` needs one in `[[models]]`";
        return Err(Miss::Withheld(Failure::new("model_unavailable", message)));
    }
    let wanted =
        call.opening.schema.as_ref().map(Wanted::new).transpose().map_err(Miss::Refused)?;
    let note = format!("model/{}", dispatch.key);
    let mut plan = plan(fleet, handle, origin, call, &note).await?;
    let (scope, flow_id) =
        (fleet.scope(&origin.install).await?, &origin.install.grants.manifest.id);
    let session = format!("basal:flow-{flow_id}:{}:{}", origin.run, origin.position);
    let way = Way { session: &session, ..Way::to("broca") }.under(&scope);

    let _route =
        fleet.peers.lease(way).await.inspect_err(|_| fleet.scopes.forget(&origin.install))?;
    let timeout = Duration::from_millis(dispatch.timeout_ms);
    let slow = |_| Err(Miss::Unknown(Failure::new("timeout", "the model did not answer in time")));
    let run = tokio::time::timeout(timeout, finish(fleet, way, &plan)).await.unwrap_or_else(slow);
    let run = run?;

    let known = ["completed", "cancelled", "interrupted"].into_iter().find(|it| *it == run.state);
    let outcome = json!({"decisionID": plan.decision, "outcome": known.unwrap_or("error")});
    // It only teaches the router, and is no reason to lose an answer.
    let _ = fleet.peers.manage(Way::to(ROUTING), "route.set_decision_outcome", &outcome).await;

    let usage = run.usage.map(|it| Usage {
        input_tokens: [it.cached_input_tokens, it.cache_write_tokens]
            .into_iter()
            .fold(it.input_tokens, u64::saturating_add),
        output_tokens: it.output_tokens.saturating_add(it.reasoning_tokens),
    });
    if run.state == "completed" {
        let text = run.final_message.map(|it| it.text).unwrap_or_default();
        let mut answer = Answer { text, usage, stop: Stop::End, ..Answer::default() };
        wanted.inspect(|wanted| wanted.judge(&mut answer));
        return Ok(Json::of(&answer));
    }
    let why = run.error.map_or(run.state, |error| error.text);
    let failure = Failure::new("model_failed", format!("the model's run failed: {why}"));
    if usage.unwrap_or_default() == Usage::default() {
        return Err(Miss::Refused(failure));
    }
    // It has cost something, so it keeps its reservation, and the next try is a new run.
    plan.send["send_id"] = format!("{}.{}", dispatch.key, crate::subc::random_hex()).into();
    handle.write_note(note, Some(plan), Some(KEPT_MS)).await.map_err(Miss::Unknown)?;
    Err(Miss::Unknown(failure))
}

async fn plan(
    fleet: &Fleet,
    handle: &Handle,
    origin: &Origin,
    call: &ModelCall,
    note: &str,
) -> Result<Plan, Miss> {
    #[derive(Deserialize)]
    struct Choice {
        #[serde(rename = "decisionID")]
        decision: String,
        runner: Value,
    }
    let key = note.to_owned();
    if let Some(plan) = handle.link(move |link| link.note(&key)).await.map_err(Miss::NeverSent)? {
        return Ok(plan);
    }
    let manifest = &origin.install.grants.manifest;
    let (iq, eq) = manifest.llm.map_or((0, 0), |grant| (grant.iq, grant.eq));
    let send_id = origin.run.key(origin.position);
    let wanted = json!({
        "targetAgent": "flow", "requirements": {"iq": iq, "eq": eq}, "excludeRouteKeys": [],
        "sendID": send_id, "taskId": format!("flow:{}:{}", manifest.id, origin.run),
        "substrate": "broca",
    });
    let Choice { decision, runner } =
        match fleet.peers.ask(Way::to(ROUTING), "route.select", &wanted).await {
            Err(Miss::Unknown(failure)) => return Err(Miss::NeverSent(failure)),
            choice => choice?,
        };
    let mut generation = json!({"max_output_tokens": call.max_output});
    call.opening.temperature.inspect(|it| generation["temperature"] = json!(it));
    let send = json!({
        "prompt": prompt(call), "system": structured::system(&call.opening), "send_id": send_id,
        "model": runner, "tools": [], "tool_choice": {"type": "none"}, "generation": generation,
        "stop_when": [], "cache": null, "work_class": format!("flow:{}", manifest.id),
        "append_episode": false,
    });
    let plan = Plan { decision, send };
    let kept = handle.write_note(note.to_owned(), Some(plan.clone()), Some(KEPT_MS)).await;
    kept.map(|()| plan).map_err(Miss::NeverSent)
}

/// Each call has a session of its own, so a repair carries the answer that it mends.
fn prompt(call: &ModelCall) -> String {
    let later = call.messages.iter().map(|message| match &**message {
        Message::Answer(answer) => format!("\n\nYou answered:\n{}", answer.text),
        Message::Repair(text) => format!("\n\n{text}"),
        Message::Results(_) => String::new(),
    });
    call.opening.prompt.clone() + &later.collect::<String>()
}

/// Sends the plan, and waits for its run to end.
async fn finish(fleet: &Fleet, way: Way<'_>, plan: &Plan) -> Result<Run, Miss> {
    let mut sent: Run = fleet.peers.ask(way, "session.send", &plan.send).await?;
    // From here on the model may be at work, whatever else fails.
    let ask = |method: &'static str, params: &Value| {
        let params = params.clone();
        async move {
            fleet
                .peers
                .ask::<Run>(way, method, &params)
                .await
                .map_err(|it| Miss::Unknown(it.into()))
        }
    };
    let mut pause = FIRST_POLL;
    loop {
        if let Some(run_id) = &sent.run_id {
            let params = json!({ "run_id": run_id });
            let result = ask("run.result", &params).await?;
            // The status can trail the result, and its usage is whole only once it has ended.
            if !result.is_going()
                && let status = ask("run.status", &params).await?
                && !status.is_going()
            {
                return Ok(Run { usage: status.usage, ..result });
            }
        }
        tokio::time::sleep(pause).await;
        pause = LAST_POLL.min(pause * 2);
        if sent.run_id.is_none() {
            sent = ask("session.send", &plan.send).await?;
        }
    }
}
