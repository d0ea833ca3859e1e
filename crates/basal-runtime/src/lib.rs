//! The seams, and the one driver that joins core, store, workers and hosts through them.
//!
//! Everything in this crate runs unchanged in the simulator.

pub mod bus;
pub mod channels;
mod copies;
mod desk;
mod driver;
mod handle;
mod ledger;
pub mod link;
pub mod ops;
mod retention;
pub mod scratch;
pub mod seams;
pub mod views;
mod waiters;
mod workers;

pub use basal_store::Page;
pub use driver::{Driver, Mode, Settings};
pub use handle::{Handle, Inputs, channel};
pub use workers::WorkersHealth;
