//! Holding a store: running its driver in this process, and serving other commands meanwhile.

use std::fs::File;

use basal_core::Failure;
use basal_runtime::seams::Disk;
use basal_runtime::{Driver, Handle, Mode, Settings, channel};
use basal_store::FileDisk;
use tokio::task::JoinHandle;

use crate::config::Config;
use crate::home::Home;
use crate::os::LocalListener;
use crate::real::World;
use crate::{io_failure, real, socket};

pub struct Holder {
    pub handle: Handle,
    ended: JoinHandle<Result<(), Failure>>,
}

impl Holder {
    pub fn start(
        home: &Home,
        lock: File,
        mode: Mode,
        config: &Config,
        world: World,
    ) -> Result<Holder, Failure> {
        let doing = || format!("open the store in {}", home.path().display());
        let disk = FileDisk(home.store().map_err(io_failure(doing()))?);
        let (handle, driver) = open(home, Box::new(disk), mode, config, world)?;
        let listener = LocalListener::bind(&home.socket()).map_err(io_failure(doing()))?;
        let server = tokio::spawn(socket::serve(listener, handle.clone()));
        let ended = tokio::task::spawn_local(async move {
            let ended = driver.run().await;
            server.abort();
            drop(lock);
            Ok(ended?)
        });
        Ok(Holder { handle, ended })
    }

    /// A driver over a store that nobody else sees.
    pub fn apart(home: &Home, disk: Box<dyn Disk>, mode: Mode) -> Result<Holder, Failure> {
        let (handle, driver) = open(home, disk, mode, &Config::load(home)?, World::default())?;
        let ended = tokio::task::spawn_local(async { Ok(driver.run().await?) });
        Ok(Holder { handle, ended })
    }

    /// Gives the effects in flight this long to end, and lets go of the store.
    pub async fn stop(self, within_ms: u64) -> Result<(), Failure> {
        self.handle.drain(within_ms);
        self.ended().await
    }

    pub fn has_ended(&self) -> bool {
        self.ended.is_finished()
    }

    /// Waits until the driver has been drained, or has failed.
    pub async fn ended(self) -> Result<(), Failure> {
        self.ended.await.unwrap_or_else(|panic| Err(Failure::new("internal", panic)))
    }
}

fn open(
    home: &Home,
    disk: Box<dyn Disk>,
    mode: Mode,
    config: &Config,
    world: World,
) -> Result<(Handle, Driver), Failure> {
    let (handle, inputs) = channel();
    let (relays, shares_bus) = (world.fleet.is_some(), config.events.is_some());
    let seams = real::seams(&handle, disk, home.path(), config, world);
    let node = config.node.clone().map(|name| name.0);
    let rules = config.rules();
    let models = config.models.iter().map(|model| model.0.route.clone());
    let models = models.chain(relays.then(|| config.fleet.route())).collect();
    let (keep_runs_ms, libraries) = (config.retention.ms, config.packs.libraries.clone());
    let settings =
        Settings { mode, node, keep_runs_ms, rules, models, libraries, relays, shares_bus };
    let driver = Driver::open(seams.map_err(io_failure("start"))?, inputs, settings)?;
    Ok((handle, driver))
}
