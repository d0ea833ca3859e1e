//! Who is waiting for a promise.
//!
//! JavaScript cannot ask that, and QuickJS's promise hook says nothing of `await`. So this reads the
//! engine's own structures, as `quickjs.c` declares them. `Cargo.toml` pins that version, and the
//! tests of races fail on any other layout.

use std::ffi::{c_int, c_void};

use rquickjs::{Ctx, Value};
use rquickjs_sys::{JS_DupValue, JS_GetAnyOpaque, JSValue};

use super::class;

/// One `then` or `await` on a promise.
pub enum Reaction<'js> {
    /// It leads to another promise. `runs_script` if code of the script's runs on the way.
    Settles { next: Value<'js>, runs_script: bool },
    /// It would resolve a promise that something else has resolved: it has lost a race.
    TooLate,
    /// It resumes an async generator, or the like.
    Other,
}

#[repr(C)]
struct Link {
    prev: *const Link,
    next: *const Link,
}

/// The start of `JSPromiseData`.
#[repr(C)]
struct PromiseData {
    state: c_int,
    on_fulfilled: Link,
}

/// `JSPromiseReactionData`.
#[repr(C)]
struct ReactionData {
    link: Link,
    resolving_functions: [JSValue; 2],
    handler: JSValue,
}

/// `JSPromiseFunctionData`.
#[repr(C)]
struct ResolveData {
    promise: JSValue,
    shared: *const Resolved,
}

/// `JSPromiseFunctionDataResolved`.
#[repr(C)]
struct Resolved {
    references: c_int,
    is_resolved: bool,
}

/// The start of `JSAsyncFunctionData`.
#[repr(C)]
struct AsyncFunctionData {
    header: Link,
    resolving_functions: [JSValue; 2],
}

/// `JSCFunctionDataRecord`.
#[repr(C)]
struct FunctionData {
    function: *const c_void,
    length: u8,
    count: u8,
    magic: u16,
    values: [JSValue; 0],
}

/// The reactions of a promise that is pending, newest first, until `visit` gives something. `visit`
/// must not run JavaScript.
pub fn find_reaction<'js, T>(
    promise: &Value<'js>,
    mut visit: impl FnMut(Reaction<'js>) -> Option<T>,
) -> Option<T> {
    // SAFETY: `promise` keeps its reactions alive, and they keep alive all that they point to. Only
    // JavaScript changes the list. Each of its links but the head starts a `ReactionData`.
    unsafe {
        let head =
            &raw const (*data::<PromiseData>(promise.as_raw(), class::PROMISE)?).on_fulfilled;
        let mut link = (*head).prev;
        while link != head {
            if let Some(found) = visit(read(promise.ctx(), &*link.cast())) {
                return Some(found);
            }
            link = (*link).prev;
        }
        None
    }
}

/// The promise that `function` is the `resolve` of, if it is one.
pub fn promise_resolved_by<'js>(function: &Value<'js>) -> Option<Value<'js>> {
    // SAFETY: `function` is live and owns its promise, and the new value has a reference of its own.
    unsafe {
        let resolve = data::<ResolveData>(function.as_raw(), class::PROMISE_RESOLVE_FUNCTION)?;
        let promise = JS_DupValue(function.ctx().as_raw().as_ptr(), (*resolve).promise);
        Some(Value::from_raw(function.ctx().clone(), promise))
    }
}

/// # Safety
/// `reaction` must be a live reaction of a promise of `ctx`.
unsafe fn read<'js>(ctx: &Ctx<'js>, reaction: &ReactionData) -> Reaction<'js> {
    // SAFETY: every value read here is owned by the reaction, or by something that it owns. `data`
    // gives a pointer only for an object of the class that has that structure.
    unsafe {
        let resolve_data =
            |function| data::<ResolveData>(function, class::PROMISE_RESOLVE_FUNCTION);
        let settles = |resolve: *const ResolveData, runs_script| {
            let next = JS_DupValue(ctx.as_raw().as_ptr(), (*resolve).promise);
            Reaction::Settles { next: Value::from_raw(ctx.clone(), next), runs_script }
        };
        let is_resolved = |resolve: *const ResolveData| (*(*resolve).shared).is_resolved;
        let handler = reaction.handler;

        // `Promise.race` and `Promise.any` pass their `resolve` to `then`, and so does a promise that
        // is resolved with another.
        if let Some(resolve) = resolve_data(handler) {
            return if is_resolved(resolve) { Reaction::TooLate } else { settles(resolve, false) };
        }
        if let Some(function) = data::<AsyncFunctionData>(handler, class::ASYNC_FUNCTION_RESOLVE) {
            let resolve = resolve_data((*function).resolving_functions[0]);
            return resolve.map_or(Reaction::Other, |resolve| settles(resolve, true));
        }
        // `Promise.all` and `allSettled` pass a function that holds their `resolve`. Once one of their
        // promises has failed, the others still go on.
        let function = data::<FunctionData>(handler, class::C_FUNCTION_DATA);
        if let Some(function) = function {
            let values = (&raw const (*function).values).cast::<JSValue>();
            let mut held = (0..(*function).count).map(|index| *values.add(index.into()));
            if let Some(resolve) = held.find_map(resolve_data) {
                return if is_resolved(resolve) {
                    Reaction::Other
                } else {
                    settles(resolve, false)
                };
            }
        }
        let class = rquickjs_sys::JS_GetClassID(handler);
        let runs_script = function.is_none() && (1..class::FIRST_CUSTOM).contains(&class);
        let resolve = resolve_data(reaction.resolving_functions[0]);
        resolve.map_or(Reaction::Other, |resolve| settles(resolve, runs_script))
    }
}

/// The structure behind an object, if it is of this class.
///
/// # Safety
/// `value` must be live.
unsafe fn data<T>(value: JSValue, class: u32) -> Option<*const T> {
    let mut found = 0;
    // SAFETY: by the caller's promise.
    let data = unsafe { JS_GetAnyOpaque(value, &mut found) };
    (found == class && !data.is_null()).then_some(data.cast_const().cast())
}
