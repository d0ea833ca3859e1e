//! `console` and `step`: what a script says about itself.

use basal_proto::NoteKind;
use rquickjs::function::This;
use rquickjs::{Coerced, Ctx, Object, Result, Value};

use super::inspect;
use crate::arguments::refuse_extra;
use crate::bridge::{Bridge, MAX_NOTE_BYTES};
use crate::native::{self, Invocation};

/// An open step holds its name outside the memory budget.
const MAX_STEP_NAME_BYTES: usize = 256;

const LEVELS: &[(&str, NoteKind)] = &[
    ("debug", NoteKind::Debug),
    ("trace", NoteKind::Debug),
    ("log", NoteKind::Info),
    ("info", NoteKind::Info),
    ("dir", NoteKind::Info),
    ("table", NoteKind::Info),
    ("group", NoteKind::Info),
    ("groupCollapsed", NoteKind::Info),
    ("warn", NoteKind::Warn),
    ("error", NoteKind::Error),
];

pub fn build<'js>(ctx: &Ctx<'js>) -> Result<Object<'js>> {
    let console = Object::new(ctx.clone())?;
    for &(name, kind) in LEVELS {
        native::method(&console, name, move |call| {
            call.bridge().note(kind, line(call.args_from(0))?);
            Ok(())
        })?;
    }
    // A log is a flat list that only grows.
    for name in ["groupEnd", "clear"] {
        native::method(&console, name, |_| Ok(()))?;
    }
    native::method(&console, "assert", assert)?;
    add_counters(&console)?;
    add_stopwatches(&console)?;
    Ok(console)
}

fn assert(call: &Invocation) -> Result<()> {
    if !call.arg(0).get::<Coerced<bool>>()?.0 {
        let detail = line(call.args_from(1))?;
        let separator = if detail.is_empty() { "" } else { ": " };
        call.bridge().note(NoteKind::Error, format!("Assertion failed{separator}{detail}"));
    }
    Ok(())
}

fn label(call: &Invocation) -> Result<String> {
    Ok(call.optional_text(0)?.unwrap_or_else(|| "default".into()))
}

fn add_counters(console: &Object) -> Result<()> {
    let ctx = console.ctx();
    let counts = Bridge::of(ctx).keep(Object::new_proto(ctx.clone(), None)?.into_value());
    native::method(console, "count", move |call| {
        let (counts, label) = (call.bridge().kept(counts).get::<Object>()?, label(call)?);
        let count = counts.get::<_, Option<f64>>(&label)?.unwrap_or(0.0) + 1.0;
        call.bridge().note(NoteKind::Info, format!("{label}: {count}"));
        counts.set(label, count)
    })?;
    native::method(console, "countReset", move |call| {
        call.bridge().kept(counts).get::<Object>()?.remove(label(call)?)
    })
}

fn add_stopwatches(console: &Object) -> Result<()> {
    let ctx = console.ctx();
    let starts = Bridge::of(ctx).keep(Object::new_proto(ctx.clone(), None)?.into_value());
    native::method(console, "time", move |call| {
        let bridge = call.bridge();
        bridge.kept(starts).get::<Object>()?.set(label(call)?, bridge.now.get() as f64)
    })?;
    for (name, ends) in [("timeLog", false), ("timeEnd", true)] {
        native::method(console, name, move |call| {
            let (bridge, label) = (call.bridge(), label(call)?);
            let starts: Object = bridge.kept(starts).get()?;
            match starts.get::<_, Option<f64>>(&label)? {
                Some(start) => {
                    let elapsed = bridge.now.get() as f64 - start;
                    bridge.note(NoteKind::Info, format!("{label}: {elapsed}ms"));
                }
                None => bridge.note(NoteKind::Warn, format!("no timer is named {label}")),
            }
            if ends { starts.remove(label) } else { Ok(()) }
        })?;
    }
    Ok(())
}

/// Joins the arguments with spaces, after filling in any `%s` and the like in the first.
fn line(args: Vec<Value>) -> Result<String> {
    let mut args = args.into_iter();
    let mut line = match args.next() {
        Some(first) if first.is_string() && args.len() > 0 => {
            substitute(&inspect::show(&first), &mut args)?
        }
        Some(first) => inspect::show(&first),
        None => String::new(),
    };
    for value in args {
        if line.len() <= MAX_NOTE_BYTES {
            line.extend([" ", &inspect::show(&value)]);
        }
    }
    Ok(line)
}

fn substitute<'js>(pattern: &str, args: &mut impl Iterator<Item = Value<'js>>) -> Result<String> {
    let mut line = String::new();
    let mut letters = pattern.chars().peekable();
    while let Some(letter) = letters.next().filter(|_| line.len() <= MAX_NOTE_BYTES) {
        let is_specifier = |next: &char| letter == '%' && "sdifoOjc%".contains(*next);
        let Some(specifier) = letters.next_if(is_specifier) else {
            line.push(letter);
            continue;
        };
        let value = if specifier == '%' { None } else { args.next() };
        match (specifier, value) {
            ('%', _) => line.push('%'),
            (_, None) => line.extend(['%', specifier]),
            ('c', Some(_style)) => {}
            ('d' | 'i' | 'f', Some(value)) if !value.is_big_int() && !value.is_symbol() => {
                let Coerced::<f64>(number) = value.get()?;
                let number = if specifier == 'f' { number } else { number.trunc() };
                line += &inspect::show(&Value::new_number(value.ctx().clone(), number));
            }
            (_, Some(value)) => line += &inspect::show(&value),
        }
    }
    Ok(line)
}

/// Returns what the function returns. If that is a promise, the step ends when it settles.
pub fn step<'js>(call: &Invocation<'_, 'js>) -> Result<Value<'js>> {
    let (mut name, body) = (call.text(0)?, call.callback(1, "step")?);
    refuse_extra(call, 2).map_err(|refusal| call.type_error(&refusal.message("step")))?;
    native::shorten(&mut name, MAX_STEP_NAME_BYTES);
    let bridge = call.bridge();
    bridge.note(NoteKind::StepBegan, name.clone());
    let returned = body.call::<_, Value>(());
    match &returned {
        Ok(promise) if promise.is_promise() => {
            let end = native::function(call.ctx(), move |call| {
                call.bridge().note(NoteKind::StepEnded, name.clone());
                Ok(())
            })?;
            bridge.originals.then.call::<_, ()>((This(promise.clone()), end.clone(), end))?;
        }
        _ => bridge.note(NoteKind::StepEnded, name),
    }
    returned
}
