//! `URL`. An instance holds its `href`, and its `searchParams` once they are asked for.

use rquickjs::function::Constructor;
use rquickjs::{Ctx, IntoJs, Object, Result, Value};
use url::{Url, quirks};

use super::class::{self, Builder};
use super::search_params;
use crate::native::{self, Invocation};

type Part = (&'static str, fn(&Url) -> &str, fn(&mut Url, &str));

/// As on the web, a part that cannot be set is left as it was.
const PARTS: &[Part] = &[
    ("protocol", quirks::protocol, |url, text| _ = quirks::set_protocol(url, text)),
    ("username", quirks::username, |url, text| _ = quirks::set_username(url, text)),
    ("password", quirks::password, |url, text| _ = quirks::set_password(url, text)),
    ("host", quirks::host, |url, text| _ = quirks::set_host(url, text)),
    ("hostname", quirks::hostname, |url, text| _ = quirks::set_hostname(url, text)),
    ("port", quirks::port, |url, text| _ = quirks::set_port(url, text)),
    ("pathname", quirks::pathname, quirks::set_pathname),
    ("search", quirks::search, quirks::set_search),
    ("hash", quirks::hash, quirks::set_hash),
];

pub fn build<'js>(ctx: &Ctx<'js>) -> Result<Object<'js>> {
    let class = Builder::new(ctx, "URL", assign)?;
    class.property("href", href, assign)?;
    for name in ["toString", "toJSON"] {
        class.method(name, |_, fields| href(fields))?;
    }
    for &(name, get, set) in PARTS {
        class.property(
            name,
            move |fields| Ok(get(&load(fields)?).to_owned()),
            move |call, fields| {
                let text = call.text(0)?;
                edit(fields, |url| set(url, &text))
            },
        )?;
    }
    class.read_only("origin", |fields| Ok(quirks::origin(&load(fields)?)))?;
    class.read_only("searchParams", linked_search_params)?;
    native::method(&class.constructor, "canParse", |call| Ok(parse(call)?.is_ok()))?;
    native::method(&class.constructor, "parse", |call| match parse(call)? {
        Ok(url) => call.ctx().globals().get::<_, Constructor>("URL")?.construct((url.as_str(),)),
        Err(_) => rquickjs::Null.into_js(call.ctx()),
    })?;
    Ok(class.constructor)
}

/// Reads the arguments `(url, base?)`. The inner error is the message for an invalid one.
fn parse(call: &Invocation) -> Result<std::result::Result<Url, String>> {
    let mut text = call.text(0)?;
    let parsed = match call.optional_text(1)? {
        Some(base) => Url::parse(&base).and_then(|base| base.join(&text)),
        None => Url::parse(&text),
    };
    native::shorten(&mut text, 120);
    Ok(parsed.map_err(|error| format!("Invalid URL {text:?}: {error}")))
}

fn assign<'js>(call: &Invocation<'_, 'js>, fields: &Object<'js>) -> Result<()> {
    fields.set("href", parse(call)?.map_err(|message| call.type_error(&message))?.as_str())
}

fn href<'js>(fields: &Object<'js>) -> Result<Value<'js>> {
    fields.get("href")
}

pub(super) fn load(fields: &Object) -> Result<Url> {
    Url::parse(&fields.get::<_, String>("href")?).map_err(|error| {
        rquickjs::Exception::throw_type(fields.ctx(), &format!("Invalid URL: {error}"))
    })
}

pub(super) fn edit(fields: &Object, change: impl FnOnce(&mut Url)) -> Result<()> {
    let mut url = load(fields)?;
    change(&mut url);
    fields.set("href", url.as_str())
}

fn linked_search_params<'js>(fields: &Object<'js>) -> Result<Value<'js>> {
    if !fields.contains_key("searchParams")? {
        let constructor: Constructor = fields.ctx().globals().get(search_params::CLASS)?;
        let params: Value = constructor.construct(())?;
        if let Some(theirs) = class::fields_of(&params, search_params::CLASS) {
            theirs.set("url", fields.clone())?;
        }
        fields.set("searchParams", params)?;
    }
    fields.get("searchParams")
}
