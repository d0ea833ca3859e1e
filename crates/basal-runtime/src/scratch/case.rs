//! A flow's test case, as its author writes it.

use std::collections::BTreeMap;

use basal_core::text::excerpt;
use basal_core::{Json, RunState};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Trace, TracedRun};
use crate::ops::present;
use crate::views::CallView;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Case {
    /// For its reader.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub about: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    /// 32 hex digits, from which `random()` draws.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub params: Option<Map<String, Value>>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub trigger: Option<Json>,
    pub kv: BTreeMap<String, Json>,
    /// In the order in which they are given, as far as their calls have been made.
    pub answers: Vec<Answer>,
    pub expect: Expect,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Answer {
    pub op: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub args: Option<Json>,
    /// It is not given earlier.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time: Option<String>,
    #[serde(default, deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub result: Option<Json>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Error {
    pub code: String,
    /// Where it is expected, a part of it.
    #[serde(default)]
    pub message: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Json>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Expect {
    /// All of them, but for `kv` and timers.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls: Option<Vec<Call>>,
    #[serde(deserialize_with = "present", skip_serializing_if = "Option::is_none")]
    pub result: Option<Json>,
    /// Without one, the run must succeed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub kv: BTreeMap<String, Json>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Call {
    pub op: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub args: Option<Json>,
}

pub(crate) fn is_listed(call: &&CallView) -> bool {
    !call.op.starts_with("kv.") && !matches!(&*call.op, "sleep" | "setTimeout")
}

pub(super) fn fits(op: &str, args: Option<&Json>, call: &CallView) -> bool {
    op == call.op
        && args.is_none_or(|args| *args == call.args || holds(&value(&call.args), &value(args)))
}

pub(super) fn describe(op: &str, args: Option<&Json>) -> String {
    let args = args.map(|args| value(args).to_string()).unwrap_or_default();
    format!("{} {}", excerpt(op), excerpt(&args)).trim_end().to_owned()
}

/// An object may have more fields than are wanted.
fn holds(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (Value::Object(_), Value::Object(fields)) => {
            fields.iter().all(|(name, it)| holds(&found[name], it))
        }
        (Value::Array(found), Value::Array(wanted)) => {
            found.len() == wanted.len()
                && found.iter().zip(wanted).all(|(found, it)| holds(found, it))
        }
        // A script cannot tell 1.0 from 1.
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64() == b.as_f64()
        }
        _ => found == wanted,
    }
}

/// One that is too deep to read stands as its text.
fn value(json: &Json) -> Value {
    json.read().unwrap_or_else(|_| json.text().into())
}

fn difference(what: &str, found: Option<&Json>, wanted: &Json) -> Option<String> {
    let (found, wanted) = (found.map(value).unwrap_or_default(), value(wanted));
    let [shown, expected] = [&found, &wanted].map(|it| excerpt(&it.to_string()).into_owned());
    (!holds(&found, &wanted) || !holds(&wanted, &found))
        .then(|| format!("{what} is {shown}, and not {expected}"))
}

impl Expect {
    /// The first way in which a trace is not as expected.
    pub(crate) fn objection(&self, trace: &Trace) -> Option<String> {
        let Some(run) = trace.runs.first() else { return trace.cut_short.clone() };
        // A run that fails early also lacks calls, and its error is what explains that.
        let failure = run.state.has_ended().then(|| self.ending(run)).flatten();
        let result = || difference("the result", run.result.as_ref(), self.result.as_ref()?);
        let kv = |(key, wanted): (&String, _)| {
            difference(&format!("kv `{}`", excerpt(key)), trace.kv.get(key), wanted)
        };
        failure
            .or_else(|| trace.cut_short.clone())
            .or_else(|| self.calls(run))
            .or_else(result)
            .or_else(|| self.kv.iter().find_map(kv))
    }

    fn ending(&self, run: &TracedRun) -> Option<String> {
        match (&run.error, &self.error) {
            (Some(found), Some(wanted))
                if found.code == wanted.code && found.message.contains(&wanted.message) =>
            {
                None
            }
            (Some(found), _) => Some(format!(
                "the run failed with {}: {}",
                excerpt(&found.code),
                excerpt(&found.message)
            )),
            (None, wanted) => wanted
                .as_ref()
                .filter(|_| run.state == RunState::Succeeded)
                .map(|it| format!("the run succeeded, and was to fail with {}", excerpt(&it.code))),
        }
    }

    fn calls(&self, run: &TracedRun) -> Option<String> {
        let (wanted, mut made) = (self.calls.as_ref()?, run.calls.iter().filter(is_listed));
        for (index, Call { op, args }) in wanted.iter().enumerate() {
            let found = match made.next() {
                Some(call) if fits(op, args.as_ref(), call) => continue,
                Some(call) => describe(&call.op, Some(&call.args)),
                None => "no further call".to_owned(),
            };
            return Some(format!(
                "expect.calls[{index}] is {}\nand the script made {found}",
                describe(op, args.as_ref())
            ));
        }
        made.next()
            .map(|call| format!("the script also made {}", describe(&call.op, Some(&call.args))))
    }
}
