//! A command's way to the op table. The first command on a home holds the store, and the others go
//! through it; when it exits, one of them takes its place. All of them give way to a daemon.

use std::cell::RefCell;
use std::time::Duration;

use basal_core::{Failure, Json, Outcome};
use basal_runtime::{Handle, Mode};
use basal_store::MemoryDisk;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::config::Config;
use crate::holder::Holder;
use crate::home::Home;
use crate::io_failure;
use crate::real::random_hex;
use crate::socket::Request;

/// The pause while one holder has gone and the next is not yet listening.
const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LAST_PAUSE: Duration = Duration::from_millis(100);

pub struct Client {
    home: Home,
    holder: RefCell<Option<Holder>>,
}

impl Client {
    pub fn new(home: Home) -> Client {
        Client { home, holder: RefCell::new(None) }
    }

    pub fn home(&self) -> &Home {
        &self.home
    }

    /// Turns this client from the home's store to a scratch one.
    pub fn use_scratch(&self) -> Result<(), Failure> {
        self.holder.replace(Some(Holder::apart(&self.home, Box::new(MemoryDisk), Mode::OnDemand)?));
        Ok(())
    }

    pub async fn op<T: DeserializeOwned>(
        &self,
        op: &str,
        params: &impl Serialize,
    ) -> Result<T, Failure> {
        let request =
            Request { id: random_hex(), agent: None, op: op.to_owned(), params: Json::of(params) };
        self.send(request).await?.read().map_err(|error| {
            Failure::new(
                "internal",
                format!("the store is held by another build of basal: {error}"),
            )
        })
    }

    /// Repeats the request until a holder has answered it. Many may be under way at once.
    pub async fn send(&self, request: Request) -> Outcome {
        let mut pause = FIRST_PAUSE;
        loop {
            let outcome = match self.own_handle()? {
                Some(handle) => Some(request.clone().ask(&handle).await),
                None => request.send(&self.home.socket()).await.ok(),
            };
            match outcome {
                Some(Err(failure)) if failure.code == Handle::STOPPED => {}
                Some(outcome) => return outcome,
                None => {}
            }
            // Another request may have taken the store meanwhile, and that holder must live.
            let ended = self.holder.borrow_mut().take_if(|holder| holder.has_ended());
            if let Some(holder) = ended {
                holder.ended().await?;
            }
            tokio::time::sleep(pause).await;
            pause = LAST_PAUSE.min(pause * 2);
        }
    }

    /// Whether this process holds the store, in which case no daemon does.
    pub fn holds_store(&self) -> bool {
        self.holder.borrow().is_some()
    }

    /// Begins nothing new from now on, if this process holds the store.
    pub fn drain(&self, within_ms: u64) {
        self.holder.borrow().iter().for_each(|holder| holder.handle.drain(within_ms));
    }

    /// Lets go of the store if this process holds it.
    pub async fn close(&self, within_ms: u64) -> Result<(), Failure> {
        match self.holder.take() {
            Some(holder) => holder.stop(within_ms).await,
            None => Ok(()),
        }
    }

    /// This process's own driver, if it holds the store or can take it now.
    fn own_handle(&self) -> Result<Option<Handle>, Failure> {
        let mut holder = self.holder.borrow_mut();
        if holder.is_none() {
            let doing = format!("lock the store in {}", self.home.path().display());
            if let Some(lock) = self.home.lock_unless_claimed().map_err(io_failure(doing))? {
                let config = Config::load(&self.home)?;
                *holder = Some(Holder::start(
                    &self.home,
                    lock,
                    Mode::OnDemand,
                    &config,
                    Default::default(),
                )?);
            }
        }
        Ok(holder.as_ref().map(|holder| holder.handle.clone()))
    }
}
