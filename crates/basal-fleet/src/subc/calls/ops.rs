//! Other modules' ops and tools, under the scope of the flow or program that calls them.

use std::collections::BTreeMap;
use std::time::Duration;

use basal_core::calls::{Class, Dispatch, OpCall, Origin};
use basal_core::codemode::Program;
use basal_core::manifest::{Tool, ToolInfo};
use basal_core::reply::mcp::may_call;
use basal_core::{Failure, Json};
use serde::{Deserialize, Serialize};
use serde_json::json;
use subc_client_rs::{CatalogEntry, ExecutionMode, ProviderRole, ScopeSelector};
use subc_protocol::manifest::ManagementOperationKind;

use super::stamp;
use crate::subc::Fleet;
use crate::subc::peers::{CORE, Miss, ToolCall, Way};
use crate::subc::stamp::reserved;

const BOARD_READ: &str = "board.read";

/// What core opened for one program. It is kept in the run's trigger.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Context {
    pub scope: RunScope,
    pub catalog: Vec<Listed>,
    pub preset: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct RunScope {
    #[serde(rename = "ref")]
    pub name: String,
    pub epoch: u64,
}

/// A program's `tool` is this module's `op`.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Listed {
    pub tool: String,
    pub module: String,
    pub op: String,
}

pub struct Described {
    pub info: ToolInfo,
    /// Or else a management op.
    pub is_tool: bool,
}

/// A module's ops. None declares that it honours a key, so only the config makes one `keyed`.
fn describe(fleet: &Fleet, entry: &CatalogEntry) -> Vec<Described> {
    let mut all = Vec::new();
    let mut add =
        |op: &str, about: &Option<String>, is_query, schema: Option<&serde_json::Value>| {
            let (module, op, is_tool) = (entry.module_id.clone(), op.to_owned(), schema.is_some());
            let mut tool =
                Tool { module, op, class: if is_query { Class::Query } else { Class::Mutation } };
            if is_tool && !is_query && fleet.keyed.contains(&tool.name()) {
                tool.class = Class::Keyed;
            }
            let (description, output_schema) = (about.clone().unwrap_or_default(), None);
            let input_schema = schema.cloned().unwrap_or_else(|| json!({"type": "object"}));
            all.push(Described {
                info: ToolInfo { tool, description, input_schema, output_schema },
                is_tool,
            });
        };
    for role in &entry.roles {
        match role {
            ProviderRole::ManagementSurface { operations, .. } => {
                operations.iter().for_each(|it| {
                    add(&it.name, &it.description, it.kind == ManagementOperationKind::Query, None);
                })
            }
            ProviderRole::ToolProvider { tools, .. } => tools.iter().for_each(|it| {
                let is_pure = it.execution_mode == ExecutionMode::Pure;
                add(&it.name, &it.description, is_pure, Some(&it.schema));
            }),
            _ => {}
        }
    }
    all
}

impl Fleet {
    pub async fn catalog(&self, module: &str) -> Result<Vec<Tool>, Failure> {
        let entry = self.peers.entry(module).await?;
        Ok(describe(self, &entry).into_iter().map(|it| it.info.tool).collect())
    }

    pub(crate) async fn find(&self, module: &str, op: &str) -> Result<Option<Described>, Failure> {
        let entry = self.peers.entry(module).await?;
        Ok(describe(self, &entry).into_iter().find(|it| it.info.tool.op == op))
    }
}

pub async fn describe_all(fleet: &Fleet, tools: &[Tool]) -> Result<Json, Miss> {
    let mut all = Vec::new();
    for Tool { module, op, .. } in tools {
        let found = fleet.find(module, op).await.map_err(Miss::NeverSent)?;
        all.push(found.ok_or_else(|| Miss::Refused(gone(module, op)))?.info);
    }
    Ok(Json::of(&all))
}

fn gone(module: &str, op: &str) -> Failure {
    Failure::new("not_found", format!("{module} no longer has the op `{op}`"))
}

pub async fn call(
    fleet: &Fleet,
    origin: &Origin,
    call: &OpCall,
    dispatch: &Dispatch,
) -> Result<Json, Miss> {
    let context = origin.install.is_codemode().then(|| Program::of(&origin.trigger).context);
    let context: Option<Context> = context.flatten().and_then(|it| it.read().ok());
    let listed = context.iter().flat_map(|it| &it.catalog).find(|it| it.tool == call.op);
    let (module, op) = listed.map_or((&call.module, &call.op), |it| (&it.module, &it.op));
    let Some(found) = fleet.find(module, op).await.map_err(Miss::NeverSent)? else {
        return Err(Miss::Withheld(gone(module, op)));
    };
    // A class decides whether a call is sent again, so it must not be kinder than the op is now.
    if !may_call(dispatch, Some(found.info.tool.class)) {
        let message = format!("{module}/{op} changes more than it did at approval; install again");
        return Err(Miss::Withheld(Failure::new("denied", message)));
    }
    let way = Way { timeout: Duration::from_millis(dispatch.timeout_ms), ..Way::to(module) };
    let scope = match &context {
        Some(Context { scope, .. }) => {
            ScopeSelector::new(reserved(CORE), &scope.name, Some(scope.epoch))
        }
        None if module == CORE && op == BOARD_READ => {
            return read_boards(fleet, origin, call).await;
        }
        None => fleet.scope(&origin.install).await?,
    };
    let result = if found.is_tool {
        let preset = context.as_ref().and_then(|it| it.preset.as_deref());
        let call_key = Some(&*dispatch.key);
        let call = ToolCall { name: op, arguments: &call.args, call_key, preset };
        fleet.peers.call_tool(way.under(&scope), call).await
    } else {
        fleet.peers.manage(way.under(&scope), op, &call.args).await
    };
    if let Err(Miss::NeverSent(_)) = result {
        fleet.scopes.forget(&origin.install);
    }
    result
}

/// Over basal's own route, so the stamp must be basal's and never the script's.
async fn read_boards(fleet: &Fleet, origin: &Origin, call: &OpCall) -> Result<Json, Miss> {
    let mut params: BTreeMap<String, Json> = call.args.read().unwrap_or_default();
    params.retain(|name, _| name == "limit" || name == "cursor");
    params.insert("stamp".to_owned(), Json::of(&stamp(origin)));
    fleet.peers.manage(Way::to(CORE), BOARD_READ, &params).await
}
