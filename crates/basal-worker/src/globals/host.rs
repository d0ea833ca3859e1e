//! The functions through which a script makes calls, built from the `Api` frame.

use std::rc::Rc;

use basal_proto::{Function as ApiFunction, Rejection};
use rquickjs::{Coerced, Ctx, Object, Promise, Result};

use super::models;
use crate::arguments;
use crate::bridge::{Bridge, OpenCall, Waiter};
use crate::failure::CallSite;
use crate::json::Refusal;
use crate::lossless::Encoded;
use crate::native::{self, Invocation};

pub const SLEEP: &str = "sleep";
pub const SET_TIMEOUT: &str = "setTimeout";
pub const WAIT_FOR_EVENT: &str = "waitForEvent";
pub const ASK: &str = "ask";
pub const FETCH: &str = "net.fetch";
const OPS_CALL: &str = "ops.call";
pub const MAX_NAME_BYTES: usize = 1024;

pub fn install(ctx: &Ctx, api: &[Rc<ApiFunction>]) -> Result<()> {
    for function in api {
        let (holder, name) = holder_of(ctx, &function.path)?;
        let body = match function.path.as_str() {
            SET_TIMEOUT => {
                native::method(&holder, "clearTimeout", clear_timeout)?;
                native::function(ctx, set_timeout)
            }
            OPS_CALL => native::function(ctx, call_op),
            path if models::NAMES.contains(&path) => {
                let function = function.clone();
                native::function(ctx, move |call| models::converse(call, &function))
            }
            _ => {
                let function = function.clone();
                native::function(ctx, move |call| {
                    issue(call, &function.path, arguments::named(call, &function))
                })
            }
        };
        native::define(&holder, name, body?.with_name(name)?)?;
    }
    Ok(())
}

/// The object that holds the last part of a dotted path, made if need be, and that part.
fn holder_of<'js, 'a>(ctx: &Ctx<'js>, mut path: &'a str) -> Result<(Object<'js>, &'a str)> {
    let mut holder = ctx.globals();
    while let Some((name, rest)) = path.split_once('.') {
        if !holder.contains_key(name)? {
            native::define(&holder, name, Object::new(ctx.clone())?)?;
        }
        (holder, path) = (holder.get(name)?, rest);
    }
    Ok((holder, path))
}

fn call_op<'js>(call: &Invocation<'_, 'js>) -> Result<Promise<'js>> {
    let name = |index| {
        let name = call.arg(index).is_string().then(|| call.text(index).ok()).flatten();
        name.filter(|name| (1..=MAX_NAME_BYTES).contains(&name.len()))
    };
    // With a slash in the module's name, two different calls would be spelt the same.
    let (Some(module), Some(op)) = (name(0).filter(|module| !module.contains('/')), name(1)) else {
        let cause = "give the name of a module, without a slash, and the name of one of its ops";
        return issue(call, OPS_CALL, Err(Refusal::Invalid(cause.into())));
    };
    issue(call, &format!("{module}/{op}"), arguments::of_tool(call, 3))
}

pub fn issue<'js>(
    call: &Invocation<'_, 'js>,
    op: &str,
    args: Encoded<String>,
) -> Result<Promise<'js>> {
    Ok(issue_from(call.ctx(), CallSite::here(call.ctx())?, op, args)?.1)
}

/// Arguments that cannot cross reject here, and take no position.
pub fn issue_from<'js>(
    ctx: &Ctx<'js>,
    site: CallSite<'js>,
    op: &str,
    args: Encoded<String>,
) -> Result<(Option<u32>, Promise<'js>)> {
    let (promise, resolve, reject) = ctx.promise()?;
    let position = match args {
        Ok(args) => {
            let waiter = Waiter::Promise { promise: promise.clone().into_value(), resolve, reject };
            Some(Bridge::of(ctx).issue(op, &args, OpenCall { site, waiter }))
        }
        Err(refusal) => {
            let message = &refusal.message(&format!("the arguments of {op}"));
            let rejection =
                Rejection { code: refusal.code("invalid_arguments"), message, data: None };
            reject.call::<_, ()>((site.into_host_error(&rejection)?,))?;
            None
        }
    };
    Ok((position, promise))
}

/// A timer's id is its position plus one, so that every id is truthy.
fn set_timeout(call: &Invocation) -> Result<u32> {
    let callback = call.callback(0, SET_TIMEOUT)?;
    let Coerced::<f64>(ms) = call.arg(1).get()?;
    if ms.is_nan() && call.arg(1).is_string() && call.bridge().checks_arguments() {
        return Err(
            call.type_error("setTimeout takes milliseconds; `sleep` takes a time such as \"5s\"")
        );
    }
    // The web wraps a delay of over 24 days round to none. A durable timer can wait that long.
    let ms = if ms.is_finite() { (ms as u64).min(1 << 53) } else { 0 };
    let waiter = Waiter::Timer { callback, args: call.args_from(2) };
    let timer = OpenCall { site: CallSite::here(call.ctx())?, waiter };
    Ok(call.bridge().issue(SET_TIMEOUT, &format!(r#"{{"ms":{ms}}}"#), timer) + 1)
}

fn clear_timeout(call: &Invocation) -> Result<()> {
    let Coerced::<i32>(id) = call.arg(0).get()?;
    if id > 0 {
        call.bridge().clear_timer(id.cast_unsigned() - 1);
    }
    Ok(())
}
