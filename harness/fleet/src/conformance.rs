//! The published suite of the tool-provider role, over real routes of the daemon.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use cortexkit_role_tool_provider_conformance::harness::{
    Harness, HarnessError, KillPoint, KillReport, PointDeclaration, RouteStamp, Trigger,
};
use cortexkit_role_tool_provider_conformance::wire::scope::ScopeIdentity;
use cortexkit_role_tool_provider_conformance::{
    CallSpec, Capability, CaseOutcome, Exchange, ObservedFrame, RouteFailure, ScopedPrincipals,
    SuiteVerdict, ToolProviderSubject, ToolRoute, run_suite,
};
use serde_json::{Value, json};
use subc_client_rs::async_trait;

use crate::fleet::{AGENT_SCOPE, As, Fleet};
use crate::list;
use crate::world::{AGENT, CORE};

/// How long a held program waits before its one effect.
const HELD_MS: u64 = 4_000;

pub async fn run(basal: &Path) -> Result<Value> {
    let (fleet, folder) = (Arc::new(Fleet::start(basal).await?), tempfile::tempdir()?);
    fleet.world.scope("other", json!({ "agent_id": AGENT })).await?;
    let report = fleet.judge(Ok(run_suite(&Subject(fleet.clone()), folder.path()).await?))?;
    anyhow::ensure!(!matches!(report.verdict, SuiteVerdict::Failed { .. }), "{}", report.render());
    let passed = report.cases.iter().filter(|case| case.outcome == CaseOutcome::Passed).count();
    Ok(json!({"conformance": passed, "conformance_skipped": report.cases.len() - passed}))
}

struct Subject(Arc<Fleet>);

struct Route {
    fleet: Arc<Fleet>,
    by: String,
    how: Value,
}

impl Route {
    async fn exchange(&self, body: Value, cancel: bool) -> Result<Exchange, RouteFailure> {
        let mut how = self.how.clone();
        how["cancel"] = cancel.into();
        let frame = async {
            let answer = self.fleet.send(Some(&self.by), how, body).await?;
            anyhow::Ok(match answer.get("ok") {
                Some(body) => ObservedFrame::Response(body.clone()),
                None => ObservedFrame::Error(serde_json::from_value(answer["error"].clone())?),
            })
        };
        let frame = frame.await.map_err(|error| RouteFailure::new(error.to_string()))?;
        Ok(Exchange { frames: vec![frame] })
    }
}

#[async_trait]
impl ToolRoute for Route {
    async fn request(&self, body: Value) -> Result<Exchange, RouteFailure> {
        self.exchange(body, false).await
    }

    async fn request_then_cancel(&self, body: Value) -> Result<Exchange, RouteFailure> {
        self.exchange(body, true).await
    }
}

/// The suite kills only a provider that holds calls for a person's approval, which basal does not.
fn no_approvals<T>() -> Result<T, HarnessError> {
    Err(HarnessError::new("codemode asks for no approval in a fleet"))
}

#[async_trait]
impl Harness for Subject {
    type Handle = ();
    type Route = Route;

    fn declared_points(&self) -> Vec<PointDeclaration> {
        Vec::new()
    }

    async fn spawn(&self, _: &Path) -> Result<(), HarnessError> {
        Ok(())
    }

    async fn route(&self, (): &(), stamp: &RouteStamp) -> Result<Route, HarnessError> {
        self.route_with_consumer_capabilities(&(), stamp, &[]).await
    }

    async fn kill_at(
        &self,
        (): (),
        _: &KillPoint,
        _: Trigger<'_>,
    ) -> Result<KillReport, HarnessError> {
        no_approvals()
    }

    async fn restart(&self, _: &Path) -> Result<(), HarnessError> {
        no_approvals()
    }
}

fn program(code: String) -> CallSpec {
    ("codemode".to_owned(), json!({ "code": code }))
}

fn principals() -> ScopedPrincipals {
    let scope = |name: &str| ScopeIdentity {
        owner: format!("reserved:{CORE}"),
        scope_ref: name.into(),
        scope_epoch: 1,
    };
    ScopedPrincipals {
        scope: scope(AGENT_SCOPE),
        carrier: "reserved:broca".into(),
        other_carrier: "reserved:shop".into(),
        other_scope: scope("other"),
    }
}

#[async_trait]
impl ToolProviderSubject for Subject {
    fn capabilities(&self) -> BTreeSet<Capability> {
        use Capability::*;
        [ScopeStamp, CallKey, SchemaPin, HeldCalls, Cancellation, LateResults].into()
    }

    /// A program always needs an agent.
    fn plain_stamp(&self) -> RouteStamp {
        principals().stamp("reserved:broca")
    }

    async fn route_with_consumer_capabilities(
        &self,
        (): &(),
        stamp: &RouteStamp,
        capabilities: &[String],
    ) -> Result<Route, HarnessError> {
        let scope = stamp.scope.as_ref().map(|scope| &scope.scope_ref);
        let how = json!({"tool": true, "scope": scope, "capabilities": capabilities});
        Ok(Route { fleet: self.0.clone(), by: stamp.principal.replace("reserved:", ""), how })
    }

    fn scoped_principals(&self) -> Option<ScopedPrincipals> {
        Some(principals())
    }

    fn catalog_arguments(&self) -> Value {
        json!({"params": {}})
    }

    fn quick_call(&self) -> CallSpec {
        program("return tools.shop_price({});".into())
    }

    fn tool_result_v1_calls(&self) -> Vec<CallSpec> {
        vec![self.quick_call(), program("throw new Error('No');".into())]
    }

    fn slow_call(&self) -> Option<CallSpec> {
        Some(program("await sleep(600000);".into()))
    }

    fn disabled_tool(&self) -> Option<String> {
        None
    }

    fn held_call(&self, marker: &Path) -> Option<CallSpec> {
        Some(program(format!(
            "await sleep({HELD_MS}); await tools.shop_touch({});",
            json!({ "marker": marker })
        )))
    }

    /// The suite holds one call at a time.
    async fn await_held(&self, _: &str) -> Result<(), HarnessError> {
        for _ in 0..400 {
            let waiting =
                self.0.attempt(As::Operator, "run.list", json!({"state": "waiting"})).await;
            if waiting.is_ok_and(|runs| !list(&runs).is_empty()) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        Err(HarnessError::new("no program waits"))
    }

    async fn approve(&self, _: &str) -> Result<(), HarnessError> {
        no_approvals()
    }

    async fn settle(&self) {
        tokio::time::sleep(Duration::from_millis(HELD_MS + 1_000)).await;
    }
}
