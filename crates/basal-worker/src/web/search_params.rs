//! `URLSearchParams`. An instance holds its `query`, or the fields of the `url` that does.

use rquickjs::function::This;
use rquickjs::{Array, Ctx, Function, IntoJs, Object, Result, Symbol, Value};
use url::form_urlencoded;

use super::class::{Builder, fields_of};
use crate::native::{self, Invocation};

pub(super) const CLASS: &str = "URLSearchParams";

type Pairs = Vec<(String, String)>;

pub fn build<'js>(ctx: &Ctx<'js>) -> Result<Object<'js>> {
    let class = Builder::new(ctx, CLASS, |call, fields| store(fields, &initial_pairs(call)?))?;
    add_readers(&class)?;
    add_writers(&class)?;
    add_iterators(&class)?;
    Ok(class.constructor)
}

/// The form that `value` holds, if it is a `URLSearchParams`.
pub fn text_of(value: &Value) -> Result<Option<String>> {
    fields_of(value, CLASS).map(|fields| Ok(serialize(&load(&fields)?))).transpose()
}

fn initial_pairs(call: &Invocation) -> Result<Pairs> {
    let Some(init) = call.given(0).filter(|init| !init.is_null()) else { return Ok(Vec::new()) };
    let Some(object) = init.as_object() else {
        let query = native::text(&init)?;
        return Ok(parse(query.strip_prefix('?').unwrap_or(&query)));
    };
    let as_text = |name: &Value, value: &Value| Ok((native::text(name)?, native::text(value)?));
    if !object.contains_key(Symbol::iterator(call.ctx().clone()))? {
        let fields = object.props::<rquickjs::String, Value>();
        return fields
            .map(|field| field.and_then(|(name, value)| as_text(&name, &value)))
            .collect();
    }
    let as_pair = |pair: &Value| match native::items(pair)?.as_slice() {
        [name, value] if pair.is_object() => as_text(name, value),
        _ => Err(call.type_error("URLSearchParams needs pairs of a name and a value")),
    };
    native::items(&init)?.iter().map(as_pair).collect()
}

fn parse(query: &str) -> Pairs {
    form_urlencoded::parse(query.as_bytes()).into_owned().collect()
}

fn serialize(pairs: &Pairs) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

fn load(fields: &Object) -> Result<Pairs> {
    Ok(match fields.get::<_, Option<Object>>("url")? {
        Some(url) => parse(super::url::load(&url)?.query().unwrap_or_default()),
        None => parse(&fields.get::<_, String>("query")?),
    })
}

fn store(fields: &Object, pairs: &Pairs) -> Result<()> {
    let query = serialize(pairs);
    match fields.get::<_, Option<Object>>("url")? {
        Some(url) => {
            super::url::edit(&url, |url| url.set_query((!query.is_empty()).then_some(&query)))
        }
        None => fields.set("query", query),
    }
}

fn edit(fields: &Object, change: impl FnOnce(&mut Pairs)) -> Result<()> {
    let mut pairs = load(fields)?;
    change(&mut pairs);
    store(fields, &pairs)
}

/// Tests a pair against the arguments `(name, value?)`.
fn matcher(call: &Invocation) -> Result<impl Fn(&(String, String)) -> bool> {
    let (name, value) = (call.text(0)?, call.optional_text(1)?);
    Ok(move |pair: &(String, String)| {
        pair.0 == name && value.as_ref().is_none_or(|value| pair.1 == *value)
    })
}

fn values_named(call: &Invocation, fields: &Object) -> Result<Vec<String>> {
    let name = call.text(0)?;
    Ok(load(fields)?.into_iter().filter(|pair| pair.0 == name).map(|pair| pair.1).collect())
}

fn add_readers(class: &Builder) -> Result<()> {
    class.read_only("size", |fields| Ok(load(fields)?.len()))?;
    class.method("toString", |_, fields| Ok(serialize(&load(fields)?)))?;
    class.method("getAll", |call, fields| values_named(call, fields))?;
    class.method("get", |call, fields| match values_named(call, fields)?.first() {
        Some(value) => value.into_js(call.ctx()),
        None => rquickjs::Null.into_js(call.ctx()),
    })?;
    class.method("has", |call, fields| Ok(load(fields)?.iter().any(matcher(call)?)))
}

fn add_writers(class: &Builder) -> Result<()> {
    class.method("append", |call, fields| {
        let pair = (call.text(0)?, call.text(1)?);
        edit(fields, |pairs| pairs.push(pair))
    })?;
    class.method("delete", |call, fields| {
        let matches = matcher(call)?;
        edit(fields, |pairs| pairs.retain(|pair| !matches(pair)))
    })?;
    class.method("set", |call, fields| {
        let (name, value) = (call.text(0)?, call.text(1)?);
        edit(fields, |pairs| {
            let first = pairs.iter().position(|pair| pair.0 == name).unwrap_or(pairs.len());
            pairs.retain(|pair| pair.0 != name);
            pairs.insert(first, (name, value));
        })
    })?;
    class.method("sort", |_, fields| {
        edit(fields, |pairs| pairs.sort_by(|a, b| a.0.encode_utf16().cmp(b.0.encode_utf16())))
    })
}

/// These go through the pairs as they were when the iteration began.
fn add_iterators<'js>(class: &Builder<'js>) -> Result<()> {
    fn iterate<'js, T: IntoJs<'js>>(
        fields: &Object<'js>,
        item: fn((String, String)) -> T,
    ) -> Result<Value<'js>> {
        let items: Vec<T> = load(fields)?.into_iter().map(item).collect();
        let array: Array = items.into_js(fields.ctx())?.get()?;
        array.as_object().get::<_, Function>("values")?.call((This(array),))
    }
    class.method("keys", |_, fields| iterate(fields, |pair| pair.0))?;
    class.method("values", |_, fields| iterate(fields, |pair| pair.1))?;
    class.method("entries", |_, fields| iterate(fields, |pair| vec![pair.0, pair.1]))?;
    class.method("forEach", |call, fields| {
        let callback = call.callback(0, "forEach")?;
        let visit = |(name, value)| callback.call((This(call.arg(1)), value, name, call.this()));
        load(fields)?.into_iter().try_for_each::<_, Result<()>>(visit)
    })?;
    let iterator = Symbol::iterator(class.prototype.ctx().clone());
    native::define_hidden(&class.prototype, iterator, class.prototype.get::<_, Value>("entries")?)
}
