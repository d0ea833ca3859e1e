//! A call's arguments as JSON. Each is used or refused; none is dropped.

use basal_proto::{Function as ApiFunction, MAX_VALUE_BYTES};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rquickjs::{Atom, Object, Result, Value};

use crate::bridge::Bridge;
use crate::ffi::{self, Kind, class};
use crate::globals::host::{FETCH, WAIT_FOR_EVENT};
use crate::json::{self, Refusal};
use crate::lossless::{self, Encoded};
use crate::native::{self, Invocation};
use crate::{failure, web};

/// One object, with each argument under the name of its parameter.
pub fn named(call: &Invocation, ApiFunction { path, params }: &ApiFunction) -> Encoded<String> {
    refuse_extra(call, params.len())?;
    let thrown = |error| json::refusal(&failure::caught(call.ctx(), error));
    let is_checked = call.bridge().checks_arguments();
    let mut object = String::from("{");
    for (index, name) in params.iter().enumerate() {
        let Some(mut value) = call.given(index) else { continue };
        match (path.as_str(), value.as_object().filter(|_| is_checked && name == "options")) {
            (FETCH, Some(options)) => value = with_text_body(options).map_err(thrown)?,
            (WAIT_FOR_EVENT, Some(options)) => check_match(options).map_err(thrown)??,
            _ => {}
        }
        let Some(value) = one(&value)? else { continue };
        let separator = if object.len() > 1 { "," } else { "" };
        object.extend([separator, "\"", name, "\":", &value]);
    }
    object.push('}');
    if object.len() > MAX_VALUE_BYTES { Err(Refusal::TooLarge) } else { Ok(object) }
}

/// The argument of a tool, which is the last of the call's `count` arguments.
pub fn of_tool(call: &Invocation, count: usize) -> Encoded<String> {
    refuse_extra(call, count)?;
    Ok(one(&call.arg(count - 1))?.unwrap_or_else(|| "{}".into()))
}

fn one(value: &Value) -> Encoded<Option<String>> {
    let bridge = Bridge::of(value.ctx());
    match (bridge.checks_arguments(), bridge.toolbox.get()) {
        (true, _) => lossless::encode_argument(value),
        (false, Some(_)) => lossless::encode_result(value),
        (false, None) => json::encode(value),
    }
}

pub fn refuse_extra(call: &Invocation, count: usize) -> Encoded<()> {
    let has_extra = call.args_from(count).iter().any(|it| !it.is_undefined());
    // `keys.map(kv.get)` passes each key's index and the array too.
    let is_callback = || count == 1 && call.arg(1).is_int() && call.arg(2).is_array();
    if has_extra && !is_callback() && call.bridge().checks_arguments() {
        let cause = format!("it takes {count} at most, and would not use argument {}", count + 1);
        return Err(Refusal::Invalid(cause));
    }
    Ok(())
}

/// A form or bytes become text, with a `bodyEncoding` that tells the parent which they were.
fn with_text_body<'js>(options: &Object<'js>) -> Result<Value<'js>> {
    let body: Value = options.get("body")?;
    let (text, encoding) = match body.as_object() {
        Some(_) if ffi::class_of(&body) <= class::ARRAY => return Ok(options.clone().into_value()),
        Some(object) if is_bytes(ffi::kind(object)?) => {
            (web::bytes::with_bytes(&body, |bytes| STANDARD.encode(bytes))?, "base64")
        }
        _ => match web::search_params::text_of(&body)? {
            Some(form) => (form, "form"),
            None => return Ok(options.clone().into_value()),
        },
    };
    let copy = Object::new(options.ctx().clone())?;
    for option in options.props::<Atom, Value>() {
        option.and_then(|(name, value)| copy.set(name, value))?;
    }
    copy.set("body", text)?;
    copy.set("bodyEncoding", encoding)?;
    Ok(copy.into_value())
}

fn is_bytes(kind: Kind) -> bool {
    matches!(kind, Kind::Buffer | Kind::DataView | Kind::IntegerArray | Kind::FloatArray)
}

/// A wait whose `match` says less than was meant takes an event that is meant for another run.
fn check_match(options: &Object) -> Result<Encoded<()>> {
    let Some(headers) = options.get::<_, Value>("match")?.into_object() else { return Ok(Ok(())) };
    for header in headers.props::<String, Value>() {
        let (name, value) = header?;
        let text = if value.is_string() { native::text(&value)? } else { String::new() };
        let problem = if value.is_undefined() {
            "is undefined, and would match every event"
        } else if !text.is_empty() && text.bytes().all(|byte| byte == b'*') {
            "would match any value; write {equals: \"*\"} for a star, or {pattern: \"*\"} for any"
        } else {
            continue;
        };
        return Ok(Err(Refusal::Invalid(format!("`match.{name:.100}` {problem}"))));
    }
    Ok(Ok(()))
}
