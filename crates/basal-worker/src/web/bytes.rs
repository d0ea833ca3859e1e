//! The bytes behind a buffer or a view of one.

use rquickjs::{Exception, Object, Result, Value};

use crate::ffi::{self, Kind};

/// Lends the bytes of `source` to `work`, which must not run JavaScript.
pub fn with_bytes<T>(source: &Value, work: impl FnOnce(&mut [u8]) -> T) -> Result<T> {
    let refuse = || Exception::throw_type(source.ctx(), "expected an ArrayBuffer or a view of one");
    let object = source.as_object().ok_or_else(refuse)?;
    match ffi::kind(object)? {
        Kind::Buffer => ffi::with_buffer(object, work),
        Kind::DataView | Kind::IntegerArray | Kind::FloatArray => {
            let buffer: Object = object.get("buffer")?;
            let offset: usize = object.get("byteOffset")?;
            let length: usize = object.get("byteLength")?;
            // A script can redefine those three, so the range is checked.
            ffi::with_buffer(&buffer, |bytes| {
                Some(work(bytes.get_mut(offset..)?.get_mut(..length)?))
            })?
            .ok_or_else(refuse)
        }
        _ => Err(refuse()),
    }
}
