//! Checks `net.fetch`. The host checks the address, and comes back here for each redirect.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use url::Url;

use super::local::milliseconds;
use super::{Action, Class, DEFAULT_RETRIES, DEFAULT_TIMEOUT_MS, Grants, Remote, Request, denied};
use crate::manifest::{NetGrant, Reach, SecretGrant, header_name, is_read, method};
use crate::shape::{Node, Object, Problem};
use crate::text::excerpt;
use crate::{Failure, Json};

pub(crate) const FETCH: &str = "net.fetch";

const MAX_KEY_BYTES: usize = 255;
const MAX_TIMEOUT_MS: u64 = 600_000;
const MAX_URL_BYTES: usize = 16_384;
const MAX_HEADERS: usize = 100;

#[derive(Debug, Clone, PartialEq)]
pub struct Fetch {
    pub url: Url,
    pub method: &'static str,
    /// Names in lower case, in the script's order.
    pub headers: Vec<(String, String)>,
    pub body: Option<Vec<u8>>,
    /// For a keyed write, the header that carries the call's key.
    pub idempotency_header: Option<String>,
    /// Every grant of the flow, for [`net_grant`].
    pub grants: Arc<[NetGrant]>,
    /// The name of the secret that the host is to add.
    pub secret: Option<String>,
    /// Every grant of a secret that the flow has.
    pub secrets: Arc<[SecretGrant]>,
}

impl Fetch {
    /// The grant under which this request's secret may go to `url`.
    pub fn secret_grant(&self, url: &Url) -> Option<&SecretGrant> {
        let name = self.secret.as_ref()?;
        self.secrets.iter().find(|grant| grant.name == *name && grant.covers(url, self.method))
    }
}

pub(super) fn fetch(grants: &Grants, args: &Object) -> Result<Action, Failure> {
    let url = url(args.required("url")?)?;
    let known = [
        "method",
        "headers",
        "body",
        "bodyEncoding",
        "timeout",
        "retry",
        "secret",
        "idempotencyKey",
    ];
    let options = args.section("options", &known, &[])?;
    let method = options.optional("method", method)?.unwrap_or("GET");
    let grant = net_grant(&grants.manifest.net, &url, method)?;

    let (class, idempotency_header) = match &grant.idempotency_header {
        _ if is_read(method) => (Class::Query, None),
        Some(header) => (Class::Keyed, Some(header.clone())),
        None => (Class::Mutation, None),
    };
    let headers = options.optional("headers", |node| headers(node, idempotency_header.as_ref()))?;
    let mut headers = headers.unwrap_or_default();
    let encodings = [("form", Encoding::Form), ("base64", Encoding::Base64)];
    let encoding = options.optional("bodyEncoding", |node| node.choice(&encodings))?;
    let body = options.optional("body", |node| body(node, encoding, method, &mut headers))?;
    let secret = options.optional("secret", Node::string)?;
    let key = options.optional("idempotencyKey", |node| key(node, class))?;
    let (grants, secrets) = (grants.manifest.net.clone(), grants.manifest.secrets.clone());
    let fetch = Fetch { url, method, headers, body, idempotency_header, grants, secret, secrets };
    if let Some(name) = fetch.secret.as_ref().filter(|_| fetch.secret_grant(&fetch.url).is_none()) {
        return Err(denied(format!(
            "the secret `{}` is not granted for {method} on this URL; see `secrets` in the manifest",
            excerpt(name)
        )));
    }
    Ok(Action::Remote(Remote {
        key,
        reject_unknown: grant.reject_unknown,
        retries: options.optional("retry", retries)?.unwrap_or(DEFAULT_RETRIES),
        timeout_ms: options.optional("timeout", timeout)?.unwrap_or(DEFAULT_TIMEOUT_MS),
        ..Remote::new(Request::Fetch(Arc::new(fetch)), class)
    }))
}

