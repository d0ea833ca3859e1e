//! Idempotency keys that a script's own retry takes over.
//!
//! A keyed call can end without its receiver's last word, as with a 503 for a charge that was made.
//! If the script then makes the same call again, a new key would repeat the effect. So would
//! it after a call that the script gave up on in a race.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::calls::{FETCH, request_identity};
use crate::journal::{Call, OpenCall};
use crate::reply::mcp::TOOL_ERROR;
use crate::reply::{is_cut_short, is_final_status};
use crate::{Outcome, Position};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    /// The call that it was made for.
    pub position: Position,
    /// The receiver may have begun the work under it.
    pub may_have_begun: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Keys {
    /// Those without their receiver's last word: by the hash of the request, and then oldest first,
    /// since equal requests made at once each have a key.
    unsettled: BTreeMap<([u8; 32], Position), Key>,
    /// For each key that was taken over: the last call to take it.
    holders: BTreeMap<Position, Position>,
}

impl Keys {
    /// Keeps the key of a keyed call, unless its outcome is the receiver's last word.
    pub fn closed(&mut self, position: Position, open: &OpenCall, outcome: &Outcome) {
        #[derive(Deserialize)]
        struct Response {
            status: u16,
            body_error: Option<String>,
        }
        let is_final = match outcome {
            Err(error) => error.code == TOOL_ERROR,
            Ok(_) if &*open.call.op != FETCH => true,
            Ok(result) => result.read().map_or(true, |Response { status, body_error }| {
                is_final_status(status) && !body_error.is_some_and(|code| is_cut_short(&code))
            }),
        };
        let key = open.key;
        if !is_final && self.holders.get(&key.position).is_none_or(|last| *last == position) {
            self.unsettled.extend(identity(&open.call).map(|hash| ((hash, key.position), key)));
        }
    }

    /// The key that this call should take over, if there is one.
    pub fn find(&self, call: &Call) -> Option<Key> {
        let hash = if self.unsettled.is_empty() { None } else { identity(call) }?;
        self.unsettled.range((hash, 0)..=(hash, Position::MAX)).next().map(|(_, key)| *key)
    }

    /// The key for a retry of the call at `lost`, which is still `open` or has closed.
    pub fn of_lost(&self, lost: Position, open: Option<&OpenCall>) -> Key {
        if let Some(open) = open {
            return Key { may_have_begun: true, ..open.key };
        }
        let taken = self.holders.iter().find(|(_, holder)| **holder == lost);
        let position = taken.map_or(lost, |(key, _)| *key);
        let unsettled = self.unsettled.values().find(|key| key.position == position);
        unsettled.copied().unwrap_or(Key { position, may_have_begun: true })
    }

    pub fn set(&mut self, position: Position, call: &Call, key: Key) {
        if key.position != position {
            let holder = self.holders.entry(key.position).or_default();
            *holder = position.max(*holder);
            identity(call).and_then(|hash| self.unsettled.remove(&(hash, key.position)));
        }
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
