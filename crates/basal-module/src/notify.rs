//! Telling the operator, and waking agents. Each channel has its own task and its own place in the
//! outbox, which moves on only after a delivery: at least once, and in order.

use std::io;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use basal_core::calls::{Class, Dispatch, Fetch, Request};
use basal_core::manifest::{NetGrant, Reach, SecretGrant};
use basal_core::reply::Reply;
use basal_core::text::{escape, escape_lines};
use basal_core::{Failure, Json, tagged_hash};
use basal_host::Builtins;
use basal_launch::Family;
use basal_runtime::Handle;
use basal_runtime::ops::Caller;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::time::{sleep, timeout};
use url::Url;

use crate::config::{Config, Format, Kind, Name, Program, Target};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LAST_PAUSE: Duration = Duration::from_secs(300);
const POST_WITHIN_MS: u64 = 15_000;
const COMMAND_WITHIN: Duration = Duration::from_secs(60);

pub struct Channel {
    /// Its name in the outbox, which outlasts a reordering of the config.
    id: String,
    /// Its name in the log and in `health`, where a URL must not be.
    label: String,
    kinds: Vec<Kind>,
    agent: Option<String>,
    target: Target,
    format: Format,
    /// The variables that hold models' keys. With one, a woken agent could spend past any budget.
    keys: Vec<String>,
}

#[derive(Deserialize)]
struct Note {
    number: u64,
    flow_id: String,
    title: String,
    body: String,
    run_id: Option<String>,
    card_id: Option<String>,
    /// For a wake, which is passed on as the inbox shows it.
    item: Option<Json>,
}

impl Note {
    /// A flow may have written the title and the body, so the last line says which, and what to do.
    fn text(&self) -> String {
        let said = format!("{}\n{}", escape(&self.title), escape_lines(&self.body));
        let next = match (&self.card_id, &self.run_id) {
            (Some(card), _) => format!("card {card}: see `ck-basal cards`"),
            (None, Some(run)) => format!("see `ck-basal show {run}`"),
            (None, None) => "see `ck-basal list`".to_owned(),
        };
        format!("{}\nFlow {}, {next}", said.trim_end(), self.flow_id)
    }
}

pub fn channels(config: &Config) -> Vec<Channel> {
    let keys: Vec<_> = config.models.iter().filter_map(|model| model.key_variable()).collect();
    let operator = config.notify.iter().zip(1..).map(|(notify, number)| {
        let words: Vec<&String> = match &notify.target {
            Target::Url { secret, .. } => secret.iter().map(|name| &name.0).collect(),
            Target::Command(program) => [&program.name].into_iter().chain(&program.args).collect(),
        };
        let mut words: Vec<&str> = words.into_iter().map(String::as_str).collect();
        if let Target::Url { url, .. } = &notify.target {
            words.push(url.as_str());
        }
        Channel {
            id: format!("notify:{}", &tagged_hash("basal-channel-v1", &words)[..32]),
            label: format!("notify {number}"),
            kinds: notify.on.clone(),
            agent: None,
            target: notify.target.clone(),
            format: notify.format,
            keys: keys.clone(),
        }
    });
    let agents = config.agents.iter().filter_map(|(Name(name), agent)| {
        Some(Channel {
            id: format!("wake:{name}"),
            label: format!("on_wake of {name}"),
            kinds: vec![Kind::Wake],
            agent: Some(name.clone()),
            target: Target::Command(agent.on_wake.clone()?),
            format: Format::Json,
            keys: keys.clone(),
        })
    });
    operator.chain(agents).collect()
}

impl Channel {
    /// Delivers until the driver stops.
    pub async fn run(self, handle: Handle, builtins: Arc<Builtins>) {
        let mut pause = FIRST_PAUSE;
        loop {
            match self.pass_on(&handle, &builtins).await {
                Ok(()) => {
                    handle.channels.delivered(&self.label);
                    pause = FIRST_PAUSE;
                }
                Err(failure) if failure.code == Handle::STOPPED => return,
                Err(failure) => {
                    tracing::warn!("{}: {failure}; trying again in {pause:?}", self.label);
                    handle.channels.failed(&self.label, &failure);
                    sleep(pause).await;
                    pause = LAST_PAUSE.min(pause * 2);
                }
            }
        }
    }

