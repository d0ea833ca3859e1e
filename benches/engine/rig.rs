//! The shipped driver on its real seams, except for a host that answers at once.

use std::path::Path;

use basal_core::reply::Reply;
use basal_core::{Failure, Json};
use basal_module::real::{Launcher, SystemClock};
use basal_runtime::ops::Caller;
use basal_runtime::seams::{Catalog, Committed, Event, Host, Seams, Ticket};
use basal_runtime::{Driver, Handle, Mode, channel};
use basal_store::FileDisk;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

/// Scripts name it, and nothing is ever sent there.
pub const ORIGIN: &str = "http://127.0.0.1:9";

struct Prompt {
    handle: Handle,
    sent: mpsc::Sender<()>,
}

impl Host for Prompt {
    fn apart(&self, _: &Handle) -> Box<dyn Host> {
        unreachable!("no benchmark has a live dry run")
    }

    fn send(&mut self, call: Committed) {
        let (ticket, _) = call.into_parts();
        self.handle.post(Event::Replied(ticket, Reply::Done(Ok(Json::of(&1)))));
        let _ = self.sent.try_send(());
    }

    fn abandon(&mut self, _: Ticket) {}

    fn catalog(&mut self, _: &str) -> Catalog {
        Box::pin(async { Ok(Vec::new()) })
    }

    fn resolve_root(&mut self, path: &str) -> Result<String, Failure> {
        Ok(path.to_owned())
    }
}

pub struct Rig {
    handle: Handle,
    driver: JoinHandle<()>,
    /// Has a message once the host has had a call.
    pub sent: mpsc::Receiver<()>,
}

impl Rig {
    pub fn start(folder: &Path) -> Rig {
        let (handle, inputs) = channel();
        let (sender, sent) = mpsc::channel(1);
        let seams = Seams {
            clock: Box::new(SystemClock::new(&handle).unwrap()),
            disk: Box::new(FileDisk(folder.join("store.db"))),
            processes: Box::new(Launcher::new(&handle, std::env::current_exe().unwrap())),
            host: Box::new(Prompt { handle: handle.clone(), sent: sender }),
        };
        let driver = Driver::open(seams, inputs, Mode::Serve).unwrap();
        let driver = tokio::task::spawn_local(async { driver.run().await.unwrap() });
        Rig { handle, driver, sent }
    }

    pub async fn op(&self, name: &str, params: Value) -> Value {
        self.handle
            .op(Caller::Operator, None, name, Json::of(&params))
            .await
            .unwrap()
            .read()
            .unwrap()
    }

    /// Installs and approves `script` as the flow `bench`.
    pub async fn approve(&self, script: &str) {
        let fields = json!({
            "id": "bench", "net": {"fetch": [{"origin": ORIGIN, "methods": ["GET", "POST"]}]},
            "deadline": "1h",
            "limits": {"runs_per_minute": 10_000_000, "calls_per_run": 1_000_000, "cpu": "10m"},
        });
        self.deploy(fields, script).await;
    }

    /// `fields` go over a minimal manifest.
    pub async fn deploy(&self, fields: Value, script: &str) {
        let mut manifest =
            json!({"version": 1, "purpose": "A benchmark.", "trigger": {"manual": {}}});
        manifest.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let install = json!({"script": script, "manifest": manifest.to_string()});
        let hash = &self.op("flow.install", install).await["code_hash"];
        self.op("flow.approve", json!({"flow_id": manifest["id"], "code_hash": hash})).await;
    }

    pub async fn stop(self) {
        self.handle.drain(1_000);
        self.driver.await.unwrap();
    }
}
