//! Standalone nodes on one bus. Each event is for one node's flow, and is emitted through any node.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::StreamExt;
use futures_util::future::try_join_all;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::broker::{Broker, free_port};
use crate::{Running, list, same, text, until};

const PUBLISHERS: usize = 32;
/// Each node and each broker, twice.
const KILLS: usize = 12;

struct Node {
    basal: PathBuf,
    home: PathBuf,
    name: String,
    port: u16,
    running: RefCell<Option<Running>>,
}

type Connection = Option<BufReader<TcpStream>>;

impl Node {
    async fn start(basal: &Path, folder: &Path, index: usize, brokers: &[Broker]) -> Result<Node> {
        let name = format!("node{index}");
        let (home, urls) = (folder.join(&name), Vec::from_iter(brokers.iter().map(Broker::url)));
        fs::create_dir(&home)?;
        fs::write(
            home.join("config.toml"),
            format!("node = '{name}'\n[events]\nnats = '{}'", urls.join(",")),
        )?;
        let node =
            Node { basal: basal.into(), home, name, port: free_port()?, running: None.into() };
        node.restart().await?;
        for placement in [None, Some("machine:elsewhere")] {
            same(&node.install(placement).await?["error"]["code"], "placed_elsewhere".into())?;
        }
        let hash =
            node.install(Some(&format!("machine:{}", node.name))).await?["result"]["code_hash"]
                .clone();
        let approved = node
            .op(&mut None, "flow.approve", json!({"flow_id": "count", "code_hash": hash}))
            .await?;
        same(&approved["result"]["state"], "approved".into()).map(|()| node)
    }

    async fn install(&self, placement: Option<&str>) -> Result<Value> {
        let manifest = json!({
            "id": "count", "version": 1, "purpose": "Name its event.", "placement": placement,
            "trigger": {"events": [{"module": "m", "name": "n", "version": 1, "match": {"to": self.name}}]},
            "concurrency": 64, "limits": {"runs_per_minute": 10_000_000},
        });
        let params =
            json!({"manifest": manifest.to_string(), "script": "return trigger.event.event_key;"});
        self.op(&mut None, "flow.install", params).await
    }

    async fn restart(&self) -> Result<()> {
        self.running.replace(None);
        let log =
            File::options().create(true).append(true).open(self.home.with_extension("log"))?;
        let mut serve = Command::new(&self.basal);
        serve
            .args(["serve", "--listen", &format!("127.0.0.1:{}", self.port), "--home"])
            .arg(&self.home);
        self.running.replace(Some(Running(serve.stdout(Stdio::null()).stderr(log).spawn()?)));
        until("a node", async || self.op(&mut None, "flow.list", json!({})).await.map(|_| Some(())))
            .await
    }

    /// One request over HTTP. The connection is kept only if it succeeds.
    async fn op(&self, kept: &mut Connection, name: &str, params: Value) -> Result<Value> {
        let mut stream = match kept.take() {
            Some(stream) => stream,
            None => BufReader::new(TcpStream::connect(("127.0.0.1", self.port)).await?),
        };
        let (token, body) =
            (fs::read_to_string(self.home.join("operator.token"))?, params.to_string());
        let request = format!(
            "POST /v1/ops/{name} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {}\r\n\
             content-type: application/json\r\ncontent-length: {}\r\n\r\n{body}",
            token.trim(),
            body.len()
        );
        stream.write_all(request.as_bytes()).await?;
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(stream.read_line(&mut head).await? > 0, "the node hung up");
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut answer = vec![0; length.context("no length")?.parse()?];
        stream.read_exact(&mut answer).await?;
        *kept = Some(stream);
        Ok(serde_json::from_slice(&answer)?)
    }
}

/// Emits every event until some node has acknowledged it. It stays `allowed` or fewer events in.
async fn publish(
    nodes: &[Node],
    events: usize,
    next: &Cell<usize>,
    allowed: &Cell<usize>,
) -> Result<()> {
    let publisher = async |mut through: usize| {
        let mut connections: Vec<Connection> = nodes.iter().map(|_| None).collect();
        while let number = next.replace(next.get() + 1)
            && number < events
        {
            let to = &nodes[number % nodes.len()].name;
            let event = json!({"module": "m", "name": "n", "key": number.to_string(), "headers": {"to": to}});
            until("an acknowledgement", async || {
                if number >= allowed.get() {
                    return Ok(None);
                }
                through = (through + 1) % nodes.len();
                let answer = nodes[through]
                    .op(&mut connections[through], "event.emit", event.clone())
                    .await?;
                Ok(answer["result"].is_object().then_some(()))
            })
            .await?;
        }
        anyhow::Ok(())
    };
    try_join_all((0..PUBLISHERS).map(&publisher)).await.map(drop)
}

/// How many runs have succeeded for each event.
async fn tally(nodes: &[Node]) -> Result<BTreeMap<String, usize>> {
    let mut runs = BTreeMap::new();
    for node in nodes {
        let listed = node.op(&mut None, "run.list", json!({"limit": 10_000_000})).await?;
        for run in list(&listed["result"]) {
            *runs.entry(text(&run["result"]).to_owned()).or_default() += 1;
        }
    }
    Ok(runs)
}

