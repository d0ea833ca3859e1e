//! The door that the daemon's routes lead to.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock};
use std::time::{Duration, SystemTime};

use basal_core::{Failure, Json};
use basal_runtime::Handle;
use serde_json::json;
use subc_client_rs::{
    BindDecision, HandlerOutcome, HealthReport, HealthStatus, ModuleHandler, RequestClass,
    RequestCtx, RequestPools, RouteBindRequest, RouteCloseReason, RouteHandle, async_trait,
};
use subc_protocol::error_codes::MODULE_RELOADING;
use subc_protocol::{ErrorBody, ModuleHelloAckBody};
use tokio::sync::oneshot;

use crate::subc::manifest::BUSY;
use crate::subc::provider::{GivenUp, Provider};
use crate::subc::stamp::Stamp;
use crate::subc::{Fleet, management};

/// As many as an agent's programs can be, so that none of them takes a slot from other requests.
const MAX_LONG_REQUESTS: usize = 1_024;
/// Of a drain, for the last commit.
const DRAIN_MARGIN: Duration = Duration::from_millis(500);

/// All that exists once the store is open.
pub struct Inside {
    pub fleet: Arc<Fleet>,
    pub handle: Handle,
    pub provider: Arc<Provider>,
}

pub struct Shared {
    store: Mutex<Option<oneshot::Sender<Option<PathBuf>>>>,
    inside: OnceLock<Arc<Inside>>,
    stamps: Mutex<HashMap<RouteHandle, Arc<Stamp>>>,
    is_draining: AtomicBool,
    has_ended: AtomicBool,
}

impl Shared {
    pub fn new(store: oneshot::Sender<Option<PathBuf>>) -> Shared {
        let (inside, stamps, is_draining, has_ended) = Default::default();
        Shared { store: Mutex::new(Some(store)), inside, stamps, is_draining, has_ended }
    }

    pub fn open(&self, inside: Arc<Inside>) {
        self.inside.get_or_init(|| inside);
    }

    /// Notes that the driver has ended, and says whether the daemon had asked for that.
    pub fn drained(&self) -> bool {
        self.has_ended.store(true, Ordering::Relaxed);
        self.is_draining.load(Ordering::Relaxed)
    }

    fn stamps(&self) -> MutexGuard<'_, HashMap<RouteHandle, Arc<Stamp>>> {
        self.stamps.lock().expect("no holder panics")
    }
}

pub struct Door(pub Arc<Shared>);

impl Door {
    /// The client fires one token for both reasons, and says a moment later if the route is gone.
    async fn given_up(&self, request: &RequestCtx) -> GivenUp {
        request.cancelled().await;
        tokio::time::sleep(Duration::from_millis(100)).await;
        let is_there = self.0.stamps().contains_key(&request.route_handle());
        if is_there && !request.module_handle().is_closed() {
            GivenUp::Cancelled
        } else {
            GivenUp::Gone
        }
    }
}

#[async_trait]
impl ModuleHandler for Door {
    async fn handle(&self, request: RequestCtx, body: Vec<u8>) -> HandlerOutcome {
        let stamp = self.0.stamps().get(&request.route_handle()).cloned();
        let answer = match (self.0.inside.get(), stamp) {
            (Some(inside), Some(stamp)) if stamp.is_tool_route => {
                inside.provider.answer(&stamp, &body, self.given_up(&request)).await
            }
            (Some(inside), Some(stamp)) => {
                management::answer(inside, &stamp, &body).await.map_err(refusal)
            }
            _ => Err(ErrorBody::new(MODULE_RELOADING, "basal is starting")),
        };
        match answer {
            Ok(answer) => HandlerOutcome::Response(answer.text().into()),
            Err(ErrorBody { code, message, detail: None, .. }) => {
                HandlerOutcome::Error { code, message }
            }
            Err(ErrorBody { code, message, detail: Some(detail), .. }) => {
                HandlerOutcome::ErrorWithDetail { code, message, detail }
            }
        }
    }

    async fn on_hello_ack(&self, ack: &ModuleHelloAckBody) {
        let path = ack.storage.as_ref().and_then(|it| it["backend"]["path"].as_str());
        if let Some(tell) = self.0.store.lock().expect("no holder panics").take() {
            let _ = tell.send(path.map(PathBuf::from));
        }
    }

    async fn on_bind(&self, bind: &RouteBindRequest) -> BindDecision {
        self.0.stamps().insert(bind.handle, Arc::new(Stamp::of(bind)));
        BindDecision::accept()
    }

    async fn on_route_gone(&self, route: &RouteHandle) {
        self.0.stamps().remove(route);
    }

    /// From memory: a busy disk must not look like a dead module.
    async fn health(&self) -> HealthReport {
        let inside = self.0.inside.get();
        let failing = inside.map(|it| it.handle.channels.failing()).unwrap_or_default();
        let is_settling = inside.is_some()
            && self.0.is_draining.load(Ordering::Relaxed)
            && !self.0.has_ended.load(Ordering::Relaxed);
        HealthReport {
            status: if failing.is_empty() { HealthStatus::Ok } else { HealthStatus::Degraded },
            detail: (!failing.is_empty()).then(|| Json::of(&failing).to_string()),
            metrics: Some(json!({ BUSY: u8::from(is_settling) })),
        }
    }

    fn request_pools(&self) -> RequestPools {
        #[derive(serde::Deserialize)]
        struct Named {
            #[serde(alias = "method")]
            name: String,
        }
        RequestPools::new().with_long_held(MAX_LONG_REQUESTS, |body| {
            let name = serde_json::from_slice::<Named>(body).map(|it| it.name).unwrap_or_default();
            match management::MAY_WAIT.contains(&&*name) || name == crate::subc::provider::TOOL {
                true => RequestClass::long_held(),
                false => RequestClass::default_pool(),
            }
        })
    }

    async fn on_draining(&self, _: RouteCloseReason, deadline: SystemTime) {
        self.0.is_draining.store(true, Ordering::Relaxed);
        let left = deadline.duration_since(SystemTime::now()).unwrap_or_default();
        if let Some(inside) = self.0.inside.get() {
            inside.handle.drain(left.saturating_sub(DRAIN_MARGIN).as_millis() as u64);
        }
    }
}

/// A request that the end of the driver cut short may have been committed.
pub fn refusal(Failure { code, message, data }: Failure) -> ErrorBody {
    let code = if code == Handle::STOPPED { "internal".to_owned() } else { code };
    ErrorBody { detail: data.and_then(|it| it.read().ok()), ..ErrorBody::new(code, message) }
}
