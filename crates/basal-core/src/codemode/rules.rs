//! Which tools an agent may call, and what the operator can say when it has to ask.

use serde::{Deserialize, Serialize};

use crate::calls::Class;
use crate::event::fits;

/// Patterns over `module/tool`, in which `*` stands for any text.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rules {
    /// Allows the queries among these.
    pub read: Vec<String>,
    pub allow: Vec<String>,
    pub ask: Vec<String>,
    pub deny: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rule {
    Allow,
    Ask,
    Deny,
}

impl Rules {
    pub fn denies(&self, name: &str) -> bool {
        covers(&self.deny, name)
    }

    pub fn of(&self, name: &str, class: Class) -> Rule {
        let is_allowed =
            covers(&self.allow, name) || class == Class::Query && covers(&self.read, name);
        if self.denies(name) {
            Rule::Deny
        } else if is_allowed && !covers(&self.ask, name) {
            Rule::Allow
        } else {
            Rule::Ask
        }
    }
}

fn covers(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| fits(pattern, name))
}

/// The operator's word on a call that had to ask.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Permit {
    Once,
    /// Every call of this tool in this run.
    Run,
    /// Every call of this tool by this agent's programs.
    Always,
    /// Neither this call, nor another of this tool in this run.
    No,
}

impl Permit {
    pub const NAMED: [(&str, Permit); 4] =
        [("once", Self::Once), ("run", Self::Run), ("always", Self::Always), ("no", Self::No)];
}

#[test]
fn deny_wins_then_ask_then_allow_and_the_rest_asks() {
    let list = |patterns: &[&str]| patterns.iter().map(|it| (*it).to_owned()).collect();
    let rules = Rules {
        read: list(&["a/*"]),
        allow: list(&["b/*"]),
        ask: list(&["*/x*"]),
        deny: list(&["*/xx"]),
    };
    let of = |class| ["a/w", "b/w", "c/w", "a/x", "b/x", "b/xx"].map(|name| rules.of(name, class));
    use Rule::*;
    assert_eq!(of(Class::Query), [Allow, Allow, Ask, Ask, Ask, Deny]);
    assert_eq!(of(Class::Keyed), [Ask, Allow, Ask, Ask, Ask, Deny]);
}
