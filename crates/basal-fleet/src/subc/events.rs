//! The fleet's events. The bus carries only a notice: each flow that wants the event fetches its body
//! from the publisher under its own scope, and the body must have the notice's digest.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use async_nats::jetstream::Message;
use async_nats::{Auth, AuthError, ConnectOptions};
use basal_core::event::{Event, OWN_MODULE};
use basal_core::{Failure, FlowNumber, Install, Json, pin};
use basal_runtime::bus::{Arrival, Intake};
use base64::prelude::*;
use cortexkit_bus_naming::AccountNames;
use futures_util::{StreamExt, stream};
use serde::Deserialize;
use serde_json::json;

use crate::jetstream::{commit, failed, published_at, pump, skip};
use crate::keep_up;
use crate::subc::door::Inside;
use crate::subc::peers::{Miss, ToolCall, Way, unwrap};
use crate::subc::{Fleet, decode};

const BUS: &str = "ckbus";
const FETCH: &str = "events_get";
const FETCHES_AT_ONCE: usize = 16;
/// After this, a flow that has no scope or is refused holds up no other.
const LONGEST_REFUSAL: Duration = Duration::from_secs(60);

/// Since when each flow's fetches have all been refused.
type Refusals = RefCell<BTreeMap<FlowNumber, Instant>>;

/// ckbus keeps the private key.
#[derive(Clone, Deserialize)]
struct Credential {
    #[serde(flatten)]
    token: Token,
    acct: String,
    server_url: String,
    inbox_prefix: String,
    credential_public: String,
}

#[derive(Clone, Deserialize)]
struct Token {
    jwt: String,
    /// Unix seconds.
    exp: u64,
}

pub async fn listen(inside: Arc<Inside>) {
    let (mut last, refusals) = (None, Refusals::default());
    keep_up("events", &inside.handle, async || {
        let credential = log_in(&inside.fleet, last.clone()).await?;
        last = Some(credential.clone());
        let names = AccountNames::derive(&credential.acct).map_err(failed("name the stream"))?;
        let durable =
            AccountNames::module_consumer_name(OWN_MODULE).map_err(failed("name the consumer"))?;
        let expiry = SystemTime::UNIX_EPOCH + Duration::from_secs(credential.token.exp);
        let life = expiry.duration_since(SystemTime::now()).unwrap_or_default();
        let context = async_nats::jetstream::new(connect(inside.fleet.clone(), credential).await?);
        let consumer = context.get_consumer_from_stream(durable, &names.streams().event).await;
        let consumer = consumer.map_err(failed("bind to basal's consumer"))?;
        inside.handle.channels.delivered("events");
        let reading = pump(consumer, async |messages| take(&inside, &refusals, messages).await);
        let renew_in = life.mul_f64(0.9).max(Duration::from_secs(1));
        tokio::time::timeout(renew_in, reading).await.unwrap_or(Ok(()))
    })
    .await;
}

async fn log_in(fleet: &Fleet, last: Option<Credential>) -> Result<Credential, Miss> {
    if let Some(last) = last {
        let params = json!({"credential_public": last.credential_public});
        match fleet.peers.ask(Way::to(BUS), "ckbus.credential_renew", &params).await {
            // It has been superseded or revoked.
            Err(Miss::Refused(_)) => {}
            token => return Ok(Credential { token: token?, ..last }),
        }
    }
    fleet.peers.ask(Way::to(BUS), "ckbus.credential", &json!({})).await
}

async fn connect(fleet: Arc<Fleet>, credential: Credential) -> Result<async_nats::Client, Failure> {
    let (url, prefix) = (credential.server_url.clone(), credential.inbox_prefix.clone());
    let options = ConnectOptions::with_auth_callback(move |nonce| {
        // The client wants a future that is `Sync`, as a task's handle is.
        let signing = tokio::spawn(sign(fleet.clone(), credential.clone(), nonce));
        async { signing.await.map_err(AuthError::new)?.map_err(AuthError::new) }
    });
    options.custom_inbox_prefix(prefix).connect(url).await.map_err(failed("connect to the bus"))
}

