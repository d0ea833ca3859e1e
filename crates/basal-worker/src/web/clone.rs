//! `structuredClone`.

use std::collections::{HashMap, VecDeque};

use rquickjs::function::{Constructor, IntoArgs, This};
use rquickjs::{Array, Atom, Ctx, Function, Object, Result, Value};

use super::dom_error;
use crate::ffi::{self, Kind};
use crate::native::{self, Invocation};

const ERROR_CLASSES: &[&str] =
    &["EvalError", "RangeError", "ReferenceError", "SyntaxError", "TypeError", "URIError"];

pub fn structured_clone<'js>(call: &Invocation<'_, 'js>) -> Result<Value<'js>> {
    if let Some(options) = call.arg(1).into_object()
        && let Some(transfer) = options.get::<_, Option<Object>>("transfer")?
        && !native::items(&transfer)?.is_empty()
    {
        return Err(dom_error(call.ctx(), "DataCloneError", "structuredClone cannot transfer"));
    }
    let mut cloner =
        Cloner { ctx: call.ctx().clone(), copies: HashMap::new(), unfilled: VecDeque::new() };
    let copy = cloner.copy(call.arg(0))?;
    // A queue in place of recursion: the stack budget does not see Rust's frames.
    while let Some((kind, original, copy)) = cloner.unfilled.pop_front() {
        cloner.fill(kind, &original, &copy)?;
    }
    Ok(copy)
}

struct Cloner<'js> {
    ctx: Ctx<'js>,
    /// By identity, which keeps cycles and shared parts. Never iterated.
    copies: HashMap<Object<'js>, Object<'js>>,
    unfilled: VecDeque<(Kind, Object<'js>, Object<'js>)>,
}

impl<'js> Cloner<'js> {
    fn refuse(&self, value: &Value) -> rquickjs::Error {
        let what = if value.is_function() { "function" } else { value.type_name() };
        dom_error(&self.ctx, "DataCloneError", &format!("this {what} cannot be cloned"))
    }

    fn construct(&self, class: &str, args: impl IntoArgs<'js>) -> Result<Object<'js>> {
        self.ctx.globals().get::<_, Constructor>(class)?.construct(args)
    }

    /// The copy of `value`, which is left empty for now if it holds other values.
    fn copy(&mut self, value: Value<'js>) -> Result<Value<'js>> {
        let Some(original) = value.as_object() else {
            return if value.is_symbol() { Err(self.refuse(&value)) } else { Ok(value) };
        };
        if let Some(copy) = self.copies.get(original) {
            return Ok(copy.clone().into_value());
        }
        let kind = ffi::kind(original)?;
        let copy = self.begin(kind, original)?;
        self.copies.insert(original.clone(), copy.clone());
        self.unfilled.push_back((kind, original.clone(), copy.clone()));
        Ok(copy.into_value())
    }

    fn begin(&mut self, kind: Kind, original: &Object<'js>) -> Result<Object<'js>> {
        match kind {
            Kind::Plain => Object::new(self.ctx.clone()),
            Kind::Array => Ok(Array::new(self.ctx.clone())?.into_object()),
            Kind::Map => self.construct("Map", ()),
            Kind::Set => self.construct("Set", ()),
            Kind::Error => {
                let name = native::text(&original.get("name")?)?;
                let class = if ERROR_CLASSES.contains(&name.as_str()) { &name } else { "Error" };
                self.construct(class, (original.get::<_, Value>("message")?,))
            }
            Kind::DataView => {
                let buffer = self.copy_builtin(&original.get("buffer")?)?;
                let offset: Value = original.get("byteOffset")?;
                self.construct(
                    "DataView",
                    (buffer, offset, original.get::<_, Value>("byteLength")?),
                )
            }
            _ => self.copy_builtin(original),
        }
    }

    fn copy_builtin(&self, original: &Value<'js>) -> Result<Object<'js>> {
        ffi::copy_builtin(original).and_then(|copy| copy.get()).map_err(|_| {
            drop(self.ctx.catch());
            self.refuse(original)
        })
    }

    fn fill(&mut self, kind: Kind, original: &Object<'js>, copy: &Object<'js>) -> Result<()> {
        match kind {
            Kind::Plain | Kind::Array => {
                for field in original.props::<Atom, Value>() {
                    let (key, value) = field?;
                    native::define(copy, key, self.copy(value)?)?;
                }
                if kind == Kind::Array {
                    copy.set("length", original.get::<_, Value>("length")?)?;
                }
            }
            Kind::Map => {
                let set: Function = copy.get("set")?;
                for entry in native::items(original)? {
                    let entry: Object = entry.get()?;
                    let (key, value) = (self.copy(entry.get(0)?)?, self.copy(entry.get(1)?)?);
                    set.call::<_, ()>((This(copy.clone()), key, value))?;
                }
            }
            Kind::Set => {
                let add: Function = copy.get("add")?;
                for item in native::items(original)? {
                    add.call::<_, ()>((This(copy.clone()), self.copy(item)?))?;
                }
            }
            Kind::Error => {
                for key in ["stack", "cause"] {
                    if original.contains_key(key)? {
                        native::define_hidden(copy, key, self.copy(original.get(key)?)?)?;
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }
}
