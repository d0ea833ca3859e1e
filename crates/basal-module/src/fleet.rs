//! `ck-basal --subc FILE`: basal as a module of the fleet's daemon, and the config for other machines.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use basal_core::Failure;
use basal_core::model::Route;
use basal_fleet::{Build, MODEL, Member};
use serde::Deserialize;
use url::Url;

use crate::config::Config;
use crate::home::{Home, STORE};
use crate::models::Prices;
use crate::service::Claim;

pub const BUILD: Build =
    Build { version: env!("CARGO_PKG_VERSION"), commit: option_env!("BASAL_COMMIT") };

/// How long calls in flight get when a signal comes with no word from the daemon.
const INTERRUPT_WITHIN_MS: u64 = 2_000;

/// `[fleet]`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The tools, as `module/tool`, that honour a `call_key`.
    keyed: BTreeSet<String>,
    /// Of the dearest model that routing may choose.
    usd_per_million: Option<Prices>,
}

impl Settings {
    /// Routing finds a model for any grant, or refuses the call.
    pub fn route(&self) -> Route {
        Route {
            name: MODEL.to_owned(),
            iq: 100,
            eq: 100,
            price: self.usd_per_million.map(Into::into),
        }
    }
}

/// `[events]`.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Events {
    pub nats: Servers,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Servers(pub Vec<Url>);

impl TryFrom<String> for Servers {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Servers, Self::Error> {
        let is_server = |url: &Url| matches!(url.scheme(), "nats" | "tls") && url.has_host();
        let servers = text.split(',').map(|url| Url::parse(url.trim()).ok().filter(is_server));
        let rule = "`nats` is a nats:// or tls:// URL, or several with commas between them";
        servers.collect::<Option<_>>().map(Servers).ok_or(rule)
    }
}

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
