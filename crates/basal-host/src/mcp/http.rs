//! MCP over HTTP. rmcp holds the conversation, and the requests that basal judges are sent here.
//!
//! rmcp's own client hides the status of a response that has a JSON-RPC error in it, which is all
//! that tells a lost session from a gateway's timeout. It also rounds long numbers.

use std::collections::{BTreeMap, HashMap};
use std::future::ready;
use std::sync::Arc;

use basal_core::reply::{McpReply, Reply};
use basal_core::{Failure, Json};
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt};
use hyper::body::Bytes;
use hyper::header::{ACCEPT, CONTENT_TYPE, HeaderName, HeaderValue};
use rmcp::ServiceError;
use rmcp::model::{CallToolResponse, ClientJsonRpcMessage, ClientRequest, JsonObject};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::common::http_header::{EVENT_STREAM_MIME_TYPE, HEADER_SESSION_ID};
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
    StreamableHttpPostResponse,
};
use serde::de::IgnoredAny;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sse_stream::{Sse, SseStream};

use super::{MAX_MESSAGE_BYTES, broken, unavailable};

type Error = StreamableHttpError<reqwest::Error>;
type Headers = HashMap<HeaderName, HeaderValue>;

#[derive(Clone)]
pub(super) struct Client(reqwest::Client);

/// A response other than 2xx, on its way through rmcp as an I/O error.
#[derive(Debug, thiserror::Error)]
#[error("{0:?}")]
struct Rejected(McpReply);

pub(super) fn transport(
    url: &str,
    headers: &BTreeMap<String, String>,
) -> Result<StreamableHttpClientTransport<Client>, String> {
    let mut config = StreamableHttpClientTransportConfig::with_uri(url);
    // Otherwise a 404 makes the library send the call again in a new session.
    config.reinit_on_expired_session = false;
    config.max_concurrent_requests = 64;
    for (name, value) in headers {
        let header = name.parse().ok().zip(value.parse().ok());
        config.custom_headers.extend([header.ok_or(format!("its header `{name}` is malformed"))?]);
    }
    // It fails only if an earlier connection has done it.
    let _ = crate::net::crypto().install_default();
    // A kept connection that has gone stale would leave a mutation unknown for no reason.
    let client =
        reqwest::Client::builder().retry(reqwest::retry::never()).pool_max_idle_per_host(0);
    let client = client.redirect(reqwest::redirect::Policy::none()).no_proxy().build();
    let client = Client(client.map_err(|error| error.to_string())?);
    Ok(StreamableHttpClientTransport::with_client(client, config))
}

/// rmcp holds numbers in 64 bits, and a longer integer must not leave with other digits.
pub(super) fn arguments(args: &Json) -> Result<JsonObject, Failure> {
    let invalid = |why: String| Failure::new("invalid_arguments", why);
    let object: JsonObject = args.read().map_err(|error| invalid(error.to_string()))?;
    let numbers = args.text().split(|it: char| !it.is_ascii_digit() && it != '.');
    let mut long = numbers.filter(|digits| digits.len() >= 19 && !digits.contains('.')).peekable();
    if long.peek().is_some() {
        let written = Json::of(&object);
        let kept: std::collections::BTreeSet<_> =
            written.text().split(|it: char| !it.is_ascii_digit() && it != '.').collect();
        if let Some(digits) = long.find(|digits| !kept.contains(digits)) {
            return Err(invalid(format!("{digits:.40} is beyond 64 bits; send it as a string")));
        }
    }
    Ok(object)
}

