//! `ck-basal` under the real subc daemon and real `nats-server`s, on loopback, among stand-ins for
//! the fleet's other modules. It uses none of basal's own crates.

mod broker;
mod cluster;
mod conformance;
mod cuts;
mod fleet;
mod programs;
mod puppet;
mod styles;
mod world;

use std::path::PathBuf;
use std::process::{Child, ExitCode};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::{Parser, Subcommand};
use serde_json::{Map, Value, json};
use subc_daemon::bootstrap::{BootstrapConfig, run_with_config};

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Parser)]
#[command(about)]
struct Args {
    /// The `ck-basal` to try [default: the one beside this program]
    #[arg(long)]
    basal: Option<PathBuf>,
    /// How many events the cluster handles
    #[arg(long, default_value_t = 1_500)]
    events: usize,
    /// Only these parts: cuts, styles, programs, conformance, cluster, consumer, rate
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    #[command(subcommand)]
    child: Option<Part>,
}

/// The processes that the rig starts of itself.
#[derive(Subcommand)]
enum Part {
    #[command(hide = true)]
    Daemon { folder: PathBuf },
    #[command(hide = true)]
    Puppet {
        module: String,
        #[arg(long)]
        subc: PathBuf,
    },
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    if let Some(Part::Puppet { .. }) = args.child {
        subc_client_rs::launch_nonce()?;
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        match &args.child {
            Some(Part::Daemon { folder }) => {
                let config = BootstrapConfig::new(folder.join(fleet::CONNECTION), 0)
                    .with_daemon_config_path(folder.join(fleet::CONFIG))?
                    .with_capture_logs_dir(folder.join("logs"));
                run_with_config(config).await?;
            }
            Some(Part::Puppet { module, subc }) => puppet::serve(module, subc).await?,
            None => return judge(args).await,
        }
        Ok(ExitCode::SUCCESS)
    })
}

/// Prints one JSON report.
async fn judge(Args { basal, events, only, .. }: Args) -> Result<ExitCode> {
    let basal = basal.unwrap_or(std::env::current_exe()?.with_file_name("ck-basal"));
    let basal =
        &basal.canonicalize().with_context(|| format!("there is no {}", basal.display()))?;
    let part = async |name: &'static str| {
        let figures = match name {
            _ if !only.is_empty() && only.iter().all(|it| it != name) => Ok(json!({})),
            "cuts" => cuts::run(basal).await,
            "styles" => styles::run(basal).await,
            "programs" => programs::run(basal).await,
            "conformance" => conformance::run(basal).await,
            "cluster" => cluster::survive(basal, events).await,
            "consumer" => cluster::lose_consumer(basal).await,
            _ => cluster::rate(basal, events).await,
        };
        figures.context(name)
    };
    // These mostly wait, and each has a fleet of its own.
    let waiting = ["cuts", "styles", "programs", "conformance"].map(&part);
    let mut parts = futures_util::future::join_all(waiting).await;
    parts.extend([part("cluster").await, part("consumer").await, part("rate").await]);

    let (mut report, mut failures) = (Map::new(), Vec::new());
    for part in parts {
        match part {
            Ok(figures) => report.extend(figures.as_object().cloned().unwrap_or_default()),
            Err(error) => failures.push(format!("{error:#}")),
        }
    }
    let code = ExitCode::from(u8::from(!failures.is_empty()));
    report.insert("failures".into(), failures.into());
    println!("{}", Value::Object(report));
    Ok(code)
}

/// Looks until there is something, for up to a minute.
async fn until<T>(what: &str, mut look: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let began = Instant::now();
    loop {
        match look().await {
            Ok(Some(found)) => return Ok(found),
            Ok(None) if began.elapsed() > PATIENCE => bail!("waited in vain for {what}"),
            Err(error) if began.elapsed() > PATIENCE => return Err(error.context(what.to_owned())),
            _ => tokio::time::sleep(Duration::from_millis(25)).await,
        }
    }
}

/// A child that is killed when it is dropped.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = (self.0.kill(), self.0.wait());
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn now_ms() -> u64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

/// Fails unless the two are equal as JSON.
#[track_caller]
fn same(found: &Value, expected: Value) -> Result<()> {
    let place = std::panic::Location::caller();
    anyhow::ensure!(*found == expected, "{place}: expected {expected}, and found {found}");
    Ok(())
}
