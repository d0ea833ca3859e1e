//! The deterministic simulator, its oracle and its corpus.
//!
//! A seed gives a [`Plan`], [`execute`] turns a plan into a [`history`], and [`oracle::judge`] reads
//! the history. The oracle, the [`scenarios`] and the [`witness`] know nothing of the simulator, so
//! they also serve a harness of real processes.

pub mod campaign;
pub mod cuts;
mod daemon;
mod fault;
mod fleet;
pub mod flow;
mod generate;
pub mod history;
pub mod instance;
pub mod marks;
pub mod oracle;
pub mod plan;
pub mod program;
pub mod report;
pub mod scenarios;
mod shrink;
pub mod trigger;
pub mod witness;
mod world;

pub use fault::{Fault, Point};
pub use generate::generate;
pub use plan::Plan;
pub use shrink::shrink;
pub use world::{Execution, execute};
