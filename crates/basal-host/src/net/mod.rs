//! `net.fetch`, on hyper's single connections, beneath which nothing retries.

mod address;
mod connect;
mod credential;
mod network;
mod pool;
mod post;
mod response;

use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;

use basal_core::Failure;
use basal_core::calls::{Class, Dispatch, Fetch, net_grant};
use basal_core::manifest::NetGrant;
use basal_core::reply::{HttpResponse, Reply};
use http_body_util::Full;
use hyper::body::{Bytes, Incoming};
use hyper::header::{ACCEPT, CONNECTION, CONTENT_LENGTH, HOST, HeaderValue, USER_AGENT};
use hyper::http::response::Parts;
use hyper::{Request, Response};
use url::{Position, Url};

pub(crate) use connect::crypto;
pub use network::{Network, SystemNetwork};
pub(crate) use post::Post;
pub(crate) use response::redacted;

use crate::deadline::Deadline;
use crate::secrets::Echoes;
use crate::{Secrets, timed_out};
use connect::Connector;
use credential::Credential;
use pool::{Connection, Pool};

const MAX_REDIRECTS: usize = 10;

/// The only headers of the script's that follow a redirect to another origin. Any other may be a
/// credential.
const PORTABLE_HEADERS: [&str; 4] = ["accept", "accept-language", "range", "user-agent"];

/// Why a request got no response.
pub(crate) enum Fault {
    /// Not sent, and another try would end the same way.
    Refused(Failure),
    Unsent(Failure),
    /// Some of it may have left.
    Lost(Failure),
}

impl Fault {
    pub fn into_reply(self, echoes: &Echoes) -> Reply {
        let redact =
            |failure: Failure| Failure { message: echoes.redact(failure.message), ..failure };
        match self {
            Fault::Refused(failure) => Reply::Refused(redact(failure)),
            Fault::Unsent(failure) => Reply::NeverSent(redact(failure)),
            Fault::Lost(failure) => Reply::Unanswered(redact(failure)),
        }
    }
}

pub(crate) struct Client<N> {
    connector: Connector<N>,
    pool: Pool,
    pub secrets: Option<Secrets>,
}

/// One request of a fetch: the first, or one after a redirect.
struct Hop<'a> {
    fetch: &'a Fetch,
    dispatch: &'a Dispatch,
    deadline: Deadline,
    url: Url,
    grant: &'a NetGrant,
    left_origin: bool,
    credential: &'a Credential,
    /// Once a redirect has left the secret's grant, no later one brings the secret back.
    has_secret: bool,
}

impl<N: Network> Client<N> {
    pub fn new(network: N, listeners: Vec<SocketAddr>) -> Client<N> {
        Client {
            connector: Connector::new(network, listeners),
            pool: Pool::default(),
            secrets: None,
        }
    }

    pub async fn perform(&self, fetch: &Fetch, dispatch: &Dispatch) -> Reply {
        let (credential, url) = match Credential::load(self.secrets.as_ref(), fetch) {
            Ok(loaded) => loaded,
            Err(failure) => return Reply::Refused(failure),
        };
        match self.fetch(fetch, dispatch, &credential, url).await {
            Ok(response) => Reply::Http(Arc::new(response)),
            Err(fault) => fault.into_reply(&credential.echoes),
        }
    }

    async fn fetch(
        &self,
        fetch: &Fetch,
        dispatch: &Dispatch,
        credential: &Credential,
        url: Url,
    ) -> Result<HttpResponse, Fault> {
        let mut hop = Hop {
            fetch,
            dispatch,
            deadline: Deadline::after(dispatch.timeout_ms),
            url,
            grant: net_grant(&fetch.grants, &fetch.url, fetch.method).map_err(Fault::Refused)?,
            left_origin: false,
            credential,
            has_secret: fetch.secret.is_some(),
        };
        for _ in 0..=MAX_REDIRECTS {
            let (connection, response) = self.send(&mut hop).await?;
            let (head, body) = response.into_parts();
            if let Some(location) = response::redirect(&head).filter(|_| hop.is_read()) {
                hop.follow(&location).map_err(Fault::Refused)?;
                continue;
            }
            let body = self.read(&mut hop, connection, &head, body).await;
            return Ok(response::redacted(&head, body, &credential.echoes));
        }
        let message = format!("{} redirects over {MAX_REDIRECTS} times", hop.grant.origin);
        Err(Fault::Refused(Failure::new("net_failed", message)))
    }

    /// Keeps the connection, if all of the body came.
    async fn read(
        &self,
        hop: &mut Hop<'_>,
        mut connection: Connection,
        head: &Parts,
        body: Incoming,
    ) -> Result<String, Failure> {
        let body = hop.deadline.run(response::text(body, &hop.grant.origin)).await;
        let body = body.unwrap_or_else(|| Err(hop.timed_out()));
        if body.is_ok() {
            let promise = head.headers.get(CONNECTION).map(HeaderValue::as_bytes);
            connection.proven |= promise.is_some_and(|it| it.eq_ignore_ascii_case(b"keep-alive"));
            self.pool.put(connection);
        }
        body
    }

