//! A bus that delivers each event at least once and in any order, and a parent's two loops on it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use basal_core::Json;
use basal_runtime::Handle;
use basal_runtime::bus::{Arrival, Intake, Outgoing};
use basal_runtime::ops::events::EmitParams;
use madsim::time::timeout;
use serde_json::Value;
use tokio::sync::Notify;

use super::{Dead, LifeId, World, delay, with};
use crate::history::Observation;
use crate::{Fault, Point};

pub const NODE: &str = "here";

/// A message that is not acknowledged by then comes again.
pub const ACK_WAIT_MS: u64 = 10_000;
/// For so long the bus drops a message whose id it has had.
const REPEATS_MS: u64 = 120_000;
const RETRY_MS: u64 = 1_000;

#[derive(Default)]
pub struct Bus {
    /// Those that are not acknowledged, by sequence.
    messages: BTreeMap<u64, Message>,
    acknowledged: BTreeMap<u64, Message>,
    sequence: u64,
    /// When it last stored a message with each id.
    stored_at: BTreeMap<String, u64>,
    down_until: u64,
    /// Rings when it stores one.
    news: Arc<Notify>,
}

struct Message {
    body: Json,
    due: u64,
}

/// With a shared bus, the params of `flow.install` must name the node.
pub fn placed(mut params: Value) -> Value {
    if with(|world| world.settings.shares_bus) {
        let text = params["manifest"].as_str().unwrap_or_default();
        let mut manifest: Value = serde_json::from_str(text).expect("a manifest is JSON");
        manifest["placement"] = format!("machine:{NODE}").into();
        params["manifest"] = manifest.to_string().into();
    }
    params
}

/// Empties the outbox. Of a batch, those are forgotten that come before the first without a confirmation.
pub(super) async fn publish(life: LifeId, handle: Handle) -> Result<(), Dead> {
    let mut sent = Vec::new();
    loop {
        let batch = handle.outgoing(std::mem::take(&mut sent)).await.unwrap_or_default();
        let mut has_failed = batch.is_empty();
        for (key, outgoing) in batch {
            delay(with(|world| world.wait_for_bus() + world.lag(world.settings.host_ms))).await;
            has_failed |= !with(|world| world.store_on_bus(life, outgoing))?;
            if !has_failed {
                sent.push(key);
            }
        }
        if has_failed {
            delay(RETRY_MS).await;
        }
    }
}

/// Commits each batch that the bus delivers, and then acknowledges it.
pub(super) async fn consume(life: LifeId, handle: Handle) -> Result<(), Dead> {
    let news = with(|world| world.bus.news.clone());
    loop {
        let wait_ms = with(|world| {
            let due = world.bus.messages.values().map(|message| message.due).min()?;
            Some(due.saturating_sub(world.now()).max(world.wait_for_bus()))
        });
        match wait_ms {
            None => news.notified().await,
            Some(ms @ 1..) => drop(timeout(Duration::from_millis(ms), news.notified()).await),
            Some(0) => {
                let (names, batch): (Vec<_>, Vec<_>) =
                    with(|world| world.deliver(life))?.into_iter().unzip();
                let intakes = handle.take_in(batch).await.unwrap_or_default();
                for ((sequence, key), intake) in names.into_iter().zip(intakes) {
                    if intake == Intake::Acknowledge {
                        with(|world| world.acknowledge(life, sequence, key))?;
                    }
                }
            }
        }
    }
}

fn arrival(body: &Json) -> Arrival {
    let params: EmitParams = body.read().expect("the outbox holds the params of `event.emit`");
    let (event, published_at) = params.into_event().expect("an event was checked on its way out");
    Arrival { event, published_at: published_at.expect("the outbox dates each event") }
}

/// The sequence of a message, and the key of its event.
type Name = (u64, String);

impl World {
    pub fn cut_bus(&mut self, ms: u64) {
        self.bus.down_until = self.bus.down_until.max(self.now() + ms);
        self.observe(Observation::Outage { ms });
    }

    pub fn redeliver(&mut self) {
        self.bus.messages.append(&mut self.bus.acknowledged);
        self.bus.news.notify_waiters();
    }

    /// How long it will still be down.
    fn wait_for_bus(&self) -> u64 {
        self.bus.down_until.saturating_sub(self.now())
    }

    /// Says whether the parent hears that the bus has it.
    fn store_on_bus(&mut self, life: LifeId, outgoing: Outgoing) -> Result<bool, Dead> {
        let (strike, now) = (self.mishap(life, Point::Effect)?, self.now());
        let (is_confirmed, lag) = match strike {
            _ if self.wait_for_bus() > 0 => return Ok(false),
            Some((Fault::NeverSent | Fault::RequestLost, _)) => return Ok(false),
            Some((Fault::ReplyLost | Fault::Hang, _)) => (false, 0),
            // Later messages overtake it.
            Some((Fault::LateReply, ms)) => (true, ms),
            _ => (true, self.lag(self.settings.host_ms)),
        };
        let Outgoing { id, message: body } = outgoing;
        self.observe(Observation::Published { key: arrival(&body).event.event_key });
        let bus = &mut self.bus;
        if bus.stored_at.get(&id).is_none_or(|at| at + REPEATS_MS < now) {
            bus.stored_at.insert(id, now);
            bus.sequence += 1;
            bus.messages.insert(bus.sequence, Message { body, due: now + lag });
            bus.news.notify_waiters();
        }
        self.reach(life, Point::Reply).map(|_| is_confirmed)
    }

    /// Takes the messages that are due, in any order, and sometimes one of them twice.
    fn deliver(&mut self, life: LifeId) -> Result<Vec<(Name, Arrival)>, Dead> {
        let (strike, now) = (self.mishap(life, Point::Query)?, self.now());
        let mut batch = Vec::new();
        for (sequence, message) in self.bus.messages.iter_mut().filter(|(_, it)| it.due <= now) {
            message.due = now + ACK_WAIT_MS;
            let arrival = arrival(&message.body);
            batch.push(((*sequence, arrival.event.event_key.clone()), arrival));
        }
        match strike {
            Some((Fault::RepeatedReply, _)) => batch.extend(batch.first().cloned()),
            Some(_) => drop(batch.pop()),
            None => {}
        }
        self.random.shuffle(&mut batch);
        for ((_, key), _) in &batch {
            self.observe(Observation::Delivered { key: key.clone() });
        }
        Ok(batch)
    }

    fn acknowledge(&mut self, life: LifeId, sequence: u64, key: String) -> Result<(), Dead> {
        let is_lost = self.mishap(life, Point::Effect)?.is_some() || self.wait_for_bus() > 0;
        self.observe(Observation::Acknowledged { key });
        if !is_lost {
            self.bus.acknowledged.extend(self.bus.messages.remove_entry(&sequence));
        }
        // A crash is at its worst once the bus has forgotten.
        self.reach(life, Point::Answer).map(drop)
    }
}
