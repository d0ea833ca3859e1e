//! The config for a fleet, and for other machines.

use std::collections::BTreeSet;

use basal_core::model::Route;
use basal_fleet::MODEL;
use serde::Deserialize;
use url::Url;

use crate::models::Prices;

/// `[fleet]`.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The tools, as `module/tool`, that honour a `call_key`.
    pub keyed: BTreeSet<String>,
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
