//! The HTTP doors: the API, its metrics, and webhooks.

mod answer;
mod api;
mod body;
mod connections;
pub mod hooks;
mod metrics;
#[cfg(test)]
mod partitions;

pub use api::api;
pub use connections::listen;
