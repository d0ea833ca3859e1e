//! Keeping other sites' pages from speaking to basal through the operator's browser.

use std::net::IpAddr;

use axum::http::header::{HOST, ORIGIN};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use basal_core::text::excerpt;

use super::answer::{Refusal, refuse};
use crate::config::Name;

/// The names, besides `localhost` and addresses, under which basal answers.
pub struct Site {
    pub hosts: Vec<Name>,
}

impl Site {
    pub fn check(&self, head: &Parts) -> Result<(), Refusal> {
        let host = head.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
        if !self.answers_to(host) {
            let host = excerpt(host);
            let message = format!("the Host `{host}` is not among the `hosts` in config.toml");
            return Err(refuse("foreign_host", message));
        }
        let is_own = |origin: &str| {
            let rest = origin.strip_prefix("http://").or(origin.strip_prefix("https://"));
            rest.is_some_and(|rest| rest.eq_ignore_ascii_case(host))
        };
        if !head.headers.get_all(ORIGIN).iter().all(|origin| origin.to_str().is_ok_and(is_own)) {
            return Err(refuse("foreign_origin", "a page of another origin may not call basal"));
        }
        Ok(())
    }

    /// A page can point a name of its own at this machine. It cannot do that with an address.
    fn answers_to(&self, host: &str) -> bool {
        host.parse::<Authority>().is_ok_and(|authority| {
            let name = authority.host();
            name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || name.eq_ignore_ascii_case("localhost")
                || self.hosts.iter().any(|known| name.eq_ignore_ascii_case(&known.0))
        })
    }
}
