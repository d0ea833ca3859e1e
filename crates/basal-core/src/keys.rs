//! Idempotency keys that a script's own retry takes over.
//!
//! A keyed call can end without its receiver's last word, as with a 503 for a charge that was made.
//! If the script then makes the same call again, a new key would repeat the effect.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::calls::{FETCH, request_identity};
use crate::journal::{Call, OpenCall};
use crate::reply::is_final_status;
use crate::reply::mcp::TOOL_ERROR;
use crate::{Outcome, Position};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    /// The call that it was made for.
    pub position: Position,
    /// The receiver may have begun the work under it.
    pub may_have_begun: bool,
}

/// By the hash of the request, and then oldest first: equal requests made at once each have a key.
#[derive(Debug, Default)]
pub(crate) struct UnsettledKeys(BTreeMap<([u8; 32], Position), Key>);

impl UnsettledKeys {
    /// Keeps the key of a keyed call, unless its outcome is the receiver's last word.
    pub fn closed(&mut self, open: &OpenCall, outcome: &Outcome) {
        #[derive(Deserialize)]
        struct Response {
            status: u16,
        }
        let is_final = match outcome {
            Err(error) => error.code == TOOL_ERROR,
            Ok(_) if &*open.call.op != FETCH => true,
            Ok(result) => result.read().map_or(true, |Response { status }| is_final_status(status)),
        };
        if !is_final {
            self.0.extend(identity(&open.call).map(|hash| ((hash, open.key.position), open.key)));
        }
    }

    /// The key that this call should take over, if there is one.
    pub fn find(&self, call: &Call) -> Option<Key> {
        let hash = if self.0.is_empty() { None } else { identity(call) }?;
        self.0.range((hash, 0)..=(hash, Position::MAX)).next().map(|(_, key)| *key)
    }

    pub fn take(&mut self, call: &Call, key: Key) {
        identity(call).and_then(|hash| self.0.remove(&(hash, key.position)));
    }
}

/// The same for two calls if the second is a retry of the first.
fn identity(call: &Call) -> Option<[u8; 32]> {
    let request = match &*call.op {
        FETCH => request_identity(&call.args)?,
        op if call.is_of_tool() => format!("{op} {}", call.args),
        _ => return None,
    };
    Some(blake3::hash(request.as_bytes()).into())
}