pub async fn survive(basal: &Path, events: usize) -> Result<Value> {
    let folder = tempfile::tempdir()?;
    let ports = [free_port()?, free_port()?, free_port()?];
    let routes = json!(ports.map(|port| format!("nats://127.0.0.1:{port}")));
    let (mut brokers, mut nodes) = (Vec::new(), Vec::new());
    for port in ports {
        let config = format!(
            "server_name: s{port}\ncluster {{ name: rig, listen: 127.0.0.1:{port}, routes: {routes} }}"
        );
        brokers.push(Broker::start(&folder.path().join(port.to_string()), &config).await?);
    }
    for index in 0..3 {
        nodes.push(Node::start(basal, folder.path(), index, &brokers).await?);
    }

    let (next, allowed, share) = (Cell::new(0), Cell::new(0), events / (KILLS + 1));
    let killing = async {
        for turn in 0..KILLS {
            // Each victim dies with runs under way, and events go on coming while it is down.
            allowed.set((turn + 1) * share + share / 2);
            until("progress", async || {
                Ok((tally(&nodes).await?.len() >= turn * share + share / 4).then_some(()))
            })
            .await?;
            let (node, broker) = (&nodes[turn / 2 % 3], &mut brokers[turn / 2 % 3]);
            if turn % 2 == 0 {
                drop(node.running.replace(None))
            } else {
                broker.kill()
            }
            allowed.set((turn + 2) * share);
            tokio::time::sleep(Duration::from_millis(500)).await;
            if turn % 2 == 0 { node.restart().await? } else { broker.restart().await? }
        }
        allowed.set(events);
        anyhow::Ok(())
    };
    let outcome = async {
        tokio::try_join!(publish(&nodes, events, &next, &allowed), killing)?;
        let is_whole =
            |runs: &BTreeMap<String, usize>| runs.len() == events && !runs.contains_key("");
        until("a run for each event", async || Ok(Some(tally(&nodes).await?).filter(is_whole)))
            .await?;
        // Whatever was delivered and not acknowledged comes again within this time.
        tokio::time::sleep(Duration::from_secs(11)).await;
        let runs: usize = tally(&nodes).await?.values().sum();
        ensure!(runs == events, "{events} events started {runs} runs");
        Ok(json!({"events": events, "kills": KILLS}))
    };
    let outcome = outcome.await;
    outcome.with_context(|| format!("the logs are in {}", folder.keep().display()))
}

/// From the first request to the end of the last run, with one node and one broker.
pub async fn rate(basal: &Path, events: usize) -> Result<Value> {
    let folder = tempfile::tempdir()?;
    let brokers = [Broker::start(&folder.path().join("nats"), "").await?];
    let nodes = [Node::start(basal, folder.path(), 0, &brokers).await?];
    let began = Instant::now();
    publish(&nodes, events, &Cell::new(0), &Cell::new(events)).await?;
    until("the last run", async || {
        let newest =
            nodes[0].op(&mut None, "run.list", json!({"limit": 1})).await?["result"][0].clone();
        let is_last = text(&newest["run_id"]).starts_with(&format!("r{events}-"));
        Ok((is_last && newest["state"] == "succeeded").then_some(()))
    })
    .await?;
    Ok(json!({"events_per_second": (events as f64 / began.elapsed().as_secs_f64()) as u64}))
}

/// Events that came while a flow was disabled start no run when the node's consumer is made again, and
/// those from long before reach no wait.
pub async fn lose_consumer(basal: &Path) -> Result<Value> {
    let folder = tempfile::tempdir()?;
    let brokers = [Broker::start(&folder.path().join("nats"), "").await?];
    let nodes = [Node::start(basal, folder.path(), 0, &brokers).await?];
    let op = async |name, params| {
        anyhow::Ok(nodes[0].op(&mut None, name, params).await?["result"].clone())
    };
    let emit = |name: &str, key: &str| {
        op(
            "event.emit",
            json!({"module": "m", "name": name, "key": key, "headers": {"to": "node0"}}),
        )
    };
    let stream = async_nats::jetstream::new(async_nats::connect(brokers[0].url()).await?);
    let stream =
        until("the stream", async || Ok(stream.get_stream("BASAL_EVENTS").await.ok())).await?;
    let acknowledged = async |count| {
        until("the node to acknowledge", async || {
            let consumer = stream.consumers().next().await.transpose()?;
            Ok(consumer.filter(|it| it.ack_floor.stream_sequence >= count).map(|it| it.name))
        })
        .await
    };

    emit("done", "old").await?;
    acknowledged(1).await?;
    tokio::time::sleep(Duration::from_secs(3)).await;
    let manifest = json!({
        "id": "waiter", "version": 1, "purpose": "Wait.", "placement": "machine:node0",
        "trigger": {"manual": {}}, "waits": [{"module": "m", "name": "done"}],
    });
    let script = "return (await waitForEvent({module: 'm', name: 'done'})).event_key;";
    let installed =
        op("flow.install", json!({"manifest": manifest.to_string(), "script": script})).await?;
    op("flow.approve", json!({"flow_id": "waiter", "code_hash": installed["code_hash"]})).await?;
    op("flow.trigger", json!({"flow_id": "waiter"})).await?;

    op("flow.disable", json!({"flow_id": "count"})).await?;
    for key in ["a", "b", "c"] {
        emit("n", key).await?;
    }
    let consumer = acknowledged(4).await?;
    op("flow.enable", json!({"flow_id": "count"})).await?;
    stream.delete_consumer(&consumer).await?;
    emit("n", "after").await?;
    emit("done", "new").await?;
    acknowledged(6).await?;

    let ended = until("both runs", async || {
        Ok(Some(tally(&nodes).await?).filter(|it| !it.contains_key("")))
    });
    same(&json!(ended.await?), json!({"after": 1, "new": 1})).map(|()| json!({}))
}
