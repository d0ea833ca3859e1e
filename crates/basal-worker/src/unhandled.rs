//! Rejections that a script has left without a handler. It may add one late, so they count only when
//! it returns.

use std::collections::HashMap;

use rquickjs::{Ctx, Value};

use crate::bridge::Bridge;
use crate::failure::Thrown;

#[derive(Default)]
pub struct Unhandled<'js> {
    count: u64,
    /// By promise: its place among the rejections, and its reason.
    reasons: HashMap<Value<'js>, (u64, Value<'js>)>,
}

/// QuickJS calls this at a rejection without a handler, and again if one is added.
pub fn track<'js>(ctx: Ctx<'js>, promise: Value<'js>, reason: Value<'js>, is_handled: bool) {
    let bridge = Bridge::of(&ctx);
    let Unhandled { count, reasons } = &mut *bridge.unhandled.borrow_mut();
    *count += 1;
    if is_handled {
        reasons.remove(&promise);
    } else {
        reasons.insert(promise, (*count, reason));
    }
}

/// The earliest, but for the calls that a dry run only recorded.
pub fn first(ctx: &Ctx) -> Option<Thrown> {
    let mut reasons = Vec::from_iter(Bridge::of(ctx).unhandled.take().reasons.into_values());
    reasons.sort_by_key(|(order, _)| *order);
    reasons.iter().map(|(_, reason)| Thrown::read(reason)).find(|it| !it.was_captured())
}
