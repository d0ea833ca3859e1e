//! basal's durable state in SQLite.
