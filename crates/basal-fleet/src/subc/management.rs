//! The management surface: the op table, by role, and core's hints about installs.

use std::collections::BTreeMap;

use basal_core::text::excerpt;
use basal_core::{Failure, Json};
use basal_runtime::ops::install::InstallView;
use basal_runtime::ops::{Caller, TABLE, UNVERIFIED};
use serde::Deserialize;
use serde_json::json;

use crate::subc::door::Inside;
use crate::subc::stamp::{Role, Stamp};
use crate::subc::{decode, installs, op};

const HINTS: [&str; 2] = ["flow.install_decided", "flow.install_revoked"];
/// Approval is core's to give, programs come through the tool, and events through the bus.
const WITHHELD: &[&str] = &["flow.approve", "codemode.", "event.", "inbox.", "outbox.", "store."];
const FOR_CORE: &[&str] =
    &["flow.health", "flow.instance.", "flow.list", "flow.templates", "package."];

pub const QUERIES: &[&str] = &[
    "card.list",
    "card.show",
    "flow.health",
    "flow.instance.live",
    "flow.list",
    "flow.next",
    "flow.templates",
    "kv.get",
    "kv.list",
    "package.get",
    "run.list",
    "run.show",
];
pub const MAY_WAIT: &[&str] = &["flow.trigger", "run.rerun", "run.wait"];

fn is_among(prefixes: &[&str], name: &str) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

pub fn names() -> impl Iterator<Item = &'static str> {
    TABLE.iter().map(|op| op.name).filter(|name| !is_among(WITHHELD, name)).chain(HINTS)
}

#[derive(Deserialize)]
struct Request {
    method: String,
    params: Option<Json>,
}

pub async fn answer(inside: &Inside, stamp: &Stamp, body: &[u8]) -> Result<Json, Failure> {
    let invalid = |error| Failure::new("invalid_arguments", error);
    let Request { method, params } = serde_json::from_slice(body).map_err(invalid)?;
    let (caller, params) = (caller(&stamp.role, &method)?, params.unwrap_or(Json::of(&json!({}))));
    let result = if HINTS.contains(&&*method) {
        #[derive(Deserialize)]
        struct Hint {
            flow_id: String,
        }
        installs::catch_up(
            &inside.fleet,
            &inside.handle,
            params.read::<Hint>().map_err(invalid)?.flow_id,
        )
        .await?;
        Json::of(&json!({}))
    } else {
        let result = inside.handle.op(caller, None, &method, params).await?;
        match &*method {
            "flow.install" | "package.register" => seek_approval(inside, stamp, result).await?,
            _ => result,
        }
    };
    Ok(Json::of(&BTreeMap::from([("result", result)])))
}

/// Whom the op table is to see.
fn caller(role: &Role, method: &str) -> Result<Caller, Failure> {
    let refuse = |code, why| Err(Failure::new(code, format!("`{}` {why}", excerpt(method))));
    match role {
        _ if names().all(|name| name != method) => refuse("unknown_op", "is no op in a fleet"),
        Role::Core if HINTS.contains(&method) || is_among(FOR_CORE, method) => Ok(Caller::Operator),
        Role::Operator => Ok(Caller::Operator),
        Role::Agent(agent) if !HINTS.contains(&method) => Ok(Caller::Agent(agent.clone())),
        Role::Local if method == "flow.install" => Ok(Caller::Agent(UNVERIFIED.to_owned())),
        Role::Local => refuse("operator_attestation_required", "needs a caller who is attested"),
        _ => refuse("not_permitted", "is not for this caller"),
    }
}

/// Takes a version that waits to core, and gives its install as it then stands.
async fn seek_approval(inside: &Inside, stamp: &Stamp, installed: Json) -> Result<Json, Failure> {
    let InstallView { flow_id, code_hash, card_id, state, .. } = decode("basal", &installed)?;
    if state != basal_core::InstallState::Pending {
        return Ok(installed);
    }
    let state = match (&stamp.role, &stamp.scope) {
        // Core's own package needs no card of core's, and core vouches for each instance's runs.
        (Role::Core, _) => {
            let seen = json!({"flow_id": flow_id, "code_hash": code_hash, "card_id": card_id});
            op(&inside.handle, "flow.approve", &seen).await?;
            basal_core::InstallState::Approved
        }
        (Role::Agent(_), Some(scope)) => {
            installs::request(inside, flow_id, card_id, json!({"scope": scope.scope_ref})).await?
        }
        (Role::Operator, _) => {
            installs::request(inside, flow_id, card_id, installs::operator()).await?
        }
        _ => installs::request(inside, flow_id, card_id, json!({"local": true})).await?,
    };
    let mut fields: BTreeMap<String, Json> = decode("basal", &installed)?;
    fields.insert("state".to_owned(), Json::of(&state));
    Ok(Json::of(&fields))
}

#[test]
fn each_role_has_its_own_ops() {
    let of = |role: &Role, method| caller(role, method).map_err(|failure| failure.code);
    let (agent, no) = (Role::Agent("alf".into()), Err("not_permitted".to_owned()));
    assert_eq!(of(&Role::Operator, "flow.reconcile"), Ok(Caller::Operator));
    assert_eq!(of(&Role::Operator, "flow.approve"), Err("unknown_op".into()));
    assert_eq!(of(&Role::Core, "flow.instance.ensure"), Ok(Caller::Operator));
    assert_eq!(of(&Role::Core, "flow.reconcile"), no);
    assert_eq!(of(&Role::Core, "flow.install"), no);
    assert_eq!(of(&agent, "flow.list"), Ok(Caller::Agent("alf".into())));
    assert_eq!(of(&agent, "flow.install_decided"), no);
    assert_eq!(of(&Role::Local, "flow.install"), Ok(Caller::Agent(UNVERIFIED.into())));
    assert_eq!(of(&Role::Local, "flow.list"), Err("operator_attestation_required".into()));
    assert_eq!(of(&Role::Nobody, "flow.list"), no);
    assert!(QUERIES.iter().chain(MAY_WAIT).all(|it| names().any(|name| name == *it)));
}
