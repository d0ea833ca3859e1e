//! The host seam: carrying each try to its receiver, and what happened back.

use std::collections::BTreeMap;
use std::sync::Arc;

use basal_core::calls::{self, Dispatch, FsOp};
use basal_core::manifest::{Tool, ToolInfo, Toolbox};
use basal_core::reply::Reply;
use basal_core::{ActivationId, Failure, Install, Json};
use basal_runtime::seams::{Catalog, Committed, Event, Host, Later, Ticket};
use serde_json::json;

use super::operator::PLACES;
use super::receivers::{self, Response, ToolSession};
use super::{LifeId, Strike, World, models, probe, relay, with};
use crate::history::{self, Observation, Request, body_of, target_of};
use crate::program::TOOLS;
use crate::{Fault, Point};

/// A tied reply lets the watchdog's alarms pass, to meet one that means something.
const TIED_AFTER_MS: u64 = 900;

/// What one parent has open with the hosts.
#[derive(Default)]
pub struct Tries {
    pub open: BTreeMap<Ticket, String>,
    /// Each waits for the first alarm after this time.
    tied: Vec<(u64, Answer)>,
    pub tool_session: Option<ToolSession>,
}

#[derive(Clone)]
struct Answer {
    ticket: Ticket,
    target: String,
    response: Response,
}

pub struct SimHost(pub LifeId);

impl Host for SimHost {
    fn send(&mut self, call: Committed) {
        let (ticket, dispatch) = call.into_parts();
        match &dispatch.request {
            calls::Request::Model(Some(call)) => return models::send(self.0, ticket, call),
            calls::Request::Sink(sink) => return relay::send(self.0, ticket, &dispatch, sink),
            calls::Request::Describe(tools) => {
                let tools: Vec<_> = tools.iter().cloned().map(info).collect();
                let reply = |_: &mut World| Response::done(Reply::Done(Ok(Json::of(&tools))));
                return with(|world| world.carry(self.0, ticket, "tools".into(), None, reply));
            }
            _ => {}
        }
        let request = request_of(&dispatch);
        let point = if request.is_read() { Point::Query } else { Point::Effect };
        let quirks = receivers::quirks(&dispatch);
        let Ok(strike) = with(|world| world.quirk(self.0, point, quirks)) else { return };
        let intent = probe::intent(ticket.call, !request.is_read());
        with(|world| {
            let Ok(life) = world.living(self.0) else { return };
            life.tries.open.insert(ticket, request.target.clone());
            let attempt = ticket.call.attempt;
            world.observe(Observation::Sent { request: request.clone(), attempt, intent });
            let target = request.target.clone();
            let receive = |world: &mut World| world.receive(self.0, &dispatch, request, strike);
            world.carry(self.0, ticket, target, strike, receive);
        });
    }

    fn abandon(&mut self, ticket: Ticket) {
        with(|world| {
            let life = world.living(self.0).ok();
            if let Some(target) = life.and_then(|life| life.tries.open.remove(&ticket)) {
                world.observe(Observation::Abandoned { target });
            }
        });
    }

    fn vouch(&mut self, asked: ActivationId, install: Arc<Install>) {
        relay::vouch(self.0, asked, &install.grants.manifest.id);
    }

    fn catalog(&mut self, module: &str) -> Catalog {
        let tools = tools(module).collect();
        Box::pin(async { Ok(tools) })
    }

    fn toolbox(&mut self) -> Later<Toolbox> {
        let tools = tools("tools").map(info).map(Into::into).collect();
        Box::pin(async { Toolbox { tools, warnings: Vec::new() } })
    }

    fn apart(&self, handle: &basal_runtime::Handle) -> Box<dyn Host> {
        Box::new(super::scratch::ScratchHost(SimHost(self.0), handle.clone()))
    }

    fn resolve_root(&mut self, path: &str) -> Result<String, Failure> {
        Ok(path.to_owned())
    }
}

fn info(tool: Tool) -> ToolInfo {
    ToolInfo { tool, description: String::new(), input_schema: json!({}), output_schema: None }
}

/// As they are listed at an install, when no tool has changed its class.
fn tools(module: &str) -> impl Iterator<Item = Tool> {
    let class = |op| if op == "GET" { calls::Class::Query } else { calls::Class::Mutation };
    TOOLS.into_iter().map(move |op| Tool { module: module.into(), op: op.into(), class: class(op) })
}

