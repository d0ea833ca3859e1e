//! The driver's side of a bus of events, which delivers each at least once and in any order.
//!
//! Coming in, a batch is committed before any of it may be acknowledged. Going out, an event is kept
//! from before its publisher is answered until the bus has it.

use std::collections::BTreeSet;
use std::sync::Arc;

use basal_core::event::{Event, RECEIPTS_KEPT_MS};
use basal_core::{Effect, Failure, Install, Json, Published, Seen, tagged_hash};
use serde::{Deserialize, Serialize};

use crate::Handle;
use crate::desk::Desk;
use crate::link::Link;
use crate::ops::events::EmitParams;
use crate::ops::install::check_placement;

/// A broker takes 1 MiB by default, with the headers.
const MAX_MESSAGE_BYTES: usize = 1_000_000;
const OUTGOING: &str = "bus/out/";
const MAX_OUTGOING_AT_ONCE: u32 = 256;

#[derive(Debug, Clone)]
pub struct Arrival {
    pub event: Event,
    pub published_at: i64,
}

/// What the bus is to be told of an arrival.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Intake {
    Acknowledge,
    /// Deliver it again later.
    Defer,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Outgoing {
    /// The same for every copy of an event, so that the bus can drop repeats.
    pub id: String,
    /// An [`EmitParams`].
    pub message: Json,
}

/// Keeps an emitted event for the bus. Runs start when it comes back.
pub(crate) fn enqueue(
    desk: &mut Desk,
    event: Event,
    published_at: Option<i64>,
) -> Result<Published, Failure> {
    let receipt = Seen::Wholly.key(&event);
    let at = published_at.unwrap_or(desk.now.wall).min(desk.now.wall);
    let is_too_old = at < desk.now.wall - RECEIPTS_KEPT_MS;
    if is_too_old {
        return desk.publish(event, published_at)?;
    }
    let Event { module, name, version, event_key: key, headers, body, .. } = event;
    let (version, body, published_at) = (Some(version), Some(body), Some(at));
    let message = Json::of(&EmitParams { module, name, version, key, headers, body, published_at });
    if message.text().len() > MAX_MESSAGE_BYTES {
        let message = format!("an event on a shared bus may be {MAX_MESSAGE_BYTES} bytes of JSON");
        return Err(Failure::new("too_large", message));
    }
    let duplicate = desk.store.receipt(Seen::FLOW, &receipt)?.is_some();
    desk.core.out.effects.push(Effect::News);
    let (mut link, id) = (Link(desk), tagged_hash("basal-event-v1", &[&receipt]));
    let key = format!("{OUTGOING}{:020}", link.count("bus/count")?);
    link.set(key, &Outgoing { id, message }, None);
    Ok(Published { duplicate, runs: Vec::new() })
}

impl Handle {
    /// Commits a batch, and says for each of it what the bus may now be told.
    pub async fn take_in(&self, batch: Vec<Arrival>) -> Result<Vec<Intake>, Failure> {
        let take = |desk: &mut Desk, Arrival { event, published_at }| {
            // Most of what a node hears is for other nodes, and must cost it no write.
            if desk.core.listeners(desk.now, &event, published_at).is_empty() {
                return Ok(Intake::Acknowledge);
            }
            let published = desk.publish(event, Some(published_at))?;
            desk.settle()?;
            Ok(match published {
                Err(refusal) if refusal.code != "event_too_old" => Intake::Defer,
                _ => Intake::Acknowledge,
            })
        };
        self.ask(move |desk| batch.into_iter().map(|arrival| take(desk, arrival)).collect()).await
    }

    /// For each of these, the approved versions of the flows that would have it.
    pub async fn listeners(&self, batch: Vec<Arrival>) -> Result<Vec<Vec<Arc<Install>>>, Failure> {
        self.ask(move |desk| {
            let (core, mut earlier) = (&*desk.core, BTreeSet::new());
            let approved = |flow| core.flow_by_number(flow)?.approved.clone();
            let of = |Arrival { event, published_at }: &Arrival| {
                let mut flows = core.listeners(desk.now, event, *published_at);
                // A run that this batch starts may wait for what follows in it.
                let waits =
                    |it: Arc<Install>| it.grants.manifest.waits.iter().any(|it| it.matches(event));
                flows.extend(earlier.iter().filter(|flow| approved(**flow).is_some_and(waits)));
                earlier.extend(flows.iter().copied());
                flows.into_iter().filter_map(approved).collect()
            };
            Ok(batch.iter().map(of).collect())
        })
        .await
    }

    /// Forgets the events under the keys in `sent`, and waits for the oldest that are left.
    pub async fn outgoing(
        &self,
        mut sent: Vec<String>,
    ) -> Result<Vec<(String, Outgoing)>, Failure> {
        let mut news = self.news();
        loop {
            news.mark_unchanged();
            let sent = std::mem::take(&mut sent);
            let next = self.link(|link| {
                sent.into_iter().for_each(|key| link.delete(key));
                link.notes(OUTGOING, "", MAX_OUTGOING_AT_ONCE)
            });
            let next = next.await?;
            if !next.is_empty() {
                return Ok(next);
            }
            // If the driver has ended, the next look says so.
            let _ = news.changed().await;
        }
    }

    /// Refuses a store with a flow that another node may have too, and that events reach.
    pub async fn check_placements(&self) -> Result<(), Failure> {
        self.ask(|desk| {
            let mut installs =
                desk.core.flows().flat_map(|it| it.approved.iter().chain(&it.pending));
            installs.try_for_each(|install| {
                let manifest = &install.grants.manifest;
                if manifest.trigger.subscriptions().is_empty() {
                    return Ok(());
                }
                check_placement(desk.settings, manifest, &install.grants.binding)
                    .map_err(|it| Failure::new(&it.code, format!("{}: {it}", manifest.id)))
            })
        })
        .await
    }
}
