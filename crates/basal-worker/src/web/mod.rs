//! The web's globals. Their state lives in the script's heap, where its budget counts it.

pub mod bytes;
pub mod class;
pub mod clone;
pub mod crypto;
pub mod encoding;
pub mod search_params;
pub mod url;

use rquickjs::function::Constructor;
use rquickjs::{Ctx, Error, Value};

/// Throws a `DOMException`.
fn dom_error(ctx: &Ctx, name: &str, message: &str) -> Error {
    let constructor = ctx.globals().get::<_, Constructor>("DOMException");
    let built = constructor.and_then(|class| class.construct::<_, Value>((message, name)));
    built.map_or_else(|error| error, |exception| ctx.throw(exception))
}
