//! `TextEncoder` and `TextDecoder`, for UTF-8.

use rquickjs::{Ctx, Object, Result, TypedArray, Value};

use super::bytes::with_bytes;
use super::class::Builder;
use crate::native::{self, Invocation};

const UTF8_LABELS: &[&str] =
    &["utf-8", "utf8", "unicode-1-1-utf-8", "unicode11utf8", "unicode20utf8", "x-unicode20utf8"];

pub fn build_encoder<'js>(ctx: &Ctx<'js>) -> Result<Object<'js>> {
    let class = Builder::new(ctx, "TextEncoder", |_, _| Ok(()))?;
    class.read_only("encoding", |_| Ok("utf-8"))?;
    class.method("encode", |call, _| {
        let text = call.optional_text(0)?.unwrap_or_default();
        TypedArray::<u8>::new_copy(call.ctx().clone(), text)
    })?;
    class.method("encodeInto", |call, _| {
        let text = call.text(0)?;
        let fitted = with_bytes(&call.arg(1), |bytes| {
            let fitted = &text[..text.floor_char_boundary(bytes.len())];
            bytes[..fitted.len()].copy_from_slice(fitted.as_bytes());
            fitted
        })?;
        let progress = Object::new(call.ctx().clone())?;
        native::define(&progress, "read", fitted.encode_utf16().count())?;
        native::define(&progress, "written", fitted.len())?;
        Ok(progress)
    })?;
    Ok(class.constructor)
}

pub fn build_decoder<'js>(ctx: &Ctx<'js>) -> Result<Object<'js>> {
    let class = Builder::new(ctx, "TextDecoder", |call, fields| {
        if let Some(label) = call.optional_text(0)?
            && !UTF8_LABELS.contains(&label.trim_ascii().to_ascii_lowercase().as_str())
        {
            return Err(call.range_error(&format!("TextDecoder reads only utf-8, not {label:?}")));
        }
        fields.set("fatal", call.flag(1, "fatal")?)?;
        fields.set("ignoreBOM", call.flag(1, "ignoreBOM")?)?;
        begin_stream(fields)
    })?;
    class.read_only("encoding", |_| Ok("utf-8"))?;
    for name in ["fatal", "ignoreBOM"] {
        class.read_only(name, move |fields| fields.get::<_, Value>(name))?;
    }
    class.method("decode", decode)?;
    Ok(class.constructor)
}

fn begin_stream(fields: &Object) -> Result<()> {
    fields.set("unfinished", Vec::<u8>::new())?;
    fields.set("atStart", true)
}

fn decode<'js>(call: &Invocation<'_, 'js>, fields: &Object<'js>) -> Result<String> {
    let streaming = call.flag(1, "stream")?;
    let (mut bytes, at_start): (Vec<u8>, bool) =
        (fields.get("unfinished")?, fields.get("atStart")?);
    if let Some(input) = call.given(0) {
        with_bytes(&input, |input| bytes.extend_from_slice(input))?;
    }
    begin_stream(fields)?;
    if streaming {
        let unfinished = bytes.split_off(bytes.len() - unfinished_length(&bytes));
        fields.set("unfinished", unfinished)?;
        fields.set("atStart", at_start && bytes.is_empty())?;
    }
    let mut text = match String::from_utf8(bytes) {
        Ok(text) => text,
        Err(_) if fields.get("fatal")? => return Err(call.type_error("the bytes are not UTF-8")),
        Err(error) => String::from_utf8_lossy(error.as_bytes()).into_owned(),
    };
    if at_start && text.starts_with('\u{feff}') && !fields.get::<_, bool>("ignoreBOM")? {
        text.remove(0);
    }
    Ok(text)
}

/// How many of the last bytes begin a character that more input could finish.
fn unfinished_length(bytes: &[u8]) -> usize {
    let is_unfinished = |length: &usize| {
        str::from_utf8(&bytes[bytes.len() - length..])
            .is_err_and(|error| error.valid_up_to() == 0 && error.error_len().is_none())
    };
    (1..=bytes.len().min(3)).find(is_unfinished).unwrap_or(0)
}
