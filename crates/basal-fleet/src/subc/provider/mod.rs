//! The `tool-provider/v1` role, whose one tool is `codemode`.

mod late;
mod programs;
mod result;

use std::sync::Arc;

use basal_core::codemode::Limits;
use basal_core::{Failure, Json, tagged_hash};
use basal_runtime::Handle;
use cortexkit_role_tool_provider::call::{ToolCallRequest, check_call};
use cortexkit_role_tool_provider::catalog::{
    CatalogAnswer, CatalogRequest, CatalogTool, Reply, composition_digest, schema_digest,
};
use cortexkit_role_tool_provider::result::ResultFormat;
use cortexkit_role_tool_provider::{PROVIDES, errors, late_results, ops};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};
use subc_client_rs::CallMode;
use subc_protocol::ErrorBody;

use crate::subc::stamp::{Role, Stamp};
use crate::subc::{Build, Fleet};

pub const TOOL: &str = "codemode";
const SEMANTICS: u64 = 1;
const DESCRIPTION: &str = "\
Run one JavaScript or TypeScript program that calls your tools, in place of many separate calls. \
`code` is the body of an async function: `await tools.TOOL(args)` for each call, and `return` only \
the JSON that you need (a value over 16 KiB is cut). Promise.all runs calls at once. There are also \
console, timers, URL and `waitFor(condition, {timeout, interval})`, and no imports, fetch or files. \
Limits: 200 calls, 10 s of CPU, 30 minutes. A program survives a crash, and never repeats a write. \
After `outcome_unknown`, check whether that call happened before you make it again.";

/// Why a caller no longer waits.
#[derive(PartialEq)]
pub enum GivenUp {
    Cancelled,
    /// It, or the daemon, has died, and may send the same request again.
    Gone,
}

pub struct Provider {
    fleet: Arc<Fleet>,
    handle: Handle,
    build: Build,
    /// Cursors from before this start are refused.
    incarnation: String,
}

pub fn tool() -> CatalogTool {
    let count = json!({"type": "integer", "minimum": 1});
    let limits = json!({"wall_ms": count, "tool_calls": count, "output_bytes": count});
    let schema = json!({
        "type": "object",
        "properties": {
            "code": {"type": "string"},
            "description": {"type": "string", "description": "What it does, for the user."},
            "limits": {"type": "object", "properties": limits, "additionalProperties": false},
        },
        "required": ["code"],
        "additionalProperties": false,
    });
    let digest = schema_digest(&schema).expect("the schema is JSON");
    CatalogTool::new(TOOL, digest, SEMANTICS, schema)
        .with_description(DESCRIPTION)
        .with_capabilities(vec!["basal:codemode/v1".to_owned()])
        .with_result_format(ResultFormat::ToolResultV1)
        .with_reply(Reply::new(Limits::default().wall_ms + 60_000))
}

impl Provider {
    /// Takes up the programs that were running when basal last stopped.
    pub async fn resume(
        fleet: Arc<Fleet>,
        handle: Handle,
        build: Build,
    ) -> Result<Arc<Provider>, Failure> {
        let provider =
            Arc::new(Provider { fleet, handle, build, incarnation: crate::subc::random_hex() });
        provider.follow_open().await?;
        Ok(provider)
    }

    pub async fn answer(
        self: &Arc<Self>,
        stamp: &Stamp,
        body: &[u8],
        given_up: impl Future<Output = GivenUp>,
    ) -> Result<Json, ErrorBody> {
        let request: ToolCallRequest = serde_json::from_slice(body)
            .map_err(|error| errors::invalid_request("name", error.to_string()))?;
        match &*request.name {
            ops::ROLE_DESCRIBE => Ok(self.describe()),
            ops::TOOL_CATALOG => catalog(arguments(&request)?),
            ops::TOOL_WITHDRAW => self.withdraw(stamp, &request).await,
            ops::LATE_RESULTS => self.late_results(stamp, arguments(&request)?).await,
            ops::LATE_RESULTS_ACK => self.acknowledge(stamp, arguments(&request)?).await,
            TOOL => {
                let agent = check(stamp, &request)?;
                self.run(stamp, agent, arguments(&request)?, request.call_key, given_up).await
            }
            other => Err(errors::unknown_tool(other)),
        }
    }

    fn describe(&self) -> Json {
        use ops::*;
        let ops = [ROLE_DESCRIBE, TOOL_CATALOG, TOOL_WITHDRAW, LATE_RESULTS, LATE_RESULTS_ACK];
        Json::of(&json!({
            "majors": [{"version": PROVIDES, "ops": ops, "stability": "alpha"}],
            "implementation_version": self.build.version,
        }))
    }
}

fn arguments<T: DeserializeOwned>(request: &ToolCallRequest) -> Result<T, ErrorBody> {
    let given = Some(request.arguments.clone()).filter(|it| !it.is_null());
    serde_json::from_value(given.unwrap_or_else(|| json!({})))
        .map_err(|error| errors::invalid_request("arguments", error.to_string()))
}

fn catalog(request: CatalogRequest) -> Result<Json, ErrorBody> {
    let param = request.params.keys().next().map(|name| format!("params.{name}"));
    let unknown = param
        .or(request.preset.map(|_| "preset".to_owned()))
        .or(request.system_text.map(|_| "system_text".to_owned()));
    if let Some(field) = unknown {
        return Err(errors::invalid_request(&field, "basal has no params, presets or system text"));
    }
    let tools = vec![tool()];
    let digest = tagged_hash("basal-catalog-v1", &[Json::of(&tools).text()]);
    let mut answer = CatalogAnswer::new(&digest, &digest);
    if let Some(composition) = request.composition {
        let unreadable = |error| errors::invalid_request("composition", format!("{error}"));
        let digest = composition_digest(&Value::Object(composition)).map_err(unreadable)?;
        answer = answer.with_composition_digest(digest);
    }
    if request.digest_only != Some(true) {
        let capabilities = Map::from_iter([(late_results::CAPABILITY.to_owned(), true.into())]);
        answer = answer.with_tools(tools).with_capabilities(capabilities);
    }
    Ok(Json::of(&answer))
}

/// Gives the agent whose program it is.
fn check(stamp: &Stamp, request: &ToolCallRequest) -> Result<String, ErrorBody> {
    let refuse = |code, message: &str| {
        Err(ErrorBody::new(code, message).with_detail(json!({"tool": TOOL, "mode": stamp.mode})))
    };
    match (check_call(request)?, &stamp.role) {
        (Some(pin), _) if pin.schema_digest != tool().schema_digest => {
            refuse(errors::TOOL_SCHEMA_CHANGED, "the tool's schema has changed")
        }
        (Some(pin), _) if pin.semantics != SEMANTICS => {
            refuse(errors::TOOL_SEMANTICS_CHANGED, "the tool's meaning has changed")
        }
        _ if stamp.mode != CallMode::Classic => {
            refuse(errors::CALL_MODE_UNSUPPORTED, "neither a flow nor a program may run a program")
        }
        (_, Role::Agent(agent)) => Ok(agent.clone()),
        _ => refuse("not_permitted", "a program runs only under an agent's scope"),
    }
}
