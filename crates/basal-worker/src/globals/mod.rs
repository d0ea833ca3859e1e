//! What a script finds in a fresh realm.

mod console;
mod determinism;
pub mod host;
pub mod inspect;
pub mod models;
pub mod require;
mod time;
pub mod tools;
mod wait_for;

use std::cell::Cell;
use std::rc::Rc;

use basal_proto::Function;
use rquickjs::{Ctx, Object, Result};

use crate::{ffi, json, native, web};

/// What a realm is built to run.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Flow,
    Program,
}

pub fn install(ctx: &Ctx, api: &[Rc<Function>], purpose: Purpose) -> Result<()> {
    determinism::install(ctx)?;
    time::install(ctx)?;
    json::install(ctx)?;
    match purpose {
        Purpose::Flow => install_for_flow(ctx, api)?,
        Purpose::Program => install_for_program(ctx, api)?,
    }
    ffi::add_base64(ctx)?;
    native::method(&ctx.globals(), "structuredClone", web::clone::structured_clone)?;
    on_first_use(ctx, "console", console::build)?;
    on_first_use(ctx, "crypto", web::crypto::build)?;
    on_first_use(ctx, "TextEncoder", web::encoding::build_encoder)?;
    on_first_use(ctx, "TextDecoder", web::encoding::build_decoder)?;
    on_first_use(ctx, "URL", web::url::build)?;
    on_first_use(ctx, "URLSearchParams", web::search_params::build)
}

fn install_for_flow(ctx: &Ctx, api: &[Rc<Function>]) -> Result<()> {
    let globals = ctx.globals();
    native::method(&globals, "random", determinism::random)?;
    native::method(&globals, "now", time::now)?;
    native::method(&globals, "formatTime", time::format_time)?;
    native::method(&globals, "require", require::require)?;
    native::method(&globals, "step", console::step)?;
    host::install(ctx, api)
}

fn install_for_program(ctx: &Ctx, api: &[Rc<Function>]) -> Result<()> {
    let is_timer = |it: &&Rc<Function>| [host::SLEEP, host::SET_TIMEOUT].contains(&&*it.path);
    host::install(ctx, &Vec::from_iter(api.iter().filter(is_timer).cloned()))?;
    native::method(&ctx.globals(), "waitFor", wait_for::wait_for)?;
    on_first_use(ctx, "tools", tools::build)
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
