//! Calling other modules through the daemon, and what each failure proves.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use basal_core::reply::Reply;
use basal_core::{Failure, Json};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use subc_client_rs::{
    CallError, CallOptions, CatalogEntry, CloseRouteOptions, ConsumerOptions, RouteHandle,
    ScopeSelector, SubcConsumer, is_retryable_route_open_code,
};
use subc_protocol::error_codes::{MODULE_RELOADING, STALE_ROUTE_EPOCH, UNKNOWN_CHANNEL};
use subc_protocol::{BindIdentity, ErrorBody, RouteTarget};
use tokio::time::Instant;

pub const CORE: &str = "prefrontal-core";
/// Core knows basal's own route by it, across restarts.
const SESSION: &str = "basal:flows";
const TIMEOUT: Duration = Duration::from_secs(25);
const OPEN_WITHIN: Duration = Duration::from_secs(10);
const CATALOG_LIFE: Duration = Duration::from_secs(1);
/// The daemon's frames have 4 MiB, with their headers.
const MAX_BODY_BYTES: usize = (4 << 20) - 1_024;

pub const TIMED_OUT: &str = "no reply came in time";
pub const UNREADABLE: &str = "the reply cannot be read";

/// A call that has no result.
#[derive(Debug)]
pub enum Miss {
    NeverSent(Failure),
    /// basal would not send it. That says nothing of an earlier try.
    Withheld(Failure),
    /// The receiver said no.
    Refused(Failure),
    Unknown(Failure),
}

impl From<Miss> for Failure {
    fn from(miss: Miss) -> Failure {
        let (Miss::NeverSent(failure)
        | Miss::Withheld(failure)
        | Miss::Refused(failure)
        | Miss::Unknown(failure)) = miss;
        failure
    }
}

pub fn reply(result: Result<Json, Miss>) -> Reply {
    match result {
        Ok(value) => Reply::Done(Ok(value)),
        Err(Miss::Refused(failure)) => Reply::Done(Err(failure)),
        Err(Miss::NeverSent(failure)) => Reply::NeverSent(failure),
        Err(Miss::Withheld(failure)) => Reply::Refused(failure),
        Err(Miss::Unknown(failure)) => Reply::Unanswered(failure),
    }
}

/// Where a call goes, and on whose authority. Without a scope, that is basal's own.
#[derive(Clone, Copy)]
pub struct Way<'a> {
    pub module: &'a str,
    pub scope: Option<&'a ScopeSelector>,
    pub session: &'a str,
    pub timeout: Duration,
}

impl<'a> Way<'a> {
    pub fn to(module: &'a str) -> Way<'a> {
        Way { module, scope: None, session: SESSION, timeout: TIMEOUT }
    }

    pub fn under(self, scope: &'a ScopeSelector) -> Way<'a> {
        Way { scope: Some(scope), ..self }
    }
}

#[derive(Serialize)]
pub struct ToolCall<'a> {
    pub name: &'a str,
    pub arguments: &'a Json,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call_key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preset: Option<&'a str>,
}

pub struct Peers {
    consumer: Arc<SubcConsumer>,
    /// A module that is restarting keeps its last entry.
    catalog: Mutex<BTreeMap<String, (Instant, Arc<CatalogEntry>)>>,
}

impl Peers {
    pub async fn connect(connection_file: &Path) -> Result<Peers, Failure> {
        let consumer = SubcConsumer::connect(connection_file, ConsumerOptions::default()).await;
        let failed = |error| Failure::new("io_error", format!("cannot reach the daemon: {error}"));
        Ok(Peers { consumer: consumer.map_err(failed)?.into(), catalog: Mutex::default() })
    }

    pub async fn entry(&self, module: &str) -> Result<Arc<CatalogEntry>, Failure> {
        let catalog = || self.catalog.lock().expect("no holder panics");
        if catalog().get(module).is_none_or(|(at, _)| at.elapsed() > CATALOG_LIFE) {
            let list = self.consumer.catalog_list().await.map_err(|it| failure(module, &it))?;
            let dated = |it: CatalogEntry| (it.module_id.clone(), (Instant::now(), Arc::new(it)));
            catalog().extend(list.modules.into_iter().map(dated));
        }
        let absent = || Failure::new("unknown_module", format!("the fleet has no module {module}"));
        catalog().get(module).map(|(_, entry)| entry.clone()).ok_or_else(absent)
    }

