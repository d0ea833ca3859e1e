//! A program's `tools`. It is made of proxies, so that only the names in use cost anything.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use rquickjs::function::Constructor;
use rquickjs::{Ctx, Object, Promise, Result, Value};

use super::host::{self, MAX_NAME_BYTES};
use crate::arguments;
use crate::bridge::{Bridge, Kept};
use crate::native::{self, Invocation};

/// The language looks for these on any object, and would call them.
const PROBES: &[&str] = &["then", "toJSON"];

/// The modules of a toolbox, or the tools of a module.
#[derive(Default)]
pub struct Names {
    exact: BTreeMap<String, Rc<Names>>,
    /// Each identifier spelling, with its exact name unless several share it.
    spellings: BTreeMap<String, Option<String>>,
}

impl Names {
    pub fn of_toolbox(json: &str) -> serde_json::Result<Self> {
        let modules: BTreeMap<String, Vec<String>> = serde_json::from_str(json)?;
        let none = Rc::new(Self::default());
        let module = |tools: Vec<String>| Self::new(tools.into_iter().map(|it| (it, none.clone())));
        Ok(Self::new(modules.into_iter().map(|(name, tools)| (name, Rc::new(module(tools))))))
    }

    fn new(names: impl Iterator<Item = (String, Rc<Names>)>) -> Self {
        let exact: BTreeMap<_, _> = names.collect();
        let mut spellings = BTreeMap::new();
        for name in exact.keys() {
            let spelling = spellings.entry(identifier(name));
            spelling.and_modify(|shared| *shared = None).or_insert_with(|| Some(name.clone()));
        }
        Self { exact, spellings }
    }

    fn find(&self, written: &str) -> Option<(&String, &Rc<Names>)> {
        let spelt = || self.exact.get_key_value(self.spellings.get(written)?.as_ref()?);
        self.exact.get_key_value(written).or_else(spelt)
    }
}

fn identifier(name: &str) -> String {
    let lead = name.starts_with(|first: char| first.is_ascii_digit()).then_some('_');
    let rest =
        name.chars().map(|it| if it.is_ascii_alphanumeric() || it == '$' { it } else { '_' });
    lead.into_iter().chain(rest).collect()
}

/// What stands behind one proxy: `tools` itself, or one of its modules.
struct Shelf {
    module: Option<String>,
    names: Rc<Names>,
    built: RefCell<BTreeMap<String, Kept>>,
}

pub fn build<'js>(ctx: &Ctx<'js>) -> Result<Object<'js>> {
    let names = Bridge::of(ctx).toolbox.get().cloned().unwrap_or_default();
    // In a fleet, tools belong to no module.
    match names.exact.get("") {
        Some(tools) => proxy(Object::new(ctx.clone())?, Some(""), tools.clone()),
        None => proxy(Object::new(ctx.clone())?, None, names),
    }
}

fn proxy<'js>(target: Object<'js>, module: Option<&str>, names: Rc<Names>) -> Result<Object<'js>> {
    let ctx = target.ctx().clone();
    let shelf = Rc::new(Shelf { module: module.map(Into::into), names, built: RefCell::default() });
    let traps = Object::new_proto(ctx.clone(), None)?;
    let trap = |name, body: fn(&Shelf, &Invocation<'_, 'js>) -> Result<Value<'js>>| {
        let shelf = shelf.clone();
        traps.set(name, native::function(&ctx, move |call| body(&shelf, call))?)
    };
    trap("get", Shelf::get)?;
    if !target.is_function() {
        trap("has", Shelf::has)?;
        trap("ownKeys", Shelf::keys)?;
        trap("getOwnPropertyDescriptor", Shelf::describe)?;
    }
    ctx.globals().get::<_, Constructor>("Proxy")?.construct((target, traps))
}

/// The name that a trap is asked about, unless it is a symbol.
fn key(call: &Invocation) -> Result<Option<String>> {
    call.arg(1).is_string().then(|| call.text(1)).transpose()
}

impl Shelf {
    fn get<'js>(&self, call: &Invocation<'_, 'js>) -> Result<Value<'js>> {
        let target: Object = call.arg(0).get()?;
        let Some(written) = key(call)? else { return target.get(call.arg(1)) };
        if let Some((name, names)) = self.names.find(&written) {
            return self.known(call.ctx(), name, names);
        }
        if PROBES.contains(&written.as_str()) || target.contains_key(call.arg(1))? {
            return target.get(call.arg(1));
        }
        // The parent rejects the call, and knows which names are near.
        let function = tool(call.ctx(), self.module.as_deref().unwrap_or_default(), &written)?;
        match self.module {
            Some(_) => Ok(function.into_value()),
            None => proxy(function, Some(&written), Rc::default()).map(Object::into_value),
        }
    }

    fn known<'js>(&self, ctx: &Ctx<'js>, name: &str, names: &Rc<Names>) -> Result<Value<'js>> {
        if let Some(kept) = self.built.borrow().get(name) {
            return Ok(Bridge::of(ctx).kept(*kept));
        }
        let value = match &self.module {
            Some(module) => tool(ctx, module, name)?,
            None => proxy(Object::new(ctx.clone())?, Some(name), names.clone())?,
        };
        let kept = Bridge::of(ctx).keep(value.clone().into_value());
        self.built.borrow_mut().insert(name.into(), kept);
        Ok(value.into_value())
    }

    fn has<'js>(&self, call: &Invocation<'_, 'js>) -> Result<Value<'js>> {
        let has = key(call)?.is_some_and(|written| self.names.find(&written).is_some());
        Ok(Value::new_bool(call.ctx().clone(), has))
    }

    fn keys<'js>(&self, call: &Invocation<'_, 'js>) -> Result<Value<'js>> {
        rquickjs::IntoJs::into_js(Vec::from_iter(self.names.exact.keys()), call.ctx())
    }

    fn describe<'js>(&self, call: &Invocation<'_, 'js>) -> Result<Value<'js>> {
        let Some((name, names)) = key(call)?.and_then(|written| self.names.find(&written)) else {
            return Ok(Value::new_undefined(call.ctx().clone()));
        };
        let descriptor = Object::new_proto(call.ctx().clone(), None)?;
        descriptor.set("value", self.known(call.ctx(), name, names)?)?;
        descriptor.set("enumerable", true)?;
        descriptor.set("configurable", true)?;
        Ok(descriptor.into_value())
    }
}

fn tool<'js>(ctx: &Ctx<'js>, module: &str, name: &str) -> Result<Object<'js>> {
    // A function holds its name outside the memory budget.
    if module.len().max(name.len()) > MAX_NAME_BYTES {
        let message = format!("the name of a tool has at most {MAX_NAME_BYTES} bytes");
        return Err(rquickjs::Exception::throw_range(ctx, &message));
    }
    let op = format!("{module}/{name}");
    let function = native::function(ctx, move |call| call_tool(call, &op))?;
    Ok(function.with_name(name)?.into_inner())
}

fn call_tool<'js>(call: &Invocation<'_, 'js>, op: &str) -> Result<Promise<'js>> {
    host::issue(call, op, arguments::of_tool(call, 1))
}
