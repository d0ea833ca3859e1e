//! `require`: a pinned library, as a CommonJS module.

use std::collections::BTreeMap;
use std::rc::Rc;

use basal_proto::Rejection;
use rquickjs::function::This;
use rquickjs::{Function, Object, Result, Value};

use crate::compile::Script;
use crate::failure::CallSite;
use crate::native::{self, Invocation};

pub type Libraries = BTreeMap<String, Rc<Script>>;

pub fn require<'js>(call: &Invocation<'_, 'js>) -> Result<Value<'js>> {
    let (ctx, bridge, name) = (call.ctx(), call.bridge(), call.text(0)?);
    let known = bridge.modules.borrow().get(&name).cloned();
    if let Some(module) = known {
        return module.get("exports");
    }
    let Some(library) = bridge.libraries.get().and_then(|all| all.get(&name)) else {
        let message = format!("`{name:.64}` is not among the manifest's `imports`");
        let rejection = Rejection { code: "not_found", message: &message, data: None };
        return Err(ctx.throw(CallSite::here(ctx)?.into_host_error(&rejection)?));
    };
    let (module, exports) = (Object::new(ctx.clone())?, Object::new(ctx.clone())?);
    native::define(&module, "exports", exports.clone())?;
    // Before it runs, so that two libraries may require each other.
    bridge.modules.borrow_mut().insert(name.clone(), module.clone());
    let body: Function = library.code.run(ctx)?.get()?;
    body.call::<_, Value>((This(exports.clone()), module.clone(), exports))
        .inspect_err(|_| drop(bridge.modules.borrow_mut().remove(&name)))?;
    module.get("exports")
}
