//! One tool as a server lists it, and the check of arguments against its schema.

use std::sync::{Arc, OnceLock};

use basal_core::calls::Class;
use basal_core::manifest::{Tool, ToolInfo};
use basal_core::{Failure, Json};
use serde_json::Value;

use super::ModuleConfig;
use crate::schema::Schema;

pub(super) struct Offer {
    pub info: Arc<ToolInfo>,
    /// None for a schema that cannot be used, which leaves the check to the server.
    schema: OnceLock<Option<Schema>>,
}

impl Offer {
    pub fn new(module: &str, config: &ModuleConfig, listed: rmcp::model::Tool) -> Offer {
        let only_reads = listed.annotations.and_then(|it| it.read_only_hint) == Some(true);
        let declared = if only_reads { Class::Query } else { Class::Mutation };
        let class = config.classes.get(&*listed.name).copied().unwrap_or(declared);
        let value = |schema| Value::Object(Arc::unwrap_or_clone(schema));
        let info = ToolInfo {
            tool: Tool { module: module.to_owned(), op: listed.name.into_owned(), class },
            description: listed.description.unwrap_or_default().into_owned(),
            input_schema: value(listed.input_schema),
            output_schema: listed.output_schema.map(value),
        };
        Offer { info: Arc::new(info), schema: OnceLock::new() }
    }

    pub fn check(&self, args: &Json) -> Result<(), Failure> {
        let schema = self.schema.get_or_init(|| Schema::new(&self.info.input_schema).ok());
        let Some(schema) = schema else { return Ok(()) };
        let checked =
            args.read().map_err(|error| error.to_string()).and_then(|it| schema.check(&it));
        checked.map_err(|why| {
            let message = format!("{} was not called: {why}", self.info.tool.name());
            Failure::new("invalid_arguments", message)
        })
    }
}
