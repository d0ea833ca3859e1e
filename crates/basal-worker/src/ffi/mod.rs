//! The parts of QuickJS for which rquickjs has no safe interface.
#![allow(unsafe_code)]

pub mod promise;

use std::ffi::CStr;
use std::ptr;
use std::rc::Rc;

use rquickjs::allocator::{Allocator, RustAllocator};
use rquickjs::{Context, Ctx, Error, JsLifetime, Object, Result, Runtime, Value, qjs};

use crate::bridge::Bridge;
use crate::budget::{Budget, STACK_BYTES};
use crate::web::class::Instance;

// SAFETY: `Changed` is the same type, with its one lifetime replaced.
unsafe impl<'js> JsLifetime<'js> for Bridge<'js> {
    type Changed<'to> = Bridge<'to>;
}

// SAFETY: as above.
unsafe impl<'js> JsLifetime<'js> for Instance<'js> {
    type Changed<'to> = Instance<'to>;
}

/// Charges every block to a budget. QuickJS's own limit throws an error that scripts can catch.
struct Metered(Rc<Budget>);

impl Metered {
    /// Records that `block`, fresh from `RustAllocator` or null, replaces `old_bytes`.
    fn record(&self, old_bytes: usize, block: *mut u8) -> *mut u8 {
        if !block.is_null() {
            // SAFETY: the block is live and came from `RustAllocator`.
            self.0.resized(old_bytes, unsafe { RustAllocator::usable_size(block) });
        }
        block
    }
}

// SAFETY: every block comes from `RustAllocator` and goes back to it; a refusal is a null pointer.
unsafe impl Allocator for Metered {
    fn alloc(&mut self, size: usize) -> *mut u8 {
        if !self.0.admits(size) {
            return ptr::null_mut();
        }
        self.record(0, RustAllocator.alloc(size))
    }

    fn calloc(&mut self, count: usize, size: usize) -> *mut u8 {
        if !self.0.admits(count.saturating_mul(size)) {
            return ptr::null_mut();
        }
        self.record(0, RustAllocator.calloc(count, size))
    }

    unsafe fn dealloc(&mut self, block: *mut u8) {
        // SAFETY: the caller passes a live block of ours.
        unsafe {
            self.0.resized(RustAllocator::usable_size(block), 0);
            RustAllocator.dealloc(block);
        }
    }

    unsafe fn realloc(&mut self, block: *mut u8, size: usize) -> *mut u8 {
        if block.is_null() {
            return self.alloc(size);
        }
        // SAFETY: the caller passes a live block of ours.
        let old_bytes = unsafe { RustAllocator::usable_size(block) };
        if size > old_bytes && !self.0.admits(size - old_bytes) {
            return ptr::null_mut();
        }
        // SAFETY: as above.
        self.record(old_bytes, unsafe { RustAllocator.realloc(block, size) })
    }

    unsafe fn usable_size(block: *mut u8) -> usize {
        // SAFETY: the caller passes a live block of ours.
        unsafe { RustAllocator::usable_size(block) }
    }
}

/// A new runtime and context whose memory, CPU and stack are charged to `budget`.
pub fn metered_context<I: rquickjs::context::Intrinsic>(budget: &Rc<Budget>) -> Result<Context> {
    let runtime = Runtime::new_with_alloc(Metered(budget.clone()))?;
    runtime.set_max_stack_size(STACK_BYTES);
    let context = Context::custom::<I>(&runtime)?;
    let (budget, raw) = (budget.clone(), context.get_runtime_ptr());
    runtime.set_interrupt_handler(Some(Box::new(move || {
        let stop = !budget.tick();
        if stop {
            // The `Promise` constructor swallows an interrupt. With no stack it cannot be called.
            // SAFETY: the runtime owns this handler, so it is alive.
            unsafe { qjs::JS_SetMaxStackSize(raw, 1) };
        }
        stop
    })));
    Ok(context)
}

