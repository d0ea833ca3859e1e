//! The script's clock, which stands at the time of the last delivery.

use jiff::Timestamp;
use jiff::fmt::strtime::{BrokenDownTime, Config, PosixCustom};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use rquickjs::function::{Args, Constructor};
use rquickjs::object::Property;
use rquickjs::{Coerced, Ctx, IntoJs, Object, Result, Value};

use crate::bridge::{Bridge, Kept};
use crate::native::{self, Invocation};

/// A pattern can pad each field to 255 bytes, outside the script's memory budget.
const MAX_PATTERN_BYTES: usize = 4096;

pub fn install(ctx: &Ctx) -> Result<()> {
    let globals = ctx.globals();

    // The original reads the real clock, so no path may lead back to it.
    let original: Object = globals.get("Date")?;
    let kept = Bridge::of(ctx).keep(original.clone().into_value());
    let date = native::function(ctx, move |call| new_date(call, kept))?;
    let date = date.with_name("Date")?.with_length(7)?.with_constructor(true);
    let prototype: Object = original.get("prototype")?;
    native::define_hidden(&prototype, "constructor", date.clone())?;
    date.prop("prototype", Property::from(prototype))?;
    native::method(&date, "now", now)?;
    for name in ["parse", "UTC"] {
        native::define_hidden(&date, name, original.get::<_, Value>(name)?)?;
    }
    native::define_hidden(&globals, "Date", date)
}

pub fn now(call: &Invocation) -> Result<f64> {
    Ok(call.bridge().now.get() as f64)
}

fn new_date<'js>(call: &Invocation<'_, 'js>, original: Kept) -> Result<Value<'js>> {
    let original: Constructor = call.bridge().kept(original).get()?;
    if !call.is_new() {
        return native::text(&original.construct((now(call)?,))?)?.into_js(call.ctx());
    }
    let given = call.args_from(0);
    let mut args = Args::new(call.ctx().clone(), given.len().max(1));
    args.this(call.this())?;
    if given.is_empty() {
        args.push_arg(now(call)?)?;
    }
    args.push_args(given)?;
    original.construct_args(args)
}

/// Zones come from the database built into the worker, so every machine agrees.
pub fn format_time(call: &Invocation) -> Result<String> {
    let refuse = |cause: &str| call.range_error(&format!("formatTime: {cause}"));
    let Coerced::<f64>(ms) = call.arg(0).get()?;
    let instant = Timestamp::from_millisecond(ms as i64).ok().filter(|_| ms.is_finite());
    let instant = instant.ok_or_else(|| {
        refuse("the time must be a Date or Unix milliseconds, in the years -9999 to 9999")
    })?;
    if !call.arg(1).is_string() {
        return Err(call.type_error("formatTime needs a pattern, such as '%Y-%m-%d %H:%M'"));
    }
    let pattern = call.text(1)?;
    if pattern.len() > MAX_PATTERN_BYTES {
        return Err(refuse(&format!("the pattern is over {MAX_PATTERN_BYTES} bytes")));
    }
    let zone = match call.optional_text(2)? {
        None => TimeZone::UTC,
        Some(name) => TimeZoneDatabase::bundled().get(&name).map_err(|_| {
            refuse(&format!("{name:?} is not an IANA time zone, such as \"Europe/Zurich\""))
        })?,
    };
    BrokenDownTime::from(&instant.to_zoned_datetime(zone))
        .to_string_with_config(&Config::new().custom(PosixCustom::new()), pattern)
        .map_err(|error| refuse(&error.to_string()))
}
