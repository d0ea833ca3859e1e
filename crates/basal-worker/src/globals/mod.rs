//! What a script finds in a fresh realm.

mod console;
mod determinism;
mod host;
pub mod inspect;
mod time;

use std::cell::Cell;
use std::rc::Rc;

use basal_proto::Function;
use rquickjs::{Ctx, Object, Result};

use crate::{ffi, json, native, web};

pub fn install(ctx: &Ctx, api: &[Rc<Function>]) -> Result<()> {
    determinism::install(ctx)?;
    time::install(ctx)?;
    json::install(ctx)?;
    host::install(ctx, api)?;
    ffi::add_base64(ctx)?;
    native::method(&ctx.globals(), "step", console::step)?;
    native::method(&ctx.globals(), "structuredClone", web::clone::structured_clone)?;
    on_first_use(ctx, "console", console::build)?;
    on_first_use(ctx, "crypto", web::crypto::build)?;
    on_first_use(ctx, "TextEncoder", web::encoding::build_encoder)?;
    on_first_use(ctx, "TextDecoder", web::encoding::build_decoder)?;
    on_first_use(ctx, "URL", web::url::build)?;
    on_first_use(ctx, "URLSearchParams", web::search_params::build)
}

/// Most scripts use few of these, and every realm would pay for all of them.
fn on_first_use<'js>(
    ctx: &Ctx<'js>,
    name: &'static str,
    build: fn(&Ctx<'js>) -> Result<Object<'js>>,
) -> Result<()> {
    let built = Cell::new(None);
    native::accessor(
        &ctx.globals(),
        name,
        move |call| {
            if built.get().is_none() {
                built.set(Some(call.bridge().keep(build(call.ctx())?.into_value())));
            }
            Ok(built.get().map(|kept| call.bridge().kept(kept)))
        },
        move |call| native::define_hidden(&call.ctx().globals(), name, call.arg(0)),
    )
}
