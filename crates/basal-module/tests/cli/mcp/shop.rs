//! An MCP server on rmcp. It lives in the test, so it outlives basal and knows every call.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::thread;

use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, Tool,
};
use rmcp::service::RequestContext;
use rmcp::transport::StreamableHttpService;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{Notify, watch};

use crate::support::eventually;

const PAGE: usize = 50;
const TOOLS: usize = 101;

pub struct Shop {
    lines: SocketAddr,
    http: SocketAddr,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    /// Each as `{name, args, revision}`.
    calls: Mutex<Vec<Value>>,
    /// A call with `hold` is not answered until this is set.
    is_released: watch::Sender<bool>,
    cut: Notify,
}

impl Shop {
    pub fn start() -> Shop {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let bind = || runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let (lines, http, state) = (bind(), bind(), Arc::<State>::default());
        let addresses = (lines.local_addr().unwrap(), http.local_addr().unwrap());
        runtime.spawn(serve_lines(lines, Handler(state.clone())));
        let serving = serve_http(http, Handler(state.clone()));
        thread::spawn(move || runtime.block_on(serving));
        Shop { lines: addresses.0, http: addresses.1, state }
    }

    /// The module's config. Its command only carries the lines to and from this process.
    pub fn on_stdio(&self) -> String {
        let port = self.lines.port();
        let relay = format!("exec 2>&- 3<>/dev/tcp/127.0.0.1/{port}; cat <&3 & exec cat >&3");
        format!("[modules.shop]\ncommand = 'bash'\nargs = ['-c', '{relay}']\n")
    }

    pub fn on_http(&self) -> String {
        format!("[modules.shop]\nurl = 'http://{}/mcp'\n", self.http)
    }

    pub fn calls(&self) -> Vec<Value> {
        self.state.calls.lock().unwrap().clone()
    }

    pub fn count(&self, name: &str) -> usize {
        self.calls().iter().filter(|call| call["name"] == name).count()
    }

    #[track_caller]
    pub fn await_calls(&self, name: &str, count: usize) {
        eventually(name, || (self.count(name) >= count).then_some(()));
    }

    pub fn release(&self) {
        self.state.is_released.send_replace(true);
    }

    /// Breaks every HTTP connection.
    pub fn cut(&self) {
        self.state.cut.notify_waiters();
    }
}

async fn serve_lines(listener: TcpListener, handler: Handler) {
    while let Ok((stream, _)) = listener.accept().await {
        let serving = handler.clone().serve(stream);
        tokio::spawn(async { serving.await.ok()?.waiting().await.ok() });
    }
}

async fn serve_http(listener: TcpListener, handler: Handler) {
    let (state, sessions) = (handler.0.clone(), Arc::<LocalSessionManager>::default());
    let service =
        StreamableHttpService::new(move || Ok(handler.clone()), sessions, Default::default());
    while let Ok((stream, _)) = listener.accept().await {
        let (service, state) = (TowerToHyperService::new(service.clone()), state.clone());
        tokio::spawn(async move {
            tokio::select! {
                _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service) => {}
                () = state.cut.notified() => {}
            }
        });
    }
}

fn tools() -> Vec<Tool> {
    let named = [
        ("get-stock", "Counts the items on a shelf.", true),
        ("answer", "Gives its argument `result` as the result.", true),
        ("docs.create", "Writes a document.", false),
        ("delete", "Removes an order.", false),
        ("pay", "Pays an invoice.", false),
    ];
    let named = named.map(|(name, about, only_reads)| (name.to_owned(), about, only_reads));
    let reports = (named.len()..TOOLS).map(|n| (format!("report_{n}"), "Gives a report.", true));
    let fields =
        json!({"n": {"type": "integer", "description": "A number."}, "hold": {"type": "boolean"}});
    let tool = |(name, description, only_reads)| {
        let tool = json!({
            "name": name, "description": description, "annotations": {"readOnlyHint": only_reads},
            "inputSchema": {"type": "object", "properties": fields},
        });
        serde_json::from_value(tool).unwrap()
    };
    named.into_iter().chain(reports).map(tool).collect()
}

#[derive(Clone)]
struct Handler(Arc<State>);

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
    }

    async fn list_tools(
        &self,
        request: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let from = request.and_then(|it| it.cursor).map_or(0, |cursor| cursor.parse().unwrap());
        let mut page =
            ListToolsResult::with_all_items(tools().into_iter().skip(from).take(PAGE).collect());
        page.next_cursor = (from + PAGE < TOOLS).then(|| (from + PAGE).to_string());
        Ok(page)
    }

    /// Every tool but `answer` gives its own name.
    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let args = json!(call.arguments);
        let noted =
            json!({"name": call.name, "args": args, "revision": context.protocol_version()});
        self.0.calls.lock().unwrap().push(noted);
        if args["hold"] == true {
            self.0.is_released.subscribe().wait_for(|is| *is).await.unwrap();
        }
        let own_name = json!({"content": [{"type": "text", "text": call.name}]});
        let result = args.get("result").cloned().unwrap_or(own_name);
        Ok(serde_json::from_value::<CallToolResult>(result).unwrap().into())
    }
}
