//! Calls that the core answers itself. Each effect commits with its journal entry.

use serde_json::{Map, json};

use super::Step;
use crate::calls::{Class, Kv, Local, Notice};
use crate::journal::{Call, Phase};
use crate::{
    Announcement, Change, Failure, InboxItem, Json, KvSpace, LocalCall, Outcome, Read, StatusLine,
    Topic,
};

/// What the store holds for a [`LocalCall`].
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Found {
    /// The value under the key of a `kv` call or a notice, unless it has expired.
    pub value: Option<Json>,
    /// For a list, the keys with its prefix, in order. The store may stop once they pass
    /// [`Json::MAX_BYTES`].
    pub keys: Vec<String>,
    /// For facts.
    pub unread: u64,
    pub statuses: Vec<StatusLine>,
}

impl Step<'_> {
    pub(super) fn issue_local(&mut self, call: Call, local: Local) {
        let (flow_id, at) = (&self.flow.id, self.now.wall);
        let disposition = match local {
            Local::Kv(_) | Local::Notice { .. } | Local::Facts { .. } => {
                let space = match local {
                    Local::Kv(_) => self.install.kv(),
                    _ => KvSpace::notices(self.install.flow),
                };
                let position = self.intend(call, Class::Local, Phase::Local);
                let call = LocalCall { run: self.id.number, position, space, local };
                return self.out.reads.push_back(Read::Local(call));
            }
            Local::Sleep { ms } if ms >= self.status.deadline.left_ms(self.now.uptime) => {
                let limit = match self.install.is_codemode() {
                    true => "the program's time limit",
                    false => "the run's deadline; raise `deadline` in the manifest",
                };
                let message = format!("a sleep of {ms} ms would pass {limit}");
                return self.refuse(call, Failure::new("invalid_arguments", message));
            }
            Local::Sleep { ms } | Local::Timer { ms } => {
                self.intend(call, Class::Local, Phase::Timer { due: self.after(ms) });
                return;
            }
            Local::Wait { timeout_ms, .. } => return self.wait(call, timeout_ms),
            Local::Ask { question, timeout_ms } => return self.ask(call, question, timeout_ms),
            Local::ResolveWait { .. } => {
                return self.answer_now(call, Json::of(&json!({"resolved": 0})));
            }
            // Only a trial has a room and relays nothing.
            Local::Post(post) => {
                return self
                    .answer_now(call, Json::of(&json!({"room_id": post.room_id, "seq": 0})));
            }
            Local::EndInstance if self.install.grants.binding.instance.is_none() => {
                return self.refuse(call, Failure::new("denied", "this flow is no instance"));
            }
            Local::EndInstance => {
                self.ends_instance = true;
                return self.answer_now(call, Json::null());
            }
            Local::Digest(digest) => {
                let (flow_id, action, item) = (flow_id.clone(), digest.action, digest.item);
                let item = InboxItem { flow_id, run_id: self.id, action, item, at };
                self.out.post(digest.agent, item, digest.replace_key);
                "stored"
            }
            Local::Status { agent, text } => {
                let line = StatusLine { flow_id: flow_id.clone(), text, at };
                self.out.changes.push(Change::StatusSet { agent, line });
                "published"
            }
        };
        self.answer_now(call, Json::of(&json!({ "disposition": disposition })));
    }

    fn answer_now(&mut self, call: Call, result: Json) {
        let position = self.intend(call, Class::Local, Phase::Local);
        self.settle(position, Ok(result));
    }

    pub fn local_read(
        &mut self,
        LocalCall { position, space, local, .. }: LocalCall,
        found: Found,
    ) {
        let outcome = match local {
            Local::Kv(op) => self.kv(space, op, found),
            Local::Notice { key, notice } => Ok(self.notice(space, key, notice, found.value)),
            Local::Facts { agent, groups, text } => Ok(self.facts(&agent, &groups, text, found)),
            _ => unreachable!("no other call reads the store"),
        };
        self.settle(position, outcome);
    }

    pub(super) fn after(&self, ms: u64) -> i64 {
        self.now.wall.saturating_add_unsigned(ms)
    }

    fn kv(&mut self, space: KvSpace, op: Kv, found: Found) -> Outcome {
        let existed = found.value.is_some();
        match op {
            Kv::Get { .. } => Ok(found.value.unwrap_or_else(Json::null)),
            Kv::Set { if_absent: true, .. } if existed => Ok(Json::of(&false)),
            Kv::Set { key, value, ttl_ms, .. } => {
                let expires_at = ttl_ms.map(|ttl| self.after(ttl));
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
        }
    }

    /// The person hears of a notice when it opens, changes or is resolved, and not each time that a
    /// flow repeats it.
    fn notice(
        &mut self,
        space: KvSpace,
        key: String,
        notice: Option<Notice>,
        open: Option<Json>,
    ) -> Json {
        let (title, body, outcome) = match (notice, open) {
            (Some(notice), open) if open != Some(Json::of(&notice)) => {
                let value = Json::of(&notice);
                self.out.changes.push(Change::KvSet { space, key, value, expires_at: None });
                (notice.title, notice.body, "sent")
            }
            (None, Some(open)) => {
                self.out.changes.push(Change::KvDeleted { space, key });
                let title = open.read::<Notice>().map(|it| it.title).unwrap_or_default();
                (format!("Resolved: {title}"), String::new(), "resolved")
            }
            _ => return Json::of(&json!({"outcome": "unchanged"})),
        };
        self.out.announce(Announcement { body, ..self.announcement(Topic::Notice, title) });
        Json::of(&json!({ "outcome": outcome }))
    }

    fn facts(&self, agent: &str, groups: &[&str], text: bool, found: Found) -> Json {
        let now = self.now.wall;
        let leaf = |value, privacy| {
            json!({
                "value": value, "status": "ok", "as_of": now, "observed_at": now,
                "privacy": privacy, "source": "basal",
            })
        };
        let mut facts = json!({"agent_id": agent, "as_of": now});
        for &group in groups {
            facts[group] = match group {
                "identity" => json!({"name": leaf(json!(agent), "public")}),
                "attention" => json!({"unread_items": leaf(json!(found.unread), "public")}),
                "activity" if text => json!({"status_lines": leaf(json!(found.statuses), "text")}),
                _ => Map::new().into(),
            };
        }
        Json::of(&facts)
    }

    pub(super) fn announcement(&self, kind: Topic, title: String) -> Announcement {
        let about = Announcement::new(self.now, kind, &self.flow.id, title);
        Announcement { run_id: Some(self.id), ..about }
    }
}
