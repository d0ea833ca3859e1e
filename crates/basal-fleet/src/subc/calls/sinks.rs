//! Sinks and facts, through core. Each request is made from the journal alone, so every try of a call
//! has the same bytes, and core knows it for a repeat.

use basal_core::calls::{Local, Origin};
use basal_core::schedule::parse_time;
use basal_core::{Failure, Json};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::stamp;
use crate::subc::Fleet;
use crate::subc::peers::{CORE, Miss, Way};

const STATUS_TTL_MS: u64 = 1_800_000;

/// A capability that core must provide, and the code that scripts get without it.
type Gate = (&'static str, &'static str);
const REPLACE_KEY: Gate = ("flow-digest-replace-key/v1", "digest_replace_key_unsupported");
const WAIT: Gate = ("flow-wait-resolve/v1", "wait_resolve_unsupported");
const NOTICE: Gate = ("flow-notice/v1", "notice_unsupported");
const ROOM: Gate = ("flow-room-post/v1", "room_post_unsupported");

#[derive(Serialize)]
struct Params<'a> {
    #[serde(flatten)]
    fields: Value,
    /// As the script wrote it.
    #[serde(skip_serializing_if = "Option::is_none")]
    item: Option<&'a Json>,
}

pub async fn send(fleet: &Fleet, origin: &Origin, sink: &Local) -> Result<Json, Miss> {
    let Some((method, gate, fields)) = request(origin, sink) else {
        return Err(Miss::Withheld(Failure::new("denied", "the fleet has no such sink")));
    };
    if let Some((capability, code)) = gate
        && !fleet.peers.core_provides(capability).await.map_err(Miss::NeverSent)?
    {
        return Err(Miss::Withheld(Failure::new(
            code,
            format!("core does not provide {capability}"),
        )));
    }
    let item = if let Local::Digest(digest) = sink { Some(&digest.item) } else { None };
    fleet.peers.manage(Way::to(CORE), method, &Params { fields, item }).await
}

fn request(origin: &Origin, sink: &Local) -> Option<(&'static str, Option<Gate>, Value)> {
    let Origin { install, run, position, issued_at, .. } = origin;
    let (flow_id, version) = (&install.grants.manifest.id, install.grants.manifest.version);
    let (stamp, receipt) = (stamp(origin), run.key(*position));
    let with = |mut fields: Value, name: &str, optional: Option<&str>| {
        optional.into_iter().for_each(|value| fields[name] = value.into());
        fields
    };
    Some(match sink {
        Local::Digest(digest) => {
            let fields = json!({
                "flow_id": flow_id, "flow_version": version, "run_id": run,
                "call_position": position, "agent": digest.agent, "action": digest.action,
                "due_at": due_at(origin), "created_at": issued_at, "claim": null,
            });
            let key = digest.replace_key.as_deref();
            ("sink.digest", key.map(|_| REPLACE_KEY), with(fields, "replace_key", key))
        }
        Local::Status { agent, text } => {
            let fields = json!({
                "flow_id": flow_id, "flow_version": version, "agent": agent, "text": text,
                "ttl_ms": STATUS_TTL_MS, "revision": issued_at,
            });
            ("sink.status", None, fields)
        }
        Local::Facts { agent, groups, .. } => {
            let fields = json!({
                "flow_id": flow_id, "flow_version": version, "agent": agent, "fields": groups,
                "include": [], "max_age_ms": null,
            });
            ("agent.facts", None, fields)
        }
        Local::ResolveWait { outcome, note } => {
            let fields = json!({"stamp": stamp, "receipt_key": receipt, "outcome": outcome});
            ("sink.wait_resolve", Some(WAIT), with(fields, "note", note.as_deref()))
        }
        Local::Notice { key, notice: Some(notice) } => {
            let fields = json!({
                "stamp": stamp, "clientId": receipt, "key": key, "severity": notice.severity,
                "title": notice.title,
            });
            let body = Some(&*notice.body).filter(|body| !body.is_empty());
            ("sink.notice.send", Some(NOTICE), with(fields, "body", body))
        }
        Local::Notice { key, notice: None } => {
            let fields = json!({"stamp": stamp, "clientId": receipt, "key": key});
            ("sink.notice.resolve", Some(NOTICE), fields)
        }
        Local::Post(post) => {
            let fields = json!({
                "stamp": stamp, "receipt_key": receipt, "room_id": post.room_id, "text": post.text,
                "mentions": post.mentions,
            });
            ("sink.room.post", Some(ROOM), fields)
        }
        _ => return None,
    })
}

/// The run's due time, or else when it was admitted.
fn due_at(origin: &Origin) -> i64 {
    #[derive(Deserialize)]
    struct Trigger {
        due: String,
    }
    let due = origin.trigger.read::<Trigger>().ok().and_then(|it| parse_time(&it.due).ok());
    due.unwrap_or(origin.admitted_at)
}
