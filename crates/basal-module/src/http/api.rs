//! `POST /v1/ops/NAME`, `GET /metrics` and `/mcp`.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method};
use axum::routing::any;
use basal_core::{Failure, Json};
use basal_runtime::Handle;
use basal_runtime::ops::Caller;

use super::answer::{self, Answer, Refusal, refuse, require};
use super::body::{self, Bodies};
use super::connections::Trust;
use super::metrics;
use super::site::Site;
use crate::config::Name;
use crate::mcp::http::Endpoint;
use crate::tokens::Tokens;

const OPS: &str = "/v1/ops/";
const MAX_KEY_BYTES: usize = 256;

struct Api {
    handle: Handle,
    tokens: Tokens,
    site: Site,
    bodies: Bodies,
    mcp: Endpoint,
}

/// Every route takes any method and starts with [`Api::admit`], so that a stranger gets one answer
/// whatever it asks.
pub fn api(
    handle: Handle,
    tokens: Tokens,
    hosts: Vec<Name>,
    eliciting: BTreeSet<String>,
) -> Router {
    let endpoint = Endpoint::new(handle.clone(), eliciting);
    Router::new()
        .route("/v1/ops/{name}", any(op))
        .route("/metrics", any(metrics))
        .route("/mcp", any(mcp))
        .fallback(elsewhere)
        .with_state(Arc::new(Api {
            handle,
            tokens,
            site: Site { hosts },
            bodies: Bodies::new(),
            mcp: endpoint,
        }))
}

async fn op(State(api): State<Arc<Api>>, request: Request) -> Answer {
    let (head, body) = request.into_parts();
    let caller = api.admit(&head)?;
    require(&head.method, Method::POST)?;
    let name = &head.uri.path()[OPS.len()..];
    let request_id = request_id(&head.headers, &caller, name)?;
    let params = params(&api.bodies.read(body).await?)?;
    Ok(answer::result(&api.handle.op(caller, request_id, name, params).await?))
}

async fn metrics(State(api): State<Arc<Api>>, head: Parts) -> Answer {
    let caller = api.admit(&head)?;
    require(&head.method, Method::GET)?;
    let health = api.handle.op(caller, None, "flow.health", params(b"")?).await?;
    let health = health.read().map_err(|error| refuse("internal", error))?;
    Ok(answer::respond("text/plain; version=0.0.4; charset=utf-8", metrics::text(&health)))
}

async fn mcp(State(api): State<Arc<Api>>, request: Request) -> Answer {
    let (head, body) = request.into_parts();
    let Caller::Agent(agent) = api.admit(&head)? else {
        let rule = "/mcp takes an agent's token; `ck-basal token create --agent NAME` makes one";
        return Err(refuse("not_permitted", rule));
    };
    Ok(api.mcp.answer(agent, head, api.bodies.read(body).await?).await?)
}

async fn elsewhere(State(api): State<Arc<Api>>, head: Parts) -> Answer {
    api.admit(&head)?;
    Err(refuse("not_found", "there is no such path; an op is POST /v1/ops/NAME"))
}

impl Api {
    fn admit(&self, head: &Parts) -> Result<Caller, Refusal> {
        let caller = bearer(&head.headers).and_then(|token| self.tokens.caller(token));
        let caller = caller.ok_or_else(|| {
            refuse("unauthorized", "send a valid token as `Authorization: Bearer TOKEN`")
        })?;
        self.site.check(head)?;
        Trust::grant(head);
        Ok(caller)
    }
}

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

/// One caller's key must never fetch the answer that another got.
fn request_id(headers: &HeaderMap, caller: &Caller, op: &str) -> Result<Option<String>, Refusal> {
    let Some(key) = headers.get("idempotency-key") else { return Ok(None) };
    let key = key.to_str().ok().filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()));
    let rule = || format!("an Idempotency-Key has 1 to {MAX_KEY_BYTES} ASCII characters");
    let key = key.ok_or_else(|| refuse("invalid_arguments", rule()))?;
    let scope = match caller {
        Caller::Operator => "operator".to_owned(),
        Caller::Agent(name) => format!("agent:{name}"),
        Caller::Publisher(module) => format!("publisher:{module}"),
    };
    Ok(Some(format!("{scope} {op} {key}")))
}

fn params(body: &[u8]) -> Result<Json, Refusal> {
    let text = Some(body::text(body)?.trim()).filter(|text| !text.is_empty()).unwrap_or("{}");
    let params = Json::parse_arguments(text).map_err(Failure::from)?;
    if !text.starts_with('{') {
        return Err(refuse("invalid_arguments", "the body is a JSON object of the op's params"));
    }
    Ok(params)
}
