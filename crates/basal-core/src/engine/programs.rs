//! The flows that run agents' programs, and the operator's answers to their calls.

use std::sync::Arc;

use super::runs::Mail;
use super::{Admission, Core, Install, Source};
use crate::calls::Grants;
use crate::codemode::{self, Permit, Program, Rule};
use crate::manifest::{Binding, Manifest, Tool};
use crate::{CallId, Change, Code, Failure, FlowNumber, Json, Now, RunId};

impl Core {
    /// What an agent's program meets if it calls this tool. The operator's own never asks.
    pub fn rule(&self, agent: Option<&str>, tool: &Tool) -> Rule {
        let Some(agent) = agent else { return Rule::Allow };
        match self.rules.get(agent).map_or(Rule::Ask, |rules| rules.of(&tool.name(), tool.class)) {
            Rule::Ask => {
                let flow = self.flow(&codemode::flow_id(Some(agent)));
                let is_allowed = flow.is_ok_and(|flow| flow.row.allowed.contains(tool));
                if is_allowed { Rule::Allow } else { Rule::Ask }
            }
            rule => rule,
        }
    }

    /// The flow for an agent's programs, whose new runs get those of these tools that are not denied.
    pub fn equip<'a>(
        &mut self,
        agent: Option<&str>,
        tools: impl Iterator<Item = &'a Tool>,
        relayed: bool,
    ) -> FlowNumber {
        let flow = self.flow_or_new(&codemode::flow_id(agent), agent.map(str::to_owned));
        let rules = agent.and_then(|agent| self.rules.get(agent));
        let tools: Vec<&Tool> =
            tools.filter(|tool| rules.is_none_or(|rules| !rules.denies(&tool.name()))).collect();
        let has_them = |it: &Arc<Install>| {
            it.is_relayed() == relayed && it.grants.binding.ops.iter().eq(tools.iter().copied())
        };
        if self.flows[&flow].approved.as_ref().is_some_and(has_them) {
            return flow;
        }
        let (script, text) = (String::new(), codemode::MANIFEST.to_owned());
        let manifest = Manifest::parse(&text).expect("basal's own manifest is valid");
        let ops = tools.into_iter().cloned().collect();
        let binding = Binding { ops, codemode: true, relayed, ..Binding::default() };
        let code = Code::new(script, text, Default::default());
        let hash = code.hash.clone();
        self.out.changes.push(Change::CodeSaved(code));
        let install = self.install_approved(flow, hash, Grants { manifest, binding });
        self.replace_approved(install);
        flow
    }

    pub fn admit_program(
        &mut self,
        now: Now,
        flow: FlowNumber,
        program: &Program,
        key: String,
    ) -> Result<RunId, Failure> {
        let (trigger, source) = (Json::of(program), Source::Hand);
        let admission = Admission { flow, trigger, key: Some(key), known: None, source };
        self.admit_within(now, admission, program.limits.wall_ms)
    }

    /// Answers the card on which a program is parked.
    pub fn permit(&mut self, now: Now, call: CallId, tool: Tool, permit: Permit) {
        let run = self.runs.get(&call.run.number).filter(|_| permit == Permit::Always);
        if let Some(flow) = run.map(|run| run.install.flow) {
            self.flow_mut(flow).row.allowed.insert(tool);
            self.save_flow(flow);
        }
        self.post(now, call.run.number, Mail::Permit { position: call.position, permit });
    }
}
