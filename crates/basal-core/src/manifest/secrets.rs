//! Grants of secrets: which requests the host may add one to. The core never sees a value.

use url::Url;

use super::decode::literal;
use super::{is_agent_name, net};
use crate::shape::{Node, Object, Problem};

#[derive(Debug, Clone, PartialEq)]
pub struct SecretGrant {
    pub name: String,
    /// An origin, and a path that is a prefix of whole segments.
    pub target: Url,
    pub methods: Vec<&'static str>,
}

impl SecretGrant {
    pub fn covers(&self, url: &Url, method: &str) -> bool {
        self.methods.contains(&method) && self.below(url).is_some()
    }

    /// The rest of the path of a URL that lies under the target.
    pub fn below<'a>(&self, url: &'a Url) -> Option<&'a str> {
        let rest = url.path().strip_prefix(self.target.path().trim_end_matches('/'))?;
        let is_under =
            url.origin() == self.target.origin() && (rest.is_empty() || rest.starts_with('/'));
        (is_under && !may_climb(rest)).then_some(rest)
    }
}

/// A parsed URL has no `..` segment, but a server may find one: in `..%2f`, or in `..;`.
fn may_climb(path: &str) -> bool {
    let mut path = path.to_ascii_lowercase();
    for (escape, plain) in [("%25", "%"), ("%2e", "."), ("%2f", "/"), ("%5c", "/"), ("%3b", ";")] {
        path = path.replace(escape, plain);
    }
    path.split(['/', ';']).any(|segment| segment == "..")
}

/// Whether `name` can name a secret, and so its file.
pub fn is_secret_name(name: &str) -> bool {
    is_agent_name(name) && !name.starts_with('.')
}

pub const SECRET_NAME_RULE: &str =
    "a secret's name: 1 to 128 ASCII letters, digits, `-`, `_` and `.`, with no `.` first";

pub(super) fn grants(fields: &Object) -> Result<Vec<SecretGrant>, Problem> {
    fields.list("secrets", |node| {
        let fields = node.object(&["name", "target", "methods"], &[])?;
        let name = fields.required("name")?;
        Ok(SecretGrant {
            name: Some(name.string()?)
                .filter(|name| is_secret_name(name))
                .ok_or_else(|| name.expected(SECRET_NAME_RULE))?,
            target: target(fields.required("target")?)?,
            methods: net::methods(fields.required("methods")?)?,
        })
    })
}

fn target(node: Node) -> Result<Url, Problem> {
    let fields = node.object(&["scheme", "host", "port", "path"], &[])?;
    let scheme = fields.required("scheme")?.choice(&[("https", "https"), ("http", "http")])?;
    let (host, path) = (fields.required("host")?, fields.required("path")?);
    let bare = |_| host.expected("a bare name or address, such as \"api.example.com\"");
    let name = url::Host::parse(&literal(host)?).map_err(bare)?;
    if let url::Host::Domain(name) = &name {
        net::check_name(host, name)?;
    }
    let port = fields.optional("port", |node| node.integer(1..=65_535))?;
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    let mut target = Url::parse(&format!("{scheme}://{name}{port}")).map_err(bare)?;
    let text = path.string()?;
    let is_plain = !text.contains(['?', '#', '*', '\\']) && !text.contains(char::is_control);
    if !text.starts_with('/') || !is_plain || may_climb(&text) {
        return Err(path.expected("a path such as \"/\" or \"/api\", with no query, `..` or `*`"));
    }
    target.set_path(&text);
    Ok(target)
}
