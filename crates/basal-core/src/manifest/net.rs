//! Grants of `net.fetch`.

use url::{Host, Url};

use super::decode::literal;
use crate::shape::{Node, Object, Problem};

const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// Headers that would change where a request goes, how it is framed or what its method means.
const RESERVED_HEADERS: &[&str] = &[
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "x-http-method",
    "x-http-method-override",
    "x-method-override",
];

#[derive(Debug, Clone, PartialEq)]
pub struct NetGrant {
    /// Scheme, host and port as a URL writes them, such as `https://example.com`.
    pub origin: String,
    pub reach: Reach,
    pub methods: Vec<&'static str>,
    /// In lower case. The receiver honours a key sent in this header.
    pub idempotency_header: Option<String>,
    /// `on_unknown: "reject"`.
    pub reject_unknown: bool,
}

/// Which addresses a grant's name may lead to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// A `host` grant.
    Public,
    /// An `origin` grant.
    Any,
}

/// Whether a request with this method changes nothing, and so may be sent again.
pub fn is_read(method: &str) -> bool {
    matches!(method, "GET" | "HEAD")
}

pub fn is_reserved_header(lower_case_name: &str) -> bool {
    RESERVED_HEADERS.contains(&lower_case_name)
}

/// In a template, two parameters may have the same host. The first grant then decides.
pub(super) fn grants(net: &Object, may_overlap: bool) -> Result<Vec<NetGrant>, Problem> {
    let mut grants: Vec<NetGrant> = Vec::new();
    for node in net.list("fetch", Ok)? {
        let grant = grant(node)?;
        let same_origin = grants.iter().filter(|earlier| earlier.origin == grant.origin);
        let mut granted = same_origin.flat_map(|earlier| &earlier.methods);
        if let Some(method) = granted.find(|method| grant.methods.contains(method))
            && !may_overlap
        {
            let origin = grant.origin;
            return Err(node.problem(format!("{method} on {origin} is granted twice; keep one")));
        }
        grants.push(grant);
    }
    Ok(grants)
}

fn grant(node: Node) -> Result<NetGrant, Problem> {
    let fields =
        node.object(&["host", "origin", "methods", "idempotency_header", "on_unknown"], &[])?;
    let (origin, reach) = match (fields.get("host"), fields.get("origin")) {
        (Some(node), None) => (format!("https://{}", host_name(node)?), Reach::Public),
        (None, Some(node)) => (origin(node)?, Reach::Any),
        _ => return Err(node.problem("give exactly one of `host` and `origin`")),
    };
    let on_unknown = [("reconcile", false), ("reject", true)];
    Ok(NetGrant {
        origin,
        reach,
        methods: fields.optional("methods", methods)?.unwrap_or_else(|| vec!["GET", "HEAD"]),
        idempotency_header: fields.optional("idempotency_header", header_name)?,
        reject_unknown: fields.optional("on_unknown", |node| node.choice(&on_unknown))?
            == Some(true),
    })
}

pub(super) fn host_name(node: Node) -> Result<String, Problem> {
    match Host::parse(&literal(node)?) {
        Ok(Host::Domain(name)) => {
            check_name(node, &name)?;
            if name.rsplit('.').next() == Some("localhost") {
                return Err(node.problem(
                    r#"`host` reaches only public addresses; use {"origin": "http://localhost:PORT"}"#,
                ));
            }
            Ok(name)
        }
        Ok(_) => Err(node.problem("`host` takes no IP address; grant one with `origin`")),
        Err(_) => Err(node.expected(
            "a bare name such as \"api.example.com\" (for a scheme or a port, use `origin`)",
        )),
    }
}

fn origin(node: Node) -> Result<String, Problem> {
    let url = Url::parse(&literal(node)?)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| node.expected("an origin such as \"http://127.0.0.1:8080\""))?;
    if let Some(name) = url.domain() {
        check_name(node, name)?;
    }
    let origin = url.origin().ascii_serialization();
    if url.as_str() != format!("{origin}/") {
        return Err(node.problem(format!(
            "an origin has no user, path, query or fragment; write \"{origin}\""
        )));
    }
    Ok(origin)
}

pub(super) fn check_name(node: Node, name: &str) -> Result<(), Problem> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    if name.split('.').all(|label| !label.is_empty() && label.bytes().all(allowed)) {
        return Ok(());
    }
    Err(node.expected("one exact host name, without wildcards or a final dot"))
}

pub(super) fn methods(node: Node) -> Result<Vec<&'static str>, Problem> {
    let items = node.array()?;
    if items.is_empty() {
        return Err(node.problem("name a method, such as \"GET\""));
    }
    items.into_iter().map(method).collect()
}

pub(crate) fn method(node: Node) -> Result<&'static str, Problem> {
    let given = node.string()?;
    let known = METHODS.into_iter().find(|method| method.eq_ignore_ascii_case(&given));
    known.ok_or_else(|| node.expected(format!("one of {}", METHODS.join(", "))))
}

/// The name, in lower case, of a header that a flow may set.
pub(crate) fn header_name(node: Node) -> Result<String, Problem> {
    let name = node.string()?.to_ascii_lowercase();
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"!#$%&'*+-.^_`|~".contains(&byte);
    if !(1..=256).contains(&name.len()) || !name.bytes().all(allowed) {
        return Err(node.expected("a header name such as \"Idempotency-Key\""));
    }
    if is_reserved_header(&name) {
        return Err(node.problem(format!("a flow may not set the `{name}` header; remove it")));
    }
    Ok(name)
}
