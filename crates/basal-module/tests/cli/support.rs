//! A home, flows and a loopback server for one test.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;

/// Only a test that is going to fail waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Place {
    folder: TempDir,
    pub program: PathBuf,
}

pub struct Answer {
    pub status: i32,
    pub json: Value,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Answer {
    fn from(output: Output) -> Answer {
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        let json = serde_json::from_str(&stdout).unwrap_or_default();
        Answer { status: output.status.code().unwrap_or(-1), json, stdout, stderr }
    }
}

impl Answer {
    #[track_caller]
    pub fn exits(self, status: i32) -> Answer {
        assert_eq!(self.status, status, "{:.2000}\n{:.2000}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        self.exits(0).json
    }

    /// Checks the exit status and the error's code, and gives its message.
    #[track_caller]
    pub fn fails(self, status: i32, code: &str) -> String {
        let error = &self.exits(status).json["error"];
        assert_eq!(error["code"], code, "{error}");
        error["message"].as_str().unwrap().to_owned()
    }
}

/// A process that is killed if the test ends first.
pub struct Running(Option<Child>);

impl Running {
    pub fn start(command: &mut Command) -> Running {
        Running(Some(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()))
    }

    pub fn child(&mut self) -> &mut Child {
        self.0.as_mut().unwrap()
    }

    pub fn kill(self) {}

    #[cfg(unix)]
    pub fn signal(&mut self, signal: rustix::process::Signal) {
        let pid = rustix::process::Pid::from_child(self.child());
        rustix::process::kill_process(pid, signal).unwrap();
    }

    pub fn answer(mut self) -> Answer {
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }
}

impl Place {
    pub fn new() -> Place {
        let folder = tempfile::Builder::new().prefix("basal é ").tempdir().unwrap();
        Place { folder, program: env!("CARGO_BIN_EXE_ck-basal").into() }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes the flow `id` into a folder of that name. `fields` go over a minimal manifest.
    pub fn flow(&self, id: &str, fields: Value, script: &str) {
        let mut manifest =
            json!({"id": id, "version": 1, "purpose": "A test.", "trigger": {"manual": {}}});
        manifest.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        self.write(
            &format!("{id}/manifest.json"),
            &serde_json::to_string_pretty(&manifest).unwrap(),
        );
        self.write(&format!("{id}/flow.js"), script);
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn command(&self, args: &[&str]) -> Command {
        self.prepare(Command::new(&self.program), args)
    }

    pub fn prepare(&self, mut command: Command, args: &[&str]) -> Command {
        command
            .env("BASAL_HOME", self.path("home"))
            .current_dir(self.path(""))
            .stdin(Stdio::null());
        command.args(args);
        command
    }

    pub fn start(&self, args: &[&str]) -> Running {
        Running::start(self.command(args).arg("--json"))
    }

    pub fn call(&self, args: &[&str]) -> Answer {
        self.start(args).answer()
    }

    pub fn text(&self, args: &[&str]) -> Answer {
        self.command(args).output().unwrap().into()
    }

    /// Runs a script as the flow `test`.
    pub fn run(&self, fields: Value, script: &str) -> Answer {
        self.flow("test", fields, script);
        self.call(&["run", "test", "--yes", "--bump"])
    }

    /// Waits until the newest run is in `state`, and gives it whole.
    pub fn await_state(&self, state: &str) -> Value {
        eventually(state, || {
            let run = self.call(&["runs"]).ok()[0].clone();
            (run["state"] == state).then(|| self.show(&run))
        })
    }

    pub fn show(&self, run: &Value) -> Value {
        self.call(&["show", text(&run["run_id"])]).ok()
    }
}

#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "never saw: {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("not a string: {value}"))
}

/// One field of each of a run's calls.
pub fn calls<'a>(run: &'a Value, field: &str) -> Vec<&'a Value> {
    run["calls"].as_array().unwrap().iter().map(|call| &call[field]).collect()
}

/// An HTTP server whose requests the test answers by hand. Dropping a request breaks its connection.
pub struct Server {
    pub origin: String,
    requests: Receiver<Request>,
}

pub struct Request {
    pub method: String,
    pub path: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
    pub bytes: Vec<u8>,
    stream: TcpStream,
}

impl Server {
    pub fn start() -> Server {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let (sender, requests) = channel();
        // One at a time, so that `settled` can tell when all that was sent has been read.
        thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .filter_map(Request::read)
                .try_for_each(|it| sender.send(it).ok())
        });
        Server { origin, requests }
    }

    /// Manifest fields that grant this server, with `extra` on the grant.
    pub fn grant(&self, extra: Value) -> Value {
        let mut grant = json!({"origin": self.origin, "methods": ["GET", "POST"]});
        grant.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        json!({"net": {"fetch": [grant]}})
    }

    /// A script with `get(path)` and `post(path, body)`, which give the answer's body.
    pub fn script(&self, script: &str) -> String {
        format!(
            "const send = async (path, options) => (await net.fetch('{}' + path, options)).body; \
             const get = (path) => send(path); \
             const post = (path, body) => send(path, {{ method: 'POST', body }});\n{script}",
            self.origin
        )
    }

    #[track_caller]
    pub fn next(&self) -> Request {
        self.requests.recv_timeout(PATIENCE).expect("a request")
    }

    pub fn next_within(&self, wait: Duration) -> Option<Request> {
        self.requests.recv_timeout(wait).ok()
    }

    #[track_caller]
    pub fn expect(&self, path: &str) -> Request {
        let request = self.next();
        assert_eq!(request.path, path);
        request
    }

    /// Every request that has been sent and not yet taken.
    pub fn settled(&self) -> Vec<Request> {
        let mut marker = TcpStream::connect(&self.origin["http://".len()..]).unwrap();
        marker.write_all(b"GET /marker HTTP/1.1\r\n\r\n").unwrap();
        self.requests.iter().take_while(|request| request.path != "/marker").collect()
    }
}

impl Request {
    fn read(stream: TcpStream) -> Option<Request> {
        let mut reader = BufReader::new(stream);
        let mut lines = Vec::new();
        while lines.last().is_none_or(|line| line != "\r\n") {
            let mut line = String::new();
            reader.read_line(&mut line).ok().filter(|read| *read > 0)?;
            lines.push(line);
        }
        let headers = lines.iter().filter_map(|line| line.trim_end().split_once(": "));
        let headers: Vec<_> =
            headers.map(|(name, it)| (name.to_lowercase(), it.to_owned())).collect();
        let length = headers.iter().find(|(name, _)| name == "content-length");
        let mut body = vec![0; length.map_or(0, |(_, length)| length.parse().unwrap())];
        reader.read_exact(&mut body).ok()?;
        let mut words = lines[0].split(' ').map(str::to_owned);
        let (method, path, bytes) = (words.next()?, words.next()?, body);
        let body = String::from_utf8_lossy(&bytes).into_owned();
        Some(Request { method, path, headers, body, bytes, stream: reader.into_inner() })
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn answer(self, body: &str) {
        self.answer_with("200 OK", body);
    }

    /// `head` is the status, and any header lines after it.
    pub fn answer_with(mut self, head: &str, body: &str) {
        let length = body.len();
        let answer = format!(
            "HTTP/1.1 {head}\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n{body}"
        );
        // The client may have been killed.
        let _ = self.stream.write_all(answer.as_bytes());
    }
}
