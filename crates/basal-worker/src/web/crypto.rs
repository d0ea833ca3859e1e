//! `crypto`, drawing on the run's seed.

use rquickjs::{Ctx, Object, Result, Value};

use super::bytes::with_bytes;
use super::dom_error;
use crate::ffi::{self, Kind};
use crate::native::{self, Invocation};

const MAX_RANDOM_BYTES: usize = 65_536;

pub fn build<'js>(ctx: &Ctx<'js>) -> Result<Object<'js>> {
    let crypto = Object::new(ctx.clone())?;
    native::method(&crypto, "randomUUID", random_uuid)?;
    native::method(&crypto, "getRandomValues", get_random_values)?;
    Ok(crypto)
}

fn random_uuid(call: &Invocation) -> Result<String> {
    let mut bytes = [0; 16];
    call.bridge().fill_random(&mut bytes);
    // Version 4, variant 1.
    bytes[6] = bytes[6] & 0x0F | 0x40;
    bytes[8] = bytes[8] & 0x3F | 0x80;
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    Ok([&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-"))
}

fn get_random_values<'js>(call: &Invocation<'_, 'js>) -> Result<Value<'js>> {
    let (array, bridge) = (call.arg(0), call.bridge());
    if array.as_object().map(ffi::kind).transpose()? != Some(Kind::IntegerArray) {
        let message = "getRandomValues needs a typed array of integers";
        return Err(dom_error(call.ctx(), "TypeMismatchError", message));
    }
    let fill =
        |bytes: &mut [u8]| (bytes.len() <= MAX_RANDOM_BYTES).then(|| bridge.fill_random(bytes));
    if with_bytes(&array, fill)?.is_none() {
        let message = format!("getRandomValues fills at most {MAX_RANDOM_BYTES} bytes");
        return Err(dom_error(call.ctx(), "QuotaExceededError", &message));
    }
    Ok(array)
}