/// What became of a call, from what rmcp says of it.
pub(super) fn reply(module: &str, answer: Result<CallToolResponse, ServiceError>) -> Reply {
    let error = match answer {
        Ok(CallToolResponse::Complete(result)) => match result.structured_content {
            Some(Value::String(quoted)) => return Reply::Mcp(McpReply::Result(quoted)),
            _ => return Reply::Mcp(McpReply::Result(Json::of(&result).to_string())),
        },
        Ok(_) | Err(ServiceError::UnexpectedResponse) => {
            return Reply::Mcp(McpReply::Result(Json::null().to_string()));
        }
        Err(ServiceError::McpError(error)) => return Reply::Mcp(super::rpc_error(error)),
        Err(ServiceError::TransportSend(error)) => error.error,
        Err(_) => return broken(module),
    };
    match error.downcast_ref::<Error>() {
        Some(Error::Client(error)) if error.is_connect() => {
            Reply::NeverSent(unavailable(module, "it could not be reached"))
        }
        Some(Error::Io(error)) => match error.get_ref().and_then(|it| it.downcast_ref()) {
            Some(Rejected(reply)) => Reply::Mcp(reply.clone()),
            None => broken(module),
        },
        _ => broken(module),
    }
}

/// Puts a tool's whole result into a string, which passes through rmcp unchanged.
fn quote_result(message: String) -> String {
    let quoted = || {
        let fields: BTreeMap<String, &RawValue> = serde_json::from_str(&message).ok()?;
        let (id, result) = (fields.get("id")?, fields.get("result")?.get());
        let names: BTreeMap<String, IgnoredAny> = serde_json::from_str(result).ok()?;
        (names.contains_key("content") || names.contains_key("structuredContent")).then(|| {
            let result = json!({ "content": [], "structuredContent": result });
            json!({ "jsonrpc": "2.0", "id": id, "result": result }).to_string()
        })
    };
    quoted().unwrap_or(message)
}

fn quote_event(event: Sse) -> Sse {
    Sse { data: event.data.map(quote_result), ..event }
}

/// Ends early if the body is too long, which leaves its last message unreadable.
fn body(response: reqwest::Response) -> impl Stream<Item = reqwest::Result<Bytes>> {
    let mut bytes = 0;
    response.bytes_stream().try_take_while(move |chunk| {
        bytes += chunk.len() as u64;
        ready(Ok(bytes <= MAX_MESSAGE_BYTES))
    })
}

async fn text(response: reqwest::Response) -> reqwest::Result<String> {
    let bytes: Vec<u8> = body(response).map_ok(Vec::from).try_concat().await?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

impl StreamableHttpClient for Client {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, Error> {
        use ClientRequest::{CallToolRequest, ListToolsRequest};
        let is_ours = matches!(&message, ClientJsonRpcMessage::Request(it)
            if matches!(it.request, CallToolRequest(_) | ListToolsRequest(_)));
        if !is_ours {
            return self.0.post_message(uri, message, session, token, headers).await;
        }
        let mut request = self.0.post(&*uri).header(ACCEPT, "text/event-stream, application/json");
        if let Some(session) = &session {
            request = request.header(HEADER_SESSION_ID, &**session);
        }
        let response = request.headers(headers.into_iter().collect()).json(&message).send().await?;

        let (status, had_session) = (response.status(), session.is_some());
        if !status.is_success() {
            let (status, body) = (status.as_u16(), text(response).await.unwrap_or_default());
            let reply = McpReply::Status { status, body, had_session };
            return Err(std::io::Error::other(Rejected(reply)).into());
        }
        let kind = response.headers().get(CONTENT_TYPE).and_then(|it| it.to_str().ok());
        if kind.is_some_and(|it| it.to_ascii_lowercase().starts_with(EVENT_STREAM_MIME_TYPE)) {
            let events = SseStream::from_bytes_stream(body(response)).map_ok(quote_event);
            return Ok(StreamableHttpPostResponse::Sse(events.boxed(), None));
        }
        let message = serde_json::from_str(&quote_result(text(response).await?))?;
        Ok(StreamableHttpPostResponse::Json(message, None))
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), Error> {
        self.0.delete_session(uri, session, token, headers).await
    }

    /// A call's result comes this way if its first stream broke.
    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<BoxStream<'static, Result<Sse, sse_stream::Error>>, Error> {
        let events = self.0.get_stream(uri, session, last_event, token, headers).await?;
        Ok(events.map_ok(quote_event).boxed())
    }
}
