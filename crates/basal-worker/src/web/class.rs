//! Classes whose instances have fields that a script cannot see.

use rquickjs::atom::PredefinedAtom;
use rquickjs::class::{JsClass, Readable, Trace, Tracer};
use rquickjs::function::Constructor;
use rquickjs::object::Property;
use rquickjs::{Class, Ctx, IntoJs, Object, Result, Value};

use crate::native::{self, Invocation};

pub struct Instance<'js> {
    class: &'static str,
    fields: Object<'js>,
}

impl<'js> Trace<'js> for Instance<'js> {
    fn trace<'a>(&self, tracer: Tracer<'a, 'js>) {
        self.fields.trace(tracer);
    }
}

impl<'js> JsClass<'js> for Instance<'js> {
    const NAME: &'static str = "Instance";
    type Mutable = Readable;

    fn constructor(_: &Ctx<'js>) -> Result<Option<Constructor<'js>>> {
        Ok(None)
    }
}

/// The fields of `value`, if it is an instance of `class`.
pub fn fields_of<'js>(value: &Value<'js>, class: &str) -> Option<Object<'js>> {
    let instance = value.as_object()?.as_class::<Instance>()?.borrow();
    (instance.class == class).then(|| instance.fields.clone())
}

/// A class while its members are added.
pub struct Builder<'js> {
    name: &'static str,
    pub constructor: Object<'js>,
    pub prototype: Object<'js>,
}

impl<'js> Builder<'js> {
    /// `initialize` is given the constructor's arguments and the new instance's fields.
    pub fn new(
        ctx: &Ctx<'js>,
        name: &'static str,
        initialize: fn(&Invocation<'_, 'js>, &Object<'js>) -> Result<()>,
    ) -> Result<Self> {
        let constructor = native::function(ctx, move |call| {
            if !call.is_new() {
                return Err(call.type_error(&format!("{name} must be called with new")));
            }
            let fields = Object::new_proto(call.ctx().clone(), None)?;
            initialize(call, &fields)?;
            let prototype = call.this().get::<Object>()?.get("prototype")?;
            Class::instance_proto(Instance { class: name, fields }, prototype)
        })?;
        let constructor = constructor.with_name(name)?.with_constructor(true).into_inner();
        let prototype = Object::new(ctx.clone())?;
        constructor.prop("prototype", Property::from(prototype.clone()))?;
        native::define_hidden(&prototype, "constructor", constructor.clone())?;
        native::define_hidden(&prototype, PredefinedAtom::SymbolToStringTag, name)?;
        Ok(Self { name, constructor, prototype })
    }

    pub fn method<R: IntoJs<'js>>(
        &self,
        name: &str,
        body: impl Fn(&Invocation<'_, 'js>, &Object<'js>) -> Result<R> + 'js,
    ) -> Result<()> {
        let class = self.name;
        native::method(&self.prototype, name, move |call| body(call, &receiver(call, class)?))
    }

    pub fn property<R: IntoJs<'js>>(
        &self,
        name: &str,
        get: impl Fn(&Object<'js>) -> Result<R> + 'js,
        set: impl Fn(&Invocation<'_, 'js>, &Object<'js>) -> Result<()> + 'js,
    ) -> Result<()> {
        let class = self.name;
        native::accessor(
            &self.prototype,
            name,
            move |call| get(&receiver(call, class)?),
            move |call| set(call, &receiver(call, class)?),
        )
    }

    pub fn read_only<R: IntoJs<'js>>(
        &self,
        name: &str,
        get: impl Fn(&Object<'js>) -> Result<R> + 'js,
    ) -> Result<()> {
        self.property(name, get, |_, _| Ok(()))
    }
}

fn receiver<'js>(call: &Invocation<'_, 'js>, class: &str) -> Result<Object<'js>> {
    fields_of(&call.this(), class).ok_or_else(|| call.type_error(&format!("this is not a {class}")))
}
