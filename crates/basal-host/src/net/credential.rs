//! The secrets of one fetch: the one that it sends, and all whose echoes it must not bring back.

use basal_core::Failure;
use basal_core::calls::Fetch;
use hyper::header::{HeaderName, HeaderValue};
use url::Url;

use crate::secrets::{Echoes, Secret, Secrets};

#[derive(Default)]
pub(super) struct Credential {
    sent: Option<Secret>,
    pub echoes: Echoes,
}

impl Credential {
    /// Also gives the URL to begin at.
    pub fn load(secrets: Option<&Secrets>, fetch: &Fetch) -> Result<(Credential, Url), Failure> {
        let get = |name| match secrets {
            Some(secrets) => secrets.get(name),
            None => Err(Failure::new("not_found", "no secrets are available here")),
        };
        // A server may repeat in one answer what an earlier request gave it.
        let known = fetch.secrets.iter().filter_map(|it| Some(get(&it.name).ok()?.telltales(it)));
        let mut telltales: Vec<String> = known.flatten().collect();
        let (mut sent, mut url) = (None, fetch.url.clone());
        if let Some(grant) = fetch.secret_grant(&fetch.url) {
            let secret = get(&grant.name)?;
            // It may have been replaced a moment ago.
            telltales.extend(secret.telltales(grant));
            url = secret.url(grant, &fetch.url)?;
            sent = Some(secret);
        }
        Ok((Credential { sent, echoes: Echoes::of(&telltales) }, url))
    }

    pub fn header(&self) -> Option<(HeaderName, HeaderValue)> {
        self.sent.as_ref()?.header()
    }
}