/// What the real host would put on the wire.
pub fn request_of(dispatch: &Dispatch) -> Request {
    let key = Some(dispatch.key.clone());
    let (method, target, key, body) = match &dispatch.request {
        calls::Request::Fetch(fetch) => {
            let key = key.filter(|_| fetch.idempotency_header.is_some());
            (
                fetch.method,
                fetch.url.as_str(),
                key,
                fetch.body.as_deref().and_then(|it| str::from_utf8(it).ok()),
            )
        }
        calls::Request::Fs(fs) => match &fs.op {
            FsOp::Write { text } => {
                let method = if dispatch.staged { "fs.write" } else { "fs.stage" };
                (method, fs.path.as_str(), key, Some(text.as_str()))
            }
            _ => ("fs.read", fs.path.as_str(), None, None),
        },
        calls::Request::Op(call) => {
            let args = call.args.read().expect("an argument is JSON");
            let (target, body) = (target_of(&args).unwrap_or_default(), body_of(&args));
            return Request {
                method: call.op.clone(),
                target: target.into(),
                key: None,
                body: body.into(),
            };
        }
        // No flow is granted it, so the oracle will object.
        _ => ("other", "", key, None),
    };
    let body = body.unwrap_or_default().to_owned();
    Request { method: method.to_owned(), target: target.to_owned(), key, body }
}

impl World {
    /// Takes a request to its host, and the reply back.
    pub(super) fn carry(
        &mut self,
        life: LifeId,
        ticket: Ticket,
        target: String,
        strike: Strike,
        receive: impl FnOnce(&mut World) -> Response,
    ) {
        let (fault, ms) = strike.map_or((None, 0), |(fault, ms)| (Some(fault), ms));
        let failure = |what| Failure::new("net_failed", what);
        let refused = Response::turned_away(Reply::NeverSent(failure("refused")));
        let reset = Response::in_doubt(Reply::Unanswered(failure("reset")));
        let is_dead = target.starts_with(PLACES.dead_origin);
        let response = match fault {
            _ if is_dead && self.settings.dead_host_hangs => return,
            _ if is_dead => refused,
            Some(Fault::NeverSent) => refused,
            Some(Fault::RequestLost) => reset.clone(),
            _ => receive(self),
        };
        let mut lag = self.lag(self.settings.host_ms) + response.takes_ms;
        let mut answer = Answer { ticket, target, response };
        match fault {
            Some(Fault::Hang) => return,
            Some(Fault::ReplyLost) => answer.response = reset,
            Some(Fault::LateReply) => lag = ms,
            Some(Fault::RepeatedReply) => {
                let answer = answer.clone();
                self.later(lag + ms, move |world| world.reply(life, answer));
            }
            Some(Fault::TiedReply) => {
                let tied = (self.now() + TIED_AFTER_MS, answer);
                return self.living(life).map_or((), |life| life.tries.tied.push(tied));
            }
            _ => {}
        }
        self.later(lag, move |world| world.reply(life, answer));
    }

    fn reply(&mut self, life: LifeId, answer: Answer) {
        // The real host is part of the parent. After a pause, it reads its sockets no sooner than
        // the parent sees its alarm.
        if let Some(left_ms @ 1..) = self.paused_until.checked_sub(self.now()) {
            return self.later(left_ms + 1, move |world| world.reply(life, answer));
        }
        let Ok(living) = self.reach(life, Point::Reply).and_then(|_| self.living(life)) else {
            return;
        };
        let Answer { ticket, target, response: Response { reply, truth, .. } } = answer;
        living.tries.open.remove(&ticket);
        if let Some(session) = &mut living.tries.tool_session {
            session.is_suspect |= target.starts_with("tool://") && truth != history::Reply::Done;
        }
        living.handle.post(Event::Replied(ticket, reply));
        self.observe(Observation::Replied { target, position: ticket.call.position, reply: truth });
    }

    pub fn release_tied_replies(&mut self, life: LifeId) {
        let now = self.now();
        let Ok(living) = self.living(life) else { return };
        let due: Vec<_> = living.tries.tied.extract_if(.., |(after, _)| *after <= now).collect();
        due.into_iter().for_each(|(_, answer)| self.reply(life, answer));
    }
}