    /// Whether the daemon lists it as ready. A route to one that is not would take long to fail.
    pub async fn is_up(&self, module: &str) -> bool {
        let is_ready = self.entry(module).await.is_ok_and(|entry| entry.ready);
        let catalog = self.catalog.lock().expect("no holder panics");
        is_ready && catalog.get(module).is_some_and(|(at, _)| at.elapsed() <= 2 * CATALOG_LIFE)
    }

    /// Core refuses fields and ops that it does not know.
    pub async fn core_provides(&self, capability: &str) -> Result<bool, Failure> {
        let entry = self.entry(CORE).await?;
        Ok(entry.capabilities.iter().flat_map(|it| &it.provides).any(|it| it == capability))
    }

    pub async fn provider_of(&self, capability: &str) -> Result<String, Failure> {
        self.consumer.resolve_provider(capability).await.map_err(|it| failure(capability, &it))
    }

    /// A management call whose result has a known shape.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        way: Way<'_>,
        method: &str,
        params: &impl Serialize,
    ) -> Result<T, Miss> {
        let result = self.manage(way, method, params).await?;
        crate::subc::decode(method, &result).map_err(Miss::Unknown)
    }

    pub async fn manage(
        &self,
        way: Way<'_>,
        method: &str,
        params: &impl Serialize,
    ) -> Result<Json, Miss> {
        let body = BTreeMap::from([("method", Json::of(&method)), ("params", Json::of(params))]);
        let target = RouteTarget::ManagementSurface { module_id: way.module.to_owned() };
        unwrap(&self.send(target, way, Json::of(&body)).await?)
    }

    pub async fn call_tool(&self, way: Way<'_>, call: ToolCall<'_>) -> Result<Json, Miss> {
        let target = RouteTarget::ToolProvider { module_id: way.module.to_owned() };
        self.send(target, way, Json::of(&call)).await
    }

    /// Opens a management route for a session that will not be used again.
    pub async fn lease(&self, way: Way<'_>) -> Result<Lease, Miss> {
        let target = RouteTarget::ManagementSurface { module_id: way.module.to_owned() };
        let route = self.open(target, way).await;
        let route = route.map_err(|error| Miss::NeverSent(failure(way.module, &error)))?;
        Ok(Lease(self.consumer.clone(), route))
    }

    /// Opening and sending are apart, so that a failure to open proves that nothing was sent.
    async fn send(&self, target: RouteTarget, way: Way<'_>, body: Json) -> Result<Json, Miss> {
        if body.text().len() > MAX_BODY_BYTES {
            return Err(Miss::Refused(Failure::new("too_large", "a call in a fleet may be 4 MiB")));
        }
        let route = self.open(target, way).await;
        let route = route.map_err(|error| Miss::NeverSent(failure(way.module, &error)))?;
        let options = CallOptions { timeout: way.timeout, ..CallOptions::default() };
        let bytes = self.consumer.request(&route, body.text().into(), options).await;
        if matches!(&bytes, Err(CallError::Module(error)) if is_turned_back(error)) {
            // The client would give out the dead route again.
            drop(Lease(self.consumer.clone(), route));
        }
        let bytes = bytes.map_err(|error| judge(way.module, error))?;
        let parsed = str::from_utf8(&bytes).ok().and_then(|text| Json::parse(text).ok());
        parsed.ok_or_else(|| Miss::Unknown(Failure::new("reply_unreadable", UNREADABLE)))
    }

    async fn open(&self, target: RouteTarget, way: Way<'_>) -> Result<RouteHandle, CallError> {
        let identity = BindIdentity::new("basal", way.session);
        let options = CallOptions { timeout: OPEN_WITHIN, ..CallOptions::default() };
        match way.scope.cloned() {
            Some(scope) => self.consumer.open_route_scoped(target, identity, scope, options).await,
            None => self.consumer.open_route(target, identity, options).await,
        }
    }
}

/// Dropping it closes the route, which the client would otherwise keep for ever.
pub struct Lease(Arc<SubcConsumer>, RouteHandle);