/// Measures the stack budget from here, wherever the realm was built.
pub fn anchor_stack(ctx: &Ctx) {
    // SAFETY: a context's runtime outlives it.
    unsafe { qjs::JS_UpdateStackTop(qjs::JS_GetRuntime(ctx.as_raw().as_ptr())) }
}

/// Adds `atob`, `btoa` and `DOMException`.
pub fn add_base64(ctx: &Ctx) -> Result<()> {
    // SAFETY: the context is live.
    let status = unsafe { qjs::JS_AddIntrinsicAToB(ctx.as_raw().as_ptr()) };
    if status == 0 { Ok(()) } else { Err(Error::Exception) }
}

/// # Safety
/// `raw` must be a value of `ctx` that the caller owns, or the mark of an exception.
unsafe fn own<'js>(ctx: &Ctx<'js>, raw: qjs::JSValue) -> Result<Value<'js>> {
    // SAFETY: by the caller's promise.
    unsafe {
        if qjs::JS_IsException(raw) {
            return Err(Error::Exception);
        }
        Ok(Value::from_raw(ctx.clone(), raw))
    }
}

/// Bytes that QuickJS wrote. It trusts what it reads back, so nothing else can make one.
pub struct Serialized(Vec<u8>);

impl Serialized {
    fn new(value: &Value, flags: u32) -> Result<Self> {
        let ctx = value.ctx().as_raw().as_ptr();
        let mut length = 0;
        // SAFETY: the value is live, and a block that is not null holds `length` bytes and is ours
        // to free.
        unsafe {
            let block = qjs::JS_WriteObject(ctx, &mut length, value.as_raw(), flags as _);
            if block.is_null() {
                return Err(Error::Exception);
            }
            let bytes = std::slice::from_raw_parts(block, length as usize).to_vec();
            qjs::js_free(ctx, block.cast());
            Ok(Self(bytes))
        }
    }

    fn read<'js>(&self, ctx: &Ctx<'js>, flags: u32) -> Result<Value<'js>> {
        let (bytes, length) = (self.0.as_ptr(), self.0.len() as _);
        // SAFETY: this build of QuickJS wrote the bytes, and copies what it needs of them.
        unsafe { own(ctx, qjs::JS_ReadObject(ctx.as_raw().as_ptr(), bytes, length, flags as _)) }
    }
}

/// A compiled script, which any realm can run.
pub struct Bytecode(Serialized);

impl Bytecode {
    /// Compiles `source`, whose first line has the number `first_line`, and runs none of it.
    pub fn compile(ctx: &Ctx, name: &CStr, first_line: i32, source: &str) -> Result<Self> {
        let terminated = [source.as_bytes(), b"\0"].concat();
        let mut options = qjs::JSEvalOptions {
            version: qjs::JS_EVAL_OPTIONS_VERSION as _,
            eval_flags: (qjs::JS_EVAL_TYPE_GLOBAL | qjs::JS_EVAL_FLAG_COMPILE_ONLY) as _,
            filename: name.as_ptr(),
            line_num: first_line,
        };
        let (text, length) = (terminated.as_ptr().cast(), source.len() as _);
        // SAFETY: the text has a zero after `length` bytes, and it and the name outlive the call.
        let function =
            unsafe { own(ctx, qjs::JS_Eval2(ctx.as_raw().as_ptr(), text, length, &mut options)) }?;
        Serialized::new(&function, qjs::JS_WRITE_OBJ_BYTECODE).map(Self)
    }

    pub fn run<'js>(&self, ctx: &Ctx<'js>) -> Result<Value<'js>> {
        let function = self.0.read(ctx, qjs::JS_READ_OBJ_BYTECODE)?;
        let raw = ctx.as_raw().as_ptr();
        // SAFETY: `JS_EvalFunction` consumes one reference, so it is given its own.
        unsafe { own(ctx, qjs::JS_EvalFunction(raw, qjs::JS_DupValue(raw, function.as_raw()))) }
    }
}

