//! Standalone nodes that share one stream of events. Each reads all of it through a durable consumer
//! of its own, and publishes from its outbox.

use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, PullConsumer, pull};
use async_nats::jetstream::{self, Context, Message, stream};
use async_nats::{Client, ConnectOptions, HeaderMap, ServerAddr};
use basal_core::event::RECEIPTS_KEPT_MS;
use basal_core::{Failure, tagged_hash};
use basal_runtime::Handle;
use basal_runtime::bus::{Arrival, Intake, Outgoing};
use basal_runtime::ops::events::EmitParams;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;
use url::Url;

use crate::jetstream::{commit, failed, published_at, pump, skip};
use crate::keep_up;

const STREAM: &str = "BASAL_EVENTS";
const SUBJECT: &str = "basal.events";
const ACK_WAIT: Duration = Duration::from_secs(10);
/// For a request to a stream that is choosing its leader.
const TIMEOUT: Duration = Duration::from_secs(2);

/// The key of the note that holds the node's [`Place`].
const PLACE: &str = "bus/place";

/// Every message of a stream up to this sequence has been acknowledged.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Place {
    /// In Unix seconds. A stream that is made again counts from 1.
    stream_created: i64,
    sequence: u64,
}

/// Goes on until the driver stops. The brokers may come and go meanwhile.
pub async fn share_events(handle: Handle, servers: Vec<Url>, node: String) {
    let inward = keep_up("events in", &handle, async || {
        let stream = open(&connect(&servers).await?).await?;
        // A consumer's name may have no dot, and a node's may.
        let name =
            format!("{}-{:.8}", node.replace('.', "_"), tagged_hash("basal-node-v1", &[&node]));
        let created = stream.cached_info().created.unix_timestamp();
        let place: Option<Place> = handle.link(|link| link.note(PLACE)).await?;
        let done = place.filter(|it| it.stream_created == created).map_or(0, |it| it.sequence);
        let config = pull::Config {
            deliver_policy: DeliverPolicy::ByStartSequence { start_sequence: done + 1 },
            durable_name: Some(name.clone()),
            ack_policy: AckPolicy::Explicit,
            ack_wait: ACK_WAIT,
            max_ack_pending: 20_000,
            ..pull::Config::default()
        };
        let consumer = stream.get_or_create_consumer(&name, config).await;
        let consumer = consumer.map_err(failed("open this node's consumer"))?;
        handle.channels.delivered("events in");
        let (taken, place) = (Notify::new(), Place { stream_created: created, sequence: done });
        let reading = pump(consumer.clone(), async |messages| {
            taken.notify_one();
            take(&handle, messages).await
        });
        tokio::try_join!(reading, keep_place(&handle, &consumer, place, &taken)).map(drop)
    });
    let outward = keep_up("events out", &handle, async || {
        let mut next = handle.outgoing(Vec::new()).await?;
        let client = connect(&servers).await?;
        open(&client).await?;
        loop {
            let mut sent = Vec::new();
            if let Err(failure) = publish(&context(&client), next, &mut sent).await {
                // On a bus that loses some of each batch, only this makes progress.
                handle.outgoing(sent).await?;
                return Err(failure);
            }
            handle.channels.delivered("events out");
            next = handle.outgoing(sent).await?;
        }
    });
    tokio::join!(inward, outward);
}

/// Notes how far the node has read, a moment after each batch. If its consumer is then deleted, the
/// next one does not bring a month of old events to the runs that wait now.
async fn keep_place(
    handle: &Handle,
    consumer: &PullConsumer,
    mut place: Place,
    taken: &Notify,
) -> Result<(), Failure> {
    loop {
        taken.notified().await;
        tokio::time::sleep(Duration::from_secs(1)).await;
        // The pump reports a broker that is down.
        let Ok(info) = consumer.get_info().await else { continue };
        if info.ack_floor.stream_sequence > place.sequence {
            place.sequence = info.ack_floor.stream_sequence;
            handle.write_note(PLACE.to_owned(), Some(place), None).await?;
        }
    }
}

async fn connect(servers: &[Url]) -> Result<Client, Failure> {
    let mut options = ConnectOptions::new().name("basal").connection_timeout(TIMEOUT);
    let mut addresses = Vec::new();
    for mut url in servers.iter().cloned() {
        let decoded =
            |part: &str| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into();
        options = match (url.username(), url.password()) {
            ("", _) => options,
            (token, None) => options.token(decoded(token)),
            (user, Some(password)) => options.user_and_password(decoded(user), decoded(password)),
        };
        // So that no error or log can quote them.
        let _ = (url.set_username(""), url.set_password(None));
        addresses.push(ServerAddr::from_url(url).map_err(failed("use the address of NATS"))?);
    }
    options.connect(addresses).await.map_err(failed("connect to NATS"))
}

fn context(client: &Client) -> Context {
    let mut context = jetstream::new(client.clone());
    context.set_timeout(TIMEOUT);
    context
}

/// A stream that the operator has made is used as it is.
async fn open(client: &Client) -> Result<stream::Stream, Failure> {
    let config = stream::Config {
        name: STREAM.to_owned(),
        subjects: vec![SUBJECT.to_owned()],
        max_age: Duration::from_millis(RECEIPTS_KEPT_MS.unsigned_abs()),
        num_replicas: if client.server_info().cluster.is_some() { 3 } else { 1 },
        ..stream::Config::default()
    };
    context(client).get_or_create_stream(config).await.map_err(failed("open the stream of events"))
}

/// Adds to `sent` the key of each that the stream has, up to the first failure.
async fn publish(
    context: &Context,
    batch: Vec<(String, Outgoing)>,
    sent: &mut Vec<String>,
) -> Result<(), Failure> {
    let mut acknowledgements = Vec::new();
    for (key, Outgoing { id, message }) in batch {
        let mut headers = HeaderMap::new();
        headers.insert("Nats-Msg-Id", id);
        let sent = context.publish_with_headers(SUBJECT, headers, message.to_string().into()).await;
        acknowledgements.push((key, sent.map_err(failed("publish an event"))?));
    }
    for (key, acknowledgement) in acknowledgements {
        acknowledgement.await.map_err(failed("publish an event"))?;
        sent.push(key);
    }
    Ok(())
}

async fn take(handle: &Handle, messages: &[Message]) -> Result<Vec<Intake>, Failure> {
    let read = messages.iter().map(|it| arrival(it).map_err(|why| skip(it, &why)));
    commit(handle, read.collect()).await
}

fn arrival(message: &Message) -> Result<Arrival, Failure> {
    let params = serde_json::from_slice::<EmitParams>(&message.payload);
    let (event, given) = params.map_err(failed("read an event"))?.into_event()?;
    Ok(Arrival { event, published_at: given.unwrap_or(published_at(message)?) })
}
