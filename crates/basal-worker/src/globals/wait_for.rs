//! A program's `waitFor`, which asks a condition again after each `sleep`.

use rquickjs::function::This;
use rquickjs::{Coerced, Ctx, Error, Function, Promise, Result, Value};

use basal_proto::Rejection;

use super::host;
use crate::bridge::{Bridge, Kept};
use crate::failure::CallSite;
use crate::native::{self, Invocation};

const DEFAULT_TIMEOUT_MS: i64 = 30_000;
const DEFAULT_INTERVAL_MS: i64 = 1_000;
const UNITS: [(&str, f64); 5] = [("ms", 1.0), ("s", 1e3), ("m", 6e4), ("h", 3.6e6), ("d", 8.64e7)];

#[derive(Clone, Copy)]
struct Wait {
    condition: Kept,
    resolve: Kept,
    reject: Kept,
    /// Made at the start, so that it has the place of the call.
    timed_out: Kept,
    deadline: i64,
    interval: i64,
}

pub fn wait_for<'js>(call: &Invocation<'_, 'js>) -> Result<Promise<'js>> {
    let condition = call.callback(0, "waitFor")?;
    let timeout = option_ms(call, "timeout")?.unwrap_or(DEFAULT_TIMEOUT_MS);
    let interval = option_ms(call, "interval")?.unwrap_or(DEFAULT_INTERVAL_MS).max(1);
    let message = &format!("waitFor: the condition was still not met after {timeout} ms");
    let rejection = Rejection { code: "timeout", message, data: None };
    let timed_out = CallSite::here(call.ctx())?.into_host_error(&rejection)?;
    let (promise, resolve, reject) = call.ctx().promise()?;
    let bridge = call.bridge();
    let wait = Wait {
        condition: bridge.keep(condition.into_value()),
        resolve: bridge.keep(resolve.into_value()),
        reject: bridge.keep(reject.into_value()),
        timed_out: bridge.keep(timed_out),
        deadline: bridge.now.get().saturating_add(timeout),
        interval,
    };
    wait.ask(call)?;
    Ok(promise)
}

fn option_ms(call: &Invocation, name: &str) -> Result<Option<i64>> {
    let Some(options) = call.given(1) else { return Ok(None) };
    let Some(options) = options.into_object() else {
        return Err(call.type_error("waitFor takes its options as {timeout, interval}"));
    };
    let is_unknown = |key: &String| !["timeout", "interval"].contains(&key.as_str());
    if let Some(key) = options.keys().flatten().find(is_unknown)
        && call.bridge().checks_arguments()
    {
        return Err(call.type_error(&format!(
            "waitFor has no option `{key}`; it takes {{timeout, interval}}"
        )));
    }
    let value: Value = options.get(name)?;
    if value.is_undefined() {
        return Ok(None);
    }
    let ms = if value.is_string() { duration(&native::text(&value)?) } else { value.as_number() };
    let ms = ms.filter(|ms| *ms >= 0.0).ok_or_else(|| {
        call.type_error(&format!("waitFor: {name} is milliseconds, or a duration such as \"90s\""))
    })?;
    Ok(Some(ms as i64))
}

fn duration(text: &str) -> Option<f64> {
    UNITS.iter().find_map(|(unit, ms)| Some(text.strip_suffix(unit)?.parse::<f64>().ok()? * ms))
}

impl Wait {
    fn ask(self, call: &Invocation) -> Result<()> {
        let (answer, resolve, reject) = call.ctx().promise()?;
        match call.bridge().kept(self.condition).get::<Function>()?.call::<_, Value>(()) {
            Ok(value) => resolve.call::<_, ()>((value,))?,
            Err(Error::Exception) => reject.call::<_, ()>((call.ctx().catch(),))?,
            Err(error) => return Err(error),
        }
        self.after(call.ctx(), answer, Self::judge)
    }

    fn judge(self, call: &Invocation) -> Result<()> {
        let bridge = call.bridge();
        let left = self.deadline.saturating_sub(bridge.now.get());
        if call.arg(0).get::<Coerced<bool>>()?.0 {
            bridge.kept(self.resolve).get::<Function>()?.call((call.arg(0),))
        } else if left <= 0 {
            bridge.kept(self.reject).get::<Function>()?.call((bridge.kept(self.timed_out),))
        } else {
            let args = format!(r#"{{"duration":{}}}"#, self.interval.min(left));
            self.after(call.ctx(), host::issue(call, host::SLEEP, Ok(args))?, Self::ask)
        }
    }

    fn after<'js>(
        self,
        ctx: &Ctx<'js>,
        promise: Promise<'js>,
        next: fn(Self, &Invocation) -> Result<()>,
    ) -> Result<()> {
        let next = native::function(ctx, move |call| next(self, call))?;
        let bridge = Bridge::of(ctx);
        bridge.originals.then.call((This(promise), next, bridge.kept(self.reject)))
    }
}
