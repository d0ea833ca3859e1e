//! The MCP servers that the config names, itself or through the usual `mcpServers` file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use basal_core::calls::Class;
use basal_host::{ModuleConfig, Transport};
use serde::Deserialize;
use serde_json::Value;

use crate::config::Config;

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "Fields")]
pub struct Module(ModuleConfig);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Fields {
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
    url: Option<String>,
    headers: BTreeMap<String, String>,
    classes: BTreeMap<String, Class>,
}

impl TryFrom<Fields> for Module {
    type Error = &'static str;

    fn try_from(
        Fields { command, args, env, url, headers, classes }: Fields,
    ) -> Result<Module, Self::Error> {
        if classes.values().any(|class| *class == Class::Local) {
            return Err("a class is `query`, `keyed` or `mutation`");
        }
        let transport = match (command, url) {
            (Some(command), None) if headers.is_empty() => Transport::Stdio { command, args, env },
            (None, Some(url)) if args.is_empty() && env.is_empty() => {
                Transport::Http { url, headers }
            }
            _ => {
                return Err(
                    "a module has `command`, with `args` and `env`, or `url`, with `headers`",
                );
            }
        };
        Ok(Module(ModuleConfig { transport, classes }))
    }
}

/// The `mcpServers` file, if the config names one. A relative path starts in the home.
pub fn shared_file(config: &Config, home: &Path) -> Option<PathBuf> {
    let path = config.mcp_config.as_ref()?;
    Some(match (path.strip_prefix("~/"), std::env::home_dir()) {
        (Some(rest), Some(own)) => own.join(rest),
        _ => home.join(path),
    })
}

/// Each module, or why it cannot be used. Another program's file must not stop basal, so trouble
/// with it is only a warning.
pub fn all(config: &Config, home: &Path) -> BTreeMap<String, Result<ModuleConfig, String>> {
    let mut all = BTreeMap::new();
    if let Some(path) = shared_file(config, home) {
        match servers(&path) {
            Ok(servers) => {
                all.extend(servers.into_iter().filter_map(|(name, it)| Some((name, foreign(it)?))))
            }
            Err(error) => tracing::warn!("cannot read `mcpServers` in {}: {error}", path.display()),
        }
    }
    all.extend(config.modules.iter().map(|(name, module)| (name.0.clone(), Ok(module.0.clone()))));
    all
}

fn servers(path: &Path) -> std::io::Result<BTreeMap<String, serde_json::Map<String, Value>>> {
    let text = std::fs::read_to_string(path)?;
    let mut file: BTreeMap<String, Value> =
        serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    Ok(serde_json::from_value(file.remove("mcpServers").unwrap_or_default())?)
}

/// Nothing for basal's own entry, or one that is switched off.
fn foreign(mut entry: serde_json::Map<String, Value>) -> Option<Result<ModuleConfig, String>> {
    let program =
        entry.get("command").and_then(Value::as_str).and_then(|it| Path::new(it).file_stem());
    if program.is_some_and(|name| name == "ck-basal")
        || entry.get("disabled") == Some(&Value::Bool(true))
    {
        return None;
    }
    // Each client adds fields of its own.
    entry.retain(|name, _| ["command", "args", "env", "url", "headers"].contains(&name.as_str()));
    Some(
        Module::deserialize(Value::Object(entry)).map(|it| it.0).map_err(|error| error.to_string()),
    )
}
