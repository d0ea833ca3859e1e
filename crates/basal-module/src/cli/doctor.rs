//! The verb `doctor`: whether this machine and this home are fit to run flows unattended.

use basal_core::Failure;
use basal_core::text::escape;
use basal_host::Secrets;
use basal_runtime::Mode;
use basal_runtime::ops::upkeep::Health;
use basal_store::StoreError;
use serde::Serialize;
use serde_json::{Value, json};

use super::{Exit, Report, show};
use crate::client::Client;
use crate::config::{Config, Target};
use crate::home::Home;
use crate::models::Model;
use crate::os::is_open_to_others;

const MIN_FREE_MIB: u64 = 100;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    Warning,
    Failed,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    status: Status,
    detail: String,
}

#[derive(Default)]
struct Checks(Vec<Check>);

impl Checks {
    fn add(&mut self, name: &'static str, status: Status, detail: impl ToString) {
        self.0.push(Check { name, status, detail: detail.to_string() });
    }

    fn settle(&mut self, name: &'static str, found: Result<String, Failure>) {
        match found {
            Ok(detail) => self.add(name, Status::Ok, detail),
            Err(failure) => self.add(name, Status::Failed, failure),
        }
    }
}

pub async fn doctor(client: &Client) -> Result<Report, Failure> {
    let mut checks = Checks::default();
    home(&mut checks, client.home());
    match Config::load(client.home()) {
        Ok(loaded) => {
            config(&mut checks, client.home(), &loaded);
            store(&mut checks, client).await;
            client.close(super::FINISH_WITHIN_MS).await?;
            checks.settle("worker", worker(client).await);
        }
        Err(failure) => checks.add("config", Status::Failed, failure),
    }
    match is_runnable("git") {
        true => checks.add("git", Status::Ok, "found"),
        false => checks.add("git", Status::Warning, "not found, so `git.*` calls will fail"),
    }
    let ok = checks.0.iter().all(|check| check.status != Status::Failed);
    let row =
        |it: &Check| [it.name.to_owned(), show::word(&it.status), escape(&it.detail).into_owned()];
    let text = show::table(["CHECK", "STATUS", "DETAIL"], checks.0.iter().map(row).collect(), "");
    let report = Report::new(&json!({"ok": ok, "checks": checks.0}), text);
    Ok(report.exit(if ok { Exit::Done } else { Exit::Failed }))
}

fn home(checks: &mut Checks, home: &Home) {
    let inside = ["store.db", "operator.token", "secrets", "tokens"].map(|it| home.path().join(it));
    match inside.iter().find(|path| is_open_to_others(path) && is_open_to_others(home.path())) {
        Some(path) => {
            let detail = format!("others can read {}; run `chmod go=` on it", path.display());
            checks.add("home", Status::Failed, detail);
        }
        None => checks.add("home", Status::Ok, home.path().display()),
    }
    if let Ok(free) = fs4::available_space(home.path()).map(|bytes| bytes >> 20) {
        let status = if free < MIN_FREE_MIB { Status::Warning } else { Status::Ok };
        checks.add("disk", status, format!("{free} MiB free"));
    }
}

fn config(checks: &mut Checks, home: &Home, config: &Config) {
    checks.add("config", Status::Ok, "valid");
    let secrets = Secrets::of_home(home.path());
    for failure in config.secrets().filter_map(|name| secrets.get(name).err()) {
        checks.add("secret", Status::Failed, failure);
    }
    for Model(model) in &config.models {
        checks.settle("model", model.load_key(Some(&secrets)).map(|_| model.route.name.clone()));
    }
    let notifiers = config.notify.iter().filter_map(|notify| match &notify.target {
        Target::Command(program) => Some(program),
        Target::Url { .. } => None,
    });
    let wakers = config.agents.values().filter_map(|agent| agent.on_wake.as_ref());
    for program in notifiers.chain(wakers).filter(|program| !is_runnable(&program.name)) {
        checks.add("command", Status::Failed, format!("`{}` is not found", program.name));
    }
    if config.notify.is_empty() {
        checks.add(
            "notify",
            Status::Warning,
            "no [[notify]], so nobody is told of cards and failures",
        );
    }
}

async fn store(checks: &mut Checks, client: &Client) {
    let health: Health = match client.op("flow.health", &json!({})).await {
        Ok(health) => health,
        Err(failure) => return checks.add("store", Status::Failed, failure),
    };
    let flows = health.flows.len();
    match health.moved_or_copied {
        true => checks.add("store", Status::Failed, StoreError::MovedOrCopied),
        false => checks.add(
            "store",
            Status::Ok,
            format!("flows: {flows}; `ck-basal verify` reads all of it"),
        ),
    }
    match (&health.workers.trouble, health.mode == Mode::Serve) {
        (Some(trouble), true) => checks.add("daemon", Status::Failed, trouble),
        (None, true) => checks.add("daemon", Status::Ok, "serving"),
        (_, false) => checks.add("daemon", Status::Warning, "not running, so no schedule fires"),
    }
    for failing in &health.failing_channels {
        checks.add("delivery", Status::Failed, show::failing_channel(failing));
    }
    if let cards @ 1.. = health.cards {
        checks.add("cards", Status::Warning, format!("{cards} waiting; see `ck-basal cards`"));
    }
}

/// Has a real worker compile a script, in a scratch store.
async fn worker(client: &Client) -> Result<String, Failure> {
    client.use_scratch()?;
    let manifest =
        json!({"id": "doctor", "version": 1, "purpose": "A check.", "trigger": {"manual": {}}});
    let flow = json!({"script": "return 1;", "manifest": manifest.to_string()});
    client.op::<Value>("flow.install", &flow).await?;
    let health: Value = client.op("flow.health", &json!({})).await?;
    let layers = health["workers"]["confinement"].as_array().into_iter().flatten();
    let layers: Vec<_> = layers.filter_map(Value::as_str).collect();
    Ok(format!("confined by {}", layers.join(", ")))
}

fn is_runnable(program: &str) -> bool {
    which::which(program).is_ok()
}
