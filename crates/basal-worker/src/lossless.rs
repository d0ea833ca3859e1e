//! Writing values as JSON without losing any part. `JSON.stringify` alone writes a map, a promise or
//! an error as `{}`, `NaN` as `null`, and a function as nothing.

use std::cell::OnceCell;
use std::rc::Rc;

use rquickjs::{Exception, IntoJs, Object, Result, Symbol, Value};

use crate::ffi::{self, class};
use crate::json::{self, Refusal};
use crate::native::{self, Invocation};

pub type Encoded<T> = std::result::Result<T, Refusal>;

#[derive(Clone, Copy, PartialEq)]
enum Use {
    /// A receiver expects one form, so nothing is guessed.
    Argument,
    /// The run's work is done by now, so all that has a plain form is given it.
    Result,
}

pub fn encode_argument(value: &Value) -> Encoded<Option<String>> {
    encode(value, Use::Argument)
}

pub fn encode_result(value: &Value) -> Encoded<Option<String>> {
    encode(value, Use::Result)
}

fn encode(value: &Value, purpose: Use) -> Encoded<Option<String>> {
    if value.is_string() || value.is_int() || value.is_undefined() {
        return json::encode(value);
    }
    let (ctx, problem) = (value.ctx(), Rc::new(OnceCell::new()));
    let found = problem.clone();
    let replacer = native::function(ctx, move |call| {
        replace(call, purpose)?.or_else(|what| {
            let field = call.text(0)?;
            let subject =
                if field.is_empty() { "it".to_owned() } else { format!("`{field:.100}`") };
            found.get_or_init(|| format!("{subject} is {what}"));
            Err(Exception::throw_type(call.ctx(), ""))
        })
    });
    let written =
        json::checked(ctx, replacer.and_then(|it| ctx.json_stringify_replacer(value, it)));
    problem.get().map_or(written, |problem| Err(Refusal::Invalid(problem.clone())))
}

/// What to write for one value, after its `toJSON`; or what it is, if it cannot be written.
fn replace<'js>(
    call: &Invocation<'_, 'js>,
    purpose: Use,
) -> Result<std::result::Result<Value<'js>, String>> {
    let (value, is_argument) = (call.arg(1), purpose == Use::Argument);
    let is_invalid_date = || {
        Ok::<_, rquickjs::Error>(
            ffi::class_of(&call.this().get::<Object>()?.get(call.arg(0))?) == class::DATE,
        )
    };
    let what = match (value.as_object(), ffi::class_of(&value)) {
        _ if value.is_function() || value.is_symbol() => {
            is_argument.then(|| "a function or a symbol, which JSON cannot hold".to_owned())
        }
        (None, _) if !is_argument => None,
        (None, _) if value.is_null() => is_invalid_date()?.then(|| "an invalid Date".to_owned()),
        (None, _) => match value.as_float() {
            Some(number) if !number.is_finite() => {
                Some(format!("{}, which JSON cannot hold", native::text(&value)?))
            }
            _ => None,
        },
        (Some(object), class::OBJECT) if !hides_its_fields(object) => None,
        (_, class::ARRAY | class::NUMBER | class::STRING | class::BOOLEAN) => None,
        (_, class::PROXY | class::RAW_JSON) => None,
        (Some(error), class::ERROR | class::DOM_EXCEPTION) => return Ok(Ok(fields_of(error)?)),
        (_, class::PROMISE) => Some(
            "a promise that was not awaited; hint: use `await`, or `await Promise.all(…)` for a list"
                .to_owned(),
        ),
        (Some(object), _) => {
            let is_iterable = object.contains_key(Symbol::iterator(call.ctx().clone()))?;
            if is_iterable && !is_argument {
                return Ok(Ok(native::items(&value)?.into_js(call.ctx())?));
            }
            let fix = match is_iterable {
                true => "convert it, as with `[...value]` or `Object.fromEntries(value)`",
                false => "give its text, or a plain object",
            };
            Some(format!("{}, which JSON cannot hold; {fix}", name_of(object)))
        }
    };
    Ok(what.map_or(Ok(value), Err))
}

/// Whether it is an instance of a class, with only private fields or accessors.
fn hides_its_fields(object: &Object) -> bool {
    let is_instance = object.get_prototype().is_some_and(|it| it.get_prototype().is_some());
    is_instance && object.keys::<Value>().next().is_none()
}

/// An error's name and message are not enumerable.
fn fields_of<'js>(error: &Object<'js>) -> Result<Value<'js>> {
    let fields = Object::new(error.ctx().clone())?;
    for name in ["name", "message"] {
        fields.set(name, error.get::<_, Value>(name)?)?;
    }
    for field in error.props::<rquickjs::Atom, Value>() {
        field.and_then(|(name, value)| fields.set(name, value))?;
    }
    Ok(fields.into_value())
}

fn name_of(object: &Object) -> String {
    let class = object.get::<_, Object>("constructor").and_then(|it| it.get::<_, String>("name"));
    class.map_or_else(|_| "an object".to_owned(), |name| format!("an instance of {name:.100}"))
}
