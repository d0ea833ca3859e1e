//! The real API server and the real `net.fetch` client, on turmoil's network: under partitions, delay
//! and resets, "never left" and "unknown" are told apart.

mod models;

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::time::Duration;

use basal_core::calls::{Action, Dispatch, Grants, authorize};
use basal_core::manifest::Manifest;
use basal_core::reply::Reply;
use basal_core::{Json, Published};
use basal_host::{Builtins, Network, Protected};
use basal_runtime::ops::Caller;
use basal_runtime::{Driver, Handle, Mode, channel};
use basal_store::MemoryDisk;
use serde_json::{Value, json};
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use turmoil::net::{TcpListener, TcpStream};

use super::connections::Listener;
use crate::home::Home;
use crate::tokens::Tokens;

impl Listener for TcpListener {
    type Stream = TcpStream;

    async fn next(&self) -> io::Result<TcpStream> {
        Ok(self.accept().await?.0)
    }

    fn turn_away(_: TcpStream, _: &str) {}
}

struct Simulated;

impl Network for Simulated {
    type Stream = TcpStream;

    async fn resolve(&self, _: &str) -> io::Result<Vec<IpAddr>> {
        Ok(vec![turmoil::lookup("server")])
    }

    async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        TcpStream::connect(address).await
    }

    fn is_own(&self, _: IpAddr) -> bool {
        false
    }

    fn authorities(&self) -> tokio_rustls::rustls::RootCertStore {
        unreachable!("the origin is plain")
    }
}

fn event(key: u64) -> Value {
    json!({"module": "m", "name": "n", "key": key.to_string()})
}

/// A mutation that publishes an event, checked as a script's would be.
fn post(key: u64, token: &str) -> Dispatch {
    let origin = format!("http://{}:80", turmoil::lookup("server"));
    let manifest = json!({
        "id": "f", "version": 1, "purpose": "p", "trigger": {"manual": {}},
        "net": {"fetch": [{"origin": origin, "methods": ["POST"]}]},
    });
    let manifest = Manifest::parse(&manifest.to_string()).unwrap();
    let headers = json!({"authorization": format!("Bearer {token}")});
    let options = json!({"method": "POST", "headers": headers, "body": event(key)});
    let args = Json::of(&json!({"url": format!("{origin}/v1/ops/event.emit"), "options": options}));
    let grants = Grants { manifest, binding: Default::default() };
    let Ok(Action::Remote(remote)) = authorize(&grants, "net.fetch", &args) else { panic!() };
    Dispatch {
        origin: None,
        request: remote.request,
        class: remote.class,
        key: key.to_string(),
        staged: false,
        in_doubt: false,
        timeout_ms: 300,
    }
}

/// Gives each kind of reply that came, with whether the server had performed the request.
fn explore(seed: u64) -> BTreeSet<(&'static str, bool)> {
    let folder = tempfile::tempdir().unwrap();
    let home = Rc::new(Home::open(Some(folder.path().into())).unwrap());
    Tokens::open(&home).unwrap();
    let token = std::fs::read_to_string(folder.path().join("operator.token")).unwrap();
    let mut builder = turmoil::Builder::new();
    builder.rng_seed(seed).enable_tokio_io().simulation_duration(Duration::from_secs(600));
    let mut network = builder
        .min_message_latency(Duration::from_millis(5))
        .max_message_latency(Duration::from_millis(30))
        .tick_duration(Duration::from_millis(2))
        .build();

    let (engine, reset) = (Rc::new(RefCell::new(None::<Handle>)), Rc::new(Notify::new()));
    let server = (home.clone(), engine.clone(), reset.clone());
    network.host("server", move || {
        let (home, engine, reset) = server.clone();
        async move {
            let (handle, inputs) = channel();
            let seams = crate::real::seams(
                &handle,
                Box::new(MemoryDisk),
                home.path(),
                &Default::default(),
                Default::default(),
            )?;
            tokio::task::spawn_local(Driver::open(seams, inputs, Mode::OnDemand)?.run());
            engine.replace(Some(handle.clone()));
            let closing = watch::Sender::new(());
            loop {
                let router =
                    super::api(handle.clone(), Tokens::open(&home)?, Vec::new(), [].into());
                let listener = TcpListener::bind("0.0.0.0:80").await?;
                tokio::select! {
                    biased;
                    () = reset.notified() => sleep(Duration::from_millis(40)).await,
                    () = super::listen(listener, router, 1_000, closing.subscribe()) => {}
                }
            }
        }
    });

    let seen = Rc::new(RefCell::new(BTreeSet::new()));
    let found = seen.clone();
    network.client("client", async move {
        let builtins = Builtins::with_network(Protected::default(), Simulated);
        let mut replies = Vec::new();
        for key in 0..60 {
            let fault = async {
                sleep(Duration::from_millis((key * 7 + seed * 13) % 60)).await;
                match key % 5 {
                    0 => turmoil::partition("client", "server"),
                    1 => turmoil::partition_oneway("server", "client"),
                    2 => turmoil::hold("client", "server"),
                    3 => reset.notify_one(),
                    _ => {}
                }
            };
            replies.push(tokio::join!(biased; builtins.perform(post(key, &token)), fault).0);
            turmoil::release("client", "server");
            turmoil::repair("client", "server");
            // Sometimes too short for a kept connection to be closed, and sometimes not.
            sleep(Duration::from_millis(key % 3 * 300)).await;
        }
        sleep(Duration::from_secs(1)).await;

        let handle = engine.borrow().clone().unwrap();
        for (key, reply) in (0..).zip(replies) {
            let again =
                handle.op(Caller::Operator, None, "event.emit", Json::of(&event(key))).await?;
            let kind = match reply {
                Reply::Http(response) if response.status == 200 => "done",
                Reply::NeverSent(_) => "never left",
                Reply::Unanswered(_) => "unknown",
                other => panic!("seed {seed}, request {key}: {other:?}"),
            };
            found.borrow_mut().insert((kind, again.read::<Published>()?.duplicate));
        }
        Ok(())
    });
    network.run().unwrap();
    seen.take()
}

#[test]
fn a_write_that_is_done_arrived_one_that_never_left_did_not_and_the_rest_are_unknown() {
    let seen: BTreeSet<_> = (0..4).flat_map(explore).collect();
    assert_eq!(
        seen,
        [("done", true), ("never left", false), ("unknown", false), ("unknown", true)].into()
    );
}
