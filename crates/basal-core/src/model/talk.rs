//! A run's open conversations, as its journal has them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Answer, Message, NEXT, Next, Offered, Opening, Usage};
use crate::calls::opening;
use crate::journal::Call;
use crate::manifest::ToolInfo;
use crate::{Failure, Json, Outcome, Position};

/// What a provider may add around a request's text, and around each message or tool. The rest is at
/// most a token for each byte.
const REQUEST_TOKENS: u64 = 64;
const PART_TOKENS: u64 = 32;
/// Providers tell a model of tools and schemas with a prompt of their own.
const PREAMBLE_TOKENS: u64 = 600;

/// Each by the position of its last call.
#[derive(Debug, Default)]
pub(crate) struct Talks(BTreeMap<Position, Talk>);

#[derive(Debug)]
pub(crate) struct Talk {
    pub opening: Arc<Opening>,
    pub messages: Vec<Arc<Message>>,
    /// The most tokens that all of it can be as input.
    pub most_tokens: u64,
    ids: BTreeSet<String>,
    stage: Stage,
}

/// What it awaits.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Stage {
    Tools,
    Answer,
    /// It can go on, with this many results.
    Results(usize),
}

impl Talks {
    pub fn get(&self, position: Position) -> Option<&Talk> {
        self.0.get(&position)
    }

    /// Refuses a [`NEXT`] that follows nothing, or does not answer what it follows.
    pub fn check(&self, call: &Call) -> Result<(), Failure> {
        let fits = |next: Next| {
            self.get(next.after).is_some_and(|it| it.stage == Stage::Results(next.results.len()))
        };
        if &*call.op == NEXT && !call.args.read().is_ok_and(fits) {
            return Err(Failure::new("invalid_arguments", "no conversation can go on with that"));
        }
        Ok(())
    }

    /// Takes note of a call that was allowed.
    pub fn issued(&mut self, position: Position, call: &Call) {
        let talk = match &*call.op {
            NEXT => call.args.read().ok().and_then(|next| self.go_on(next)),
            op => opening(op, &call.args).map(|opening| Talk::new(opening, op == "runAgent")),
        };
        self.0.extend(talk.map(|talk| (position, talk)));
    }

    pub fn closed(&mut self, position: Position, outcome: Option<&Outcome>) {
        let Some(mut talk) = self.0.remove(&position) else { return };
        let goes_on = match (outcome, talk.stage) {
            (Some(Ok(tools)), Stage::Tools) => tools.read().map(|it| talk.offer(it)).is_ok(),
            (Some(Ok(answer)), _) => answer.read().is_ok_and(|answer| talk.hear(answer)),
            _ => false,
        };
        self.0.extend(goes_on.then_some((position, talk)));
    }

    fn go_on(&mut self, Next { after, results }: Next) -> Option<Talk> {
        let mut talk = self.0.remove(&after)?;
        let problem = match talk.messages.last().map(|last| &**last) {
            Some(Message::Answer(answer)) => answer.problem.clone(),
            _ => None,
        };
        if !results.is_empty() {
            let bytes = |it: &super::ToolResult| it.content.len() as u64 + PART_TOKENS;
            talk.most_tokens += results.iter().map(bytes).sum::<u64>();
            talk.messages.push(Message::Results(results).into());
        } else if let Some(problem) = problem {
            let text = format!("That will not do: {problem}. Answer again, with only the JSON.");
            talk.most_tokens += text.len() as u64 + PART_TOKENS;
            talk.messages.push(Message::Repair(text).into());
        }
        Some(Talk { stage: Stage::Answer, ..talk })
    }
}

impl Talk {
    fn new(opening: Opening, has_tools: bool) -> Talk {
        let stage = if has_tools { Stage::Tools } else { Stage::Answer };
        let (most_tokens, ids) = (most_tokens(&opening), BTreeSet::new());
        Talk { opening: opening.into(), messages: Vec::new(), most_tokens, ids, stage }
    }

    fn offer(&mut self, tools: Vec<ToolInfo>) {
        let opening = Arc::make_mut(&mut self.opening);
        for ToolInfo { tool, description, input_schema, .. } in tools {
            let is_plain = |it: char| it.is_ascii_alphanumeric() || it == '-';
            let mut name = format!("{}__{}", tool.module, tool.op).replace(|it| !is_plain(it), "_");
            if name.len() > 64 || opening.tools.iter().any(|earlier| earlier.name == name) {
                name = format!("t{}-{name:.56}", opening.tools.len());
            }
            let (input_schema, module, op) = (Json::of(&input_schema), tool.module, tool.op);
            opening.tools.push(Offered { name, description, input_schema, module, op });
        }
        (self.most_tokens, self.stage) = (most_tokens(opening), Stage::Results(0));
    }

    /// Gives each call of a fresh answer an id of its own, and the op that it means.
    pub fn resolve(&self, position: Position, answer: &mut Answer) {
        let mut ids = BTreeSet::new();
        for (index, call) in answer.calls.iter_mut().enumerate() {
            if call.id.is_empty() || self.ids.contains(&call.id) || !ids.insert(call.id.clone()) {
                call.id = format!("basal_{position}_{index}");
            }
            let tool = self.opening.tools.iter().find(|tool| tool.name == call.name);
            (call.module, call.op) = tool.map(|it| (it.module.clone(), it.op.clone())).unzip();
        }
    }

    /// Says whether there can be more to say.
    fn hear(&mut self, answer: Answer) -> bool {
        let goes_on = !answer.calls.is_empty() || answer.problem.is_some();
        // A provider counts what it has read better than any bound, and is then sent it again.
        let read = answer.usage.map_or(self.most_tokens, |Usage { input_tokens, .. }| input_tokens);
        let written = Json::of(&answer).text().len() as u64;
        let written = written.max(answer.usage.map_or(0, |usage| usage.output_tokens));
        self.most_tokens = read.saturating_add(written).min(u32::MAX.into()) + PART_TOKENS;
        self.ids.extend(answer.calls.iter().map(|call| call.id.clone()));
        self.stage = Stage::Results(answer.calls.len());
        self.messages.push(Message::Answer(answer).into());
        goes_on
    }
}

fn most_tokens(opening: &Opening) -> u64 {
    let Opening { prompt, system, schema, tools, .. } = opening;
    let has_preamble = schema.is_some() || !tools.is_empty();
    // A schema may be sent as a constraint, and again in words.
    let bytes = prompt.len()
        + system.as_ref().map_or(0, String::len)
        + schema.as_ref().map_or(0, |schema| 2 * schema.text().len())
        + if tools.is_empty() { 0 } else { Json::of(tools).text().len() };
    let added = PART_TOKENS * tools.len() as u64 + if has_preamble { PREAMBLE_TOKENS } else { 0 };
    bytes as u64 + REQUEST_TOKENS + added
}
