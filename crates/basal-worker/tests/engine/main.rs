//! The engine, driven through its frames as a parent would drive it.

mod arguments;
mod budgets;
mod calls;
mod determinism;
mod errors;
mod globals;
mod models;
mod parent;
mod programs;
mod races;
mod tools;
mod typescript;
mod values;
