//! `ck-basal --subc FILE`: basal as a module of the fleet's daemon.

use std::path::{Path, PathBuf};

use basal_core::Failure;
use basal_fleet::{Build, Member};

use crate::config::Config;
use crate::home::{Home, STORE};
use crate::service::Claim;

pub const BUILD: Build =
    Build { version: env!("CARGO_PKG_VERSION"), commit: option_env!("BASAL_COMMIT") };

/// How long calls in flight get when a signal comes with no word from the daemon.
const INTERRUPT_WITHIN_MS: u64 = 2_000;

/// `home` counts only if the daemon has no place for a store.
pub async fn serve(
    connection_file: &Path,
    home: Option<PathBuf>,
    interrupted: impl Future,
) -> Result<(), Failure> {
    let member = Member::register(connection_file, BUILD).await?;
    let folder = match &member.store {
        Some(path) if path.ends_with(STORE) => path.parent().map(Path::to_owned),
        Some(path) => {
            let message = format!("the daemon's store, {}, is not named {STORE}", path.display());
            return Err(Failure::new("invalid_config", message));
        }
        None => home,
    };
    let home = Home::open(folder)?;
    let config = Config::load(&home)?;
    if config.events.is_some() {
        let message = "a fleet has its own bus; remove `[events]` from config.toml";
        return Err(Failure::new("invalid_config", message));
    }
    let (claim, fleet) = (Claim::take(&home)?, member.adapters(config.fleet.keyed.clone()).await?);
    let (holder, _tasks) = claim.serve(&home, &config, Vec::new(), Some(fleet.clone())).await?;
    let handle = holder.handle.clone();
    let stop = async {
        interrupted.await;
        handle.drain(INTERRUPT_WITHIN_MS);
        std::future::pending().await
    };
    tokio::select! {
        served = member.serve(fleet, handle.clone(), holder.ended()) => served,
        never = stop => never,
    }
}
