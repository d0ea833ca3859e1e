//! `llm`, `classify` and `runAgent`. Each makes its first call here, and goes on in `models.js`.

use std::ffi::CStr;
use std::rc::Rc;
use std::sync::LazyLock;

use basal_proto::{Function as ApiFunction, Rejection};
use rquickjs::{Ctx, Function, Object, Result, Value};

use super::host;
use crate::compile::Compiler;
use crate::failure::CallSite;
use crate::ffi::Bytecode;
use crate::lossless::Encoded;
use crate::native::{self, Invocation};
use crate::{arguments, json};

pub const NAMES: [&str; 3] = ["llm", "classify", "runAgent"];
/// No error is placed in it.
pub const FILE: &CStr = c"<basal>";

static CODE: LazyLock<Bytecode> = LazyLock::new(|| {
    let code = Compiler::new().and_then(|it| it.embedded(FILE, include_str!("models.js")));
    code.expect("the worker's own script compiles")
});

pub fn converse<'js>(call: &Invocation<'_, 'js>, function: &ApiFunction) -> Result<Value<'js>> {
    let (ctx, site) = (call.ctx(), CallSite::here(call.ctx())?);
    let args = match arguments::named(call, function) {
        Ok(args) => args,
        refused => return Ok(host::issue(call, &function.path, refused)?.into_value()),
    };
    let loaded = call.bridge().models.get().cloned();
    let models: Object = match loaded {
        Some(models) => models,
        None => CODE.run(ctx)?.get()?,
    };
    call.bridge().models.get_or_init(|| models.clone());
    let (host, sent) = (host_at(ctx, site.stack()?.into())?, json::decode(ctx, &args)?);
    let first = issued(ctx, site, &function.path, Ok(args))?;
    models.get::<_, Function>(&*function.path)?.call((host, first, sent))
}

/// The `Host` of one conversation. By its later calls, the script is no longer on the stack.
fn host_at<'js>(ctx: &Ctx<'js>, stack: Rc<str>) -> Result<Object<'js>> {
    let (host, same_stack) = (Object::new(ctx.clone())?, stack.clone());
    native::method(&host, "issue", move |call| {
        let args = json::encode(&call.arg(1)).map(|args| args.unwrap_or_else(|| "{}".into()));
        issued(call.ctx(), CallSite::at(call.ctx(), &same_stack)?, &call.text(0)?, args)
    })?;
    native::method(&host, "error", move |call| {
        let rejection = Rejection { code: &call.text(0)?, message: &call.text(1)?, data: None };
        CallSite::at(call.ctx(), &stack)?.into_host_error(&rejection)
    })?;
    Ok(host)
}

fn issued<'js>(
    ctx: &Ctx<'js>,
    site: CallSite<'js>,
    op: &str,
    args: Encoded<String>,
) -> Result<Object<'js>> {
    let (position, outcome) = host::issue_from(ctx, site, op, args)?;
    let issued = Object::new(ctx.clone())?;
    native::define(&issued, "position", position)?;
    native::define(&issued, "outcome", outcome)?;
    Ok(issued)
}
