//! `POST /v1/hooks/NAME`: a verified delivery becomes an event of the module NAME.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::HeaderName;
use axum::http::{HeaderMap, Method};
use axum::routing::any;
use basal_core::{Failure, Json};
use basal_host::Secrets;
use basal_runtime::Handle;
use basal_runtime::ops::Caller;
use ring::hmac;
use serde::Serialize;
use serde_json::Value;
use subtle::ConstantTimeEq;

use super::answer::{self, Answer, Refusal, refuse, require};
use super::api::bearer;
use super::body::{self, Bodies};
use super::connections::Trust;
use crate::config::{Hook, Name, Verify};

const HOOKS: &str = "/v1/hooks/";

struct Hooks {
    handle: Handle,
    secrets: Secrets,
    known: BTreeMap<Name, Hook>,
    /// Apart from the API's, since a signed body must be read before its sender is known.
    bodies: Bodies,
}

#[derive(Serialize)]
struct Emit<'a> {
    module: &'a str,
    name: &'a str,
    key: &'a str,
    headers: BTreeMap<&'a str, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<Json>,
}

pub fn hooks(handle: Handle, secrets: Secrets, known: BTreeMap<Name, Hook>) -> Router {
    let hooks = Hooks { handle, secrets, known, bodies: Bodies::new() };
    Router::new().route("/v1/hooks/{name}", any(deliver)).with_state(Arc::new(hooks))
}

/// For a listener that serves hooks and nothing else.
pub fn only(hooks: Router) -> Router {
    hooks.fallback(async || refuse("not_found", "only webhooks are served here"))
}

async fn deliver(State(hooks): State<Arc<Hooks>>, request: Request) -> Answer {
    let (head, body) = request.into_parts();
    let module = &head.uri.path()[HOOKS.len()..];
    let unverified = || refuse("unauthorized", "no hook here accepts that token or signature");
    let hook = hooks.known.get(&Name(module.to_owned())).ok_or_else(unverified)?;
    let secret = hooks.secrets.get(&hook.secret.0).map_err(|_| unverified())?;
    let secret = secret.expose().as_bytes();
    let body = match hook.verify {
        Verify::Token => {
            let token = header(&head.headers, "x-gitlab-token").or(bearer(&head.headers));
            if !token.is_some_and(|token| token.as_bytes().ct_eq(secret).into()) {
                return Err(unverified());
            }
            hooks.bodies.read(body).await?
        }
        Verify::Hmac => {
            let signature = signature(&head.headers).ok_or_else(unverified)?;
            let body = hooks.bodies.read(body).await?;
            let key = hmac::Key::new(hmac::HMAC_SHA256, secret);
            hmac::verify(&key, &body, &signature).map_err(|_| unverified())?;
            body
        }
    };
    Trust::grant(&head);
    require(&head.method, Method::POST)?;

    let required = |name: &HeaderName| {
        let missing = || refuse("invalid_arguments", format!("the header `{name}` is missing"));
        header(&head.headers, name.as_str()).filter(|it| !it.is_empty()).ok_or_else(missing)
    };
    let (name, key) = (required(&hook.name_header)?, required(&hook.key_header)?);
    let body = payload(&body)?;
    let params = Json::of(&Emit { module, name, key, headers: labels(hook, body.as_ref()), body });
    let caller = Caller::Publisher(module.to_owned());
    Ok(answer::result(&hooks.handle.op(caller, None, "event.emit", params).await?))
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// `X-Hub-Signature-256: sha256=HEX`.
fn signature(headers: &HeaderMap) -> Option<Vec<u8>> {
    let hex = header(headers, "x-hub-signature-256")?.strip_prefix("sha256=")?;
    let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
    (0..hex.len()).step_by(2).map(byte).collect()
}

/// JSON, as it is or in the form field that GitHub uses unless it is told otherwise.
fn payload(body: &[u8]) -> Result<Option<Json>, Refusal> {
    let form = body.starts_with(b"payload=").then(|| url::form_urlencoded::parse(body));
    let text = match form.and_then(|mut fields| fields.next()) {
        Some((_, field)) => field,
        _ => Cow::from(body::text(body)?.trim()),
    };
    Ok((!text.is_empty()).then(|| Json::parse(&text)).transpose().map_err(Failure::from)?)
}

fn labels<'a>(hook: &'a Hook, body: Option<&Json>) -> BTreeMap<&'a str, String> {
    let body = body.filter(|_| !hook.labels.is_empty());
    let body: Value = body.and_then(|body| body.read().ok()).unwrap_or_default();
    let found = hook.labels.iter().filter_map(|(name, pointer)| {
        let text = match body.pointer(&pointer.0)? {
            Value::String(text) => text.clone(),
            value @ (Value::Number(_) | Value::Bool(_)) => value.to_string(),
            _ => return None,
        };
        Some((name.0.as_str(), text))
    });
    found.collect()
}
