//! Values as they cross to and from the parent.

use std::borrow::Cow;

use basal_proto::{MAX_VALUE_BYTES, MAX_VALUE_DEPTH};
use rquickjs::function::This;
use rquickjs::{Coerced, Ctx, Function, Object, Result, Value};

use crate::bridge::Bridge;
use crate::failure::{self, Thrown};
use crate::native::{self, Invocation};

/// Every integer up to this one is exact as a number.
const EXACT_LIMIT: &str = "9007199254740992";

/// Why a value cannot cross.
pub enum Refusal {
    TooLarge,
    TooDeep,
    Invalid(String),
}

impl Refusal {
    /// The error's code, which is `invalid` unless the value is over a limit.
    pub fn code(&self, invalid: &'static str) -> &'static str {
        if matches!(self, Self::Invalid(_)) { invalid } else { "too_large" }
    }

    pub fn message(&self, subject: &str) -> String {
        match self {
            Self::TooLarge => format!("{subject}: over {} MiB of JSON", MAX_VALUE_BYTES >> 20),
            Self::TooDeep => format!("{subject}: nested over {MAX_VALUE_DEPTH} deep"),
            Self::Invalid(cause) => format!("{subject}: {cause}"),
        }
    }
}

/// The JSON for `value`, or `None` where `JSON.stringify` gives `undefined`.
pub fn encode(value: &Value) -> std::result::Result<Option<String>, Refusal> {
    checked(value.ctx(), value.ctx().json_stringify(value))
}

/// Holds what `JSON.stringify` wrote to the limits of a value.
pub fn checked(
    ctx: &Ctx,
    written: Result<Option<rquickjs::String>>,
) -> std::result::Result<Option<String>, Refusal> {
    let json = written
        .and_then(|json| json.map(|json| native::text(&json)).transpose())
        .map_err(|error| refusal(&failure::caught(ctx, error)))?;
    let Some(mut json) = json else { return Ok(None) };
    if let Cow::Owned(mended) = mend_surrogates(&json) {
        json = mended;
    }
    if json.len() > MAX_VALUE_BYTES {
        Err(Refusal::TooLarge)
    } else if json.len() > 2 * MAX_VALUE_DEPTH && depth(&json) > MAX_VALUE_DEPTH {
        Err(Refusal::TooDeep)
    } else {
        Ok(Some(json))
    }
}

pub fn refusal(thrown: &Thrown) -> Refusal {
    if thrown.is_stack_overflow() {
        Refusal::TooDeep
    } else if thrown.summary == "TypeError: circular reference" {
        Refusal::Invalid("a cyclic (circular) structure cannot be written as JSON".into())
    } else {
        Refusal::Invalid(format!("cannot be written as JSON: {}", thrown.summary))
    }
}

pub fn decode<'js>(ctx: &Ctx<'js>, json: &str) -> Result<Value<'js>> {
    let json = mend_surrogates(json);
    if !has_long_number(json.as_bytes()) {
        return ctx.json_parse(json.as_bytes());
    }
    Bridge::of(ctx).originals.parse.call((&*json, native::function(ctx, revive_big_int)?))
}

fn revive_big_int<'js>(call: &Invocation<'_, 'js>) -> Result<Value<'js>> {
    let value = call.arg(1);
    if value.as_float().is_none_or(|number| number.abs() < (1u64 << 53) as f64) {
        return Ok(value);
    }
    // A number that a script's reviver put there has no source.
    let source: Option<String> = call.arg(2).get::<Object>()?.get("source")?;
    let Some(source) = source else { return Ok(value) };
    let digits = source.trim_start_matches('-');
    if digits == EXACT_LIMIT || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Ok(value);
    }
    call.bridge().originals.big_int.call((source,))
}

/// Makes `JSON.stringify` write a `BigInt` as its digits, and `JSON.parse` read them back.
pub fn install(ctx: &Ctx) -> Result<()> {
    native::method(&native::prototype_of(ctx, "BigInt")?, "toJSON", |call| digits(call.this()))?;
    let json = ctx.globals().get("JSON")?;
    native::method(&json, "parse", parse)?;
    native::method(&json, "stringify", stringify)
}

