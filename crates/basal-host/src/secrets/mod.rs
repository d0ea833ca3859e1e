//! Secrets as they are stored, and how one is put into a request.

mod echoes;

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, fs, io};

use basal_core::Failure;
use basal_core::manifest::{SecretGrant, is_reserved_header};
use hyper::header::{AUTHORIZATION, HeaderName, HeaderValue};
use serde::{Deserialize, Serialize};
use url::Url;

pub(crate) use echoes::Echoes;

/// Anything shorter would be found, and redacted, all over every answer.
const MIN_BYTES: usize = 4;

/// A part of a secret that is this long may be all that matters in it.
const MIN_PART_BYTES: usize = 8;

/// Where in a request a secret goes.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Placement {
    Bearer,
    Header(HeaderName),
    Url,
}

impl FromStr for Placement {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Placement, Self::Err> {
        match (text, text.strip_prefix("header:").map(HeaderName::from_str)) {
            ("bearer", _) => Ok(Placement::Bearer),
            ("url", _) => Ok(Placement::Url),
            (_, Some(Ok(name))) if !is_reserved_header(name.as_str()) => {
                Ok(Placement::Header(name))
            }
            (_, Some(_)) => Err("that is not a header that can carry a secret"),
            (_, None) => Err("give bearer, header:NAME or url"),
        }
    }
}

impl TryFrom<String> for Placement {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Placement, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Placement::Bearer => out.write_str("bearer"),
            Placement::Header(name) => write!(out, "header:{name}"),
            Placement::Url => out.write_str("url"),
        }
    }
}

impl From<Placement> for String {
    fn from(placement: Placement) -> String {
        placement.to_string()
    }
}

/// Its file holds this as JSON. It has no `Debug`, so it cannot slip into a log.
#[derive(Serialize, Deserialize)]
pub struct Secret {
    #[serde(rename = "as")]
    pub placement: Placement,
    value: String,
}

impl Secret {
    pub const MAX_BYTES: usize = 8_192;

    pub fn new(placement: Placement, value: &str) -> Result<Secret, Failure> {
        let is_url =
            |url: Url| matches!(url.scheme(), "http" | "https") && !url.authority().contains('@');
        let rule = if !(MIN_BYTES..=Secret::MAX_BYTES).contains(&value.len()) {
            format!("a secret has {MIN_BYTES} to {} bytes", Secret::MAX_BYTES)
        } else if value.contains(char::is_control) {
            "a secret is one line, without control characters".to_owned()
        } else if placement == Placement::Url && !Url::parse(value).is_ok_and(is_url) {
            "a `url` secret is a whole http or https URL, without a user or a password".to_owned()
        } else {
            return Ok(Secret { placement, value: value.to_owned() });
        };
        Err(Failure::new("invalid_arguments", rule))
    }

    pub fn expose(&self) -> &str {
        &self.value
    }

    pub(crate) fn header(&self) -> Option<(HeaderName, HeaderValue)> {
        let (name, text) = match &self.placement {
            Placement::Bearer => (AUTHORIZATION, format!("Bearer {}", self.value)),
            Placement::Header(name) => (name.clone(), self.value.clone()),
            Placement::Url => return None,
        };
        Some((name, HeaderValue::from_bytes(text.as_bytes()).ok()?))
    }

    /// Where a request for `asked`, which `grant` covers, really goes.
    pub(crate) fn url(&self, grant: &SecretGrant, asked: &Url) -> Result<Url, Failure> {
        if self.placement != Placement::Url {
            return Ok(asked.clone());
        }
        let SecretGrant { name, target, .. } = grant;
        if !matches!(grant.below(asked), Some("" | "/")) {
            let message = format!("the secret `{name}` is a URL; fetch {target} itself to use it");
            return Err(Failure::new("denied", message));
        }
        let stored = Url::parse(&self.value).ok().filter(|url| grant.below(url).is_some());
        let mut url = stored.ok_or_else(|| {
            Failure::new("denied", format!("the URL in the secret `{name}` is not under {target}"))
        })?;
        let query: Vec<_> = url.query().into_iter().chain(asked.query()).collect();
        let query = query.join("&");
        url.set_query(Some(query.as_str()).filter(|query| !query.is_empty()));
        Ok(url)
    }

    pub(crate) fn header_telltales(&self) -> Vec<String> {
        let mut all = vec![self.value.clone()];
        // As in `Basic dXNlcg==`.
        let last = self.value.rsplit_once(' ').map(|(_, last)| last.to_owned());
        all.extend(last.filter(|last| last.len() >= MIN_PART_BYTES));
        all
    }

    /// The value, and each part of it that a server might repeat alone.
    pub(crate) fn telltales(&self, grant: &SecretGrant) -> Vec<String> {
        let mut all = vec![self.value.clone()];
        let url = Url::parse(&self.value).ok().filter(|_| self.placement == Placement::Url);
        let Some(url) = url else { return self.header_telltales() };
        let path = grant.below(&url).unwrap_or(url.path()).trim_matches('/');
        let wholes = [path, url.query().unwrap_or_default()].map(str::to_owned);
        all.extend(wholes.into_iter().filter(|whole| whole.len() >= MIN_BYTES));
        let values = url.query_pairs().map(|(_, value)| value.into_owned());
        let parts = path.split('/').map(str::to_owned).chain(values);
        all.extend(parts.filter(|part| part.len() >= MIN_PART_BYTES));
        all
    }
}

/// The folder of secrets. It is read at each use, so a new value counts at once.
#[derive(Debug, Clone)]
pub struct Secrets(PathBuf);

impl Secrets {
    pub fn of_home(home: &Path) -> Secrets {
        Secrets(home.join("secrets"))
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn get(&self, name: &str) -> Result<Secret, Failure> {
        let (code, what) = match fs::read(self.0.join(name)).map(|it| serde_json::from_slice(&it)) {
            Ok(Ok(secret)) => return Ok(secret),
            // The parser's own message might quote the value.
            Ok(Err(_)) => ("io_error", "is damaged".to_owned()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                ("not_found", "is not set".to_owned())
            }
            Err(error) => ("io_error", format!("cannot be read ({error})")),
        };
        Err(Failure::new(
            code,
            format!("the secret `{name}` {what}; run `ck-basal secret set {name}`"),
        ))
    }
}
