//! An MCP client that shows every message, over either transport and in any revision.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::Stdio;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

use crate::daemon::{Daemon, begin};
use crate::support::{Place, Running, eventually, text};

/// The revision without sessions, and a widely deployed one with them.
pub const CURRENT: &str = "2026-07-28";
pub const DEPLOYED: &str = "2025-06-18";

/// Dropping one on stdio kills its server.
pub struct Client {
    link: Link,
    revision: &'static str,
    last_id: u64,
    incoming: (Sender<String>, Receiver<String>),
    /// What the server said of itself.
    pub greeting: Value,
}

enum Link {
    Stdio(Running),
    Http { address: String, token: String, session: Option<String>, streams: Vec<TcpStream> },
}

impl Place {
    pub fn mcp(&self, agent: &str) -> Client {
        self.mcp_in(DEPLOYED, agent)
    }

    pub fn mcp_in(&self, revision: &'static str, agent: &str) -> Client {
        let mut command = self.command(&["mcp", "--agent", agent, "--json"]);
        let (mut server, incoming) = (Running::start(command.stdin(Stdio::piped())), channel());
        let (lines, sender) = (server.child().stdout.take().unwrap(), incoming.0.clone());
        let mut lines = BufReader::new(lines).lines().map_while(Result::ok);
        thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
        Client::greet(Link::Stdio(server), revision, incoming)
    }

    pub fn mcp_at(&self, daemon: &Daemon, revision: &'static str, agent: &str) -> Client {
        let (address, token) = (daemon.address.clone(), self.token("--agent", agent));
        let link = Link::Http { address, token, session: None, streams: Vec::new() };
        Client::greet(link, revision, channel())
    }

    /// Each transport in each revision, one after another.
    pub fn each_client(&self, agent: &str, mut test: impl FnMut(&mut Client)) {
        for revision in [CURRENT, DEPLOYED] {
            let mut client = self.mcp_in(revision, agent);
            test(&mut client);
            client.leave();
        }
        let daemon = self.serve();
        for revision in [CURRENT, DEPLOYED] {
            test(&mut self.mcp_at(&daemon, revision, agent));
        }
    }
}

impl Client {
    fn greet(
        link: Link,
        revision: &'static str,
        incoming: (Sender<String>, Receiver<String>),
    ) -> Client {
        let mut client = Client { link, revision, last_id: 0, incoming, greeting: Value::Null };
        if client.is_current() {
            client.greeting = client.request("server/discover", json!({}))["result"].take();
        } else {
            let params = json!({
                "protocolVersion": revision, "capabilities": {"elicitation": {}},
                "clientInfo": {"name": "test", "version": "1"},
            });
            client.greeting = client.request("initialize", params)["result"].take();
            client.send(json!({"method": "notifications/initialized"}));
        }
        client
    }

    pub fn is_current(&self) -> bool {
        self.revision == CURRENT
    }

    pub fn session(&self) -> Option<&str> {
        match &self.link {
            Link::Http { session, .. } => session.as_deref(),
            Link::Stdio(_) => None,
        }
    }

    pub fn send(&mut self, mut message: Value) {
        message["jsonrpc"] = "2.0".into();
        let (address, token, session, streams) = match &mut self.link {
            Link::Stdio(server) => {
                return writeln!(server.child().stdin.as_ref().unwrap(), "{message}").unwrap();
            }
            Link::Http { address, token, session, streams } => (address, token, session, streams),
        };
        let body = message.to_string();
        // In HTTP/1.0 a stream has no chunks.
        let mut head = format!(
            "POST /mcp HTTP/1.0\r\nhost: {address}\r\nauthorization: Bearer {token}\r\n\
             content-type: application/json\r\naccept: application/json, text/event-stream\r\n\
             mcp-protocol-version: {}\r\ncontent-length: {}\r\n",
            self.revision,
            body.len()
        );
        let (method, name) = (message["method"].as_str(), message["params"]["name"].as_str());
        for (header, value) in
            [("session-id", session.as_deref()), ("method", method), ("name", name)]
        {
            head.extend(value.map(|value| format!("mcp-{header}: {value}\r\n")));
        }
        let stream = begin(address, &format!("{head}\r\n{body}")).unwrap();
        streams.push(stream.try_clone().unwrap());
        let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
        if method == Some("initialize") {
            *session = lines.find_map(|it| Some(it.strip_prefix("mcp-session-id: ")?.to_owned()));
        } else if message["id"].is_null() {
            assert!(lines.next().unwrap().contains("202"));
        }
        let sender = self.incoming.0.clone();
        let messages = lines.map(|line| line.trim_start_matches("data: ").to_owned());
        let mut messages = messages.filter(|line| line.starts_with('{'));
        thread::spawn(move || messages.try_for_each(|line| sender.send(line)));
    }

