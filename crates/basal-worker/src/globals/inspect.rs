//! Any value as one line of a log: JSON where that says it all, and more where it does not.

use rquickjs::function::This;
use rquickjs::{Atom, Object, Result, Value};

use crate::bridge::MAX_NOTE_BYTES;
use crate::ffi::{self, Kind};
use crate::native;

const MAX_DEPTH: usize = 16;

/// Never throws. It stops soon after the length of a note, however large the value is.
pub fn show(value: &Value) -> String {
    let mut printer = Printer { line: String::new(), parents: Vec::new() };
    if printer.value(value).is_err() {
        drop(value.ctx().catch());
        printer.line.push_str("[unreadable]");
    }
    printer.line
}

struct Printer<'js> {
    line: String,
    parents: Vec<Object<'js>>,
}

impl<'js> Printer<'js> {
    fn push(&mut self, text: &str) -> Result<()> {
        self.line.push_str(&text[..text.ceil_char_boundary(MAX_NOTE_BYTES + 1)]);
        Ok(())
    }

    fn value(&mut self, value: &Value<'js>) -> Result<()> {
        if let Some(symbol) = value.as_symbol() {
            let description = symbol.description()?;
            let name = if description.is_undefined() { "" } else { &native::text(&description)? };
            return self.push(&format!("Symbol({name})"));
        }
        let Some(object) = value.as_object() else {
            let quoted = value.is_string() && !self.parents.is_empty();
            let json = if quoted { value.ctx().json_stringify(value)? } else { None };
            return self.push(&native::text(json.as_deref().unwrap_or(value))?);
        };
        if self.parents.contains(object) {
            return self.push("[Circular]");
        }
        if self.parents.len() == MAX_DEPTH {
            return self.push("…");
        }
        self.parents.push(object.clone());
        self.object(object)?;
        self.parents.pop();
        Ok(())
    }

    fn object(&mut self, object: &Object<'js>) -> Result<()> {
        if object.is_function() {
            return self.push(&format!("[Function {}]", native::text(&object.get("name")?)?));
        }
        if object.is_promise() {
            return self.push("[Promise]");
        }
        if let Some(to_json) = object.get::<_, Value>("toJSON")?.into_function() {
            return self.value(&to_json.call((This(object.clone()),))?);
        }
        match ffi::kind(object)? {
            Kind::RegExp => self.push(&native::text(object)?),
            Kind::Error => {
                self.push(&native::text(object)?)?;
                if object.is_empty() {
                    return Ok(());
                }
                self.push(" ")?;
                self.fields(object)
            }
            kind @ (Kind::Map | Kind::Set) => {
                self.push(&format!("{kind:?} "))?;
                self.list("[", native::items(object)?, "]", |printer, item| printer.value(&item))
            }
            Kind::Array | Kind::IntegerArray | Kind::FloatArray => {
                let indices = 0..object.get::<_, f64>("length")? as u32;
                self.list("[", indices, "]", |printer, index| printer.value(&object.get(index)?))
            }
            _ => self.fields(object),
        }
    }

    fn fields(&mut self, object: &Object<'js>) -> Result<()> {
        self.list("{", object.keys::<Atom>(), "}", |printer, key| {
            let key = key?;
            printer.value(key.to_js_string()?.as_value())?;
            printer.push(":")?;
            printer.value(&object.get(key)?)
        })
    }

    fn list<T>(
        &mut self,
        open: &str,
        items: impl IntoIterator<Item = T>,
        close: &str,
        print: impl Fn(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        self.push(open)?;
        for (index, item) in items.into_iter().enumerate() {
            if self.line.len() > MAX_NOTE_BYTES {
                break;
            }
            self.push(if index > 0 { "," } else { "" })?;
            print(self, item)?;
        }
        self.push(close)
    }
}
