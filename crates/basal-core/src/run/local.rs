//! Calls that the core answers itself. Each effect commits with its journal entry.

use serde_json::json;

use super::Step;
use crate::calls::{Class, Kv, Local};
use crate::journal::{Call, Phase};
use crate::{Change, Failure, InboxItem, Json, KvCall, Read};

/// What the store holds for a [`KvCall`].
#[derive(Debug, Clone, Default, PartialEq)]
pub struct KvFound {
    /// The value under the call's key, unless it has expired.
    pub value: Option<Json>,
    /// For a list, the keys with its prefix, in order. The store may stop once they pass
    /// [`Json::MAX_BYTES`].
    pub keys: Vec<String>,
}

impl Step<'_> {
    pub(super) fn issue_local(&mut self, call: Call, local: Local) {
        let flow_id = || self.install.grants.manifest.id.clone();
        let (change, disposition) = match local {
            Local::Kv(op) => {
                let position = self.intend(call, Class::Local, Phase::Local);
                let call = KvCall { run: self.id.number, position, space: self.install.kv(), op };
                return self.out.reads.push_back(Read::Kv(call));
            }
            Local::Sleep { ms } if ms >= self.status.deadline.left_ms(self.now.uptime) => {
                let message = format!(
                    "a sleep of {ms} ms would pass the run's deadline; raise `deadline` in the \
                     manifest"
                );
                return self.refuse(call, Failure::new("invalid_arguments", message));
            }
            Local::Sleep { ms } | Local::Timer { ms } => {
                let due = self.now.wall.saturating_add_unsigned(ms);
                self.intend(call, Class::Local, Phase::Timer { due });
                return;
            }
            Local::Digest(digest) => {
                let item = InboxItem {
                    flow_id: flow_id(),
                    run_id: self.id,
                    action: digest.action,
                    item: digest.item,
                    at: self.now.wall,
                };
                let (agent, replace_key) = (digest.agent, digest.replace_key);
                (Change::ItemPosted { agent, item, replace_key }, "stored")
            }
            Local::Status { agent, text } => {
                let at = self.now.wall;
                (Change::StatusSet { agent, flow_id: flow_id(), text, at }, "published")
            }
        };
        let position = self.intend(call, Class::Local, Phase::Local);
        self.out.changes.push(change);
        self.settle(position, Ok(Json::of(&json!({ "disposition": disposition }))));
    }

    pub fn kv_read(&mut self, KvCall { position, space, op, .. }: KvCall, found: KvFound) {
        let existed = found.value.is_some();
        let outcome = match op {
            Kv::Get { .. } => Ok(found.value.unwrap_or_else(Json::null)),
            Kv::Set { if_absent: true, .. } if existed => Ok(Json::of(&false)),
            Kv::Set { key, value, ttl_ms, .. } => {
                let expires_at = ttl_ms.map(|ttl| self.now.wall.saturating_add_unsigned(ttl));
                self.out.changes.push(Change::KvSet { space, key, value, expires_at });
                Ok(Json::of(&true))
            }
            Kv::Delete { key } => {
                self.out.changes.push(Change::KvDeleted { space, key });
                Ok(Json::of(&existed))
            }
            Kv::List { .. } => match Json::of(&found.keys) {
                keys if keys.text().len() <= Json::MAX_BYTES => Ok(keys),
                _ => Err(Failure::new("too_large", "the keys pass 8 MiB; list a longer prefix")),
            },
        };
        self.settle(position, outcome);
    }
}
