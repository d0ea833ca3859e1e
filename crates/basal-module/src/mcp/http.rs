//! The door at `/mcp`, behind the API's checks of token, host, origin and size.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use axum::body::{Body, Bytes};
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use axum::http::{Request, Response};
use basal_core::Failure;
use basal_runtime::Handle;
use http_body_util::BodyExt;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;

use super::delivery::Standing;
use super::ops::{Ops, Route};
use super::{Agent, Door};

/// For each agent. A client that never ends its sessions leaves each for five minutes.
const MAX_SESSIONS: usize = 1024;

pub struct Endpoint {
    handle: Handle,
    eliciting: BTreeSet<String>,
    /// Each agent has a service of its own, so the id of another's session is of no use to it.
    services: Mutex<BTreeMap<String, Arc<Service>>>,
}

struct Service {
    agent: Arc<Agent>,
    sessions: Arc<LocalSessionManager>,
    http: StreamableHttpService<Door, LocalSessionManager>,
}

impl Endpoint {
    pub fn new(handle: Handle, eliciting: BTreeSet<String>) -> Endpoint {
        Endpoint { handle, eliciting, services: Mutex::default() }
    }

    pub async fn answer(
        &self,
        agent: String,
        mut head: Parts,
        body: Bytes,
    ) -> Result<Response<Body>, Failure> {
        let service = self.service(agent);
        if service.sessions.sessions.read().await.len() >= MAX_SESSIONS && opens_session(&body) {
            return Err(Failure::new("busy", "this agent has too many MCP sessions; end some"));
        }
        // The library can log a request whole.
        head.headers.remove(AUTHORIZATION);
        let response = service.http.handle(Request::from_parts(head, Body::from(body))).await;
        // The connection writes a frame before it lets another task, such as the delivery's, run.
        let watch = move |frame: hyper::body::Frame<Bytes>| {
            let standing = frame.data_ref().and_then(|data| standing(data));
            if let Some(delivery) = standing.and_then(|it| service.agent.deliveries.begin(it)) {
                delivery.written();
            }
            frame
        };
        Ok(response.map(|body| Body::new(body.map_frame(watch))))
    }

    fn service(&self, name: String) -> Arc<Service> {
        let mut services = self.services.lock().expect("nothing panics while it is held");
        let service = services.entry(name).or_insert_with_key(|name| {
            let ops = Ops { agent: name.clone(), route: Route::Direct(self.handle.clone()) };
            let agent = Agent::new(ops, self.eliciting.contains(name));
            // The host and the size have been checked, by rules that the config can widen.
            let config = StreamableHttpServerConfig::default()
                .disable_allowed_hosts()
                .with_max_request_body_bytes(usize::MAX)
                .with_json_response(true);
            let (sessions, shared) = (Arc::<LocalSessionManager>::default(), agent.clone());
            let door = move || Ok(Door::new(shared.clone()));
            let http = StreamableHttpService::new(door, sessions.clone(), config);
            Arc::new(Service { agent, sessions, http })
        });
        service.clone()
    }
}

fn opens_session(body: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Message {
        method: String,
    }
    serde_json::from_slice::<Message>(body).is_ok_and(|message| message.method == "initialize")
}

/// A frame is one message: plain JSON, or an event.
fn standing(frame: &[u8]) -> Option<Standing> {
    #[derive(Deserialize)]
    struct Message {
        result: ToolResult,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct ToolResult {
        structured_content: Standing,
    }
    let text = str::from_utf8(frame).ok()?;
    let data = text.lines().find_map(|line| line.strip_prefix("data:")).unwrap_or(text);
    Some(serde_json::from_str::<Message>(data).ok()?.result.structured_content)
}
