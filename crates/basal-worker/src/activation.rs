//! One realm, from before its script starts until the script is over.

use std::rc::Rc;

use basal_proto::{Function as ApiFunction, NoteKind, Rejection, Start};
use rquickjs::context::intrinsic::{Date, Json, MapSet, Promise, Proxy, RegExp, TypedArrays};
use rquickjs::function::{Rest, This};
use rquickjs::{Context, Ctx, Function, Result, Value};

use crate::bridge::{Bridge, OpenCall, Waiter};
use crate::budget::Budget;
use crate::compile::Script;
use crate::failure::{self, Failure, Thrown};
use crate::globals::Purpose;
use crate::globals::tools::Names;
use crate::json::{self, Refusal};
use crate::link::Link;
use crate::{ffi, globals, hint, lossless, native, races, unhandled};

/// Left out: the compiler, `WeakRef` and `FinalizationRegistry`, and `performance`.
type Intrinsics = (Date, RegExp, Json, Proxy, MapSet, TypedArrays, Promise);

/// Where a script stopped, unless it failed.
pub enum Progress {
    Idle,
    Returned(String),
}

pub type Stop = std::result::Result<Progress, Failure>;

/// A runtime of its own with one context, used for one activation.
pub struct Realm {
    context: Context,
    budget: Rc<Budget>,
    pub purpose: Purpose,
}

impl Realm {
    pub fn new(
        link: &Rc<Link>,
        api: &[Rc<ApiFunction>],
        purpose: Purpose,
    ) -> std::result::Result<Self, Failure> {
        let budget = Rc::new(Budget::new(link.clone()));
        let context = ffi::metered_context::<Intrinsics>(&budget)
            .map_err(|error| Failure::new("script_error", error.to_string()))?;
        context.runtime().set_host_promise_rejection_tracker(Some(Box::new(unhandled::track)));
        context.with(|ctx| {
            Bridge::install(&ctx, link.clone())
                .and_then(|()| globals::install(&ctx, api, purpose))
                .map_err(|error| failure::caught(&ctx, error))
        })?;
        Ok(Self { context, budget, purpose })
    }

    pub fn is_small(&self) -> bool {
        self.budget.memory_bytes() < 1 << 20
    }

    pub fn ticks(&self) -> u64 {
        self.budget.ticks()
    }

    pub fn start(&self, start: &Start, script: &Script, toolbox: Option<Rc<Names>>) -> Stop {
        self.budget.begin(start);
        self.context.with(|ctx| {
            ffi::anchor_stack(&ctx);
            let bridge = Bridge::of(&ctx);
            bridge.begin(start);
            bridge.shifts.get_or_init(|| script.shifts.clone());
            bridge.libraries.get_or_init(|| script.libraries.clone());
            let given = match toolbox {
                Some(toolbox) => {
                    bridge.toolbox.get_or_init(|| toolbox);
                    Ok(())
                }
                None => give_inputs(&ctx, start),
            };
            self.hinted(advance(&ctx, given.and_then(|()| call_script(&ctx, script))))
        })
    }

    pub fn deliver(&self, position: u32, at: i64, outcome: Outcome) -> Stop {
        self.context.with(|ctx| {
            ffi::anchor_stack(&ctx);
            let bridge = Bridge::of(&ctx);
            bridge.now.set(at);
            match bridge.take_call(position)? {
                Some(call) => self.hinted(advance(&ctx, settle(&ctx, call, outcome))),
                None => Ok(Progress::Idle),
            }
        })
    }

    fn hinted(&self, stop: Stop) -> Stop {
        if self.purpose == Purpose::Program { stop.map_err(hint::add) } else { stop }
    }
}

type Outcome<'a> = std::result::Result<&'a str, Rejection<'a>>;

fn give_inputs(ctx: &Ctx, start: &Start) -> Result<()> {
    let inputs = [("trigger", start.trigger), ("params", start.params), ("self", start.owner)];
    for (name, value) in inputs {
        native::define(&ctx.globals(), name, json::decode(ctx, value)?)?;
    }
    Ok(())
}

