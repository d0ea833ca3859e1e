//! The MCP door, with a client of our own in front and a real MCP server behind.

mod client;
mod consent;
mod crashes;
mod door;
mod programs;
pub mod shop;

use serde_json::Value;

use crate::support::Place;
use shop::Shop;

/// The agent `ann` may do anything, `bob` may read and must ask for the rest, and `eve` is like
/// `bob` with elicitation.
const AGENTS: &str = "
[agents.ann]
allow = ['*']
[agents.bob]
read = ['*']
deny = ['shop/delete']
[agents.eve]
read = ['*']
elicit = true
";

/// A home whose module `shop` is reached over stdio.
fn place() -> (Place, Shop) {
    let (place, shop) = (Place::new(), Shop::start());
    place.configure(&(shop.on_stdio() + AGENTS));
    (place, shop)
}

#[track_caller]
fn value(program: Value) -> Value {
    assert_eq!(program["status"], "completed", "{program}");
    program["value"].clone()
}