/// The method, URL, body and chosen key in a fetch's arguments.
pub(crate) fn request_identity(args: &Json) -> Option<String> {
    #[derive(Deserialize)]
    struct Args {
        url: String,
        options: Options,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Options {
        method: String,
        body: Option<Json>,
        idempotency_key: Option<String>,
    }
    let Args { url, options } = args.read().ok()?;
    let Options { method, body, idempotency_key } = options;
    Some(Json::of(&(method.to_ascii_uppercase(), url, body, idempotency_key)).to_string())
}

/// The grant that allows this request.
pub fn net_grant<'a>(
    grants: &'a [NetGrant],
    url: &Url,
    method: &str,
) -> Result<&'a NetGrant, Failure> {
    // Other schemes, such as `blob:`, can borrow the origin of a URL inside them.
    if !matches!(url.scheme(), "http" | "https") {
        return Err(denied("only http and https URLs can be fetched".to_owned()));
    }
    if !url.username().is_empty() || url.password().is_some() {
        let message = "a URL may not hold a user or a password; send an `authorization` header";
        return Err(denied(message.to_owned()));
    }
    let origin = url.origin().ascii_serialization();
    let mut granted = grants.iter().filter(|grant| grant.origin == origin);
    if let Some(grant) = granted.clone().find(|grant| grant.methods.contains(&method)) {
        return Ok(grant);
    }
    if granted.next().is_some() {
        return Err(denied(format!(
            "{method} is not granted on {origin}; add it to that grant's `methods` in the manifest"
        )));
    }
    let target = match (reach_for(url), url.host_str()) {
        (Reach::Public, Some(host)) => format!("\"host\": \"{host}\""),
        _ => format!("\"origin\": \"{origin}\""),
    };
    Err(denied(format!(
        "{origin} is not granted; add {{{target}, \"methods\": [\"{method}\"]}} to `net.fetch` \
         in the manifest"
    )))
}

/// The narrowest kind of grant that could allow a URL.
fn reach_for(url: &Url) -> Reach {
    match (url.scheme(), url.domain(), url.port()) {
        ("https", Some(name), None) if name != "localhost" => Reach::Public,
        _ => Reach::Any,
    }
}

fn url(node: Node) -> Result<Url, Problem> {
    let mut url = Url::parse(&node.string()?).map_err(|error| {
        node.expected(format!("a whole URL such as \"https://example.com/a\" ({error})"))
    })?;
    url.set_fragment(None);
    if url.as_str().len() > MAX_URL_BYTES {
        return Err(node.expected(format!("a URL of at most {MAX_URL_BYTES} bytes")));
    }
    Ok(url)
}

fn headers(node: Node, key_header: Option<&String>) -> Result<Vec<(String, String)>, Problem> {
    let entries = node.entries()?;
    if entries.len() > MAX_HEADERS {
        return Err(node.expected(format!("at most {MAX_HEADERS} headers")));
    }
    let mut headers = Vec::new();
    for entry in entries {
        let name = header_name(entry.key)?;
        if key_header == Some(&name) {
            return Err(entry.key.problem(
                "basal puts the call's key in this header; remove it, or set `idempotencyKey`",
            ));
        }
        let value = match entry.value.number() {
            Some(_) => entry.value.text.to_owned(),
            None => entry.value.string()?,
        };
        if value.bytes().any(|byte| byte.is_ascii_control() && byte != b'\t') {
            // The value is not quoted, as it may be a credential.
            return Err(entry.value.problem("remove the line break or other control character"));
        }
        headers.push((name, value));
    }
    Ok(headers)
}

/// How a worker writes a body that is a `URLSearchParams`, or bytes.
#[derive(Clone, Copy)]
enum Encoding {
    Form,
    Base64,
}

fn body(
    node: Node,
    encoding: Option<Encoding>,
    method: &str,
    headers: &mut Vec<(String, String)>,
) -> Result<Vec<u8>, Problem> {
    if is_read(method) {
        return Err(node.problem(format!("{method} takes no body; set `method`, such as \"POST\"")));
    }
    let (body, content_type) = match encoding {
        // As on the web, bytes get no type of their own.
        Some(Encoding::Base64) => {
            return STANDARD.decode(node.string()?).map_err(|_| node.expected("base64"));
        }
        Some(Encoding::Form) => (node.string()?, "application/x-www-form-urlencoded;charset=UTF-8"),
        None if node.is_string() => (node.string()?, "text/plain;charset=UTF-8"),
        None => (node.text.to_owned(), "application/json"),
    };
    if !headers.iter().any(|(name, _)| name == "content-type") {
        headers.push(("content-type".to_owned(), content_type.to_owned()));
    }
    Ok(body.into_bytes())
}

fn key(node: Node, class: Class) -> Result<String, Problem> {
    if class != Class::Keyed {
        let problem = "only a write whose grant has `idempotency_header` carries a key";
        return Err(node.problem(problem));
    }
    let is_visible = |key: &String| key.bytes().all(|byte| byte.is_ascii_graphic());
    Some(node.string()?)
        .filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()) && is_visible(key))
        .ok_or_else(|| {
            node.expected(format!("1 to {MAX_KEY_BYTES} ASCII characters, with no space"))
        })
}

fn retries(node: Node) -> Result<u32, Problem> {
    match node.text {
        "true" => Ok(DEFAULT_RETRIES),
        "false" => Ok(0),
        _ => node.integer(0..=10),
    }
}

fn timeout(node: Node) -> Result<u64, Problem> {
    Some(milliseconds(node)?)
        .filter(|ms| (1..=MAX_TIMEOUT_MS).contains(ms))
        .ok_or_else(|| node.expected("a timeout from 1 ms to 10m"))
}
