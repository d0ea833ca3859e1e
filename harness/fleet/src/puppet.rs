//! The process of one stand-in. Only a child of the daemon has a module's identity, so this lends it
//! to the rig: it passes each request on to the [`World`](crate::world::World), and makes calls for it.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Result;
use serde_json::{Value, json};
use subc_client_rs::{
    BindDecision, CallError, CallOptions, ConsumerOptions, HandlerOutcome, ModuleHandler,
    RequestCtx, RouteBindRequest, RouteHandle, ScopeSelector, SubcConsumer, async_trait,
};
use subc_protocol::manifest::ModuleManifest;
use subc_protocol::scope::ScopeRecord;
use subc_protocol::{BindIdentity, Principal, RouteTarget};

use crate::world::{CORE, WITNESS};
use crate::{list, text};

pub const MODULES: [&str; 8] =
    [CORE, "callosum", "cingulate", "prefrontal-routing", "broca", "ckbus", "shop", "till"];

pub fn manifest(module: &str) -> Result<ModuleManifest> {
    let (queries, provides): (&[&str], &[&str]) = match module {
        CORE => (
            &["board.read"],
            &[
                "flow-wait-resolve/v1",
                "flow-notice/v1",
                "flow-room-post/v1",
                "flow-owner-notice/v1",
            ],
        ),
        "cingulate" => (&[], &["consent/v1"]),
        "shop" => (&["stock"], &["call-modes/v1"]),
        "till" => (&["events_get"], &["call-modes/v1"]),
        "broca" => (&[], &["call-modes/v1"]),
        _ => (&[], &[]),
    };
    let queries: Vec<_> =
        queries.iter().map(|name| json!({"name": name, "kind": "query"})).collect();
    let mut roles = vec![json!({
        "role": "management_surface", "operations": queries, "config_schema": {}, "observability": [],
        "identity_scope": [], "concurrency": "module_managed",
    })];
    let tool =
        |name, mode| json!({"name": name, "execution_mode": mode, "schema": {"type": "object"}});
    roles.extend((module == "shop").then(|| {
        json!({
            "role": "tool_provider", "identity_scope": [], "concurrency": "module_managed",
            "tools": [tool("order", "mutating"), tool("touch", "mutating"), tool("price", "pure")],
            "emits_push": false, "sub_supervises": false,
        })
    }));
    let capabilities = json!({"provides": provides, "requires": [], "must_never_reach": []});
    let manifest =
        ModuleManifest::builder(module, "0.0.0").provides(serde_json::from_value(roles.into())?);
    Ok(manifest.capabilities(Some(serde_json::from_value(capabilities)?)).build())
}

struct Puppet {
    module: String,
    consumer: SubcConsumer,
    stamps: Mutex<HashMap<RouteHandle, Value>>,
    /// With the generation of their last sync.
    scopes: tokio::sync::Mutex<(u64, Vec<ScopeRecord>)>,
}

pub async fn serve(module: &str, connection: &Path) -> Result<()> {
    let consumer = SubcConsumer::connect(connection, ConsumerOptions::default()).await?;
    let (stamps, scopes) = Default::default();
    let puppet = Puppet { module: module.to_owned(), consumer, stamps, scopes };
    Ok(subc_client_rs::serve_with_handle(connection, manifest(module)?, puppet).await?.1.await?)
}

#[async_trait]
impl ModuleHandler for Puppet {
    async fn handle(&self, request: RequestCtx, bytes: Vec<u8>) -> HandlerOutcome {
        let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let answer = match text(&body["method"]) {
            "rig.call" => call(&self.consumer, &body["params"]).await,
            "rig.scope" => self.scope(&request, &body["params"]).await,
            _ => {
                let stamp = self.stamps.lock().unwrap().get(&request.route_handle()).cloned();
                let body = json!({"module": self.module, "stamp": stamp, "bytes": String::from_utf8_lossy(&bytes)});
                call(&self.consumer, &json!({"module": WITNESS, "body": body}))
                    .await
                    .map(|it| it["ok"].clone())
            }
        };
        match answer {
            Ok(answer) => HandlerOutcome::Response(answer.to_string().into()),
            Err(error) => {
                HandlerOutcome::Error { code: "internal".into(), message: format!("{error:#}") }
            }
        }
    }

    async fn on_bind(&self, bind: &RouteBindRequest) -> BindDecision {
        let stamp = json!({"principal": bind.principal, "scope": bind.scope, "session": bind.identity.session});
        self.stamps.lock().unwrap().insert(bind.handle, stamp);
        BindDecision::accept()
    }
}

impl Puppet {
    /// Makes a scope, or with no attributes ends it.
    async fn scope(&self, request: &RequestCtx, params: &Value) -> Result<Value> {
        let (generation, scopes) = &mut *self.scopes.lock().await;
        scopes.retain(|scope| scope.scope_ref != text(&params["ref"]));
        if !params["attributes"].is_null() {
            let carrier = |module| json!({"principal": {"kind": "reserved", "module_id": module}});
            let carriers = ["basal", "broca", "shop", CORE].map(carrier);
            scopes.push(serde_json::from_value(json!({
                "ref": params["ref"], "scope_epoch": 1, "kind": "head", "carriers": carriers,
                "attributes": params["attributes"],
            }))?);
        }
        *generation += 1;
        let results =
            request.module_handle().scope_sync(*generation, scopes.clone()).await?.results;
        anyhow::ensure!(results.iter().all(|it| it.code.is_none()), "{results:?}");
        Ok(Value::Null)
    }
}

/// Sends `body` to `module`, on a `tool` route or not, under a `scope` of core's or none, with the
/// route's `capabilities`, and may `cancel` it. Gives `{ok}` or `{error}`.
pub async fn call(consumer: &SubcConsumer, what: &Value) -> Result<Value> {
    let module_id = text(&what["module"]).to_owned();
    let target = match what["tool"] == true {
        true => RouteTarget::ToolProvider { module_id },
        false => RouteTarget::ManagementSurface { module_id },
    };
    let mut options = CallOptions { timeout: Duration::from_secs(90), ..CallOptions::default() };
    for capability in list(&what["capabilities"]) {
        options = options.with_consumer_capability(text(capability))?;
    }
    let (identity, owner) =
        (BindIdentity::new("rig", "rig"), Principal::Reserved { module_id: CORE.into() });
    let route = match what["scope"].as_str().map(|name| ScopeSelector::new(owner, name, Some(1))) {
        Some(scope) => consumer.open_route_scoped(target, identity, scope, options.clone()).await?,
        None => consumer.open_route(target, identity, options.clone()).await?,
    };
    let (cancel, reply) =
        consumer.request_cancellable(&route, what["body"].to_string().into(), options);
    let cancelling = async {
        if what["cancel"] == true {
            tokio::time::sleep(Duration::from_millis(500)).await;
            cancel.cancel().await;
        }
    };
    match tokio::join!(reply, cancelling).0 {
        Ok(bytes) => Ok(json!({"ok": serde_json::from_slice::<Value>(&bytes)?})),
        Err(CallError::Module(error)) if error.code == "unknown_channel" => {
            consumer.close_handle(&route, Default::default()).await?;
            anyhow::bail!("the route is dead")
        }
        Err(CallError::Module(error)) => Ok(json!({ "error": error })),
        Err(error) => Err(error.into()),
    }
}
