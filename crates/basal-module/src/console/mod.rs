//! The operator's console: pages made on the server from the ops, and nothing from elsewhere.

mod approval;
mod cards;
mod flows;
mod health;
mod inboxes;
mod listing;
mod page;
mod runs;
mod sessions;
mod timeline;
mod visit;

use std::net::SocketAddr;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use basal_core::{Failure, Json};
use basal_runtime::Handle;
use basal_runtime::ops::upkeep::{Pulse, PulseParams};
pub use sessions::sign_in_link;
use sessions::{SESSION_SECONDS, Session, Sessions};
use subtle::ConstantTimeEq;
use visit::Visit;

use crate::config::Name;
use crate::home::Home;
use crate::http::Trust;
use crate::http::answer::{self, Answer, refuse, require, respond};
use crate::http::body::Bodies;
use crate::http::site::Site;

const HTML: &str = "text/html; charset=utf-8";
const COOKIE: &str = "basal_session=";

const HEADERS: [(HeaderName, &str); 3] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::REFERRER_POLICY, "same-origin"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
];

struct Console {
    handle: Handle,
    sessions: Sessions,
    site: Site,
    bodies: Bodies,
}

pub fn open(
    handle: Handle,
    home: &Home,
    address: SocketAddr,
    hosts: Vec<Name>,
) -> Result<Router, Failure> {
    let console = Console {
        handle,
        sessions: Sessions::new(home, address)?,
        site: Site { hosts },
        bodies: Bodies::new(),
    };
    let routes = ["/console", "/console/", "/console/{*rest}"].into_iter();
    Ok(routes
        .fold(Router::new(), |router, path| router.route(path, any(serve)))
        .with_state(Arc::new(console)))
}

async fn serve(State(console): State<Arc<Console>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let mut response = console.answer(&head, body).await.into_response();
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

impl Console {
    async fn answer(&self, head: &Parts, body: Body) -> Answer {
        self.site.check(head)?;
        let rest = head.uri.path().strip_prefix("/console/").unwrap_or_default();
        let query = head.uri.query().unwrap_or_default().as_bytes();
        if let Some((kind, text)) = page::asset(rest) {
            return Ok(respond(kind, text.to_owned()));
        }
        let Some((path, name)) = rest.split_once('/') else { return Ok(self.sign_in(head, query)) };
        let cookies = head.headers.get_all(header::COOKIE).iter().flat_map(|it| it.to_str());
        let mut cookies =
            cookies.flat_map(|it| it.split("; ")).filter_map(|it| it.strip_prefix(COOKIE));
        let Some(session) = cookies.find_map(|cookie| self.sessions.find(path, cookie)) else {
            return Ok(signed_out());
        };
        Trust::grant(head);
        if head.method != Method::POST {
            require(&head.method, Method::GET)?;
            return show(&Visit::new(&self.handle, &session, name, query)).await;
        }
        let visit = Visit::new(&self.handle, &session, name, &self.bodies.read(body).await?);
        if !bool::from(visit.field("token").as_bytes().ct_eq(session.token.as_bytes())) {
            return Err(refuse("not_permitted", "this form is not the console's own"));
        }
        let acted = match name {
            "card" => cards::answer(&visit).await,
            "flow" => flows::switch(&visit).await,
            "sign-out" => {
                self.sessions.sign_out(&session);
                Ok("cards".to_owned())
            }
            _ => Err(no_such_page()),
        };
        match acted {
            Ok(next) => Ok(redirect(&next)),
            Err(failure) => {
                Ok(failed(&visit, visit.op("store.pulse", &PulseParams::default()).await?, failure))
            }
        }
    }

    fn sign_in(&self, head: &Parts, query: &[u8]) -> Response {
        let code = url::form_urlencoded::parse(query).find(|(name, _)| name == "code");
        let code = code.filter(|_| head.method == Method::GET);
        let Some(Session { path, cookie, .. }) =
            code.and_then(|(_, code)| self.sessions.sign_in(&code))
        else {
            return signed_out();
        };
        let cookie = format!(
            "{COOKIE}{cookie}; Path=/console/{path}/; Max-Age={SESSION_SECONDS}; HttpOnly; SameSite=Strict"
        );
        ([(header::SET_COOKIE, cookie)], redirect(&format!("/console/{path}/cards")))
            .into_response()
    }
}

async fn show(visit: &Visit<'_>) -> Answer {
    let since = visit.field("since").parse().ok().filter(|_| visit.name == "pulse");
    // Before the page, so that no change falls between the two.
    let pulse: Pulse = visit.op("store.pulse", &PulseParams { since }).await?;
    let page = match visit.name {
        "pulse" => return Ok(answer::result(&Json::of(&pulse))),
        "" | "cards" => cards::list(visit).await,
        "card" => cards::one(visit).await,
        "flows" => flows::list(visit).await,
        "flow" => flows::one(visit).await,
        "runs" => runs::list(visit).await,
        "run" => runs::one(visit).await,
        "inboxes" => inboxes::list(visit).await,
        "inbox" => inboxes::one(visit).await,
        "health" => health::page(visit).await,
        _ => Err(no_such_page()),
    };
    Ok(page.map_or_else(
        |failure| failed(visit, pulse, failure),
        |page| respond(HTML, page.whole(visit, pulse)),
    ))
}

fn no_such_page() -> Failure {
    Failure::new("not_found", "there is no such page")
}

fn failed(visit: &Visit, pulse: Pulse, failure: Failure) -> Response {
    (answer::status(&failure.code), respond(HTML, page::of_failure(&failure).whole(visit, pulse)))
        .into_response()
}

fn signed_out() -> Response {
    (StatusCode::UNAUTHORIZED, respond(HTML, page::signed_out())).into_response()
}

fn redirect(to: &str) -> Response {
    (StatusCode::SEE_OTHER, [(header::LOCATION, to)], respond(HTML, String::new())).into_response()
}