async fn sign(fleet: Arc<Fleet>, credential: Credential, nonce: Vec<u8>) -> Result<Auth, Failure> {
    #[derive(Deserialize)]
    struct Signed {
        signature_b64: String,
    }
    let params = json!({
        "credential_public": credential.credential_public,
        "nonce_b64": BASE64_STANDARD.encode(nonce),
    });
    let signed: Signed = fleet.peers.ask(Way::to(BUS), "ckbus.nonce_sign", &params).await?;
    let signature =
        BASE64_STANDARD.decode(signed.signature_b64).map_err(failed("read a signature"))?;
    let mut auth = Auth::new();
    (auth.jwt, auth.signature) = (Some(credential.token.jwt), Some(signature));
    Ok(auth)
}

/// An event without its body.
struct Notice {
    arrival: Arrival,
    digest: String,
}

fn notice(message: &Message) -> Result<Notice, Failure> {
    let published_at = published_at(message)?;
    let headers = message.headers.iter().flat_map(|headers| headers.iter());
    let headers =
        headers.filter_map(|(name, values)| Some((name.to_string(), values.first()?.to_string())));
    let (event, digest) = read(&message.subject, headers.collect())?;
    Ok(Notice { arrival: Arrival { event, published_at }, digest })
}

/// The subject is `ck.ACCOUNT.event.MODULE.NAME.vN`, and a name may have dots.
fn read(subject: &str, mut headers: BTreeMap<String, String>) -> Result<(Event, String), Failure> {
    let malformed = |what| Failure::new("invalid_arguments", format!("it has no {what}"));
    let parts = match subject.splitn(5, '.').collect::<Vec<_>>()[..] {
        ["ck", _, "event", module, rest] => rest.rsplit_once(".v").map(|it| (module, it)),
        _ => None,
    };
    let (module, (name, version)) = parts.ok_or_else(|| malformed("event's subject"))?;
    let (id, digest) = (headers.remove("Nats-Msg-Id"), headers.remove("Ck-Content-Digest"));
    headers.retain(|name, _| !name.starts_with("Nats-"));
    let event = Event {
        module: module.to_owned(),
        name: name.to_owned(),
        version: version.parse().map_err(|_| malformed("version"))?,
        event_key: headers.get("event_key").cloned().or(id).ok_or_else(|| malformed("key"))?,
        headers,
        body: Json::null(),
        readers: None,
    };
    event.check().and(digest.ok_or_else(|| malformed("digest"))).map(|digest| (event, digest))
}

async fn take(
    inside: &Inside,
    refusals: &Refusals,
    messages: &[Message],
) -> Result<Vec<Intake>, Failure> {
    let notices: Vec<_> = messages.iter().map(notice).collect();
    let arrivals = notices.iter().flatten().map(|notice| notice.arrival.clone()).collect();
    let mut listeners = inside.handle.listeners(arrivals).await?.into_iter();
    let filled = notices.into_iter().zip(messages).map(|(notice, message)| {
        let notice = notice.map(|notice| (notice, listeners.next().unwrap_or_default()));
        async move {
            let (notice, flows) = notice.map_err(|why| skip(message, &why))?;
            fill(&inside.fleet, refusals, notice, flows).await.map_err(|miss| match miss {
                Miss::Refused(why) => skip(message, &why),
                Miss::NeverSent(why) | Miss::Withheld(why) | Miss::Unknown(why) => {
                    inside.handle.channels.failed("event bodies", &why);
                    Intake::Defer
                }
            })
        }
    });
    inside.handle.channels.delivered("event bodies");
    commit(&inside.handle, stream::iter(filled).buffered(FETCHES_AT_ONCE).collect().await).await
}

