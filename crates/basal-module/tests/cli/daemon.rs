//! `ck-basal serve` for one test, and a plain HTTP client for it.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::{Child, Stdio};
use std::time::Duration;

use serde_json::{Value, json};

use crate::support::{Answer, Place, eventually, text};

/// It is killed when it is dropped.
pub struct Daemon {
    child: Child,
    /// Its first line.
    pub ready: Value,
    pub address: String,
    pub token: String,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub head: String,
    pub body: String,
    pub json: Value,
}

impl Place {
    pub fn configure(&self, config: &str) {
        self.call(&["list"]).ok();
        self.write("home/config.toml", config);
    }

    pub fn serve(&self) -> Daemon {
        let log = File::options().append(true).create(true).open(self.path("serve.log")).unwrap();
        let mut command = self.command(&["serve", "--listen", "127.0.0.1:0", "--json"]);
        command
            .envs([("BASAL_LOG", "trace"), ("MODEL_KEY", "k")])
            .stdout(Stdio::piped())
            .stderr(log);
        let mut child = command.spawn().unwrap();
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        let ready = serde_json::from_str(&line).unwrap_or_default();
        let mut daemon = Daemon { child, ready, address: String::new(), token: String::new() };
        assert!(daemon.ready["url"].is_string(), "{line}{}", self.log());
        daemon.address = text(&daemon.ready["url"])["http://".len()..].to_owned();
        daemon.token = fs::read_to_string(self.path("home/operator.token")).unwrap();
        daemon
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.path("serve.log")).unwrap()
    }

    pub fn approved(&self, id: &str, fields: Value, script: &str) {
        self.flow(id, fields, script);
        let installed = self.call(&["install", id]).ok();
        self.call(&["approve", id, "--hash", text(&installed["code_hash"])]).ok();
    }

    pub fn token(&self, kind: &str, name: &str) -> String {
        text(&self.call(&["token", "create", kind, name]).ok()["token"]).to_owned()
    }

    pub fn set_secret(&self, name: &str, placement: &str, value: &str) -> Answer {
        let mut command = self.command(&["secret", "set", name, "--as", placement, "--json"]);
        let mut running = crate::support::Running::start(command.stdin(Stdio::piped()));
        // A command that refuses its arguments reads nothing.
        let _ = writeln!(running.child().stdin.take().unwrap(), "{value}");
        running.answer()
    }
}

impl Daemon {
    /// As the operator.
    #[track_caller]
    pub fn op(&self, name: &str, params: Value) -> Value {
        self.op_as(&self.token, name, params).ok()
    }

    pub fn op_as(&self, token: &str, name: &str, params: Value) -> Response {
        let authorization = format!("authorization: Bearer {token}");
        self.post(&format!("/v1/ops/{name}"), &[&authorization], &params.to_string())
    }

    pub fn post(&self, path: &str, headers: &[&str], body: &str) -> Response {
        send(&self.address, &format!("POST {path}"), headers, body).unwrap()
    }

    pub fn runs(&self, flow: &str) -> Vec<Value> {
        let runs = self.op("run.list", json!({"flow_id": flow, "limit": 100_000}));
        runs.as_array().unwrap().clone()
    }

    /// The results of a flow's runs, oldest first, once all have succeeded.
    pub fn results(&self, flow: &str) -> Vec<Value> {
        eventually("every run succeeded", || {
            let result = |run: &Value| (run["state"] == "succeeded").then(|| run["result"].clone());
            self.runs(flow).iter().rev().map(result).collect()
        })
    }

    #[cfg(unix)]
    pub fn signal(&self, signal: rustix::process::Signal) {
        use rustix::process::{Pid, kill_process};
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    #[cfg(unix)]
    pub fn terminate(&self) {
        self.signal(rustix::process::Signal::TERM);
    }

    pub fn exit_status(mut self) -> Option<i32> {
        eventually("the daemon's exit", || self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }
}

/// Connects and writes exactly these bytes.
pub fn begin(address: &str, bytes: &str) -> io::Result<TcpStream> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    stream.write_all(bytes.as_bytes())?;
    Ok(stream)
}

/// `line` is a method and a path.
pub fn send(address: &str, line: &str, headers: &[&str], body: &str) -> io::Result<Response> {
    let mut request = format!("{line} HTTP/1.1\r\ncontent-length: {}\r\n", body.len());
    if !headers.iter().any(|header| header.starts_with("host:")) {
        request += &format!("host: {address}\r\n");
    }
    request.extend(headers.iter().map(|header| format!("{header}\r\n")));
    Response::read(&begin(address, &format!("{request}\r\n{body}"))?)
}

impl Response {
    pub fn read(stream: &TcpStream) -> io::Result<Response> {
        let (mut reader, mut head) = (BufReader::new(stream), String::new());
        while !head.ends_with("\r\n\r\n") {
            if reader.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let mut body = vec![0; length.map_or(0, |length| length.parse().unwrap())];
        reader.read_exact(&mut body)?;
        let body = String::from_utf8(body).unwrap();
        let json = serde_json::from_str(&body).unwrap_or_default();
        Ok(Response { status: head[9..12].parse().unwrap(), head, body, json })
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.body);
        self.json["result"].clone()
    }

    #[track_caller]
    pub fn fails(self, status: u16, code: &str) {
        assert_eq!((self.status, &self.json["error"]["code"]), (status, &json!(code)), "{self:?}");
    }
}
