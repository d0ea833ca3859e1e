//! Small tools for writing JavaScript functions in Rust.
//!
//! The collector cannot see into a Rust closure, so one that a script can reach must not capture a
//! JavaScript value. It keeps such values in the [`Bridge`] instead.

use rquickjs::function::{IntoJsFunc, ParamRequirement, Params};
use rquickjs::object::Property;
use rquickjs::runtime::UserDataGuard;
use rquickjs::{Coerced, Ctx, Exception, Function, IntoAtom, IntoJs, Object, Result, Value};

use crate::bridge::Bridge;

/// One call from a script to a native function.
pub struct Invocation<'a, 'js>(Params<'a, 'js>);

impl<'js> Invocation<'_, 'js> {
    pub fn ctx(&self) -> &Ctx<'js> {
        self.0.ctx()
    }

    pub fn bridge(&self) -> UserDataGuard<'_, Bridge<'js>> {
        Bridge::of(self.ctx())
    }

    /// The receiver or, under `new`, the constructor that was named.
    pub fn this(&self) -> Value<'js> {
        self.0.this()
    }

    pub fn is_new(&self) -> bool {
        self.0.is_constructor()
    }

    /// An argument, which is `undefined` if it was left out.
    pub fn arg(&self, index: usize) -> Value<'js> {
        self.0.arg(index).unwrap_or_else(|| Value::new_undefined(self.ctx().clone()))
    }

    /// An argument that is neither left out nor `undefined`.
    pub fn given(&self, index: usize) -> Option<Value<'js>> {
        self.0.arg(index).filter(|value| !value.is_undefined())
    }

    pub fn args_from(&self, first: usize) -> Vec<Value<'js>> {
        (first..self.0.len()).map(|index| self.arg(index)).collect()
    }

    pub fn text(&self, index: usize) -> Result<String> {
        text(&self.arg(index))
    }

    pub fn optional_text(&self, index: usize) -> Result<Option<String>> {
        self.given(index).as_ref().map(text).transpose()
    }

    /// Whether the options object at `index` has a truthy `name`.
    pub fn flag(&self, index: usize, name: &str) -> Result<bool> {
        let Some(options) = self.arg(index).into_object() else { return Ok(false) };
        Ok(options.get::<_, Coerced<bool>>(name)?.0)
    }

    /// The argument that `function` needs to be a function.
    pub fn callback(&self, index: usize, function: &str) -> Result<Function<'js>> {
        let missing = || self.type_error(&format!("{function} needs a function to call"));
        self.arg(index).into_function().ok_or_else(missing)
    }

    pub fn type_error(&self, message: &str) -> rquickjs::Error {
        Exception::throw_type(self.ctx(), message)
    }

    pub fn range_error(&self, message: &str) -> rquickjs::Error {
        Exception::throw_range(self.ctx(), message)
    }
}

struct Native<F>(F);

impl<'js, R, F> IntoJsFunc<'js, Native<R>> for Native<F>
where
    R: IntoJs<'js>,
    F: Fn(&Invocation<'_, 'js>) -> Result<R>,
{
    fn param_requirements() -> ParamRequirement {
        ParamRequirement::any()
    }

    fn call(&self, params: Params<'_, 'js>) -> Result<Value<'js>> {
        let call = Invocation(params);
        self.0(&call)?.into_js(call.ctx())
    }
}

pub fn function<'js, R: IntoJs<'js>>(
    ctx: &Ctx<'js>,
    body: impl Fn(&Invocation<'_, 'js>) -> Result<R> + 'js,
) -> Result<Function<'js>> {
    Function::new::<Native<R>, _>(ctx.clone(), Native(body))
}

/// Adds a named function to `object`.
pub fn method<'js, R: IntoJs<'js>>(
    object: &Object<'js>,
    name: &str,
    body: impl Fn(&Invocation<'_, 'js>) -> Result<R> + 'js,
) -> Result<()> {
    define_hidden(object, name, function(object.ctx(), body)?.with_name(name)?)
}

/// Adds a property that can be written but is not listed, as those of built-ins are.
pub fn define_hidden<'js>(
    object: &Object<'js>,
    key: impl IntoAtom<'js>,
    value: impl IntoJs<'js>,
) -> Result<()> {
    object.prop(key, Property::from(value).writable().configurable())
}

/// Adds an ordinary property, without running a setter such as that of `__proto__`.
pub fn define<'js>(
    object: &Object<'js>,
    key: impl IntoAtom<'js>,
    value: impl IntoJs<'js>,
) -> Result<()> {
    object.prop(key, Property::from(value).writable().configurable().enumerable())
}

/// Adds a property that is computed by `get`, and written through `set` if there is one.
pub fn accessor<'js, R: IntoJs<'js>>(
    object: &Object<'js>,
    name: &str,
    get: impl Fn(&Invocation<'_, 'js>) -> Result<R> + 'js,
    set: impl Fn(&Invocation<'_, 'js>) -> Result<()> + 'js,
) -> Result<()> {
    let accessor = rquickjs::object::Accessor::new(Native(get), Native(set)).configurable();
    object.prop::<_, _, (Native<R>, Native<()>)>(name, accessor)
}

/// The prototype of a global constructor.
pub fn prototype_of<'js>(ctx: &Ctx<'js>, constructor: &str) -> Result<Object<'js>> {
    ctx.globals().get::<_, Object>(constructor)?.get("prototype")
}

/// `Array.from(iterable)`.
pub fn items<'js>(iterable: &Value<'js>) -> Result<Vec<Value<'js>>> {
    let array: Object = iterable.ctx().globals().get("Array")?;
    let list: rquickjs::Array = array.get::<_, Function>("from")?.call((iterable.clone(),))?;
    list.iter().collect()
}

/// A value as a string, with U+FFFD for each lone surrogate.
pub fn text(value: &Value) -> Result<String> {
    let string = value.get::<Coerced<rquickjs::String>>()?.0.to_cstring()?;
    let mut text = String::with_capacity(string.len());
    for chunk in string.as_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        // A surrogate is three bytes that are each invalid; only the first is 0xED.
        if chunk.invalid().first() == Some(&0xED) {
            text.push(char::REPLACEMENT_CHARACTER);
        }
    }
    Ok(text)
}

/// Cuts `text` to at most `bytes`, and marks the cut.
pub fn shorten(text: &mut String, bytes: usize) {
    if text.len() > bytes {
        text.truncate(text.floor_char_boundary(bytes - '…'.len_utf8()));
        text.push('…');
    }
}
