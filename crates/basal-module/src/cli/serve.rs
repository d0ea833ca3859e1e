//! The verb `serve`, which holds the store itself and has its own answer to signals.

use std::net::{SocketAddr, ToSocketAddrs};

use basal_core::Failure;
use serde_json::json;
use tokio::sync::Mutex;

use super::{Exit, Report, print};
use crate::daemon::Daemon;
use crate::home::Home;
use crate::io_failure;
use crate::os::Signals;

#[derive(Debug, clap::Args)]
pub struct Serve {
    /// Where the HTTP API listens; port 0 picks a free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8470", value_parser = address)]
    listen: SocketAddr,
}

fn address(argument: &str) -> Result<SocketAddr, String> {
    let found = argument.to_socket_addrs().map(|mut addresses| addresses.next());
    found.ok().flatten().ok_or("give an address and a port, such as 127.0.0.1:8470".to_owned())
}

pub async fn serve(home: &Home, args: &Serve, json: bool) -> Exit {
    let (daemon, signals) = match start(home, args).await {
        Ok(started) => started,
        Err(failure) => return print(Report::of_failure(failure), json).await,
    };
    let url = format!("http://{}", daemon.address);
    let mut ready = json!({ "url": url });
    let mut text =
        format!("Listening on {url}\n`ck-basal console` prints a link to its console.\n");
    for (name, address) in &daemon.hooks {
        let url = format!("http://{address}/v1/hooks/{name}");
        text += &format!("Hook {name} is at {url}\n");
        ready["hooks"][name] = url.into();
    }
    print(Report::new(&ready, text), json).await;
    let signals = Mutex::new(signals);
    let next = async || signals.lock().await.next().await;
    let ended = daemon.run(next(), next()).await;
    ended.map_or_else(|failure| Report::of_failure(failure).exit, |()| Exit::Done)
}

async fn start(home: &Home, args: &Serve) -> Result<(Daemon, Signals), Failure> {
    let mut signals = Signals::listen().map_err(io_failure("listen for signals"))?;
    let daemon = tokio::select! {
        daemon = Daemon::start(home, args.listen) => daemon?,
        () = signals.next() => return Err(Failure::new("interrupted", "interrupted")),
    };
    Ok((daemon, signals))
}
