//! A fleet's core, behind the host seam: it vouches for flows, and takes their sinks.

use std::collections::{BTreeMap, BTreeSet};

use basal_core::calls::{Dispatch, Local, Origin};
use basal_core::reply::Reply;
use basal_core::{ActivationId, Json};
use basal_runtime::seams::{Event, Ticket};
use serde_json::json;

use super::receivers::Response;
use super::{LifeId, World, probe, with};
use crate::history::{Observation, Sink};
use crate::{Fault, Point, trigger};

#[derive(Default)]
pub struct Relay {
    /// The flows that it no longer vouches for.
    pub withdrawn: BTreeSet<String>,
    questions: u64,
    /// By key.
    answers: BTreeMap<String, String>,
}

pub fn vouch(life: LifeId, asked: ActivationId, flow: &str) {
    let Ok(strike) = with(|world| world.mishap(life, Point::Query)) else { return };
    let trigger = probe::trigger(asked.run).and_then(|it| trigger::name(flow, &it));
    with(|world| {
        world.relay.questions += 1;
        let (question, trigger) = (world.relay.questions, trigger.unwrap_or_default());
        world.observe(Observation::Questioned { question, serial: asked.serial, trigger });
        let is_approved = !world.relay.withdrawn.contains(flow);
        let lag = world.lag(world.settings.host_ms);
        let lags = match strike {
            None => vec![lag],
            Some((Fault::LateReply, ms)) => vec![ms],
            Some((Fault::RepeatedReply, ms)) => vec![lag, lag + ms],
            Some(_) => Vec::new(),
        };
        for lag in lags {
            world.later(lag, move |world| {
                let Ok(living) = world.reach(life, Point::Reply).and_then(|_| world.living(life))
                else {
                    return;
                };
                living.handle.post(Event::Vouched(asked, is_approved));
                world.observe(Observation::Vouched { question, is_approved });
            });
        }
    });
}

pub fn send(life: LifeId, ticket: Ticket, dispatch: &Dispatch, sink: &Local) {
    let Ok(strike) = with(|world| world.mishap(life, Point::Effect)) else { return };
    let origin = dispatch.origin.as_deref().expect("a relayed call has an origin");
    let Origin { install, run, position, trigger, admitted_at, issued_at } = origin;
    let (flow, version) = (&install.grants.manifest.id, install.grants.manifest.version);
    let name = trigger::name(flow, &json!(trigger)).unwrap_or_default();
    let stamp = json!([flow, version, run, position, trigger, admitted_at, issued_at]);
    let (call, key) = (format!("{name}#{}", ticket.call.position), dispatch.key.clone());
    let sink = Sink {
        call: call.clone(),
        key: key.clone(),
        bytes: format!("{stamp} {sink:?}"),
        is_durable: probe::intent(ticket.call, true).is_some_and(|intent| intent.in_doubt),
    };
    with(|world| {
        let Ok(living) = world.living(life) else { return };
        living.tries.open.insert(ticket, call.clone());
        world.observe(Observation::Relayed(sink));
        world.carry(life, ticket, call.clone(), strike, |world| {
            Response::done(world.sink(call, key))
        });
    });
}

impl World {
    /// Like the real core, it knows a repeat by its key alone.
    fn sink(&mut self, call: String, key: String) -> Reply {
        if !self.relay.answers.contains_key(&key) {
            let answer = format!("stored-{}", self.relay.answers.len() + 1);
            self.relay.answers.insert(key.clone(), answer.clone());
            self.observe(Observation::Sunk { call, answer });
        }
        Reply::Done(Ok(Json::of(&json!({ "disposition": self.relay.answers[&key] }))))
    }
}
