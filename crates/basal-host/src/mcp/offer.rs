//! One tool as a server lists it, and the check of arguments against its schema.

use std::sync::{Arc, OnceLock};

use basal_core::Failure;
use basal_core::calls::Class;
use basal_core::manifest::{Tool, ToolInfo};
use rmcp::model::JsonObject;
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

    pub fn check(&self, arguments: JsonObject) -> Result<JsonObject, Failure> {
        let schema = self.schema.get_or_init(|| Schema::new(&self.info.input_schema).ok());
        let arguments = Value::Object(arguments);
        if let Some(Err(why)) = schema.as_ref().map(|schema| schema.check(&arguments)) {
            let message = format!("{} was not called: {why}", self.info.tool.name());
            return Err(Failure::new("invalid_arguments", message));
        }
        let Value::Object(arguments) = arguments else { unreachable!("it was made as an object") };
        Ok(arguments)
    }
}
