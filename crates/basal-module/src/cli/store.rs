//! The verbs that check, copy and replace the store.

use std::path::Path;

use basal_core::Failure;
use serde_json::{Value, json};

use super::Report;
use crate::client::Client;
use crate::home::Home;
use crate::io_failure;
use crate::restore::Restored;

pub async fn verify(client: &Client) -> Result<Report, Failure> {
    let verified: Value = client.op("store.verify", &json!({})).await?;
    Ok(Report::new(&verified, format!("The store is sound. Runs checked: {}.", verified["runs"])))
}

pub async fn backup(client: &Client, file: &Path) -> Result<Report, Failure> {
    let path = std::path::absolute(file).map_err(io_failure(format!("use {}", file.display())))?;
    let path = path.to_str().ok_or(Failure::new("invalid_arguments", "the path is not UTF-8"))?;
    let params = json!({ "path": path });
    client.op::<Value>("store.backup", &params).await?;
    Ok(Report::new(
        &params,
        format!("The store is copied to {path}. Secrets and config are not in it."),
    ))
}

pub async fn moved(client: &Client) -> Result<Report, Failure> {
    let answer: Value = client.op("store.moved", &json!({})).await?;
    Ok(Report::new(
        &answer,
        "This home goes on with everything. Never start the original again.".into(),
    ))
}

/// Without a backup, it restores the home's own store.
pub async fn restore(home: &Home, backup: Option<&Path>) -> Result<Report, Failure> {
    let Restored { runs, old_store } = crate::restore::restore(home, backup).await?;
    let old_store = old_store.map(|path| path.display().to_string());
    let what = if backup.is_some() { "backup" } else { "store" };
    let mut text = format!(
        "The {what} is restored. Runs in it: {runs}. Those that were unfinished have failed, and each \
         flow is disabled until you `ck-basal enable` it.\nThe operator's token is new, and the \
         others are deleted.\n"
    );
    text.extend(old_store.iter().map(|path| format!("The old store is kept as {path}.")));
    Ok(Report::new(&json!({ "runs": runs, "old_store": old_store }), text))
}
