//! Errors in both directions: a `HostError` for the script, and a thrown value for the parent.

use std::fmt;

use basal_proto::Rejection;
use rquickjs::{Ctx, Exception, Object, Result, Value};

use crate::bridge::Bridge;
use crate::globals::{inspect, models};
use crate::{json, native};

const MAX_MESSAGE_BYTES: usize = 16 << 10;
const MAX_CODE_BYTES: usize = 128;
const HOST_ERROR: &str = "HostError";

/// How a script failed.
#[derive(Debug, Clone)]
pub enum Failure {
    Threw { code: String, message: String },
    Exhausted { message: String },
}

impl Failure {
    pub fn new(code: &str, message: impl Into<String>) -> Self {
        Self::Threw { code: code.into(), message: message.into() }
    }
}

/// What can be read from a thrown value.
pub struct Thrown {
    /// Such as `TypeError: not a function`.
    pub summary: String,
    pub place: Option<Place>,
    /// The code, if it is a `HostError`.
    code: Option<String>,
}

pub struct Place {
    pub file: String,
    pub line: usize,
    pub column: usize,
}

impl Thrown {
    /// Reading runs the script's getters. Whatever they throw counts as an absent field.
    pub fn read(value: &Value) -> Self {
        let string = |value: &Value, key| {
            field(value, key).filter(Value::is_string).and_then(|text| native::text(&text).ok())
        };
        let (name, message) = (string(value, "name"), string(value, "message"));
        let code = (name.as_deref() == Some(HOST_ERROR))
            .then(|| string(&field(value, "data")?, "code"))
            .flatten()
            .filter(|code| (1..=MAX_CODE_BYTES).contains(&code.len()));
        let mut summary = match (name, message) {
            (_, Some(message)) if code.is_some() => message,
            (Some(name), Some(message)) if message.is_empty() => name,
            (Some(name), Some(message)) => format!("{name}: {message}"),
            _ => inspect::show(value),
        };
        native::shorten(&mut summary, MAX_MESSAGE_BYTES);
        let stack = string(value, "stack");
        let mut place = stack.and_then(|stack| stack.lines().find_map(Place::parse));
        // That line is the wrapper's.
        place.take_if(|place| place.line == 0);
        if let Some(place) = &mut place
            && !place.file.starts_with(basal_proto::LIBRARY_FOLDER)
            && let Some(bridge) = value.ctx().userdata::<Bridge>()
            && let Some(shifts) = bridge.shifts.get()
        {
            place.column = shifts.source_column(place.line, place.column);
        }
        Self { summary, place, code }
    }

    pub fn was_captured(&self) -> bool {
        self.code.as_deref() == Some("captured")
    }

    pub fn is_stack_overflow(&self) -> bool {
        self.summary == "RangeError: Maximum call stack size exceeded"
    }

    /// `summary`, and then where this was thrown.
    pub fn placed(&self, summary: &str) -> String {
        match &self.place {
            Some(place) => format!("{summary} (at {place})"),
            None => summary.into(),
        }
    }
}

impl From<Thrown> for Failure {
    fn from(thrown: Thrown) -> Self {
        if thrown.is_stack_overflow() {
            let summary = "the script went over its stack budget; look for endless recursion";
            return Self::Exhausted { message: thrown.placed(summary) };
        }
        Self::new(thrown.code.as_deref().unwrap_or("script_error"), thrown.placed(&thrown.summary))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

impl Place {
    /// Reads a line of a stack: `at flow.js:1:2` or `at name (flow.js:1:2)`.
    fn parse(frame: &str) -> Option<Self> {
        let frame = frame.trim_start().strip_prefix("at ")?;
        let place = match frame.strip_suffix(')') {
            Some(named) => named.rsplit_once(" (")?.1,
            None => frame,
        };
        let mut parts = place.rsplitn(3, ':');
        let (column, line) = (parts.next()?.parse().ok()?, parts.next()?.parse().ok()?);
        // QuickJS gives a place in the text of JSON this name, ahead of the place in the script.
        let file = parts.next().filter(|file| *file != "<input>" && file.len() < 1024)?;
        (file.as_bytes() != models::FILE.to_bytes()).then(|| Self {
            file: file.into(),
            line,
            column,
        })
    }
}

fn field<'js>(value: &Value<'js>, key: &str) -> Option<Value<'js>> {
    value.as_object()?.get(key).inspect_err(|_| drop(value.ctx().catch())).ok()
}

/// Takes the exception that `error` stands for.
pub fn caught(ctx: &Ctx, error: rquickjs::Error) -> Thrown {
    match error {
        rquickjs::Error::Exception => Thrown::read(&ctx.catch()),
        other => Thrown { summary: other.to_string(), place: None, code: None },
    }
}

/// An error that remembers where the script is now, in case the call being made is rejected.
#[derive(Clone)]
pub struct CallSite<'js>(Object<'js>);

impl<'js> CallSite<'js> {
    pub fn here(ctx: &Ctx<'js>) -> Result<Self> {
        Ok(Self(Exception::from_message(ctx.clone(), "")?.into_object()))
    }

    /// Where the script was when it had this `stack`.
    pub fn at(ctx: &Ctx<'js>, stack: &str) -> Result<Self> {
        let site = Self::here(ctx)?;
        native::define_hidden(&site.0, "stack", stack)?;
        Ok(site)
    }

    /// `text`, and then this place in the script.
    pub fn placed(&self, text: &str) -> String {
        Thrown::read(&self.0).placed(text)
    }

    pub fn stack(&self) -> Result<String> {
        native::text(&self.0.get("stack")?)
    }

    pub fn into_host_error(self, rejection: &Rejection) -> Result<Value<'js>> {
        let Self(error) = self;
        let ctx = error.ctx();
        let fields = rejection.data.map(|data| json::decode(ctx, data)).transpose()?;
        let data = match fields.and_then(Value::into_object) {
            Some(fields) => fields,
            None => Object::new(ctx.clone())?,
        };
        // Scripts and basal go by `code`, so a module cannot set it.
        if let Some(own) =
            data.get::<_, Option<Value>>("code")?.filter(|_| rejection.code == "tool_error")
        {
            native::define(&data, "tool_code", own)?;
        }
        native::define(&data, "code", rejection.code)?;
        native::define_hidden(&error, "name", HOST_ERROR)?;
        native::define_hidden(&error, "message", rejection.message)?;
        native::define(&error, "data", data)?;
        Ok(error.into_value())
    }
}