/// Only a text with a long number pays for a reviver of ours, which goes ahead of the script's.
fn parse<'js>(call: &Invocation<'_, 'js>) -> Result<Value<'js>> {
    let Coerced::<rquickjs::String>(text) = call.arg(0).get()?;
    let mut reviver = call.arg(1);
    if has_long_number(text.clone().to_cstring()?.as_bytes()) {
        // No script can reach this function, so what it captures cannot form a cycle.
        let inner = reviver.into_function();
        let revive = native::function(call.ctx(), move |call| {
            let value = revive_big_int(call)?;
            let Some(inner) = &inner else { return Ok(value) };
            inner.call((This(call.this()), call.arg(0), value, call.arg(2)))
        });
        reviver = revive?.into_value();
    }
    call.bridge().originals.parse.call((text, reviver))
}

fn digits(big_int: Value) -> Result<Value> {
    let raw_json = Bridge::of(big_int.ctx()).originals.raw_json.clone();
    raw_json.call((big_int,))
}

fn stringify<'js>(call: &Invocation<'_, 'js>) -> Result<Value<'js>> {
    let mut replacer = call.arg(1);
    if let Some(inner) = replacer.as_function().cloned() {
        // No script can reach this function, so what it captures cannot form a cycle.
        replacer = native::function(call.ctx(), move |call| replace(call, &inner))?.into_value();
    }
    call.bridge().originals.stringify.call((call.arg(0), replacer, call.arg(2)))
}

/// Replacers are written to expect a `BigInt`, so they are shown it as it was before `toJSON`.
fn replace<'js>(call: &Invocation<'_, 'js>, replacer: &Function<'js>) -> Result<Value<'js>> {
    let mut value = call.arg(1);
    if value.is_object() && call.bridge().originals.is_raw_json.call((value.clone(),))? {
        let held: Value = call.this().get::<Object>()?.get(call.arg(0))?;
        if held.is_big_int() {
            value = held;
        }
    }
    let value: Value = replacer.call((This(call.this()), call.arg(0), value))?;
    if value.is_big_int() { digits(value) } else { Ok(value) }
}

/// The bytes of `json` that are not inside a string.
fn structure(json: &[u8]) -> impl Iterator<Item = u8> {
    let mut rest = json;
    std::iter::from_fn(move || {
        let byte = *rest.split_off_first()?;
        let mut in_string = byte == b'"';
        while in_string {
            let stop = rest.iter().position(|byte| matches!(byte, b'"' | b'\\'))?;
            in_string = rest[stop] == b'\\';
            rest = rest.get(stop + if in_string { 2 } else { 1 }..)?;
        }
        Some(byte)
    })
}

fn depth(json: &str) -> usize {
    let (mut open, mut deepest) = (0, 0);
    for byte in structure(json.as_bytes()) {
        match byte {
            b'[' | b'{' => open += 1,
            b']' | b'}' => open -= 1,
            _ => {}
        }
        deepest = deepest.max(open);
    }
    deepest
}

/// Whether any number has enough digits before its point to be beyond 2^53.
fn has_long_number(json: &[u8]) -> bool {
    let (mut run, mut in_fraction) = (0, false);
    structure(json).any(|byte| {
        if byte.is_ascii_digit() {
            run += 1;
        } else {
            (run, in_fraction) = (0, byte == b'.');
        }
        run >= EXACT_LIMIT.len() && !in_fraction
    })
}

/// Replaces the escape of each lone surrogate, which most JSON readers refuse.
fn mend_surrogates(json: &str) -> Cow<'_, str> {
    const ESCAPE_BYTES: usize = r"\ud800".len();
    let unit_at = |at: usize| {
        let hex = json.get(at..at + ESCAPE_BYTES)?.strip_prefix(r"\u")?;
        u16::from_str_radix(hex, 16).ok()
    };
    let mut mended = String::new();
    let (mut copied, mut at) = (0, 0);
    while let Some(offset) = json.get(at..).and_then(|rest| rest.find('\\')) {
        at += offset;
        at += match unit_at(at) {
            Some(0xD800..0xDC00) if matches!(unit_at(at + ESCAPE_BYTES), Some(0xDC00..0xE000)) => {
                2 * ESCAPE_BYTES
            }
            Some(0xD800..0xE000) => {
                mended.push_str(&json[copied..at]);
                mended.push(char::REPLACEMENT_CHARACTER);
                copied = at + ESCAPE_BYTES;
                ESCAPE_BYTES
            }
            _ => 2,
        };
    }
    if copied == 0 { Cow::Borrowed(json) } else { Cow::Owned(mended + &json[copied..]) }
}