impl Drop for Lease {
    fn drop(&mut self) {
        let (consumer, route) = (self.0.clone(), self.1);
        // Other calls on it get all the time that they may have.
        let drain_timeout = Duration::from_secs(600);
        let options = CloseRouteOptions { drain: true, drain_timeout, ..Default::default() };
        tokio::spawn(async move { consumer.close_handle(&route, options).await });
    }
}

/// A management reply has its refusal in an error frame, or like this.
pub fn unwrap(reply: &Json) -> Result<Json, Miss> {
    let mut fields: BTreeMap<String, Json> = reply.read().unwrap_or_default();
    let error = fields.get("error").and_then(|error| error.read::<Refusal>().ok());
    match (error, fields.remove("result")) {
        (Some(Refusal { code, message, detail }), _) => {
            Err(refused(ErrorBody { detail, ..ErrorBody::new(code, message) }))
        }
        (None, Some(result)) => Ok(result),
        (None, None) => Err(Miss::Unknown(Failure::new("reply_unreadable", UNREADABLE))),
    }
}

#[derive(Deserialize)]
struct Refusal {
    code: String,
    #[serde(default)]
    message: String,
    detail: Option<serde_json::Value>,
}

fn judge(module: &str, error: CallError) -> Miss {
    match error {
        CallError::Module(body) if is_turned_back(&body) => {
            Miss::NeverSent(Failure::new(&body.code, body.message))
        }
        CallError::Module(body) => refused(body),
        CallError::StaleRouteHandle(_) => Miss::NeverSent(failure(module, &error)),
        CallError::NotSent(_) if error.never_forwarded() == Some(true) => {
            Miss::NeverSent(failure(module, &error))
        }
        _ if error.outcome_cause() == Some(subc_client_rs::OutcomeUnknownCause::Deadline) => {
            Miss::Unknown(Failure::new("timeout", TIMED_OUT))
        }
        _ => Miss::Unknown(failure(module, &error)),
    }
}

/// The daemon's own answers to a frame that it has not passed on.
fn is_turned_back(error: &ErrorBody) -> bool {
    [UNKNOWN_CHANNEL, STALE_ROUTE_EPOCH, MODULE_RELOADING].contains(&&*error.code)
}

/// A panic, a reply that was too large, or the daemon's own word can each follow the work.
fn refused(ErrorBody { code, message, detail, .. }: ErrorBody) -> Miss {
    let proves_nothing = ["internal", "frame_too_large", "backend_error", "sink_store_failed"]
        .contains(&&*code)
        || is_retryable_route_open_code(&code);
    let data = detail.filter(|it| it.is_object()).map(|it| Json::of(&it));
    let failure = Failure { code, message, data };
    if proves_nothing { Miss::Unknown(failure) } else { Miss::Refused(failure) }
}

fn failure(module: &str, error: &CallError) -> Failure {
    let code = error.route_open_refusal().map_or("net_failed", |body| &body.code);
    Failure::new(code, format!("{module}: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_proves_it_is_taken_as_unsent_or_refused() {
        let module = |code| CallError::Module(ErrorBody::new(code, ""));
        let stale = CallError::StaleRouteHandle(RouteHandle::detached(1, 1));
        assert!(matches!(judge("m", stale), Miss::NeverSent(_)));
        assert!(matches!(judge("m", module("no_such_row")), Miss::Refused(_)));
        assert!(matches!(judge("m", module("module_reloading")), Miss::NeverSent(_)));
        for error in [
            module("backend_error"),
            module("internal"),
            module("frame_too_large"),
            module("module_timeout"),
            CallError::NotSent("an attempt may have arrived".into()),
            CallError::OutcomeUnknown("the route ended".into()),
        ] {
            assert!(matches!(judge("m", error), Miss::Unknown(_)));
        }
    }

    #[test]
    fn a_management_reply_is_a_result_a_refusal_or_unknown() {
        let of = |text| unwrap(&Json::parse(text).unwrap());
        assert_eq!(of(r#"{"result":9007199254740993}"#).unwrap().text(), "9007199254740993");
        assert_eq!(of(r#"{"result":null,"error":null}"#).unwrap().text(), "null");
        assert!(matches!(of(r#"{"error":{"code":"x"}}"#), Err(Miss::Refused(_))));
        assert!(matches!(of("[]"), Err(Miss::Unknown(_))));
    }
}