/// Copies a date, regular expression, buffer, typed array or boxed primitive.
pub fn copy_builtin<'js>(value: &Value<'js>) -> Result<Value<'js>> {
    Serialized::new(value, qjs::JS_WRITE_OBJ_REFERENCE)?
        .read(value.ctx(), qjs::JS_READ_OBJ_REFERENCE)
}

/// What an object really is, whatever its prototype says.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    Array,
    Error,
    Map,
    Set,
    RegExp,
    Buffer,
    DataView,
    IntegerArray,
    FloatArray,
    Other,
}

pub fn kind(object: &Object) -> Result<Kind> {
    const LAST_INTEGER_TYPE: i32 = qjs::JSTypedArrayEnum_JS_TYPED_ARRAY_BIG_UINT64 as _;
    let (raw, plain) = (object.as_raw(), Object::new(object.ctx().clone())?);
    // SAFETY: these only read the class of a live object.
    Ok(unsafe {
        match qjs::JS_GetTypedArrayType(raw) {
            element @ 0.. if element <= LAST_INTEGER_TYPE => Kind::IntegerArray,
            0.. => Kind::FloatArray,
            _ if qjs::JS_GetClassID(raw) == qjs::JS_GetClassID(plain.as_raw()) => Kind::Plain,
            _ if qjs::JS_IsArray(raw) => Kind::Array,
            _ if qjs::JS_IsError(raw) => Kind::Error,
            _ if qjs::JS_IsMap(raw) => Kind::Map,
            _ if qjs::JS_IsSet(raw) => Kind::Set,
            _ if qjs::JS_IsRegExp(raw) => Kind::RegExp,
            _ if qjs::JS_IsArrayBuffer(raw) => Kind::Buffer,
            _ if qjs::JS_IsDataView(raw) => Kind::DataView,
            _ => Kind::Other,
        }
    })
}

/// QuickJS's own numbers for its built-in classes.
pub mod class {
    pub const OBJECT: u32 = 1;
    pub const ARRAY: u32 = 2;
    pub const ERROR: u32 = 3;
    pub const NUMBER: u32 = 4;
    pub const STRING: u32 = 5;
    pub const BOOLEAN: u32 = 6;
    pub const DATE: u32 = 10;
    /// A built-in function that holds values, as those that `Promise.all` gives to `then` do.
    pub const C_FUNCTION_DATA: u32 = 15;
    pub const PROXY: u32 = 51;
    pub const PROMISE: u32 = 52;
    pub const PROMISE_RESOLVE_FUNCTION: u32 = 53;
    pub const ASYNC_FUNCTION_RESOLVE: u32 = 56;
    pub const DOM_EXCEPTION: u32 = 64;
    pub const RAW_JSON: u32 = 66;
    /// The classes from here on are basal's own.
    pub const FIRST_CUSTOM: u32 = 67;
}

/// One of [`class`] for an object, and 0 for any other value.
pub fn class_of(value: &Value) -> u32 {
    // SAFETY: this only reads the class of a live value.
    unsafe { qjs::JS_GetClassID(value.as_raw()) }
}

/// Lends the bytes of an `ArrayBuffer` to `work`, which must not run JavaScript.
pub fn with_buffer<T>(buffer: &Object, work: impl FnOnce(&mut [u8]) -> T) -> Result<T> {
    let mut length = 0;
    // SAFETY: a pointer that is not null is to `length` bytes, which only JavaScript could move or
    // touch while they are lent. Buffers are never shared, and none borrows Rust's memory.
    unsafe {
        let ctx = buffer.ctx().as_raw().as_ptr();
        let bytes = qjs::JS_GetArrayBuffer(ctx, &mut length, buffer.as_raw());
        if bytes.is_null() {
            return Err(Error::Exception);
        }
        Ok(work(std::slice::from_raw_parts_mut(bytes, length as usize)))
    }
}
