//! Two models, which charge all that they may, and call a tool once more if it fails.

use basal_core::Json;
use basal_core::model::{Answer, Message, ModelCall, Price, Route, ToolCall, Usage};
use basal_core::reply::Reply;
use basal_runtime::seams::Ticket;
use serde_json::json;

use super::receivers::{Response, response};
use super::{LifeId, Strike, World, probe, with};
use crate::history::{Observation, Prompt, Reply::Busy};
use crate::{Fault, Point};

impl World {
    /// Each parent has them in another order, so a retry that was routed afresh would change model.
    pub fn routes(&self) -> Vec<Route> {
        let price = Some(Price { input: 1_000_000_000, output: 1_000_000_000 });
        let mut routes =
            ["one", "two"].map(|name| Route { name: name.into(), iq: 1, eq: 0, price });
        routes.rotate_left(self.lives as usize % 2);
        routes.into()
    }

    fn answer(&mut self, call: &ModelCall, target: String, strike: Strike) -> Response {
        if let Some((Fault::Busy, ms)) = strike {
            return Response::new(response(429, Some(("retry-after-ms", ms)), String::new()), Busy);
        }
        let (opening, is_first) = (&call.opening, call.messages.is_empty());
        let read = opening.prompt.len() + results(call).concat().len();
        let usage = Usage { input_tokens: read as u64, output_tokens: call.max_output.into() };
        self.observe(Observation::Billed {
            target,
            tokens: usage.input_tokens + usage.output_tokens,
        });
        if let Some((Fault::GatewayTimeout, _)) = strike {
            return Response::in_doubt(response(504, None, String::new()));
        }
        let wants = |index: usize| match &call.messages[..] {
            [] => true,
            [_, results] => matches!(&**results, Message::Results(all) if all[index].is_error),
            _ => false,
        };
        let calls = opening.tools.iter().enumerate().filter(|it| wants(it.0)).map(|(_, tool)| {
            let url = format!("tool://tools/{}-{}", opening.prompt, tool.name);
            let (id, name) = ("same".to_owned(), tool.name.clone());
            ToolCall { id, name, args: json!({ "url": url }).to_string(), ..ToolCall::default() }
        });
        let is_wrong = opening.schema.is_some() && is_first;
        Response::done(Reply::Done(Ok(Json::of(&Answer {
            text: "1".into(),
            calls: calls.collect(),
            usage: Some(usage),
            value: opening.schema.as_ref().filter(|_| !is_wrong).map(|_| Json::of(&1)),
            problem: is_wrong.then(|| "it is wrong".into()),
            ..Answer::default()
        }))))
    }
}

fn results(call: &ModelCall) -> Vec<String> {
    let results = call.messages.iter().flat_map(|message| match &**message {
        Message::Results(results) => &results[..],
        _ => &[],
    });
    results.map(|result| result.content.clone()).collect()
}

pub fn send(life: LifeId, ticket: Ticket, call: &ModelCall) {
    let quirks = &[Fault::Busy, Fault::GatewayTimeout];
    let Ok(strike) = with(|world| world.quirk(life, Point::Query, quirks)) else { return };
    let target = format!("{}#{}", call.opening.prompt, call.messages.len());
    let (model, results) = (call.model.clone(), results(call));
    let prompt = Prompt { target: target.clone(), model, results, ..probe::prompt(ticket.call) };
    with(|world| {
        let Ok(living) = world.living(life) else { return };
        living.tries.open.insert(ticket, target.clone());
        world.observe(Observation::Prompted(prompt));
        world.carry(life, ticket, target.clone(), strike, |world| {
            world.answer(call, target, strike)
        });
    });
}