    async fn pass_on(&self, handle: &Handle, builtins: &Builtins) -> Result<(), Failure> {
        let wanted = json!({"channel": self.id, "kinds": self.kinds, "agent": self.agent});
        let whole = op(handle, "outbox.next", &wanted).await?;
        let note: Note = whole.read().map_err(|error| Failure::new("internal", error))?;
        let (content_type, text) = match self.format {
            Format::Json => {
                ("application/json", note.item.as_ref().unwrap_or(&whole).text().replace('\n', " "))
            }
            Format::Text => ("text/plain; charset=utf-8", note.text()),
        };
        match &self.target {
            Target::Url { url, secret } => {
                post(builtins, url, secret.as_ref(), content_type, text).await?
            }
            Target::Command(program) => {
                feed(program, &self.keys, text + "\n").await.map_err(|error| {
                    Failure::new("io_error", format!("`{}` failed: {error}", program.name))
                })?
            }
        }
        op(handle, "outbox.ack", &json!({"channel": self.id, "number": note.number}))
            .await
            .map(drop)
    }
}

async fn op(handle: &Handle, name: &str, params: &impl Serialize) -> Result<Json, Failure> {
    handle.op(Caller::Operator, None, name, Json::of(params)).await
}

/// Through the client of `net.fetch`, with a grant for this one URL.
async fn post(
    builtins: &Builtins,
    url: &Url,
    secret: Option<&Name>,
    content_type: &str,
    body: String,
) -> Result<(), Failure> {
    let origin = url.origin().ascii_serialization();
    let grant = NetGrant {
        origin: origin.clone(),
        reach: Reach::Any,
        methods: vec!["POST"],
        idempotency_header: None,
        reject_unknown: false,
    };
    let secret = secret.map(|name| name.0.clone());
    let secrets =
        secret.clone().map(|name| SecretGrant { name, target: url.clone(), methods: vec!["POST"] });
    let request = Request::Fetch(Arc::new(Fetch {
        url: url.clone(),
        method: "POST",
        headers: vec![("content-type".to_owned(), content_type.to_owned())],
        body: Some(body.into()),
        idempotency_header: None,
        grants: [grant].into(),
        secret,
        secrets: secrets.into_iter().collect(),
    }));
    let (class, key, timeout_ms) = (Class::Mutation, String::new(), POST_WITHIN_MS);
    let (staged, in_doubt) = Default::default();
    let dispatch = Dispatch { request, class, key, staged, in_doubt, timeout_ms, origin: None };
    match builtins.perform(dispatch).await {
        Reply::Http(response) if (200..300).contains(&response.status) => Ok(()),
        Reply::Http(response) => {
            Err(Failure::new("net_failed", format!("{origin} answered {}", response.status)))
        }
        Reply::Refused(failure) | Reply::NeverSent(failure) | Reply::Unanswered(failure) => {
            Err(failure)
        }
        other => unreachable!("a fetch has no such reply: {other:?}"),
    }
}

/// What a flow wrote goes to stdin, and never into an argument or the environment.
async fn feed(program: &Program, keys: &[String], input: String) -> io::Result<()> {
    let mut command = Family::command(&program.name);
    keys.iter().for_each(|name| _ = command.env_remove(name));
    command.args(&program.args).stdin(Stdio::piped()).stdout(Stdio::null());
    let child = &mut Family::spawn(&mut command)?.child;
    let mut stdin = child.stdin.take().expect("stdin is a pipe");
    let ended = timeout(COMMAND_WITHIN, async {
        // A command need not read its input.
        let _ = stdin.write_all(input.as_bytes()).await;
        drop(stdin);
        child.wait().await
    });
    let slow = |_| io::Error::other(format!("it took longer than {COMMAND_WITHIN:?}"));
    let status = ended.await.map_err(slow)??;
    if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
}
