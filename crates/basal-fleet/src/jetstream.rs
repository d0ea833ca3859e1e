//! Reading a JetStream consumer: commit a batch, then acknowledge it.

use std::time::Duration;

use async_nats::jetstream::consumer::PullConsumer;
use async_nats::jetstream::{AckKind, Message};
use basal_core::Failure;
use basal_runtime::Handle;
use basal_runtime::bus::{Arrival, Intake};
use futures_util::StreamExt;

const MAX_BATCH: usize = 256;
/// Well under what a broker holds for one client before it drops it as slow.
const MAX_BATCH_BYTES: usize = 16 << 20;
/// A server that dies takes the open pull with it, and only silence says so.
const HEARTBEAT: Duration = Duration::from_secs(2);
const DEFER: Duration = Duration::from_secs(5);

pub fn failed<E: std::fmt::Display>(doing: &str) -> impl FnOnce(E) -> Failure {
    move |error| Failure::new("bus_failed", format!("cannot {doing}: {error}"))
}

/// Goes on until the consumer fails. What is not acknowledged then comes again.
pub async fn pump(
    consumer: PullConsumer,
    mut take: impl AsyncFnMut(&[Message]) -> Result<Vec<Intake>, Failure>,
) -> Result<(), Failure> {
    let pull = consumer.stream().max_messages_per_batch(MAX_BATCH).heartbeat(HEARTBEAT);
    let pull = pull.max_bytes_per_batch(MAX_BATCH_BYTES);
    let messages = pull.expires(Duration::from_secs(30)).messages().await;
    let mut batches = messages.map_err(failed("pull events"))?.ready_chunks(MAX_BATCH);
    while let Some(batch) = batches.next().await {
        let (mut messages, mut broken) = (Vec::new(), None);
        for message in batch {
            message.map_or_else(|error| broken = Some(error), |it| messages.push(it));
        }
        for (intake, message) in take(&messages).await?.into_iter().zip(&messages) {
            let kind = match intake {
                Intake::Acknowledge => AckKind::Ack,
                Intake::Defer => AckKind::Nak(Some(DEFER)),
            };
            message.ack_with(kind).await.map_err(failed("acknowledge an event"))?;
        }
        broken.map(failed("pull events")).map_or(Ok(()), Err)?;
    }
    Err(Failure::new("bus_failed", "the consumer has closed"))
}

/// Commits the arrivals among a batch, whose other messages already have their verdicts.
pub async fn commit(
    handle: &Handle,
    batch: Vec<Result<Arrival, Intake>>,
) -> Result<Vec<Intake>, Failure> {
    let verdicts: Vec<_> = batch.iter().map(|it| it.as_ref().err().copied()).collect();
    let mut taken = handle.take_in(batch.into_iter().flatten().collect()).await?.into_iter();
    Ok(verdicts.into_iter().filter_map(|verdict| verdict.or_else(|| taken.next())).collect())
}

/// When the broker took it.
pub fn published_at(message: &Message) -> Result<i64, Failure> {
    let info = message.info().map_err(failed("read a message's time"))?;
    Ok((info.published.unix_timestamp_nanos() / 1_000_000) as i64)
}

/// No later delivery would be any better.
pub fn skip(message: &Message, why: &Failure) -> Intake {
    let (subject, why) = (basal_core::text::excerpt(&message.subject), &why.message);
    tracing::warn!("a message on {subject} was skipped: {}", basal_core::text::escape(why));
    Intake::Acknowledge
}
