//! What basal tells the daemon about itself.

use basal_core::Json;
use cortexkit_role_tool_provider::PROVIDES;
use serde_json::json;
use subc_protocol::manifest::{
    CapabilityDeclarations, Concurrency, ExecutionMode, ManagementOperation,
    ManagementOperationKind, ModuleManifest, ProviderRole, SelfSignalDeclaration, SelfSignalEffect,
    SelfSignalKind, SignalAnchor, Tool, build_provenance,
};

use crate::subc::{management, provider};

/// The health gauge that holds a drain open while it is above zero.
pub const BUSY: &str = "settling";

#[derive(Debug, Clone, Copy)]
pub struct Build {
    pub version: &'static str,
    pub commit: Option<&'static str>,
}

pub fn manifest(build: Build) -> Json {
    Json::of(&module_manifest(build))
}

pub(crate) fn module_manifest(build: Build) -> ModuleManifest {
    let operation = |name: &str| ManagementOperation {
        name: name.to_owned(),
        kind: match management::QUERIES.contains(&name) {
            true => ManagementOperationKind::Query,
            false => ManagementOperationKind::Mutate,
        },
        description: None,
    };
    let management = ProviderRole::ManagementSurface {
        operations: management::names().map(operation).collect(),
        config_schema: json!({"type": "object"}),
        observability: Vec::new(),
        identity_scope: Vec::new(),
        concurrency: Concurrency::ModuleManaged,
    };
    let tool = provider::tool();
    let tools = ProviderRole::ToolProvider {
        tools: vec![Tool {
            name: tool.name,
            description: tool.description,
            execution_mode: ExecutionMode::Unfenceable,
            schema: tool.input_schema,
        }],
        identity_scope: Vec::new(),
        concurrency: Concurrency::ModuleManaged,
        emits_push: false,
        sub_supervises: false,
    };
    let busy = SelfSignalDeclaration {
        name: BUSY.to_owned(),
        kind: SelfSignalKind::Busy,
        effect: SelfSignalEffect::Mutate,
        anchored_to: SignalAnchor::HealthGauges { gauges: vec![BUSY.to_owned()] },
        cadence: None,
        domain: None,
        note: Some("Calls in flight are answered and journaled before basal stops.".to_owned()),
    };
    let (provides, requires, must_never_reach) = (vec![PROVIDES.to_owned()], vec![], vec![]);
    ModuleManifest::builder("basal", build.version)
        .ready(false)
        .provides(vec![management, tools])
        .capabilities(Some(CapabilityDeclarations { provides, requires, must_never_reach }))
        .self_signals(Some(vec![busy]))
        .provenance(build_provenance(build.commit, None, None).ok())
        .build()
}

#[test]
fn the_manifest_names_the_commit() {
    let commit = "0123456789abcdef0123456789abcdef01234567";
    let manifest = module_manifest(Build { version: "1.0.0", commit: Some(commit) });
    manifest.validate_capability_grammar().unwrap();
    assert_eq!(manifest.provenance.unwrap().build_git_sha.unwrap(), commit);
}