fn call_script(ctx: &Ctx, script: &Script) -> Result<()> {
    let promise = script.code.run(ctx)?.get::<Function>()?.call(())?;
    Bridge::of(ctx).script.get_or_init(|| promise);
    Ok(())
}

fn settle<'js>(ctx: &Ctx<'js>, call: OpenCall<'js>, outcome: Outcome) -> Result<()> {
    match (call.waiter, outcome) {
        (Waiter::Promise { resolve, .. }, Ok(value)) => resolve.call((json::decode(ctx, value)?,)),
        (Waiter::Promise { reject, .. }, Err(rejection)) => {
            reject.call((call.site.into_host_error(&rejection)?,))
        }
        (Waiter::Timer { callback, args }, Ok(_)) => {
            let returned: Value = callback.call((Rest(args),))?;
            if returned.is_promise() { fail_on_rejection(returned) } else { Ok(()) }
        }
        // The script holds no promise to catch this with.
        (Waiter::Timer { .. }, Err(rejection)) => {
            Err(ctx.throw(call.site.into_host_error(&rejection)?))
        }
    }
}

/// An async callback that throws fails the run, as a plain one does.
fn fail_on_rejection(promise: Value) -> Result<()> {
    let ctx = promise.ctx().clone();
    let fail = native::function(&ctx, |call| {
        let failure = Thrown::read(&call.arg(0)).into();
        call.bridge().failure.get_or_init(|| failure);
        Ok(())
    })?;
    Bridge::of(&ctx).originals.then.call((This(promise), rquickjs::Undefined, fail))
}

/// Runs the microtasks that follow from `began`, and sees where that leaves the script.
fn advance(ctx: &Ctx, began: Result<()>) -> Stop {
    began.map_err(|error| failure::caught(ctx, error))?;
    ctx.drain_jobs().map_err(|job| match job.into_value(ctx) {
        Ok(thrown) => Thrown::read(&thrown),
        Err(error) => failure::caught(ctx, error),
    })?;
    let bridge = Bridge::of(ctx);
    if let Some(failure) = bridge.failure.get() {
        return Err(failure.clone());
    }
    let script = bridge.script.get().expect("a script that failed to start is not advanced");
    match script.result::<Value>() {
        Some(Ok(value)) if bridge.result.get().is_none() => {
            let json = result_of(&value)?;
            bridge.result.get_or_init(|| json);
        }
        Some(Err(error)) => return Err(failure::caught(ctx, error).into()),
        _ => {}
    }
    match bridge.result.get() {
        // As in Node, work that the script started and did not await is finished first.
        Some(json) if !bridge.has_work_left() => finish(ctx, json),
        None if bridge.open_calls() == 0 => {
            let message = "the script awaits a promise, but no call or timer is open, \
                           so nothing can wake it";
            Err(Failure::new("stuck", message))
        }
        _ => {
            races::review_waits(ctx).map_err(|error| failure::caught(ctx, error))?;
            Ok(Progress::Idle)
        }
    }
}

fn finish(ctx: &Ctx, result: &str) -> Stop {
    if let Some(thrown) = unhandled::first(ctx) {
        return Err(thrown.into());
    }
    let bridge = Bridge::of(ctx);
    if let Some((site, warning)) = bridge.dropped_code() {
        bridge.note(NoteKind::Warn, site.placed(warning));
    }
    Ok(Progress::Returned(result.to_owned()))
}

fn result_of(value: &Value) -> std::result::Result<String, Failure> {
    let refusal = match lossless::encode_result(value) {
        Ok(Some(json)) => return Ok(json),
        Ok(None) if value.is_function() || value.is_symbol() => {
            Refusal::Invalid("a function or symbol cannot be written as JSON".into())
        }
        Ok(None) => return Ok("null".into()),
        Err(refusal) => refusal,
    };
    Err(Failure::new(refusal.code("invalid_result"), refusal.message("the script's result")))
}
