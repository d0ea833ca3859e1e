//! One fleet in a folder of its own: the daemon, its modules and a broker. And the ways to act in it.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use async_nats::jetstream::{self, consumer, stream};
use async_nats::{AuthError, ConnectOptions, HeaderMap};
use nkeys::KeyPair;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use subc_client_rs::{ConsumerOptions, SubcConsumer};
use tempfile::TempDir;

use crate::broker::{Broker, Keys};
use crate::world::{AGENT, CORE, WITNESS, Witness, World};
use crate::{Running, list, puppet, text, until};

pub const CONNECTION: &str = "connection.json";
pub const CONFIG: &str = "subc.jsonc";
pub const ACCOUNT: &str = "rig";
pub const STREAM: &str = "CK_RIG_EVENT";
pub const AGENT_SCOPE: &str = "head";

/// Who calls basal.
#[derive(Debug, Clone, Copy)]
pub enum As {
    Operator,
    Core,
    Agent,
    Local,
    Stranger,
}

pub struct Fleet {
    pub world: Arc<World>,
    pub broker: Broker,
    bus: jetstream::Context,
    // Its modules leave when it dies.
    _daemon: Running,
    folder: TempDir,
}

impl Fleet {
    pub async fn start(basal: &Path) -> Result<Fleet> {
        let (folder, keys) = (tempfile::tempdir()?, Keys::new());
        let (at, rig) = (folder.path(), std::env::current_exe()?);
        let broker = Broker::start(&at.join("nats"), &keys.config()?).await?;
        let bus = open_bus(&broker, &keys).await?;

        let pid_file = at.join("basal.pid");
        let mut modules = json!({"basal": {
            "program": "/bin/sh", "args": ["-c", r#"echo $$ > "$0"; exec "$@""#, pid_file, basal],
            "reserved": true, "restart": {"backoff_ms": 20, "max_backoff_ms": 50, "max_restarts": 1000},
        }});
        for module in puppet::MODULES {
            modules[module] = json!({"program": rig, "args": ["puppet", module], "reserved": true});
        }
        let home = at.join("data/cortexkit/basal");
        fs::create_dir_all(&home)?;
        let config =
            "[fleet]\nkeyed = ['shop/touch']\nusd_per_million = { input = 1000, output = 2000 }";
        fs::write(home.join("config.toml"), config)?;
        let storage = json!({"backend": "sqlite", "data_home": at.join("data")});
        fs::write(
            at.join(CONFIG),
            json!({"version": 1, "storage": storage, "modules": modules}).to_string(),
        )?;
        let daemon =
            Running(Command::new(rig).arg("daemon").arg(at).stdout(Stdio::null()).spawn()?);

        let connection = at.join(CONNECTION);
        let connect = async || {
            Ok(Some(SubcConsumer::connect(&connection, ConsumerOptions::default()).await?))
        };
        let world =
            Arc::new(World::new(until("the daemon", connect).await?, pid_file, broker.url(), keys));
        let witness = Witness(world.clone());
        tokio::spawn(
            subc_client_rs::serve_with_handle(&connection, puppet::manifest(WITNESS)?, witness)
                .await?
                .1,
        );
        until("every module", async || {
            let modules = world.consumer.catalog_list().await?.modules;
            Ok((modules.iter().filter(|it| it.ready).count() == puppet::MODULES.len() + 2)
                .then_some(()))
        })
        .await?;
        world.scope(AGENT_SCOPE, json!({ "agent_id": AGENT })).await?;
        Ok(Fleet { world, broker, bus, _daemon: daemon, folder })
    }

    /// Adds the stand-ins' complaints to an outcome, and to a failure the end of basal's log.
    pub fn judge<T>(&self, outcome: Result<T>) -> Result<T> {
        let complaints = &self.world.state().complaints;
        ensure!(complaints.is_empty(), "{}", complaints.join("\n"));
        outcome.inspect_err(|_| {
            let logs =
                fs::read_dir(self.folder.path().join("logs")).into_iter().flatten().flatten();
            for log in logs.filter(|it| it.file_name().to_string_lossy().starts_with("basal")) {
                let log = fs::read_to_string(log.path()).unwrap_or_default();
                eprintln!("{}", &log[log.ceil_char_boundary(log.len().saturating_sub(3_000))..]);
            }
        })
    }

    /// Gives `{ok}` or `{error}`. `how` has the fields of [`puppet::call`], and `by` names the caller.
    pub async fn send(&self, by: Option<&str>, mut how: Value, body: Value) -> Result<Value> {
        (how["module"], how["body"]) = ("basal".into(), body);
        match by {
            Some(module) => self.world.steer(module, "rig.call", how).await,
            None => puppet::call(&self.world.consumer, &how).await,
        }
    }

    /// Gives the result, or the code of the refusal.
    pub async fn attempt(&self, caller: As, method: &str, params: Value) -> Result<Value> {
        let (by, how) = match caller {
            As::Operator => (Some("callosum"), json!({})),
            As::Core => (Some(CORE), json!({})),
            As::Agent => (Some(CORE), json!({ "scope": AGENT_SCOPE })),
            As::Local => (None, json!({})),
            As::Stranger => (Some("shop"), json!({})),
        };
        let answer = self.send(by, how, json!({"method": method, "params": params})).await?;
        let (code, message) = (&answer["error"]["code"], &answer["error"]["message"]);
        let is_cut = ["internal", "module_reloading"].contains(&text(code));
        ensure!(!is_cut, "{message}");
        Ok(if code.is_null() { answer["ok"]["result"].clone() } else { code.clone() })
    }

    /// Repeats a request that the death of basal cuts short.
    pub async fn op(&self, caller: As, method: &str, params: Value) -> Result<Value> {
        until(method, async || self.attempt(caller, method, params.clone()).await.map(Some)).await
    }

    pub async fn install(
        &self,
        caller: As,
        id: &str,
        fields: Value,
        script: &str,
    ) -> Result<Value> {
        let mut manifest =
            json!({"id": id, "version": 1, "purpose": "Try the fleet.", "trigger": {"manual": {}}});
        fields.as_object().into_iter().flatten().for_each(|(name, it)| manifest[name] = it.clone());
        self.op(caller, "flow.install", json!({"script": script, "manifest": manifest.to_string()}))
            .await
    }

    /// Core changes its mind, and basal is not told.
    pub fn decide(&self, id: &str, state: &str) {
        self.world.state().installs.entry(id.to_owned()).or_default()["state"] = state.into();
    }

    /// An agent installs a flow, and the person approves it.
    pub async fn deploy(&self, id: &str, fields: Value, script: &str) -> Result<()> {
        let installed = self.install(As::Agent, id, fields, script).await?;
        ensure!(installed["state"] == "pending", "{id} was not installed: {installed}");
        self.decide(id, "active");
        let hint = json!({"flow_id": id, "version": installed["version"], "attempt": 1});
        crate::same(&self.op(As::Core, "flow.install_decided", hint).await?, json!({}))
    }

    /// Triggers a flow, and gives its run once that is over.
    pub async fn run(&self, id: &str) -> Result<Value> {
        self.op(As::Operator, "flow.trigger", json!({"flow_id": id, "wait": true})).await
    }

    pub async fn runs(&self, id: &str) -> Result<Vec<Value>> {
        Ok(list(&self.op(As::Operator, "run.list", json!({ "flow_id": id })).await?).to_vec())
    }

    /// The till announces an event for the flows that match `to`. `id` is the broker's name for it.
    pub async fn announce(&self, to: &str, key: &str, id: &str, body: &str) -> Result<()> {
        self.world.state().events.entry(key.to_owned()).or_insert((body.to_owned(), None));
        let mut headers = HeaderMap::new();
        let digest = format!("sha256:{:x}", Sha256::digest(body));
        for (name, value) in
            [("Nats-Msg-Id", id), ("event_key", key), ("Ck-Content-Digest", &digest), ("to", to)]
        {
            headers.insert(name, value);
        }
        until("the broker", async || {
            let subject = format!("ck.{ACCOUNT}.event.till.cart.paid.v1");
            self.bus.publish_with_headers(subject, headers.clone(), "".into()).await?.await?;
            Ok(Some(()))
        })
        .await
    }

    /// Waits until basal has acknowledged every event.
    pub async fn drained(&self) -> Result<()> {
        until("acknowledgements", async || {
            let info = self.bus.get_stream(STREAM).await?.consumer_info("m_basal").await?;
            Ok((info.num_pending == 0 && info.num_ack_pending == 0).then_some(()))
        })
        .await
    }
}

/// The trigger for the events that [`Fleet::announce`] sends `to` it.
pub fn on_paid(to: &str) -> Value {
    json!({"events": [{"module": "till", "name": "cart.paid", "version": 1, "match": {"to": to}}]})
}

/// Makes the stream and basal's consumer, as ckbus does, but with a shorter wait for acknowledgements.
async fn open_bus(broker: &Broker, keys: &Keys) -> Result<jetstream::Context> {
    let user = Arc::new(KeyPair::new_user());
    let jwt = keys.user(&user, None, [json!([">"]), json!([">"])])?;
    let options = ConnectOptions::with_jwt(jwt, move |nonce| {
        std::future::ready(user.sign(&nonce).map_err(AuthError::new))
    });
    let bus = jetstream::new(options.connect(broker.url()).await?);
    let (name, subjects) = (STREAM.to_owned(), vec![format!("ck.{ACCOUNT}.event.>")]);
    let stream = bus.create_stream(stream::Config { name, subjects, ..Default::default() }).await?;
    let (durable_name, ack_wait) = (Some("m_basal".to_owned()), Duration::from_secs(2));
    stream
        .create_consumer(consumer::pull::Config { durable_name, ack_wait, ..Default::default() })
        .await?;
    Ok(bus)
}