    #[track_caller]
    pub fn next(&self) -> Value {
        let line = self.incoming.1.recv_timeout(Duration::from_secs(60)).expect("a message");
        serde_json::from_str(&line).expect("nothing but MCP")
    }

    /// Sends a request, and gives its id.
    pub fn begin(&mut self, method: &str, mut params: Value) -> u64 {
        if self.is_current() {
            let meta = &mut params["_meta"];
            meta["io.modelcontextprotocol/protocolVersion"] = CURRENT.into();
            meta["io.modelcontextprotocol/clientCapabilities"] =
                json!({"elicitation": {"form": {}}});
        }
        self.last_id += 1;
        self.send(json!({"id": self.last_id, "method": method, "params": params}));
        self.last_id
    }

    #[track_caller]
    pub fn request(&mut self, method: &str, params: Value) -> Value {
        let id = self.begin(method, params);
        let response = self.next();
        assert_eq!(
            (&response["id"], &response["method"]),
            (&id.into(), &Value::Null),
            "{response}"
        );
        response
    }

    #[track_caller]
    pub fn call(&mut self, tool: &str, args: Value) -> Value {
        let mut response = self.request("tools/call", json!({"name": tool, "arguments": args}));
        assert!(response["result"]["content"].is_array(), "{response}");
        response["result"].take()
    }

    #[track_caller]
    pub fn structure(&mut self, tool: &str, args: Value) -> Value {
        self.call(tool, args)["structuredContent"].take()
    }

    #[track_caller]
    pub fn run(&mut self, code: &str) -> Value {
        self.structure("codemode", json!({"code": code}))
    }

    pub fn begin_run(&mut self, code: &str) -> u64 {
        self.begin("tools/call", json!({"name": "codemode", "arguments": {"code": code}}))
    }

    /// The `structuredContent` of the next message.
    #[track_caller]
    pub fn next_program(&self) -> Value {
        let mut message = self.next();
        assert!(message["result"]["structuredContent"].is_object(), "{message}");
        message["result"]["structuredContent"].take()
    }

    #[track_caller]
    pub fn collect(&mut self, program: &Value) -> Value {
        self.structure("codemode_result", json!({"run_id": program["run_id"]}))
    }

    #[track_caller]
    pub fn search(&mut self, query: &str) -> String {
        text(&self.call("codemode_tools", json!({"query": query}))["content"][0]["text"]).to_owned()
    }

    #[track_caller]
    pub fn flow(&mut self, op: &str, params: Value) -> Value {
        self.structure("flow", json!({"op": op, "params": params}))
    }

    /// Goes away without a word. A server on stdio must then end well.
    pub fn leave(self) {
        match self.link {
            Link::Stdio(mut server) => {
                drop(server.child().stdin.take());
                let status = eventually("the server's exit", || server.child().try_wait().unwrap());
                let mut said = String::new();
                server.child().stderr.take().unwrap().read_to_string(&mut said).unwrap();
                assert_eq!((status.code(), &*said), (Some(0), ""));
                assert!(self.incoming.1.try_iter().all(|line| line.starts_with("{\"jsonrpc\"")));
            }
            Link::Http { streams, .. } => {
                streams.iter().for_each(|stream| drop(stream.shutdown(Shutdown::Both)));
            }
        }
    }
}
