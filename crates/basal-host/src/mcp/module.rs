//! One server's life: starting it, listing its tools, and backing off when it fails.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use basal_core::Failure;
use basal_core::text::excerpt;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout, timeout_at};

use super::ModuleConfig;
use super::connect::Connection;
use super::offer::Offer;

const START_WITHIN: Duration = Duration::from_secs(25);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LAST_BACKOFF: Duration = Duration::from_secs(30);
/// How long programs wait for a server's tools, from when it is asked; less if it failed last time.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_millis(500);
/// Not every server says when its tools change.
const LISTING_LIFE: Duration = Duration::from_secs(60);
const MAX_PAGES: usize = 1_000;

type Offers = Arc<BTreeMap<String, Offer>>;

pub(super) struct Module {
    name: String,
    /// Or why its entry in the config cannot be used.
    config: Result<ModuleConfig, String>,
    /// Held while the server is started or asked for its tools.
    state: Arc<Mutex<State>>,
    listing: watch::Sender<Listing>,
}

#[derive(Default)]
struct State {
    session: Option<Session>,
    /// After a failed start: its cause, when to try again, and how long that wait was.
    backoff: Option<(Failure, Instant, Duration)>,
}

#[derive(Clone)]
pub(super) struct Session {
    pub connection: Arc<Connection>,
    pub tools: Offers,
    listed_at: Instant,
}

struct Listing {
    last: Result<Offers, Failure>,
    /// A new one is on its way, and is worth waiting for until then.
    awaited_until: Option<Instant>,
}

impl State {
    /// What there is to use, unless the server must be asked.
    fn settled(&self) -> Option<Result<&Session, &Failure>> {
        let is_good =
            |it: &&Session| it.connection.is_open() && !it.connection.tools_have_changed();
        let failed = self.backoff.as_ref().filter(|(_, until, _)| Instant::now() < *until);
        self.session.as_ref().filter(is_good).map(Ok).or(failed.map(|it| Err(&it.0)))
    }
}

impl Module {
    pub fn new(name: String, config: Result<ModuleConfig, String>) -> Arc<Module> {
        let last = Err(unavailable(&name, "it is still starting"));
        let listing = watch::Sender::new(Listing { last, awaited_until: None });
        Arc::new(Module { name, config, state: Arc::default(), listing })
    }

    /// Connects if need be, and lists the tools if they may have changed.
    pub async fn session(self: &Arc<Self>, relists: bool) -> Result<Session, Failure> {
        let mut state = self.state.clone().lock_owned().await;
        if let Some(settled) = state.settled().filter(|_| !relists) {
            return settled.cloned().map_err(Failure::clone);
        }
        // Apart, so that a caller who gives up does not end a server that others wait for.
        self.expect_listing(&state);
        let module = self.clone();
        let refreshed = tokio::spawn(async move { module.refresh(&mut state).await });
        refreshed.await.unwrap_or_else(|_| Err(unavailable(&self.name, "basal is stopping")))
    }

    /// Begins to bring [`Self::listing`] up to date, unless it is, or that has begun.
    pub fn refresh_apart(self: &Arc<Self>) {
        let Ok(mut state) = self.state.clone().try_lock_owned() else { return };
        let is_old = |session: &Session| session.listed_at.elapsed() > LISTING_LIFE;
        if state.settled().is_none_or(|settled| settled.is_ok_and(is_old)) {
            self.expect_listing(&state);
            let module = self.clone();
            tokio::spawn(async move { module.refresh(&mut state).await });
        }
    }

    pub async fn listing(&self) -> Result<Offers, Failure> {
        let mut listing = self.listing.subscribe();
        let until = listing.borrow().awaited_until.filter(|until| Instant::now() < *until);
        if let Some(until) = until {
            let _ = timeout_at(until, listing.changed()).await;
        }
        listing.borrow().last.clone()
    }

    fn expect_listing(&self, state: &State) {
        let patience = if state.backoff.is_some() { PATIENCE_AFTER_FAILURE } else { PATIENCE };
        self.listing.send_modify(|it| it.awaited_until = Some(Instant::now() + patience));
    }

    async fn refresh(&self, state: &mut State) -> Result<Session, Failure> {
        let kept = state.session.take().map(|it| it.connection).filter(|it| it.is_open());
        let opening = async {
            // A connection can be broken without having closed.
            if let Some(kept) = kept
                && let Ok(session) = self.list(kept).await
            {
                return Ok(session);
            }
            self.open().await
        };
        let too_long = |_| Err(format!("it did not answer within {START_WITHIN:?}"));
        let opened = timeout(START_WITHIN, opening).await.unwrap_or_else(too_long);
        let opened = opened.map_err(|why| unavailable(&self.name, &why));
        let wait = state.backoff.as_ref().map_or(FIRST_BACKOFF, |it| LAST_BACKOFF.min(it.2 * 2));
        state.session = opened.clone().ok();
        state.backoff = opened.clone().err().map(|failure| (failure, Instant::now() + wait, wait));
        let last = opened.clone().map(|session| session.tools);
        self.listing.send_replace(Listing { last, awaited_until: None });
        opened
    }

    async fn open(&self) -> Result<Session, String> {
        let config = self.config.as_ref().map_err(String::clone)?;
        self.list(Arc::new(Connection::open(&config.transport).await?)).await
    }

    async fn list(&self, connection: Arc<Connection>) -> Result<Session, String> {
        let config = self.config.as_ref().map_err(String::clone)?;
        let listed = connection.list_tools(MAX_PAGES).await?.into_iter();
        let tools = listed.map(|it| (it.name.to_string(), Offer::new(&self.name, config, it)));
        Ok(Session { tools: Arc::new(tools.collect()), connection, listed_at: Instant::now() })
    }
}

fn unavailable(module: &str, why: &str) -> Failure {
    Failure::new("module_unavailable", format!("module {module}: {}", excerpt(why)))
}
