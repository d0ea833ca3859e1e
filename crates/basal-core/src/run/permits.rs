//! An agent's rules, applied to each call of a tool. A call that must ask parks its whole program,
//! so a run has one such card at most, and its answer can cover the calls that follow.

use super::Step;
use crate::calls::{Remote, Request};
use crate::codemode::{MAX_CARD_ARGS_BYTES, Permit, Rule, Rules, cut};
use crate::journal::{Call, Phase, Record};
use crate::manifest::Tool;
use crate::text::excerpt;
use crate::{Failure, Position, Subject, Topic};

impl Step<'_> {
    fn rules(&self) -> Option<&Rules> {
        self.rules.get(self.flow.owner.as_ref()?)
    }

    /// The rules are today's, and bind an agent's flows as well as its programs.
    pub(super) fn check_denied(&self, op: &str) -> Result<(), Failure> {
        if op.contains('/') && self.rules().is_some_and(|rules| rules.denies(op)) {
            let message = format!("{} is denied to this agent", excerpt(op));
            return Err(Failure::new("denied", message));
        }
        Ok(())
    }

    /// Sends a call that its grants allow, unless it is a program's and the operator has a say.
    pub(super) fn issue_or_ask(&mut self, call: Call, remote: Remote) {
        // A relayed program has only the tools that its host allows, and that host does the asking.
        let asks = self.install.is_codemode() && !self.install.is_relayed();
        let (true, Some(agent), Request::Op(op)) = (asks, &self.flow.owner, &remote.request) else {
            return self.issue_remote(call, remote);
        };
        let tool = Tool { module: op.module.clone(), op: op.op.clone(), class: remote.class };
        let is_allowed = self.flow.allowed.contains(&tool)
            || self.rules().is_some_and(|rules| rules.of(&call.op, tool.class) == Rule::Allow);
        match self.live.journal.permits.get(&call.op) {
            Some(false) => {
                let refusal = refused(&call.op);
                self.refuse(call, refusal);
            }
            None if !is_allowed => {
                let title = format!("{agent} asks to call {}", excerpt(&call.op));
                let less = cut(&call.args, MAX_CARD_ARGS_BYTES);
                let (is_whole, args) =
                    (less.is_none(), less.as_ref().unwrap_or(&call.args).to_string());
                let position = self.intend(call, tool.class, Phase::Permit);
                let (call, told) = (self.call_id(position), self.announcement(Topic::Card, title));
                let subject = Subject::Permit { call, tool, args, is_whole };
                self.out.raise(call.card_id(), self.install.flow, subject, Some(told), self.now);
            }
            _ => self.issue_remote(call, remote),
        }
    }

    pub fn permit(&mut self, position: Position, permit: Permit) {
        if self.live.journal.parked != Some(position) {
            return;
        }
        let op = self.live.journal.open[&position].call.op.clone();
        if let Permit::Run | Permit::No = permit {
            self.record(Record::Permitted { op: op.clone(), allowed: permit == Permit::Run });
        }
        if permit == Permit::No {
            return self.settle(position, Err(refused(&op)));
        }
        self.leave(position);
        self.move_to(position, Phase::Held);
        self.ready(position);
    }
}

fn refused(op: &str) -> Failure {
    Failure::new("denied", format!("the operator said no to {} for this run", excerpt(op)))
}