/// The event with its body, for those of these flows that may read it.
async fn fill(
    fleet: &Fleet,
    refusals: &Refusals,
    notice: Notice,
    flows: Vec<Arc<Install>>,
) -> Result<Arrival, Miss> {
    let Notice { mut arrival, digest } = notice;
    let mut readers = BTreeSet::new();
    for install in flows {
        let fetched = fetch(fleet, &install, &arrival.event).await;
        let since = refusals.borrow_mut().remove(&install.flow).unwrap_or_else(Instant::now);
        let fetched = match fetched {
            Err(Miss::Refused(it)) if it.code == "event_not_visible" => continue,
            Err(Miss::Refused(why)) => {
                refusals.borrow_mut().insert(install.flow, since);
                if since.elapsed() < LONGEST_REFUSAL {
                    return Err(Miss::NeverSent(why));
                }
                tracing::warn!("{} has missed an event: {why}", install.grants.manifest.id);
                continue;
            }
            fetched => fetched,
        };
        arrival.event.body = verified(fetched?, &digest).map_err(Miss::Refused)?;
        readers.insert(install.flow);
    }
    arrival.event.readers = Some(readers);
    arrival.event.check().map(|()| arrival).map_err(Miss::Refused)
}

#[derive(Deserialize)]
struct Fetched {
    body: String,
    digest: String,
}

async fn fetch(fleet: &Fleet, install: &Install, event: &Event) -> Result<Fetched, Miss> {
    if !fleet.peers.is_up(&event.module).await {
        return Err(Miss::NeverSent(Failure::new(
            "net_failed",
            format!("{} is down", event.module),
        )));
    }
    let found = fleet.find(&event.module, FETCH).await.map_err(Miss::NeverSent)?;
    let lacking = || Failure::new("not_found", format!("{} has no `{FETCH}`", event.module));
    let is_tool = found.ok_or_else(|| Miss::Refused(lacking()))?.is_tool;
    let params = Json::of(&json!({
        "event_key": event.event_key, "event_name": event.name, "version": event.version,
    }));
    let result = async {
        let scope = fleet.scope(install).await?;
        let way = Way::to(&event.module).under(&scope);
        if !is_tool {
            return fleet.peers.manage(way, FETCH, &params).await;
        }
        let call = ToolCall { name: FETCH, arguments: &params, call_key: None, preset: None };
        unwrap(&fleet.peers.call_tool(way, call).await?)
    };
    match result.await {
        // It is this flow's scope that is at fault, and not the publisher.
        Err(Miss::NeverSent(why))
            if why.code.contains("scope") || why.code.contains("unsupported") =>
        {
            fleet.scopes.forget(install);
            Err(Miss::Refused(why))
        }
        result => decode(FETCH, &result?).map_err(Miss::Refused),
    }
}

/// A body that is not JSON reaches a script as text.
fn verified(Fetched { body, digest }: Fetched, announced: &str) -> Result<Json, Failure> {
    let hash = pin(body.as_bytes());
    let is_its = |digest: &str| hash == digest || hash.strip_prefix("sha256:") == Some(digest);
    if !is_its(&digest) || !is_its(announced) {
        return Err(Failure::new("digest_mismatch", "its body does not have its digest"));
    }
    Ok(Json::parse(&body).unwrap_or_else(|_| Json::of(&body)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_notice_has_its_version_last_and_may_have_its_key_in_a_header() {
        let headers = [("Nats-Msg-Id", "k.v2"), ("Ck-Content-Digest", "d"), ("event_key", "k")];
        let headers = BTreeMap::from(headers.map(|(name, value)| (name.into(), value.into())));
        let (event, _) = read("ck.a.event.plexus.pr.verified.v2", headers.clone()).unwrap();
        assert_eq!((&*event.receipt(), event.version), ("plexus/pr.verified/k", 2));
        assert!(read("ck.a.event.plexus.pr", headers).is_err());
        assert!(read("ck.a.event.plexus.pr.v1", BTreeMap::new()).is_err());
    }

    #[test]
    fn a_body_must_have_both_digests() {
        let (right, wrong) = (pin(b"[1]"), pin(b"[2]"));
        let check = |digest: &str, announced| {
            verified(Fetched { body: "[1]".into(), digest: digest.into() }, announced)
        };
        assert_eq!(check(&right, &right[7..]).unwrap().text(), "[1]");
        assert!(check(&wrong, &right).is_err() && check(&right, &wrong).is_err());
    }
}
