//! The verbs that check, copy and replace the store.

use std::path::Path;

use basal_core::Failure;
use serde_json::{Value, json};

use super::Report;
use crate::client::Client;
use crate::home::Home;
use crate::io_failure;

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

pub async fn restore(home: &Home, file: &Path) -> Result<Report, Failure> {
    let aside = crate::restore::restore(home, file).await?;
    let aside = aside.map(|path| path.display().to_string());
    let mut text = "The backup is restored. Its unfinished runs have failed, and each flow is \
                    disabled until you `ck-basal enable` it.\nThe operator's token is new, and the \
                    others are deleted.\n"
        .to_owned();
    text.extend(aside.iter().map(|path| format!("The old store is kept as {path}.")));
    Ok(Report::new(&json!({ "old_store": aside }), text))
}
