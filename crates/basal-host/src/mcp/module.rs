//! One server's life: starting it, listing its tools, and backing off when it fails.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use basal_core::Failure;
use basal_core::reply::mcp::LIST_LIFE_MS;
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, timeout, timeout_at};

use super::connect::{Connection, Transport};
use super::offer::Offer;
use super::{ModuleConfig, unavailable};

const START_WITHIN: Duration = Duration::from_secs(25);
const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const LAST_BACKOFF: Duration = Duration::from_secs(30);
/// Connecting costs little, and calls are waiting for a server that restarts.
const LAST_HTTP_BACKOFF: Duration = Duration::from_millis(500);
/// How long programs wait for a server's tools, from when it is asked; less if it failed last time.
const PATIENCE: Duration = Duration::from_secs(10);
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_millis(500);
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
    /// When the server was asked for them.
    listed_at: Instant,
}

struct Listing {
    last: Result<Offers, Failure>,
    /// A new one is on its way, and is worth waiting for until then.
    awaited_until: Option<Instant>,
}

impl State {
    /// What a caller that came at `asked_at` can use, unless the server must be asked.
    fn settled(&self, asked_at: Instant, max_age_ms: u64) -> Option<Result<&Session, &Failure>> {
        let is_good = |it: &&Session| {
            it.connection.is_open()
                && !it.connection.tools_have_changed()
                && asked_at < it.listed_at + Duration::from_millis(max_age_ms)
        };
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

    /// Connects if need be, and lists the tools if they have changed or their list is too old.
    pub async fn session(self: &Arc<Self>, max_age_ms: u64) -> Result<Session, Failure> {
        let asked_at = Instant::now();
        let mut state = self.state.clone().lock_owned().await;
        // An install asks for a new list, and should not hear of an old failure.
        let settled = state.settled(asked_at, max_age_ms);
        if let Some(settled) = settled.filter(|it| it.is_ok() || max_age_ms > 0) {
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
        if state.settled(Instant::now(), LIST_LIFE_MS).is_none() {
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
        let kept = state.session.take().filter(|it| it.connection.is_open());
        let opening = async {
            // A connection can be broken without having closed.
            if let Some(kept) = &kept
                && let Ok(session) = self.list(kept.connection.clone(), &kept.tools).await
            {
                return Ok(session);
            }
            self.open().await
        };
        let too_long = |_| Err(format!("it did not answer within {START_WITHIN:?}"));
        let opened = timeout(START_WITHIN, opening).await.unwrap_or_else(too_long);
        let opened = opened.map_err(|why| unavailable(&self.name, &why));
        let longest = match &self.config {
            Ok(ModuleConfig { transport: Transport::Http { .. }, .. }) => LAST_HTTP_BACKOFF,
            _ => LAST_BACKOFF,
        };
        let wait = state.backoff.as_ref().map_or(FIRST_BACKOFF, |it| longest.min(it.2 * 2));
        // A server that takes one request at a time is not replaced while it works on a call.
        let busy = kept.filter(|it| Arc::strong_count(&it.connection) > 1);
        busy.iter().filter(|_| opened.is_err()).for_each(|it| it.connection.mark_tools_changed());
        state.session = opened.clone().ok().or(busy);
        state.backoff = opened.clone().err().map(|failure| (failure, Instant::now() + wait, wait));
        let last = opened.clone().map(|session| session.tools);
        self.listing.send_replace(Listing { last, awaited_until: None });
        opened
    }

    async fn open(&self) -> Result<Session, String> {
        let config = self.config.as_ref().map_err(String::clone)?;
        self.list(Arc::new(Connection::open(&config.transport).await?), &Offers::default()).await
    }

    async fn list(&self, connection: Arc<Connection>, known: &Offers) -> Result<Session, String> {
        let (config, listed_at) = (self.config.as_ref().map_err(String::clone)?, Instant::now());
        let listed = connection.list_tools(MAX_PAGES).await?.into_iter();
        let tools = listed.map(|it| (it.name.to_string(), Offer::new(&self.name, config, it)));
        let tools: BTreeMap<_, _> = tools.collect();
        // The known ones have their schemas compiled.
        let is_same = tools.values().map(|it| &it.info).eq(known.values().map(|it| &it.info));
        let tools = if is_same { known.clone() } else { Arc::new(tools) };
        Ok(Session { tools, connection, listed_at })
    }
}
