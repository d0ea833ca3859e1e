//! The stand-ins: what each would answer, and all that they have seen. Like the real ones, they refuse
//! a field that they do not know.

mod core;
mod others;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result, ensure};
use nkeys::KeyPair;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use subc_client_rs::{HandlerOutcome, ModuleHandler, RequestCtx, SubcConsumer, async_trait};

pub use self::core::{AGENT, AGENT_NAME};
use crate::broker::Keys;
use crate::{puppet, text};

pub const CORE: &str = "prefrontal-core";
/// The rig itself, as a module.
pub const WITNESS: &str = "witness";

/// One request that took effect.
#[derive(Debug, Clone)]
pub struct Seen {
    pub op: String,
    pub params: Value,
    pub stamp: Value,
    bytes: String,
}

/// basal is killed while its `nth` request of `op` from now is with a stand-in.
#[derive(Debug, Clone, Copy)]
pub struct Cut {
    pub op: &'static str,
    pub nth: u32,
    pub is_applied: bool,
}

#[derive(Default)]
pub struct State {
    /// A repeat that its key has caught is not here.
    pub seen: Vec<Seen>,
    /// What basal did that a real module would not have accepted.
    pub complaints: Vec<String>,
    pub cuts: Vec<Cut>,
    /// By flow id: its `state`, `code_hash` and `version`.
    pub installs: BTreeMap<String, Value>,
    /// By key: the body, and any flow that may not read it.
    pub events: BTreeMap<String, (String, Option<String>)>,
    /// To decision cards.
    pub answers: Vec<Value>,
    receipts: BTreeMap<String, (String, usize)>,
}

pub struct World {
    state: Mutex<State>,
    pub consumer: SubcConsumer,
    pid_file: PathBuf,
    bus_url: String,
    keys: Keys,
    bus_user: KeyPair,
}

impl World {
    pub fn new(consumer: SubcConsumer, pid_file: PathBuf, bus_url: String, keys: Keys) -> World {
        World {
            state: Mutex::default(),
            consumer,
            pid_file,
            bus_url,
            keys,
            bus_user: KeyPair::new_user(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn seen(&self, op: &str, is_wanted: impl Fn(&Value) -> bool) -> Vec<Seen> {
        self.state()
            .seen
            .iter()
            .filter(|it| it.op == op && is_wanted(&it.params))
            .cloned()
            .collect()
    }

    pub fn basal_pid(&self) -> Result<Pid> {
        Pid::from_raw(std::fs::read_to_string(&self.pid_file)?.trim().parse()?).context("no pid")
    }

    pub fn kill_basal(&self) -> Result<()> {
        Ok(kill_process(self.basal_pid()?, Signal::KILL)?)
    }

    /// Has a stand-in's process do something.
    pub async fn steer(&self, module: &str, method: &str, params: Value) -> Result<Value> {
        let what = json!({"module": module, "body": {"method": method, "params": params}});
        let answer = puppet::call(&self.consumer, &what).await?;
        ensure!(answer["error"].is_null(), "{}", answer["error"]);
        Ok(answer["ok"].clone())
    }

    pub async fn scope(&self, name: &str, attributes: Value) -> Result<()> {
        self.steer(CORE, "rig.scope", json!({"ref": name, "attributes": attributes}))
            .await
            .map(drop)
    }

    /// Records a request, and gives its number. One with a known key must have the same bytes, and
    /// has the first one's number.
    fn record(&self, request: &Seen, key: Option<String>) -> Result<(usize, bool)> {
        let state = &mut *self.state();
        if let Some(key) = key {
            let first = (request.bytes.clone(), state.seen.len());
            let (bytes, number) =
                state.receipts.entry(format!("{} {key}", request.op)).or_insert(first);
            ensure!(*bytes == request.bytes, "it was first sent as {bytes}");
            if *number < state.seen.len() {
                return Ok((*number, true));
            }
        }
        state.seen.push(request.clone());
        Ok((state.seen.len() - 1, false))
    }

    async fn answer(&self, passed: Value) -> Result<Value> {
        let (module, bytes) = (text(&passed["module"]), text(&passed["bytes"]).to_owned());
        let body: Value = serde_json::from_str(&bytes)?;
        let is_tool = body["method"].is_null();
        let [op, params] = if is_tool { ["name", "arguments"] } else { ["method", "params"] };
        let (op, params) = (text(&body[op]).to_owned(), body[params].clone());
        let request = Seen { op, params, stamp: passed["stamp"].clone(), bytes };

        let cut = {
            let cuts = &mut self.state().cuts;
            cuts.iter_mut().filter(|cut| cut.op == request.op).for_each(|cut| cut.nth -= 1);
            cuts.iter().position(|cut| cut.nth == 0).map(|at| cuts.remove(at))
        };
        let answer = match module {
            _ if cut.is_some_and(|cut| !cut.is_applied) => Ok(Value::Null),
            _ if request.stamp["principal"]["module_id"] != "basal" => {
                Err(anyhow::anyhow!("not from basal"))
            }
            CORE => self.as_core(&request).await,
            _ => self.as_other(module, &request).await,
        };
        if cut.is_some() {
            self.kill_basal()?;
        }
        let answer = answer.with_context(|| format!("{module} got {:.300}", request.bytes))?;
        Ok(if is_tool || !answer["error"].is_null() { answer } else { json!({ "result": answer }) })
    }
}

pub struct Witness(pub Arc<World>);

#[async_trait]
impl ModuleHandler for Witness {
    async fn handle(&self, _: RequestCtx, bytes: Vec<u8>) -> HandlerOutcome {
        let answer = self.0.answer(serde_json::from_slice(&bytes).unwrap_or_default()).await;
        let answer = answer.unwrap_or_else(|error| {
            self.0.state().complaints.push(format!("{error:#}"));
            refusal("invalid_request")
        });
        HandlerOutcome::Response(answer.to_string().into())
    }
}

fn refusal(code: &str) -> Value {
    json!({"error": {"code": code, "message": code}})
}

/// The object has these fields and no other. One that ends in `?` may be missing.
fn fields(object: &Value, names: &str) -> Result<()> {
    let given = object.as_object().context("not an object")?;
    for name in given.keys() {
        ensure!(
            names.split(' ').any(|it| it.trim_end_matches('?') == name),
            "unknown field {name}"
        );
    }
    for name in names.split(' ').filter(|it| !it.is_empty() && !it.ends_with('?')) {
        ensure!(given.contains_key(name), "missing field {name}");
    }
    Ok(())
}

const ENVELOPE: &str = "kind title prompt options default urgency on_expiry material_damage \
                        late_execution target expires_in_ms";
