//! Takes away, or pins down, whatever could differ between a run and its replay.

use rquickjs::function::{Rest, This};
use rquickjs::{Ctx, Function, Object, Result, Value};

use crate::bridge::Bridge;
use crate::native::{self, Invocation};

/// Methods that QuickJS lets take a locale and then ignores it, with the locale's position.
const LOCALE_METHODS: &[(&str, &str, usize)] = &[
    ("Array", "toLocaleString", 0),
    ("BigInt", "toLocaleString", 0),
    ("Date", "toLocaleDateString", 0),
    ("Date", "toLocaleString", 0),
    ("Date", "toLocaleTimeString", 0),
    ("Number", "toLocaleString", 0),
    ("String", "localeCompare", 1),
    ("String", "toLocaleLowerCase", 0),
    ("String", "toLocaleUpperCase", 0),
];

pub fn install(ctx: &Ctx) -> Result<()> {
    let globals = ctx.globals();
    for name in ["eval", "Function", "SharedArrayBuffer", "Atomics"] {
        globals.remove(name)?;
    }
    // The first hands out the functions on the stack; the second could hide an error's place.
    let error: Object = globals.get("Error")?;
    error.remove("prepareStackTrace")?;
    error.remove("stackTraceLimit")?;

    native::method(&globals.get("Math")?, "random", random)?;

    for &(class, name, locale) in LOCALE_METHODS {
        refuse_locales(&native::prototype_of(ctx, class)?, name, locale)?;
    }
    match native::prototype_of(ctx, "Uint8Array")?.get_prototype() {
        Some(typed_arrays) => refuse_locales(&typed_arrays, "toLocaleString", 0),
        None => Ok(()),
    }
}

pub fn random(call: &Invocation) -> Result<f64> {
    let mut bytes = [0; 8];
    call.bridge().fill_random(&mut bytes);
    let bits = u64::from_le_bytes(bytes) >> (u64::BITS - f64::MANTISSA_DIGITS);
    Ok(bits as f64 / (1u64 << f64::MANTISSA_DIGITS) as f64)
}

fn refuse_locales(prototype: &Object, name: &'static str, locale: usize) -> Result<()> {
    let original = Bridge::of(prototype.ctx()).keep(prototype.get(name)?);
    native::method(prototype, name, move |call| {
        // QuickJS hands an array's elements no arguments, so those pass.
        if call.given(locale).or(call.given(locale + 1)).is_some() {
            return Err(call.range_error(&format!(
                "{name} takes no locale or options in a flow; \
                 leave them out, or use formatTime or toFixed"
            )));
        }
        let original: Function = call.bridge().kept(original).get()?;
        original.call::<_, Value>((This(call.this()), Rest(call.args_from(0))))
    })
}