    async fn send(&self, hop: &mut Hop<'_>) -> Result<(Connection, Response<Incoming>), Fault> {
        let NetGrant { origin, reach, .. } = hop.grant;
        if let Some(mut connection) = self.pool.take(origin, *reach, !hop.is_read()).await {
            connection.proven = true;
            match hop.exchange(&mut connection).await {
                Ok(response) => return Ok((connection, response)),
                // The connection had gone stale, which is no reason to fail the call.
                Err(Fault::Unsent(_)) => {}
                Err(Fault::Lost(_)) if hop.is_read() && !hop.deadline.has_passed() => {}
                Err(fault) => return Err(fault),
            }
        }
        let connecting = hop.deadline.run(self.connector.connect(&hop.url, hop.grant)).await;
        let mut connection = connecting.ok_or_else(|| Fault::Unsent(hop.timed_out()))??;
        let response = hop.exchange(&mut connection).await?;
        Ok((connection, response))
    }
}

impl Hop<'_> {
    fn is_read(&self) -> bool {
        self.dispatch.class == Class::Query
    }

    fn timed_out(&self) -> Failure {
        timed_out(&self.grant.origin, self.dispatch.timeout_ms)
    }

    fn follow(&mut self, location: &str) -> Result<(), Failure> {
        let from = &self.grant.origin;
        let url = self.url.join(location).map_err(|error| {
            Failure::new("net_failed", format!("{from} redirects to a malformed URL: {error}"))
        })?;
        let grant = net_grant(&self.fetch.grants, &url, self.fetch.method).map_err(|failure| {
            Failure { message: format!("{from} redirects, but {failure}"), ..failure }
        })?;
        self.has_secret &= self.fetch.secret_grant(&url).is_some();
        // A relative redirect keeps a part of a secret URL, and a server may put any secret in one.
        if !self.has_secret && self.credential.echoes.are_in(url.as_str()) {
            let message = format!("{from} redirects a secret out of its grant, inside the URL");
            return Err(Failure::new("denied", message));
        }
        self.left_origin |= grant.origin != *from;
        (self.url, self.grant) = (url, grant);
        Ok(())
    }

    async fn exchange(&mut self, connection: &mut Connection) -> Result<Response<Incoming>, Fault> {
        let request = self.request().map_err(|error| {
            let message = format!("the request cannot be written as HTTP: {error}");
            Fault::Refused(Failure::new("invalid_arguments", message))
        })?;
        let answer = self.deadline.run(connection.sender.try_send_request(request)).await;
        answer.ok_or_else(|| Fault::Lost(self.timed_out()))?.map_err(|mut error| {
            // hyper gives the request back only if it never began to write it.
            let fault = if error.take_message().is_some() { Fault::Unsent } else { Fault::Lost };
            fault(net_failed(&self.grant.origin, &error.into_error()))
        })
    }

    fn request(&self) -> hyper::http::Result<Request<Full<Bytes>>> {
        let Hop { fetch, url, .. } = self;
        let mut builder = Request::builder()
            .method(fetch.method)
            .uri(&url[Position::BeforePath..Position::AfterQuery])
            .header(HOST, &url[Position::BeforeHost..Position::AfterPort]);
        for (name, value) in &fetch.headers {
            if !self.left_origin || PORTABLE_HEADERS.contains(&name.as_str()) {
                builder = builder.header(name, value.as_bytes());
            }
        }
        if let Some(name) = &fetch.idempotency_header {
            builder = builder.header(name, &self.dispatch.key);
        }
        let body = fetch.body.clone().unwrap_or_default();
        // hyper leaves out a length of zero, and some servers insist on it.
        if matches!(fetch.method, "POST" | "PUT" | "PATCH") {
            builder = builder.header(CONTENT_LENGTH, body.len());
        }
        let mut request = builder.body(Full::from(body))?;
        if let Some((name, value)) = self.credential.header().filter(|_| self.has_secret) {
            request.headers_mut().insert(name, value);
        }
        let agent = concat!("basal/", env!("CARGO_PKG_VERSION"));
        for (name, default) in [(USER_AGENT, agent), (ACCEPT, "*/*")] {
            request.headers_mut().entry(name).or_insert(HeaderValue::from_static(default));
        }
        Ok(request)
    }
}

/// Names only the origin, as a path or a query may hold a credential.
fn net_failed(origin: &str, error: &(dyn Error + 'static)) -> Failure {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let causes: Vec<_> = causes.map(ToString::to_string).collect();
    Failure::new("net_failed", format!("the request to {origin} failed: {}", causes.join(": ")))
}
