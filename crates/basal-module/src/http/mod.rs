//! The HTTP doors: the API, its metrics, and webhooks.

pub mod answer;
mod api;
pub mod body;
mod connections;
pub mod hooks;
mod metrics;
#[cfg(test)]
mod partitions;
pub mod site;

pub use api::api;
pub use connections::{Trust, listen};
